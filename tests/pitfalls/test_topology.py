"""Spread, affinity and volumes, on nodes that exist and on nodes that do not yet."""

from tests.pitfalls.situations import (
    CAPACITY_TYPE,
    EBS,
    HOST,
    POOL,
    ZONE,
    machine,
    manifest,
    mentions,
    node,
    node_affinity,
    one_of,
    pinned,
    pod,
    pool,
    said,
    spread,
    volume,
)


def taint(value):
    return [{"key": "team", "value": value, "effect": "NoSchedule"}]


def test_a_spread_finds_its_zones_in_an_empty_tainted_pool(planned):
    spreading = pod(
        "app-1",
        nodeSelector={POOL: "general"},
        tolerations=taint("ml"),
        topologySpreadConstraints=spread("app", ZONE, minDomains=2),
    )
    assert planned(pool(template={"taints": taint("ml")}), spreading).launched == ["m.2"]


def test_pending_replicas_are_spread_over_zones_that_have_no_node_yet(planned):
    replicas = [pod(f"app-{n}", topologySpreadConstraints=spread("app", ZONE, minDomains=3)) for n in range(3)]
    result = planned(pool(), *replicas)
    assert sorted(offering.zone for offering in result.offerings) == ["a", "b", "c"]
    assert not result.refused


def test_a_hard_hostname_spread_starts_no_cycle(planned):
    nodes = [node(f"node-{n}", 2) for n in range(3)]
    replicas = [pod(f"app-{n}", f"node-{n}", topologySpreadConstraints=spread("app", HOST)) for n in range(3)]
    result = planned(pool(), *nodes, *replicas)
    assert not result.launches
    assert not result.refused
    assert len(result.evicted) == len(set(result.evicted))
    if not result.removed:
        mentions(result.kept["node-0"].message, "spread")


def softly_spread():
    return [pod(f"app-{n}", topologySpreadConstraints=spread("app", HOST, "ScheduleAnyway")) for n in range(10)]


def test_a_soft_spread_that_is_ignored_takes_one_node(planned):
    assert planned(pool(), *softly_spread(), respect_preferences=False).launched == ["m.2"]


def test_a_soft_spread_that_is_respected_costs_nothing_or_says_what_it_costs(planned):
    result = planned(pool(), *softly_spread())
    assert len(result.placed) == 10
    if result.launched != ["m.2"]:
        mentions(result.notes + " ".join(decision.message for decision in result.plan.decisions), "prefer", "$")


def test_nodes_that_a_pod_cannot_use_do_not_skew_its_spread(planned):
    groups = {"one": ["one-a"], "two": ["two-a", "two-b"], "three": ["three-a", "three-b", "three-c"]}
    objects = [pool(name, template={"taints": taint(name)}) for name in groups]
    for name, members in groups.items():
        objects += [node(member, 2, pool=name, taints=taint(name)) for member in members]
        objects += [pinned(f"tenant-{member}", member) for member in members if name != "two"]
    rules = {"affinity": node_affinity(one_of(POOL, "two")), "tolerations": taint("two")}
    rules["topologySpreadConstraints"] = spread("app", HOST, "ScheduleAnyway")
    objects += [pod(f"app-{n}", groups["two"][n % 2], "900m", **rules) for n in range(4)]
    assert not planned(*objects).plan.decisions


def test_a_preference_that_no_node_can_meet_evicts_nothing(planned):
    wish = {"weight": 100, "preference": {"matchExpressions": [one_of(CAPACITY_TYPE, "spot")]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}
    tenants = [pod("left", "node-a", "3"), pod("right", "node-b", "3"), pod("wishful", "node-a", affinity=affinity)]
    assert not planned(pool(), node("node-a"), node("node-b"), *tenants).plan.decisions


def test_affinity_counts_a_pod_in_another_pool(planned):
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "backend"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    result = planned(
        pool("private"),
        pool("public"),
        node("inner", 2, pool="private", zone="b"),
        pinned("backend-1", "inner"),
        pod("proxy-1", nodeSelector={POOL: "public"}, affinity=affinity),
    )
    assert [(launch.pool, launch.choices[0].zone) for launch in result.launches] == [("public", "b")]


def test_anti_affinity_gives_each_pending_replica_its_own_node(planned):
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "db"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    assert planned(pool(), *(pod(f"db-{n}", affinity=affinity) for n in range(3))).launched == ["m.2"] * 3


def test_any_one_of_a_volumes_terms_will_do(planned):
    result = planned(pool(), *volume("data", "abc"), pod("app", claims=["data"], nodeSelector={ZONE: "b"}))
    assert [offering.zone for offering in result.offerings] == ["b"]


def test_claims_in_different_zones_are_named_with_their_zones(planned):
    zones = {"orders": "zone-1", "stock": "zone-2", "mail": "zone-3"}
    volumes = [obj for claim, zone in zones.items() for obj in volume(claim, [zone])]
    result = planned(pool(zones=list(zones.values())), *volumes, pod("app", claims=list(zones)))
    assert not result.launches
    mentions(result.refused["app"], *zones, *zones.values())


def test_a_missing_claim_is_named(planned):
    result = planned(pool(), *volume("other"), pod("app", claims=["lost"]))
    assert not result.launches
    mentions(result.refused["app"], "lost")


def hoarder():
    claims = [f"disk{n}" for n in range(28)]
    return [*(obj for claim in claims for obj in volume(claim)), pod("hoarder", claims=claims)]


def test_a_declared_attach_limit_launches_nothing_and_gives_both_numbers(planned):
    result = planned(pool(), *hoarder(), types=[machine(4, 0.2, columns={f"attachable-volumes-{EBS}": 27})])
    assert not result.launches
    mentions(result.refused["hoarder"], "28", "27")


def test_an_attach_limit_is_learnt_from_the_first_node(planned):
    drivers = [{"name": EBS, "nodeID": "first", "allocatable": {"count": 27}}]
    limit = manifest("storage.k8s.io/v1", "CSINode", "first", spec={"drivers": drivers})
    result = planned(pool(), node("first"), limit, *hoarder(), types=[machine(4, 0.2)])
    assert not result.launches
    mentions(result.refused["hoarder"], "28", "27")


def tied_to_one_of_two_zones():
    two_zones = pool(requirements=[one_of(ZONE, "a", "b", minValues=2)], zones=None)
    return [two_zones, *volume("data", "b"), pod("app", claims=["data"])]


def test_best_effort_lowers_min_values_and_records_it(planned):
    result = planned(*tied_to_one_of_two_zones(), strict_min_values=False)
    assert [(launch.choices[0].zone, launch.relaxed_min_values) for launch in result.launches] == [("b", {ZONE: 1})]


def test_strict_min_values_names_the_key_and_the_volume(planned):
    result = planned(*tied_to_one_of_two_zones())
    assert not result.launches
    for message in (result.refused["app"], said(result.explain_pod("app"))):
        mentions(message, "minValues", ZONE, "data")
