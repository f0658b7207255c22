"""What a pod needs, what a new node has, and how a shortfall is put."""

import re

import pytest

from tests.pitfalls.situations import (
    EC2_CLASS,
    TYPE,
    annotated,
    container,
    daemon_set,
    ec2_class,
    machine,
    manifest,
    mentions,
    node,
    node_affinity,
    one_of,
    overlay,
    pinned,
    pod,
    pool,
    said,
)

GIB, MIB = 1 << 30, 1 << 20
GAUDI = {"accelerator_resource": "habana.ai/gaudi", "accelerator_count": 8}
DL1 = machine(96, 13.109, "dl1.24xlarge", 768, GAUDI)
TRAINING = {"habana.ai/gaudi": "8", "hugepages-2Mi": "21000Mi", "memory": "50Gi"}


def two_small_disks():
    return [node(f"disk-{size}", pool=None, room={"ephemeral-storage": size}) for size in ("10Gi", "20Gi")]


@pytest.mark.parametrize(
    ("written", "needed", "most"), [("25G", "25 GB", "21.5 GB"), ("25Gi", "25 GiB", "20 GiB"), ("25000M", "MB", "MB")]
)
def test_both_sides_of_a_shortfall_use_the_pods_own_unit(planned, written, needed, most):
    result = planned(*two_small_disks(), pod("big", requests={"ephemeral-storage": written}), types=None)
    for message in (result.refused["big"], said(result.explain_pod("big"))):
        mentions(message, "ephemeral-storage", needed, most)
    mentions(result.refused["big"], but_not=["cpu", "memory"])


def test_a_request_written_in_bytes_is_not_shown_in_bytes(planned):
    result = planned(*two_small_disks(), pod("big", requests={"ephemeral-storage": "25000000000"}), types=None)
    assert not re.search(r"\d{7}", result.refused["big"] + said(result.explain_pod("big")))


@pytest.mark.parametrize("scheduler", ["volcano", "kai-scheduler"])
def test_a_shortfall_is_explained_for_another_schedulers_pod(planned, scheduler):
    big = pod("big", requests={"ephemeral-storage": "25G"}, schedulerName=scheduler)
    mentions(planned(*two_small_disks(), big, types=None).refused["big"], "25 GB", "21.5 GB")


def test_undeclared_hugepages_are_named_as_all_that_is_missing(planned):
    result = planned(pool(), pod("train", cpu="8", requests=TRAINING), types=[DL1])
    assert not result.launches
    mentions(result.refused["train"], "hugepages-2Mi", but_not=["gaudi", "cpu", "50 GiB"])
    explanation = result.explain_pod("train")
    assert explanation.missing_hugepages == {"hugepages-2Mi": 21000 * MIB}
    assert (explanation.hugepages_pool, explanation.hugepages_instance_type) == ("general", "dl1.24xlarge")


def test_hugepages_are_not_offered_as_the_fix_when_more_is_missing(planned):
    result = planned(pool(), pod("train", requests=TRAINING | {"habana.ai/gaudi": "16"}), types=[DL1])
    mentions(result.refused["train"], "habana.ai/gaudi")
    assert not result.explain_pod("train").missing_hugepages


def busy_gaudi_node():
    room = {"habana.ai/gaudi": "8", "hugepages-2Mi": "42000Mi", "memory": f"{767 * 1024 - 42000}Mi"}
    running = pod("running", "gaudi", requests=TRAINING, owner="Job")
    return [node("gaudi", 96, room, instance_type="dl1.24xlarge"), running]


@pytest.mark.parametrize(
    ("objects", "columns"),
    [
        pytest.param([overlay("pages", [one_of(TYPE, DL1["name"])], capacity={"hugepages-2Mi": "42000Mi"})], {}),
        pytest.param([], {"hugepages-2Mi": "42000Mi"}),
        pytest.param(busy_gaudi_node(), {}),
    ],
    ids=["overlay", "catalog column", "live node"],
)
def test_declared_hugepages_get_a_node_and_come_out_of_its_memory(planned, objects, columns):
    result = planned(pool(), *objects, pod("train", requests=TRAINING), types=[DL1 | columns])
    assert result.launched == ["dl1.24xlarge"]
    assert result.launches[0].allocatable["hugepages-2Mi"] == 42000 * MIB
    assert result.launches[0].allocatable["memory"] == 767 * GIB - 42000 * MIB


def test_memory_that_became_hugepages_cannot_be_requested_as_memory(planned):
    greedy = pod("train", requests=TRAINING | {"memory": "750Gi"})
    result = planned(pool(), greedy, types=[DL1 | {"hugepages-2Mi": "42000Mi"}])
    mentions(result.refused["train"], "memory", "750 GiB", "726 GiB")


def test_a_pool_that_sizes_hugepages_on_demand_reserves_what_its_pods_ask(planned):
    on_demand = annotated(pool(), {"stowage.sh/hugepages": "2Mi=50%"})
    result = planned(on_demand, pod("train", requests=TRAINING), types=[DL1])
    assert [launch.hugepages for launch in result.launches] == [{"hugepages-2Mi": 21000 * MIB}]


def test_hugepages_on_demand_stop_at_the_pools_share_of_memory(planned):
    on_demand = annotated(pool(), {"stowage.sh/hugepages": "2Mi=2%"})
    mentions(planned(on_demand, pod("train", requests=TRAINING), types=[DL1]).refused["train"], "hugepages-2Mi")


def test_a_sidecar_is_added_to_the_containers(planned):
    meshed = pod("app", cpu="4", initContainers=[container("250m", name="proxy", restartPolicy="Always")])
    result = planned(pool(), node("only", 8), pinned("tenant", "only", "3800m"), meshed)
    assert result.launched == ["m.8"]
    assert result.launches[0].requests["cpu"] == 4250


def test_an_ordinary_init_container_is_not_added_to_them(planned):
    prepared = pod("app", cpu="4", initContainers=[container("250m", name="prepare")])
    assert planned(pool(), node("only", 8), pinned("tenant", "only", "3800m"), prepared).placed == {"app": "only"}


def test_a_runtimes_overhead_is_added(planned):
    sandboxed = pod("app", cpu="2", overhead={"cpu": "250m"})
    result = planned(pool(), node("only"), pinned("tenant", "only", "1800m"), sandboxed)
    assert [launch.requests["cpu"] for launch in result.launches] == [2250]


@pytest.mark.parametrize("asked", ["10Gi", "80Gi"])
def test_an_empty_pool_takes_its_storage_from_the_declared_disk(planned, asked):
    disk = ec2_class(blockDeviceMappings=[{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100Gi"}}])
    result = planned(
        pool(template={"nodeClassRef": EC2_CLASS}), disk, pod("app", requests={"ephemeral-storage": asked})
    )
    assert [launch.allocatable["ephemeral-storage"] for launch in result.launches] == [89 * GIB]


def test_each_type_is_charged_only_for_the_daemons_that_would_run_on_it(planned):
    def by_size(operator, cpus):
        return node_affinity({"key": "karpenter.k8s.aws/instance-cpu", "operator": operator, "values": [cpus]})

    small = daemon_set("small", "500m", affinity=by_size("Lt", "16"))
    large = daemon_set("large", "4", affinity=by_size("Gt", "15"))
    result = planned(pool(), small, large, pod("app", cpu="3"))
    assert result.launched == ["m.4"]
    assert result.launches[0].requests["cpu"] == 3500


def test_a_daemon_that_waits_for_the_registered_label_is_counted(planned):
    late = daemon_set("late", "2", nodeSelector={"karpenter.sh/registered": "true"})
    result = planned(pool(), late, daemon_set("logs", "150m"), pod("app", cpu="1"))
    assert result.launched == ["m.4"]
    assert result.launches[0].requests["cpu"] == 3150


def test_a_daemon_gets_its_namespaces_default_requests(planned):
    limits = [{"type": "Container", "defaultRequest": {"cpu": "1"}}]
    defaults = manifest("v1", "LimitRange", "defaults", "agents", spec={"limits": limits})
    bare = daemon_set("bare", namespace="agents", containers=[{"name": "main", "image": "agent"}])
    result = planned(pool(), defaults, bare, daemon_set("logs", "630m"), pod("app", cpu="15"))
    assert result.launched == ["m.32"]
    assert result.launches[0].requests["cpu"] == 16630


def test_no_node_is_launched_for_a_port_that_a_daemon_holds_everywhere(planned):
    listening = [container(ports=[{"containerPort": 80, "hostPort": 8080}])]
    result = planned(pool(), daemon_set("ingress", containers=listening), pod("app", containers=listening))
    assert not result.launches
    mentions(result.refused["app"], "8080", "DaemonSet", "ingress")


def test_a_pod_that_can_never_fit_does_not_hold_up_the_others(planned):
    result = planned(pool(), pod("giant", cpu="64"), pod("app", cpu="1"))
    assert result.launched == ["m.2"]
    mentions(result.refused["giant"], "64 CPU", "31.9 CPU", but_not=["memory"])
