import pytest

from pipeline.model.base import HOUR, MINUTE, NEVER
from pipeline.model.control import Pause, Unreadable
from pipeline.model.events import WATCHED_KINDS, encode
from pipeline.model.pods import HostPort, PodTerm
from pipeline.model.pools import Budget
from pipeline.model.selectors import NOTHING, Requirement, Taint, Toleration, tolerates
from pipeline.watcher.convert import from_dict, from_dicts
from pipeline.watcher.kinds import FIXED_KINDS
from tests.stack.manifests import node, node_claim, node_pool, pdb, pod

GIB = 1 << 30


def container(cpu=None, name="c", sidecar=False, **resources):
    resources |= {"requests": {"cpu": cpu}} if cpu else {}
    return {"name": name, "resources": resources, **({"restartPolicy": "Always"} if sidecar else {})}


def read_pod(status=None, metadata=None, **spec):
    raw = {"kind": "Pod", "metadata": {"name": "p", **(metadata or {})}, "spec": {"containers": [], **spec}}
    return from_dict(raw | ({"status": status} if status else {}))


def read(kind, name="x", **rest):
    return from_dict({"kind": kind, "metadata": {"name": name, **rest.pop("metadata", {})}, **rest})


def resized(granted, *conditions):
    status = {"name": "c", "resources": {"requests": {"cpu": granted}}, "allocatedResources": {"cpu": granted}}
    return {"phase": "Running", "containerStatuses": [status], "conditions": list(conditions)}


INFEASIBLE = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [container("1"), container(0.5)]}, 1500),
        ({"containers": [container("4")], "initContainers": [container("250m", sidecar=True)]}, 4250),
        ({"containers": [container("1")], "initContainers": [container("3"), container("2")]}, 3000),
        ({"containers": [container("1")], "initContainers": [container("1", sidecar=True), container("2")]}, 3000),
        ({"containers": [container("500m")], "initContainers": [container("2"), container("1", sidecar=True)]}, 2000),
        ({"containers": [container("2")], "overhead": {"cpu": "250m"}}, 2250),
        ({"containers": [container(limits={"cpu": 2})]}, 2000),
        ({"containers": [container("1", limits={"cpu": 2})]}, 1000),
        ({"containers": [container("1")], "resources": {"requests": {"cpu": "3"}}, "overhead": {"cpu": "1"}}, 4000),
        ({"containers": [container()], "resources": {"limits": {"cpu": "3"}}}, 3000),
        ({"containers": [container("1")], "resources": {"limits": {"cpu": "3"}}}, 1000),
        ({"containers": [container("1")], "status": resized("2")}, 2000),
        ({"containers": [container("3")], "status": resized("2")}, 3000),
        ({"containers": [container("3")], "status": resized("2", INFEASIBLE)}, 2000),
    ],
)
def test_effective_requests_are_the_schedulers(spec, millicores):
    assert read_pod(**spec).shape.requests == (("cpu", millicores), ("pods", 1))


def test_fractions_of_a_byte_are_summed_before_they_are_rounded():
    shape = read_pod(containers=[container(requests={"memory": "0.1Gi", "ephemeral-storage": "1G"})] * 2).shape
    assert dict(shape.requests)["memory"] == 214748365
    assert shape.units == (("ephemeral-storage", "G"), ("memory", "Gi"))


def test_the_pods_of_a_template_share_one_shape_and_daemons_too():
    def daemon(name):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "cni", "uid": "1"}}
        return pod(name, name, owner=owner, affinity=affinity, volumes=[{"name": f"token-{name}"}])

    one, other = from_dicts([daemon("a"), daemon("b")])
    assert one.shape is other.shape
    assert (one.node, other.node, one.shape.stays_with_node) == ("a", "b", True)


def test_placement():
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "a"}}, "mismatchLabelKeys": ["team"]}
    spread = {"topologyKey": "zone", "maxSkew": 1}
    placement = read_pod(
        metadata={"namespace": "shop", "labels": {"team": "t", "hash": "h"}},
        hostNetwork=True,
        containers=[{"ports": [{"containerPort": 53, "protocol": "UDP", "hostIP": "0.0.0.0"}]}],
        tolerations=[{"operator": "Exists"}, {"key": "k"}],
        topologySpreadConstraints=[spread | {"labelSelector": {}, "matchLabelKeys": ["hash", "absent"]}, spread],
        affinity={
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{}]}},
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]},
        },
    ).shape.placement
    selector = (Requirement("app", "In", ("a",)), Requirement("team", "NotIn", ("t",)))
    assert placement.anti_affinity == (PodTerm("zone", selector, ("shop",)),)
    assert [each.selector for each in placement.spreads] == [(Requirement("hash", "In", ("h",)),), NOTHING]
    assert placement.node_terms == (NOTHING,)
    assert placement.host_ports == (HostPort(53, "UDP"),)
    assert placement.tolerations == (Toleration(), Toleration("k", "", ""))


@pytest.mark.parametrize(("written", "lasts"), [("true", NEVER), (True, NEVER), ("30m", 30 * MINUTE), ("false", 0)])
def test_do_not_disrupt(written, lasts):
    assert read_pod(metadata={"annotations": {"karpenter.sh/do-not-disrupt": written}}).shape.do_not_disrupt == lasts


def test_a_pods_state():
    volumes = [{"name": "a", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "b", "ephemeral": {}}]
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    assert read_pod(volumes=volumes).claims == ("default/data", "default/p-b")
    assert read_pod().unschedulable
    assert not read_pod({"phase": "Pending"}).unschedulable
    assert read_pod({"phase": "Pending", "conditions": [refused]}).unschedulable
    assert not read_pod({"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}).ready
    assert read_pod({"phase": "Failed"}).phase == "Finished"
    mirror = read_pod(metadata={"annotations": {"kubernetes.io/config.mirror": ""}}, nodeName="n")
    assert mirror.shape.owner == "Node/n"


def test_a_null_is_an_absent_field():
    assert read_pod(metadata={"labels": None}, tolerations=None, priority=None) == read_pod()


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"containers": [container(), container("lots")]}, "spec.containers[1].resources.requests.cpu: 'lots'"),
        ({"priority": "high"}, "spec.priority: Expected `int`"),
        ({"containers": None}, "spec: Object missing required field `containers`"),
    ],
)
def test_an_unreadable_pod_names_its_field_and_its_node(spec, field):
    unreadable = read_pod(nodeName="n", **spec)
    assert (type(unreadable), unreadable.key, unreadable.node) == (Unreadable, "Pod/default/p", "n")
    assert unreadable.message.startswith(f"Pod default/p cannot be read: {field}")


def test_nothing_private_is_kept():
    private = {"env": [{"name": "A", "value": "SECRET"}], "command": ["SECRET"], "args": ["SECRET"], "image": "SECRET"}
    pool = node_pool()
    pool["spec"]["template"]["metadata"] = {"annotations": {"a": "SECRET"}}
    raws = [pod("p", containers=[private]), pod("bad", containers=[private], priority="SECRET"), pool]
    raws += [node("n"), node_claim(node("n")), pdb("a")]
    raws += [{"kind": "EC2NodeClass", "metadata": {"name": "c"}, "spec": {"userData": "SECRET"}}]
    raws += [{"kind": kind, "metadata": {"name": "s"}, "data": {"a": "SECRET"}} for kind in ("Secret", "ConfigMap")]
    for raw in raws:
        raw["metadata"].setdefault("annotations", {})["kubectl.kubernetes.io/last-applied-configuration"] = "SECRET"
    objects = from_dicts(raws)
    assert len(objects) == 7
    assert b"SECRET" not in encode(objects)


def test_nodes():
    raw = node("n", unschedulable=True)
    raw["metadata"]["annotations"] = {"stowage.sh/launch": "l", "karpenter.sh/do-not-disrupt": "true"}
    raw["status"]["conditions"] += [{"type": kind, "status": "False"} for kind in ("StorageReady", "DiskPressure")]
    got = from_dict(raw)
    assert got.taints == (Taint("node.kubernetes.io/unschedulable", "NoSchedule"),)
    assert (got.marks, got.do_not_disrupt, got.ready) == ({"stowage.sh/launch": "l"}, True, True)
    assert [each.type for each in got.problems] == ["StorageReady"]
    assert not read("Node", metadata={"resourceVersion": "7"}).ready
    claim = from_dict(node_claim(raw))
    assert (claim.node, claim.initialized, claim.last_pod_event, claim.expire_after) == (
        "n",
        True,
        1704067200000,
        NEVER,
    )


def test_a_v1beta1_pool():
    template = {"spec": {"nodeClassRef": {"name": "default"}}}
    disruption = {"consolidationPolicy": "WhenUnderutilized", "expireAfter": "24h"}
    pool = read("NodePool", spec={"template": template, "disruption": disruption, "limits": {"cpu": 1000}})
    assert (pool.policy, pool.expire_after, pool.node_class) == ("WhenEmptyOrUnderutilized", 24 * HOUR, "/default")
    assert (pool.limits, pool.budgets) == ({"cpu": 1_000_000}, (Budget("10%"),))


def test_a_pools_annotations():
    raw = node_pool(consolidate_after="5m")
    ours = {"eviction-price": "$1.46", "evictions-per-hour": "40", "move-jobs": "true", "hugepages": "2Mi=50%, 1Gi=10%"}
    raw["metadata"]["annotations"] |= {f"stowage.sh/{key}": value for key, value in ours.items()}
    pool = from_dict(raw)
    assert (pool.opted_in, pool.quiet_time, pool.eviction_price, pool.evictions_per_hour) == (True, 300_000, 2000, 40)
    assert pool.move_jobs
    assert pool.hugepage_percent == {"hugepages-2Mi": 50, "hugepages-1Gi": 10}
    assert "stowage.sh/consolidate-after]: '1d' is not a duration" in from_dict(node_pool("a", (), "1d")).message


def test_a_pools_hash_follows_its_template_but_not_order_or_requirements():
    def hashed(*keys, requirements=()):
        raw = node_pool(requirements=requirements)
        raw["spec"]["template"]["spec"]["taints"] = [{"key": key, "effect": "NoSchedule"} for key in keys]
        return from_dict(raw).template_hash

    assert hashed("a", "b") == hashed("b", "a", requirements=[{"key": "k", "operator": "Exists"}]) != hashed("a")


def test_overlays():
    assert read("NodeOverlay", spec={"price": "0.25"}).price == 250_000
    assert read("NodeOverlay", spec={"priceAdjustment": "-0.5"}).price_change == -500_000
    assert read("NodeOverlay", spec={"priceAdjustment": "+10%"}).price_change_ppm == 100_000


def test_node_classes():
    disks = [{"deviceName": f"/dev/xvd{name}", "ebs": {"volumeSize": size}} for name, size in ("a4", "b9")]
    spec = {"amiSelectorTerms": [{"alias": "bottlerocket@latest"}], "blockDeviceMappings": disks}
    status = {"subnets": [{"zone": "b"}, {"zone": "a"}], "conditions": [{"type": "Ready", "status": "False"}]}
    got = read("EC2NodeClass", spec=spec | {"kubelet": {"maxPods": 50}}, status=status)
    assert (got.ami_family, got.disk, got.max_pods, got.zones, got.ready) == ("Bottlerocket", 9, 50, ("a", "b"), False)
    hashes = [
        read("EC2NodeClass", spec=spec | more).spec_hash for more in ({}, {"amiSelectorTerms": []}, {"role": "r"})
    ]
    assert hashes[0] == hashes[1] != hashes[2]
    assert read("AKSNodeClass").key == "AKSNodeClass/x"


def test_a_daemon_set_gets_its_controllers_tolerations():
    spec = {"containers": [container(limits={"memory": "1Gi"}), container("1")]}
    got = read("DaemonSet", spec={"template": {"spec": spec}})
    assert dict(got.template.requests) == {"cpu": 1000, "memory": GIB, "pods": 1}
    assert dict(got.unset) == {"cpu": 1, "memory": 1, "ephemeral-storage": 2}
    assert tolerates(got.template.placement.tolerations, Taint("node.kubernetes.io/unschedulable", "NoSchedule"))


def test_disruption_budgets():
    assert [from_dict(pdb("a", **spec)).allowed for spec in ({}, {"maxUnavailable": "0%"})] == [1, 0]
    stale = {"spec": {}, "metadata": {"generation": 2}, "status": {"disruptionsAllowed": 3, "observedGeneration": 1}}
    assert read("PodDisruptionBudget", **stale).allowed == 0
    versions = ("policy/v1", "policy/v1beta1")
    selectors = [read("PodDisruptionBudget", apiVersion=each, spec={"selector": {}}).selector for each in versions]
    assert selectors == [(), NOTHING]


def test_storage_and_defaults():
    labels = {"labels": {"failure-domain.beta.kubernetes.io/zone": "a__b"}}
    volume = read("PersistentVolume", metadata=labels, spec={"awsElasticBlockStore": {}})
    assert volume.driver == "ebs.csi.aws.com"
    assert volume.node_terms == ((Requirement("topology.kubernetes.io/zone", "In", ("a", "b")),),)
    assert read("PersistentVolume", spec={"local": {"path": "/a"}}).local
    assert read("PersistentVolumeClaim", status={"phase": "Lost"}).unusable == "lost"
    assert read("StorageClass", volumeBindingMode="WaitForFirstConsumer").waits_for_consumer
    drivers = [{"name": "d", "allocatable": {"count": 25}}, {"name": "e"}]
    assert read("CSINode", spec={"drivers": drivers}).by_driver == {"d": 25}
    limits = [{"type": "Container", "default": {"cpu": "1", "memory": "1Gi"}, "defaultRequest": {"cpu": "500m"}}]
    assert read("LimitRange", spec={"limits": limits}).default_requests == {"cpu": 500, "memory": GIB}
    assert read("RuntimeClass", overhead={"podFixed": {"cpu": "250m"}}).overhead == {"cpu": 250}


def test_every_watched_kind_is_read_and_no_namesake():
    assert {kind.model for kind in FIXED_KINDS} | {"NodeClass"} == set(WATCHED_KINDS)
    assert read("Node", apiVersion="longhorn.io/v1beta2") is None
    assert read("node") == read("NODE.") == read("Node")
    pause = read("ConfigMap", "stowage-pause", metadata={"namespace": "kube-system"}, data={"reason": "why"})
    assert pause == Pause("kube-system/stowage-pause", "why")
