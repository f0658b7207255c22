"""Joining, adoption, drift, notices and a live Karpenter, on moto and a real API server."""

import datetime
import time

import pytest

from pipeline.model.base import NEVER
from pipeline.model.control import Notice, Pause, Shortage
from pipeline.model.ports import Instance, PermanentError
from pipeline.providers.ec2.notices import read_message
from tests.ec2.cloud import ec2_pool, event
from tests.ec2.rig import SPOT, a_launch
from tests.stack.manifests import node_claim

KARPENTERS = {"karpenter.sh/nodepool": "general"}


def karpenter_lease(seconds_ago):
    renewed = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=seconds_ago)
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "karpenter-leader-election", "namespace": "karpenter"},
        "spec": {
            "holderIdentity": "karpenter-0",
            "leaseDurationSeconds": 15,
            "renewTime": f"{renewed:%Y-%m-%dT%H:%M:%S.%fZ}",
        },
    }


def maintenance(instance, **detail):
    about = {"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": [{"entityValue": instance}]}
    return about | {"eventTypeCode": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", **detail}


def test_a_node_that_joins_gets_its_labels_marks_and_finalizer(make_rig):
    pool = ec2_pool(
        taints=[{"key": "gpu", "effect": "NoSchedule"}], startupTaints=[{"key": "cni", "effect": "NoSchedule"}]
    )
    pool["spec"]["template"]["metadata"] = {
        "labels": {"node-role.kubernetes.io/web": "yes"},
        "annotations": {"owner": "shop"},
    }
    rig = make_rig(pool)
    planned = {"tier": "gold", "karpenter.k8s.aws/instance-gpu-name": "of another choice"}
    name = rig.join(a_launch(labels=planned, hugepages={"hugepages-2Mi": 1 << 30}))
    node = rig.cluster.get("Node", name)
    labels, annotations = node["metadata"]["labels"], node["metadata"]["annotations"]
    assert (
        labels.items()
        >= (rig.types["m5.large"].labels | {"tier": "gold", "node-role.kubernetes.io/web": "yes"}).items()
    )
    assert labels.keys().isdisjoint({"karpenter.k8s.aws/instance-gpu-name", "karpenter.sh/initialized"})
    assert (labels["topology.kubernetes.io/zone"], labels["karpenter.sh/registered"]) == ("us-east-1a", "true")
    assert (
        annotations.items()
        >= {"stowage.sh/launch": "new-1", "stowage.sh/hugepages": "hugepages-2Mi=1Gi", "owner": "shop"}.items()
    )
    assert node["metadata"]["finalizers"] == ["stowage.sh/termination"]
    assert {taint["key"] for taint in node["spec"]["taints"]} == {"gpu", "cni", "node.kubernetes.io/not-ready"}

    rig.cluster.patch(
        "Node", name, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, subresource="status"
    )
    for taints, initialized in (([{"key": "cni", "effect": "NoSchedule"}], False), ([], True)):
        rig.cluster.patch("Node", name, {"spec": {"taints": taints}})
        rig.register()
        assert ("karpenter.sh/initialized" in rig.cluster.get("Node", name)["metadata"]["labels"]) == initialized
    assert rig.survey() == []


def test_edits_of_the_pool_and_the_class_drift_a_node_and_a_delete_forces_it_out(rig):
    name = rig.join()
    for kind, key, spec, cause in (
        ("EC2NodeClass", "default", {"detailedMonitoring": True}, "EC2NodeClass default has changed"),
        ("NodePool", "general", {"template": {"metadata": {"labels": {"a": "b"}}}}, "template of NodePool general"),
    ):
        rig.cluster.patch(kind, key, {"spec": spec})
        [retirement] = rig.retirements()
        assert (retirement.reason, retirement.forced) == ("Drifted", False) and cause in retirement.message
    rig.cluster.delete("Node", name)
    assert [(each.node, each.reason, each.forced) for each in rig.retirements()] == [(name, "Deleted", True)]


def test_a_node_drifts_while_its_class_selects_another_image_subnet_or_security_group(make_rig, account):
    rig = make_rig(adopt=("general",))
    rig.join_stranger(**KARPENTERS)  # moto gives a fleet's instances the default group, not the template's
    rig.register()
    original = account.node_class()["spec"]
    assert rig.survey() == []
    image, group = account.add_image(), account.add_group()
    pinned = original | {
        "amiSelectorTerms": [{"id": account.image}],
        "securityGroupSelectorTerms": [{"id": account.group}],
    }
    for terms, selected, cause in (
        ("amiSelectorTerms", image, f"now selects {image}"),
        ("securityGroupSelectorTerms", group, f"are not {group}"),
        ("subnetSelectorTerms", account.subnets[1], f"its subnet, {account.subnets[0]}"),
    ):
        rig.cluster.patch("EC2NodeClass", "default", {"spec": pinned | {terms: [{"id": selected}]}})
        [retirement] = rig.survey()
        assert retirement.reason == "Drifted" and cause in retirement.message
    rig.cluster.patch("EC2NodeClass", "default", {"spec": pinned})
    assert rig.survey() == []


def test_only_karpenters_instances_in_a_named_pool_are_adopted(make_rig):
    rig = make_rig(adopt=("general",))
    node, impostor = rig.join_stranger(**KARPENTERS), rig.join_stranger()
    name = node["metadata"]["name"]
    rig.cluster.create(node_claim(node))
    rig.cluster.patch("NodeClaim", name, {"metadata": {"finalizers": ["karpenter.sh/termination"]}})
    rig.register()
    assert "annotations" not in rig.cluster.get("Node", impostor["metadata"]["name"])["metadata"]
    assert rig.survey() == [] and not rig.provider.instances()

    rig.cluster.delete("NodeClaim", name)
    assert [(each.node, each.reason) for each in rig.retirements()] == [(name, "Deleted")]
    rig.provider.terminate(Instance(node["spec"]["providerID"], node=name, claim=name))
    assert not rig.cluster.list("NodeClaim") and len(rig.account.instances()) == 1


def test_nothing_is_launched_adopted_or_read_from_the_queue_while_karpenter_runs(make_rig):
    rig = make_rig(adopt=("general",))
    rig.cluster.create(karpenter_lease(seconds_ago=1))
    name = rig.join_stranger(**KARPENTERS)["metadata"]["name"]
    rig.account.interrupt(name)
    rig.upkeep.watch_for_karpenter()
    rig.upkeep.follow_classes()
    rig.upkeep.read_queue(wait_seconds=0)
    rig.register()
    with pytest.raises(
        PermanentError, match="NodePool general is refused: Karpenter is running in the namespace karpenter"
    ):
        rig.launch()
    assert rig.state.all(Pause) and rig.account.queued() == 1
    assert "annotations" not in rig.cluster.get("Node", name)["metadata"]
    assert "status" not in rig.cluster.get("EC2NodeClass", "default")

    rig.cluster.patch("Lease", "karpenter-leader-election", karpenter_lease(seconds_ago=90), "karpenter")
    rig.upkeep.watch_for_karpenter()
    assert not rig.state.all(Pause) and rig.launch()


def test_a_spot_warning_is_acknowledged_only_once_it_is_in_the_log(rig, monkeypatch):
    name = rig.join(a_launch(choices=SPOT))
    rig.account.interrupt(name)

    def log_is_down(events):
        raise ConnectionError

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(rig, "publish", log_is_down)
        patch.setattr("pipeline.providers.ec2.upkeep.HIDDEN_SECONDS", 0)
        rig.upkeep.read_queue(wait_seconds=0)
    assert rig.account.queued() == 1

    rig.upkeep.read_queue(wait_seconds=1)
    [retirement] = rig.retirements()
    assert (retirement.reason, retirement.forced, rig.account.queued()) == ("Interrupted", True, 0)
    assert 0 < retirement.deadline - time.time() * 1000 <= 120_000
    assert list(rig.state.all(Shortage)) == ["m5.large/us-east-1a/spot"]


def test_maintenance_is_voluntary_and_never_outranks_a_spot_warning(rig):
    name, stranger = rig.join(), rig.join_stranger()["metadata"]["name"]
    rig.account.sqs.send_message(QueueUrl=rig.account.queue, MessageBody="not JSON")
    rig.account.interrupt(stranger)
    rig.account.send("AWS Health Event", maintenance(name))
    rig.upkeep.read_queue(wait_seconds=0)
    assert [(each.node, each.forced, each.deadline) for each in rig.retirements()] == [(name, False, NEVER)]
    assert (len(rig.state.all(Notice)), rig.account.queued()) == (1, 0)

    rig.account.interrupt(name)
    rig.account.send("AWS Health Event", maintenance(name))
    rig.upkeep.read_queue(wait_seconds=0)
    assert rig.survey()[0].forced


def test_an_instance_that_stopped_unannounced_is_noticed_and_an_old_notice_is_dropped(rig):
    rig.account.ec2.stop_instances(InstanceIds=[rig.join()])
    rig.publish([Notice("aws:///us-east-1a/i-00000000", "Interrupted", "long gone", 1)])
    [retirement] = rig.survey()
    assert (retirement.message, retirement.forced, len(rig.state.all(Notice))) == ("its instance is stopped", True, 1)


@pytest.mark.parametrize(
    ("kind", "detail", "deadlines"),
    [
        ("EC2 Spot Instance Interruption Warning", {"instance-id": "i-1"}, [180_000]),
        ("EC2 Instance State-change Notification", {"instance-id": "i-1", "state": "shutting-down"}, [60_000]),
        ("EC2 Instance State-change Notification", {"instance-id": "i-1", "state": "running"}, []),
        ("EC2 Instance Rebalance Recommendation", {"instance-id": "i-1"}, []),
        ("AWS Health Event", maintenance("i-1", statusCode="upcoming"), [0]),
        ("AWS Health Event", maintenance("i-1", statusCode="closed"), []),
        ("AWS Health Event", maintenance("i-1", eventTypeCategory="issue"), []),
    ],
)
def test_which_events_retire_an_instance(kind, detail, deadlines):
    assert [word.deadline for word in read_message(event(kind, detail, "1970-01-01T00:01:00Z"))] == deadlines
