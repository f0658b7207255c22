"""NodePools, node classes, overlays and prices."""

import pytest

from tests.pitfalls.situations import (
    CAPACITY_TYPE,
    EC2_CLASS,
    TYPE,
    TYPES,
    disruption_budget,
    ec2_class,
    machine,
    mentions,
    node,
    one_of,
    overlay,
    pinned,
    pod,
    pool,
)

ON_EC2 = {"nodeClassRef": EC2_CLASS}
WITH_SPOT = [machine(2, 0.1, columns={"spot_usd_per_hour": 0.03})]


def test_the_heaviest_pool_that_will_do_is_used_even_if_it_is_dearer(planned):
    heavy = pool("heavy", [one_of(TYPE, "m.8")], weight=50)
    result = planned(pool("light"), heavy, pod("small", cpu="1"), pod("large", cpu="12", nodeSelector={TYPE: "m.16"}))
    homes = {launch.name: launch.pool for launch in result.launches}
    assert homes[result.placed["large"]] == "light"
    assert [launch.pool for launch in planned(pool("light"), heavy, pod("small", cpu="1")).launches] == ["heavy"]


def test_a_node_is_not_replaced_by_a_cheaper_one_from_a_lighter_pool(planned):
    heavy = pool("heavy", [one_of(TYPE, "m.8")], weight=50)
    assert not planned(pool("light"), heavy, node("only", 8, pool="heavy"), pod("web-1", "only")).plan.decisions


def test_a_full_pool_gives_way_to_a_lighter_one(planned):
    heavy = pool("heavy", weight=50, limits={"cpu": "4"})
    result = planned(heavy, pool("light"), node("only", pool="heavy"), pinned("old", "only", "3"), pod("new", cpu="3"))
    assert [launch.pool for launch in result.launches] == ["light"]


@pytest.mark.parametrize(
    ("limits", "named"), [({"cpu": "10"}, "10"), ({"nodes": "2"}, "2"), ({"memory": "40Gi"}, "40")]
)
def test_a_limit_is_never_overshot_and_is_named(planned, limits, named):
    result = planned(pool(limits=limits), *(pod(f"web-{n}", cpu="3") for n in range(5)), types=[machine(4, 0.2)])
    assert result.launched == ["m.4", "m.4"]
    assert len(result.refused) == 3
    mentions(next(iter(result.refused.values())), "general", "limit", named)


def test_a_pool_at_its_limit_can_still_replace_a_node_with_a_smaller_one(planned):
    assert planned(pool(limits={"cpu": "8"}), node("only", 8), pod("web-1", "only")).launched == ["m.2"]


def test_a_missing_node_class_is_named_and_limits_are_not(planned):
    result = planned(pool(template=ON_EC2, limits={"cpu": "100"}), ec2_class("another"), pod("app"))
    assert not result.launches
    mentions(result.refused["app"], "EC2NodeClass", "default", but_not=["limit"])


def test_a_node_class_that_is_simply_not_in_the_input_is_assumed_and_noted(planned):
    result = planned(pool(template=ON_EC2), pod("app"))
    assert result.launched == ["m.2"]
    mentions(result.notes, "EC2NodeClass")


def test_a_node_class_that_is_not_ready_launches_nothing(planned):
    broken = ec2_class(status={"conditions": [{"type": "Ready", "status": "False"}]})
    mentions(planned(pool(template=ON_EC2), broken, pod("app")).refused["app"], "EC2NodeClass", "eady")


def test_a_node_classs_subnets_limit_its_zones(planned):
    subnets = ec2_class(status={"subnets": [{"id": "subnet-1", "zone": "c"}]})
    assert [offering.zone for offering in planned(pool(template=ON_EC2), subnets, pod("app")).offerings] == ["c"]


def test_a_message_gives_each_pools_own_reason(planned):
    tainted = pool("gpu", template={"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]})
    small = pool("small", [one_of(TYPE, "m.2")])
    mentions(planned(tainted, small, pod("app", cpu="3")).refused["app"], "nvidia.com/gpu", "small", "3 CPU", "1.9 CPU")


def test_a_startup_taint_does_not_keep_a_pod_out(planned):
    starting = pool(template={"startupTaints": [{"key": "cni.example.com/not-ready", "effect": "NoExecute"}]})
    assert planned(starting, pod("app")).launched == ["m.2"]


def test_a_custom_label_comes_only_from_a_pool_that_sets_or_allows_it(planned):
    wants = pod("app", nodeSelector={"team": "red"})
    mentions(planned(pool(), wants).refused["app"], "team=red")
    assert planned(pool(labels={"team": "red"}), wants).launches[0].labels["team"] == "red"
    assert planned(pool(requirements=[one_of("team", "blue", "red")]), wants).launches[0].labels["team"] == "red"


def test_a_requirement_that_the_catalog_cannot_answer_is_named(planned):
    result = planned(pool(requirements=[one_of("karpenter.k8s.aws/instance-hypervisor", "nitro")]), pod("app"))
    mentions(result.notes + result.refused.get("app", ""), "karpenter.k8s.aws/instance-hypervisor", "catalog")


def test_a_static_pool_is_neither_grown_nor_consolidated(planned):
    result = planned(pool(replicas=2), node("idle-1"), node("idle-2"), pod("small"), pod("large", cpu="6"))
    assert (result.launched, result.removed, list(result.placed)) == ([], [], ["small"])
    mentions(result.refused["large"], "static")
    mentions(result.kept["idle-2"].message, "general", "2 replicas")


@pytest.mark.parametrize(("replicas", "launched", "removed"), [(3, 1, 0), (1, 0, 1)])
def test_a_static_pool_is_brought_to_its_replicas(planned, replicas, launched, removed):
    result = planned(pool(replicas=replicas), node("idle"), node("busy"), pod("web-1", "busy"))
    assert (len(result.launches), result.removed) == (launched, ["idle"] * removed)


def test_min_values_keeps_enough_types_to_choose_from(planned):
    flexible = pool(requirements=[{"key": TYPE, "operator": "Exists", "minValues": 3}])
    result = planned(flexible, pod("small", cpu="3"), pod("giant", cpu="20"))
    assert len({choice.instance_type for choice in result.launches[0].choices}) >= 3
    mentions(result.refused["giant"], "minValues", TYPE)


@pytest.mark.parametrize(("allowed", "chosen"), [(["spot", "on-demand"], "spot"), (["on-demand"], "on-demand")])
def test_the_cheapest_allowed_capacity_type_is_bought(planned, allowed, chosen):
    result = planned(pool(requirements=[one_of(CAPACITY_TYPE, *allowed)]), pod("app"), types=WITH_SPOT)
    assert [offering.capacity_type for offering in result.offerings] == [chosen]


def test_a_reserved_node_is_paid_for_and_is_filled_rather_than_removed(planned):
    reserved = node("reserved", 8, labels={CAPACITY_TYPE: "reserved"})
    result = planned(pool(), reserved, pod("web-1", "reserved"), node("rented", 2), pod("web-2", "rented"))
    assert (result.removed, result.launched, result.saving) == (["rented"], [], 100_000)


def test_a_reservation_is_used_first_and_only_as_far_as_it_goes(planned):
    reservation = {"id": "cr-1", "instanceType": "m.4", "availabilityZone": "b", "availableInstanceCount": 1}
    either = pool(requirements=[one_of(CAPACITY_TYPE, "reserved", "on-demand")], template=ON_EC2)
    replicas = [pod(f"web-{n}", cpu="3") for n in range(2)]
    result = planned(either, ec2_class(status={"capacityReservations": [reservation]}), *replicas)
    assert sorted(offering.capacity_type for offering in result.offerings) == ["on-demand", "reserved"]
    assert [offering.zone for offering in result.offerings if offering.capacity_type == "reserved"] == ["b"]


@pytest.mark.parametrize(
    ("change", "price"),
    [({"price": "0.05"}, 50_000), ({"priceAdjustment": "-90%"}, 40_000), ({"priceAdjustment": "-0.37"}, 30_000)],
)
def test_an_overlay_changes_a_price_and_so_the_choice(planned, change, price):
    result = planned(pool(), overlay("deal", [one_of(TYPE, "m.8")], **change), pod("app"))
    assert [(offering.instance_type, offering.price) for offering in result.offerings] == [("m.8", price)]


def test_the_heaviest_overlay_sets_the_price_and_adjustments_do_not_stack(planned):
    overlays = [overlay("a-heavy", weight=9, priceAdjustment="-10%"), overlay("z-light", priceAdjustment="-50%")]
    assert [offering.price for offering in planned(pool(), *overlays, pod("app")).offerings] == [90_000]


def test_an_overlay_adds_an_extended_resource(planned):
    fuse = overlay("fuse", [one_of(TYPE, "m.4")], capacity={"example.com/fuse": "1"})
    assert planned(pool(), fuse, pod("app", requests={"example.com/fuse": "1"})).launched == ["m.4"]


def test_kubelet_settings_shape_a_new_node(planned):
    kubelet = {"maxPods": 3, "kubeReserved": {"cpu": "500m"}, "systemReserved": {"cpu": "250m"}}
    replicas = [pod(f"web-{n}") for n in range(4)]
    types = [machine(2, 0.1, columns={"alloc_cpu_milli": 1930})]  # less the default reservation, as in a real catalog
    result = planned(pool(template=ON_EC2), ec2_class(kubelet=kubelet), *replicas, types=types)
    assert [(launch.allocatable["pods"], launch.allocatable["cpu"]) for launch in result.launches] == [(3, 1250)] * 2


def test_instance_store_backs_ephemeral_storage_under_raid0(planned):
    types = [machine(2, 0.1), machine(2, 0.12, "d.2", columns={"karpenter.k8s.aws/instance-local-nvme": 118})]
    hungry = pod("app", requests={"ephemeral-storage": "80G"})
    assert planned(pool(template=ON_EC2), ec2_class(instanceStorePolicy="RAID0"), hungry, types=types).launched == [
        "d.2"
    ]
    assert not planned(pool(template=ON_EC2), ec2_class(), hungry, types=types).launches


def test_what_live_nodes_show_outranks_the_catalog(planned):
    smaller = node("only", 4, {"cpu": "3"})
    assert planned(pool(), smaller, pinned("old", "only", "3"), pod("new", cpu="3500m")).launched == ["m.8"]


def test_a_node_with_an_estimated_price_is_not_replaced(planned):
    unknown = node("mystery", 16, instance_type="unlisted.16")
    result = planned(pool(), unknown, pod("web-1", "mystery"))
    assert not result.plan.decisions
    assert [(load.estimated, load.price > 0) for load in result.plan.before] == [(True, True)]
    mentions(result.kept["mystery"].message, "estimate")
    mentions(result.notes, "estimate")


def test_a_node_is_not_replaced_by_a_type_whose_price_is_estimated(planned):
    assert not planned(pool(), node("big", 16), pod("web-1", "big"), types=[machine(16, 0.8), machine(2, "")]).removed


def test_without_a_catalog_the_types_are_those_of_the_nodes(planned):
    result = planned(pool(), node("full"), pinned("old", "full", "3"), pod("new", cpu="3"), types=None)
    assert result.launched == ["m.4"]
    mentions(result.notes, "catalog")


def test_nodes_in_no_pool_are_analysed_too(planned):
    nodes = [node(f"node-{n}", pool=None) for n in range(3)]
    result = planned(*nodes, *(pod(f"web-{n}", f"node-{n}") for n in range(3)), types=TYPES)
    assert (len(result.removed), result.launched) == (2, [])


def test_input_without_disruption_budgets_is_said_to_look_partial(planned):
    objects = [pool(), node("node-1"), node("node-2"), pod("web-1", "node-1"), pod("web-2", "node-2")]
    mentions(planned(*objects).notes, "PodDisruptionBudget", "namespace")
    mentions(planned(*objects, disruption_budget("web", 1)).notes, but_not=["no PodDisruptionBudget"])


def test_one_unreadable_pool_stops_only_itself(planned):
    broken = pool("broken", limits={"cpu": "plenty"})
    result = planned(broken, pool(), node("orphan", pool="broken"), node("empty"))
    assert result.removed == ["empty"]
    mentions(result.notes, "broken", "plenty")
