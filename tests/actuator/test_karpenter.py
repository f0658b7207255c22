"""NodeClaims, on a real API server. With STOWAGE_TEST_CRDS it checks them against Karpenter's own schemas."""

import pytest

from pipeline.model.decisions import Choice
from pipeline.model.ports import Instance, PermanentError, ShortageError, TransientError
from pipeline.providers.karpenter import KarpenterProvider
from pipeline.watcher.client import connect
from tests.actuator.rig import launch
from tests.stack.manifests import node_pool

TYPE, ZONE, CAPACITY = "node.kubernetes.io/instance-type", "topology.kubernetes.io/zone", "karpenter.sh/capacity-type"
HASHES = {"karpenter.sh/nodepool-hash": "123", "karpenter.sh/nodepool-hash-version": "v3"}
TAINT = {"key": "dedicated", "value": "shop", "effect": "NoSchedule"}


@pytest.fixture
def provider(cluster):
    pool = node_pool(
        requirements=[
            {"key": ZONE, "operator": "In", "values": ["a", "b", "c"], "minValues": 3},
            {"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64", "arm64"]},
            {"key": "karpenter.kwok.sh/instance-cpu", "operator": "Gt", "values": ["2"]},
            {"key": "team", "operator": "In", "values": ["shop", "search"]},
        ]
    )
    pool["metadata"]["annotations"] |= HASHES
    pool["spec"]["template"]["metadata"] = {"labels": {"tier": "web"}, "annotations": {"owner": "ops"}}
    pool["spec"]["template"]["spec"] |= {"taints": [TAINT], "terminationGracePeriod": "1h"}
    cluster.create(pool)
    return KarpenterProvider(connect(cluster.kubeconfig))


def send(provider, planned):
    return provider.launch("d-1", planned, provider.prepare("d-1", planned))


def test_a_claim_is_what_karpenter_would_write_and_is_made_once(provider, cluster):
    offerings = ("m.4", "a"), ("m.4", "b"), ("m.4", "c"), ("c.4", "a"), ("c.4", "b"), ("r.4", "c")
    planned = launch(
        choices=tuple(Choice(kind, zone, "spot", 1) for kind, zone in offerings),
        labels=launch().labels | {"team": "search", "karpenter.kwok.sh/instance-cpu": "4"},
        requests={"cpu": 1500, "memory": 1 << 30, "pods": 3},
    )
    assert send(provider, planned) == send(provider, planned)

    (claim,) = cluster.list("NodeClaim")
    metadata, spec = claim["metadata"], claim["spec"]
    wanted = {each["key"]: each for each in spec["requirements"]}
    # Only combinations that were judged: c.4 is not to be had in zone c.
    assert [wanted[key]["values"] for key in (TYPE, ZONE, CAPACITY)] == [["m.4", "c.4"], ["a", "b"], ["spot"]]
    assert wanted[ZONE]["minValues"] == 2 and wanted["karpenter.kwok.sh/instance-cpu"]["operator"] == "Gt"
    assert metadata["labels"] == {
        "karpenter.sh/nodepool": "general",
        "karpenter.kwok.sh/kwoknodeclass": "default",
        "team": "search",
        "tier": "web",
    }
    assert metadata["annotations"].items() >= (HASHES | {"owner": "ops", "stowage.sh/launch": "new"}).items()
    assert metadata["ownerReferences"][0]["uid"] == cluster.get("NodePool", "general")["metadata"]["uid"]
    assert (spec["taints"], spec["expireAfter"], spec["terminationGracePeriod"]) == ([TAINT], "Never", "1h")
    assert spec["resources"]["requests"] == {"cpu": "1500m", "memory": "1Gi", "pods": "3"}


def test_a_claim_is_followed_until_karpenter_deletes_it(provider, cluster):
    launched = send(provider, launch())
    assert provider.check(launch(), launched).provider_id == ""
    cluster.patch("NodeClaim", "new", {"metadata": {"labels": {TYPE: "c.4", ZONE: "b", CAPACITY: "spot"}}})
    cluster.patch("NodeClaim", "new", {"status": {"providerID": "kwok://x"}}, subresource="status")
    known = provider.check(launch(), launched)
    assert (known.provider_id, known.instance_type, known.zone) == ("kwok://x", "c.4", "b")

    (instance,) = provider.instances()
    assert (instance.decision, instance.launch) == ("d-1", "new")
    provider.terminate(instance)
    provider.terminate(instance)
    with pytest.raises(ShortageError):
        provider.check(launch(), launched)
    with pytest.raises(PermanentError, match="no NodeClaim"):
        provider.terminate(Instance("kwok://y", "y"))


def test_no_claim_is_made_that_could_never_drift(provider, cluster):
    cluster.patch("NodePool", "general", {"metadata": {"annotations": dict.fromkeys(HASHES)}})
    with pytest.raises(TransientError, match="is it running"):
        send(provider, launch())
    assert not cluster.list("NodeClaim")
