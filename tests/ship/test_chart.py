"""The Helm chart on a real API server, with Stowage run as the chart's pods would run it."""

import base64
import json
import re
import subprocess

import pytest

from pipeline.watcher.catalog import read_catalog
from tests.ec2 import cloud
from tests.faults.repack import CATALOG, Repack
from tests.ship.flags import options
from tests.ship.running import ROOT, fetch, start_container
from tests.stack import binary, run_stowage, wait_until
from tests.stack.karpenter import Karpenter
from tests.stack.manifests import deployment, node, node_class, node_pool

CHART = ROOT / "infra/helm/stowage"
NAMESPACE = "stowage"
STREAMING = {"mode": "streaming", "streaming": {"kafka": "kafka:9092", "secret": "servers"}}


@pytest.fixture
def helm(tmp_path, monkeypatch):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"HELM_{name}_HOME", str(tmp_path))

    def run(*arguments, **values):
        command = [binary("helm"), *arguments, "--namespace", NAMESPACE, "--values", "-"]
        return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)

    return run


@pytest.fixture
def install(helm):
    def run(cluster, **values):
        restricted = {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": restricted})
        done = helm("install", "stowage", CHART, **values)
        assert done.returncode == 0, done.stderr

    return run


@pytest.fixture
def start_pod(stowage, tmp_path):
    (tmp_path / "catalog.csv").write_text(CATALOG)

    def start(cluster, workload, replacements=None):
        spec = workload["spec"]["template"]["spec"]
        (container,) = spec["containers"]
        variables = {each["name"]: each["value"] for each in container["env"]}
        for source in container.get("envFrom", []):
            secret = cluster.get("Secret", source["secretRef"]["name"], NAMESPACE)
            variables |= {name: base64.b64decode(value).decode() for name, value in secret["data"].items()}
        if spec["automountServiceAccountToken"]:
            variables["KUBECONFIG"] = str(cluster.kubeconfig_for(NAMESPACE, spec["serviceAccountName"]))
        else:
            variables["KUBECONFIG"] = "/nonexistent"
        mounts = {f"{mount['mountPath']}/": f"{tmp_path}/" for mount in container["volumeMounts"][1:]}
        url = start_container(stowage, container["args"], variables, mounts | (replacements or {}))
        return [url + container[probe]["httpGet"]["path"] for probe in ("livenessProbe", "readinessProbe")]

    return start


def verbs(cluster, account):
    """What the API server lets this account do, beyond what it lets everyone."""
    user = f"system:serviceaccount:{NAMESPACE}:{account}"
    resources = ("pods", "pods/eviction", "nodes", "secrets", "configmaps", "events", "karpenter.sh/nodeclaims")
    allowed = set()
    for resource in (*resources, "karpenter.sh/nodepools", "apps/replicasets"):
        first, _, second = resource.partition("/")
        what = (
            {"resource": first, "subresource": second} if first in resources else {"group": first, "resource": second}
        )
        for verb in ("list", "create", "patch", "delete"):
            review = {"spec": {"user": user, "resourceAttributes": {"verb": verb, **what}}}
            if cluster.request("POST", cluster.path("SubjectAccessReview"), review)["status"]["allowed"]:
                allowed.add(f"{verb} {resource}")
    return allowed


@pytest.mark.parametrize(
    "values", [CHART / "values.yaml", *sorted(ROOT.glob("examples/values-*"))], ids=lambda path: path.name
)
def test_it_lints_and_sets_only_variables_that_run_reads(helm, values):
    linted = helm("lint", "--strict", CHART, "--values", values)
    assert linted.returncode == 0, linted.stdout
    variables = set(re.findall(r"STOWAGE_\w+", helm("template", CHART, "--values", values).stdout))
    assert {"STOWAGE_ACT"} < variables <= {option.envvar for command, option in options() if command == "run"}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"mode": "streaming"}, "streaming.kafka"),
        ({"act": "false"}, "act"),
        ({"settings": {"act": True}}, "act"),
        ({"provder": "ec2"}, "provder"),
    ],
)
def test_a_mistaken_value_is_named(helm, values, named):
    done = helm("template", CHART, **values)
    assert done.returncode != 0
    assert named in done.stderr


def test_by_default_it_observes_and_may_write_nothing(live_cluster, install, start_pod, tmp_path):
    install(live_cluster, catalog={"configMap": "prices"}, settings={"launches-per-hour": 1_000_000})
    live_cluster.load([node_class(), node_pool(), node("idle", instance_type="large")])
    allowed = verbs(live_cluster, "stowage")
    assert {each.split()[0] for each in allowed} == {"list"}
    assert not allowed & {"list secrets", "list configmaps"}

    for probe in start_pod(live_cluster, live_cluster.get("StatefulSet", "stowage", NAMESPACE)):
        wait_until(lambda probe=probe: fetch(probe), probe, timeout=180)
    database = ("--database", f"sqlite:///{tmp_path}/stowage.db")
    wait_until(lambda: "idle" in run_stowage("sql", "SELECT * FROM advice", *database).stdout, "advice")
    assert live_cluster.list("Pod", NAMESPACE), "the restricted Pod Security level refused the pod"


def test_streaming_acts_under_its_own_accounts(live_cluster, install, start_pod, kafka_address, database_url):
    install(live_cluster, **STREAMING, act=True, provider="simulated", catalog={"configMap": "prices"})
    secret = {"metadata": {"name": "servers", "namespace": NAMESPACE}, "stringData": {"STOWAGE_DATABASE": database_url}}
    live_cluster.load([node_class(), {"apiVersion": "v1", "kind": "Secret", **secret}])
    assert verbs(live_cluster, "stowage-processor") == verbs(live_cluster, "stowage-arbiter") == set()
    assert {each.split()[0] for each in verbs(live_cluster, "stowage-watcher")} == {"list"}

    with Repack(live_cluster) as repack:
        workloads = live_cluster.list("Deployment", NAMESPACE)
        probes = [url for each in workloads for url in start_pod(live_cluster, each, {"kafka:9092": kafka_address})]
        wait_until(lambda: all(map(fetch, probes)), "every probe to pass", timeout=180)
        repack.begin()
        repack.finish()

    own_pods = live_cluster.list("Pod", NAMESPACE)
    assert [pod["spec"].get("nodeName") for pod in own_pods] == [None] * 5, "it may run on a node of a NodePool"
    live_cluster.create(node("system", "16", pool=None))
    wait_until(lambda: all("nodeName" in pod["spec"] for pod in live_cluster.list("Pod", NAMESPACE)), "its pods' node")


def test_it_repacks_through_karpenter_under_its_own_account(live_cluster, install, start_pod, stowage):
    install(live_cluster, act=True, catalog={"configMap": "prices"})
    live_cluster.create(node_class())
    with Karpenter(live_cluster, {"small": ("2", "8Gi")}), Repack(live_cluster) as repack:
        start_pod(live_cluster, live_cluster.get("StatefulSet", "stowage", NAMESPACE))
        repack.begin()
        repack.finish()
    assert sorted(repack.launches) == [claim["metadata"]["name"] for claim in live_cluster.list("NodeClaim")]
    assert "forbidden" not in stowage.started[0].log_text()


def test_it_runs_an_ec2_fleet_under_its_own_account(live_cluster, install, start_pod, stowage, tmp_path, monkeypatch):
    (catalog := tmp_path / "catalog.csv").write_text(cloud.CATALOG)
    types = {kind.name: kind for kind in read_catalog(catalog).types}
    with cloud.moto_server() as endpoint, cloud.Machines(account := cloud.Account(endpoint), live_cluster, types):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        settings = {"cluster-name": account.name, "region": cloud.REGION, "interruption-queue": account.name}
        install(live_cluster, act=True, provider="ec2", catalog={"configMap": "prices"}, settings=settings)
        live_cluster.load([account.node_class(), cloud.ec2_pool("spot"), deployment("web")])
        start_pod(live_cluster, live_cluster.get("StatefulSet", "stowage", NAMESPACE))
        [first] = wait_until(lambda: cloud.homes(live_cluster), "the pod to run", timeout=180)
        account.interrupt(first)
        wait_until(lambda: set(cloud.homes(live_cluster)) - {first}, "the pod to move", timeout=180)
        live_cluster.delete("Deployment", "web")
        wait_until(lambda: not account.instances() and not live_cluster.list("Node"), "the fleet to go", timeout=180)
    assert "forbidden" not in stowage.started[0].log_text()


def test_uninstalling_clears_its_marks(live_cluster, install):
    install(live_cluster, act=True)
    taint = {"key": "stowage.sh/disrupted", "value": "d-1", "effect": "NoSchedule"}
    live_cluster.load([node("system", pool=None), node("leaving", taints=[taint])])

    with subprocess.Popen([binary("helm"), "uninstall", "stowage", "--namespace", NAMESPACE, "--timeout=90s"]) as helm:
        pods = wait_until(lambda: live_cluster.list("Pod", NAMESPACE, labelSelector="job-name"), "the hook's pod")
        spec = pods[0]["spec"]
        assert verbs(live_cluster, "stowage") == set(), "Stowage could taint a node again after the release"
        kubeconfig = live_cluster.kubeconfig_for(NAMESPACE, spec["serviceAccountName"])
        released = run_stowage(*spec["containers"][0]["args"], env={"KUBECONFIG": kubeconfig})
        live_cluster.patch("Pod", pods[0]["metadata"]["name"], {"status": {"phase": "Succeeded"}}, NAMESPACE, "status")

    assert (released.returncode, helm.returncode) == (0, 0), released.stderr
    assert "taints" not in live_cluster.get("Node", "leaving")["spec"]
    assert live_cluster.list("ClusterRole", labelSelector="app.kubernetes.io/name=stowage") == []
