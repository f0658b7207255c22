"""The actuator against kube-apiserver, kube-scheduler and the workload controllers."""

import pytest

from pipeline.model.base import SECOND
from pipeline.model.control import Shortage
from pipeline.model.outcomes import Evicted, Evicting
from pipeline.providers.simulated import RealMachinesError
from pipeline.services.acting import acting
from pipeline.watcher.client import connect
from tests.actuator.rig import Rig, kwok_node, launch, our_taints
from tests.stack import run_stowage, wait_until
from tests.stack.manifests import deployment, node, node_claim, node_class, node_pool, pdb, pod

FINALIZER = {"finalizers": ["karpenter.sh/termination"]}
PINNED = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}


def with_metadata(manifest, metadata):
    return manifest | {"metadata": manifest["metadata"] | metadata}


@pytest.fixture
def rig_with(live_cluster):
    """Replicas of `web` on the node `old`, and then an empty node `spare`."""
    rigs = []

    def build(replicas, spare=True, **patience):
        old = kwok_node("old")
        machine = [with_metadata(each, FINALIZER) for each in (old, node_claim(old))]
        live_cluster.load([node_class(), node_pool(), *machine, deployment("web", replicas)])
        rigs.append(rig := Rig(live_cluster, **patience))
        rig.until_ready(replicas)
        if spare:
            live_cluster.create(kwok_node("spare"))
        return rig

    yield build
    for rig in rigs:
        rig.close()


def names(cluster, kind):
    return {each["metadata"]["name"] for each in cluster.list(kind)}


def test_a_node_is_replaced_and_describe_gives_the_reason(rig_with, live_cluster):
    rig = rig_with(3, spare=False)
    rig.decide("old", launches=(launch(),))
    assert rig.end().phase == "done"
    assert (names(live_cluster, "Node"), names(live_cluster, "NodeClaim")) == ({"new"}, set())
    assert len(rig.of(Evicted)) == len(rig.pods("new")) == 3

    def told():
        events = [e for e in live_cluster.list("Event") if "it costs too much" in e["message"]]
        return {(event["involvedObject"]["kind"], event["reason"]) for event in events}

    expected = {("Node", "Disrupting"), ("Node", "Launched"), ("Pod", "Evicted"), ("Deployment", "PodEvicted")}
    wait_until(lambda: told() == expected, "the Events")


def test_a_budget_that_closes_in_mid_drain_ends_it(rig_with, live_cluster):
    rig = rig_with(3, stall=3 * SECOND)
    live_cluster.create(pdb("web"))
    wait_until(lambda: live_cluster.get("PodDisruptionBudget", "web")["status"]["disruptionsAllowed"])
    live_cluster.kubelets.starts = lambda pod: False
    rig.decide("old")
    rig.until(lambda: rig.of(Evicted), "the first eviction")
    live_cluster.patch("PodDisruptionBudget", "web", {"spec": {"maxUnavailable": 0}})
    live_cluster.kubelets.starts = lambda pod: True
    end = rig.end()
    assert end.phase == "failed" and "PodDisruptionBudget default/web" in end.message
    assert len(rig.pods("old")) == 2 and not our_taints(live_cluster)


def test_a_pinned_pod_that_lands_after_the_decision_keeps_its_node(rig_with, live_cluster):
    rig = rig_with(1, spare=False)
    live_cluster.kubelets.joins = lambda node: False
    rig.decide("old", launches=(launch(),))
    rig.until_phase("launching")
    live_cluster.create(with_metadata(pod("precious", "old"), PINNED))
    end = rig.end()
    assert "default/precious" in end.message and not rig.of(Evicted)
    assert "old" in names(live_cluster, "Node") and not our_taints(live_cluster)


def test_a_pod_that_only_the_live_api_shows_keeps_an_empty_node(rig_with, live_cluster):
    rig = rig_with(0)
    rig.decide("old", reason="Empty")
    rig.until_phase("terminating")
    rig.hears.clear()
    live_cluster.create(with_metadata(pod("precious", "old"), PINNED))
    rig.until(lambda: rig.state.ledger.flights["d-1"].spared, "the node to be given back")
    rig.hears.set()
    assert "default/precious has landed" in rig.end().message
    assert "old" in names(live_cluster, "Node") and not our_taints(live_cluster)


def test_a_successor_that_a_quota_refuses_stops_the_drain(rig_with, live_cluster):
    rig = rig_with(4, successor=2 * SECOND)
    hard = {"hard": {"pods": "1"}}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "full"}, "spec": hard}
    live_cluster.create(quota | {"status": hard | {"used": {"pods": "4"}}})
    rig.decide("old")
    end = rig.end()
    assert end.phase == "failed" and "Deployment default/web has not replaced" in end.message
    assert len(rig.of(Evicted)) == 1 and len(rig.pods("old")) == 3 and not our_taints(live_cluster)


def test_a_successor_that_finds_no_place_gets_its_node_back(rig_with, live_cluster):
    rig = rig_with(1)
    rig.decide("old")
    rig.until(lambda: rig.of(Evicting), "the wave to be stored")
    live_cluster.create(pod("intruder", "spare", cpu="4"))
    end = rig.end()
    assert end.phase == "failed" and "found no other place" in end.message
    wait_until(lambda: rig.pods("old"), "the successor to come home")


def test_a_node_that_never_joins_is_cleared_away(rig_with, live_cluster):
    rig = rig_with(1, spare=False, join=2 * SECOND)
    live_cluster.kubelets.joins = lambda node: False
    rig.decide("old", launches=(launch(),))
    end = rig.end()
    assert end.phase == "failed" and "node new is not Ready" in end.message
    assert [shortage.key for shortage in rig.of(Shortage)] == ["m.4/a/on-demand"]
    assert names(live_cluster, "Node") == {"old"} and not rig.of(Evicted) and not our_taints(live_cluster)


def test_a_pause_stops_evictions_before_the_watcher_has_seen_it(rig_with, live_cluster):
    rig = rig_with(1)
    rig.decide("old")
    rig.until(lambda: rig.of(Evicting), "the wave to be stored")
    rig.hears.clear()
    live_cluster.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "stowage-pause", "namespace": "kube-system"}}
    )
    rig.until(lambda: len(rig.of(Evicting)) > 1, "the wave to be tried again")
    rig.hears.set()
    end = rig.end()
    assert (end.phase, end.message) == ("cancelled", "paused")
    assert not rig.of(Evicted) and len(rig.pods("old")) == 1 and not our_taints(live_cluster)


def test_pause_resume_and_release_need_only_a_kubeconfig(cluster):
    theirs = {"key": "dedicated", "value": "db", "effect": "NoSchedule"}
    marked = kwok_node("a", taints=[theirs, {"key": "stowage.sh/disrupted", "value": "d-1", "effect": "NoSchedule"}])
    marks = {"annotations": {"stowage.sh/launch": "a", "team": "shop"}}
    finalizers = {"finalizers": ["stowage.sh/termination", "karpenter.sh/termination"]}
    cluster.load([with_metadata(marked, marks | finalizers), with_metadata(node_claim(marked), marks)])

    assert "Nodes untainted: 1" in run_stowage("pause", "--reason", "incident 7").stdout
    assert cluster.get("Node", "a")["spec"]["taints"] == [theirs]
    assert "incident 7" in run_stowage("resume").stdout
    assert cluster.get("ConfigMap", "stowage-pause", "kube-system") is None

    assert "NodeClaims released: 1" in run_stowage("release").stdout
    assert cluster.get("Node", "a")["metadata"]["finalizers"] == ["karpenter.sh/termination"]
    assert [cluster.get(k, "a")["metadata"]["annotations"] for k in ("Node", "NodeClaim")] == [{"team": "shop"}] * 2


def test_the_simulated_provider_refuses_real_machines(cluster):
    cluster.create(node("real", providerID="aws:///a/i-0123"))
    with pytest.raises(RealMachinesError, match="node real"), acting(connect(cluster.kubeconfig), "simulated"):
        pass
