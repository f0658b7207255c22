"""The compose file's own commands and settings, and the dashboard and alerts against what they export."""

import json
import re
import subprocess
import sys

import pytest
import ryaml
import urllib3

from tests.faults.repack import CATALOG, Repack
from tests.ship.running import ROOT, fetch, start_container
from tests.stack import Server, binary, free_port, run_stowage, wait_until
from tests.stack.manifests import node_class

MONITORING = ROOT / "infra/helm/stowage/monitoring"


def services(*flags, **variables):
    command = [binary("docker-compose"), "--env-file=/dev/null", *flags, "config", "--format=json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=variables))["services"]


def test_by_default_it_observes_and_publishes_no_port():
    default = services()
    assert set(default) == {"watcher", "processor", "arbiter", "actuator", "kafka", "postgres"}
    assert default["actuator"]["environment"]["STOWAGE_ACT"] == "false"
    assert not any("ports" in service for service in default.values())


def test_the_simulated_cluster_can_be_planned(tmp_path):
    local = {"/cluster": tmp_path, "0.0.0.0": "127.0.0.1", "cluster": "127.0.0.1"}
    arguments = [local.get(word, word) for word in services("--profile=simulated")["cluster"]["command"]]
    with subprocess.Popen([sys.executable, "-m", "tests.stack.dev", *arguments], cwd=ROOT) as cluster:
        try:
            wait_until(lambda: (tmp_path / "kubeconfig").exists() or cluster.poll(), "the kubeconfig", timeout=240)
            files = ("--kubeconfig", tmp_path / "kubeconfig", "--catalog", tmp_path / "catalog.csv")
            planned = run_stowage("plan", *files, "-o", "json", timeout=300)
        finally:
            cluster.terminate()
    assert planned.returncode == 0, planned.stderr
    plan = json.loads(planned.stdout)
    assert plan["cluster"]["nodes"] == 20
    assert plan["costPerHour"]["after"] < plan["costPerHour"]["before"]


def test_the_roles_repack_and_every_alert_and_panel_has_its_metrics(
    live_cluster, stowage, kafka_address, postgres, database_url, tmp_path
):
    (tmp_path / "catalog.csv").write_text(CATALOG)
    local = {
        "/cluster/kubeconfig": live_cluster.kubeconfig,
        "/cluster/": f"{tmp_path}/",
        "kafka:9092": kafka_address,
        "stowage@postgres:5432/stowage": database_url.partition("://")[2],
    }
    roles = [each for each in services(STOWAGE_ACT="true", STOWAGE_PROVIDER="simulated").values() if "build" in each]
    live_cluster.create(node_class())
    with Repack(live_cluster) as repack:
        urls = [
            start_container(stowage, role["command"], role["environment"], local)
            for role in roles
            for _ in range(role.get("scale", 1))
        ]
        repack.begin()
        repack.finish()

    health_check = roles[0]["healthcheck"]["test"][-1].replace("http://127.0.0.1:8080", urls[0])
    subprocess.run([sys.executable, "-c", health_check], check=True)
    exported = set(re.findall(r"^# TYPE (\w+)", "".join(fetch(f"{url}/metrics") for url in urls), re.MULTILINE))
    assert set(re.findall(r"stowage_\w+", " ".join(panel_queries() + alert_queries()))) <= exported

    with prometheus(tmp_path, urls) as server:
        # A counter that never moved may have no series, and a rate needs two samples.
        for query in (query for query in panel_queries() if "increase" not in query):
            wait_until(lambda query=query: server.query(query), f"data for {query}", interval=0.3)
        for query in panel_queries():
            server.query(query)
        assert [query for query in alert_queries() if server.query(query)] == []
        for process in stowage.started:
            process.kill()
        wait_until(lambda: server.query(alert_queries()[0]), "StowageDown to hold", interval=0.3)


def panel_queries():
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def alert_queries():
    groups = ryaml.loads((MONITORING / "alerts.yaml").read_text())["groups"]
    return [rule["expr"] for group in groups for rule in group["rules"]]


def prometheus(folder, urls):
    """It does not start if the rules are malformed."""
    targets = [{"targets": [url.removeprefix("http://") for url in urls]}]
    job = {"job_name": "stowage", "scrape_interval": "1s", "static_configs": targets}
    config = {"rule_files": [str(MONITORING / "alerts.yaml")], "scrape_configs": [job]}
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    command = [binary("prometheus"), f"--config.file={folder}/prometheus.yaml", f"--web.listen-address={address}"]
    server = Server("prometheus", command, lambda: fetch(f"http://{address}/-/ready"))

    def query(expression):
        answer = urllib3.request("GET", f"http://{address}/api/v1/query", fields={"query": expression}).json()
        if answer["status"] != "success":
            pytest.fail(f"{expression}: {answer['error']}")
        return answer["data"]["result"]

    server.query = query
    return server
