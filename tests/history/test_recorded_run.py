"""A repack on a real API server, Kafka and PostgreSQL, through a rebalance and crashes, is replayed and rebuilt."""

import itertools
import re
from contextlib import closing

from msgspec.structs import replace

from pipeline.log.settings import KafkaSettings
from pipeline.model.base import StowageError
from pipeline.model.nodes import Node
from pipeline.services.transport import open_log
from tests.faults.repack import CATALOG, REPLICAS, Repack
from tests.history import script
from tests.history.manual import all_views, ask
from tests.stack import wait_until
from tests.stack.manifests import node_class

PATIENCE_SECONDS = 240


def wait_for_processors(count, cluster, kafka):
    """Brings on rounds until that many processors share the shards of one."""
    weights, workers = itertools.cycle(range(1, 101)), {}

    def is_shared():
        cluster.patch("NodePool", "repack-spare", {"spec": {"weight": next(weights)}})
        for report in inbox.poll(1):
            workers.setdefault(report.proposal.round, set()).add(report.worker)
        return count in map(len, workers.values())

    def has_started():
        try:
            with open_log("", kafka) as log:
                return log.checkpoints()
        except StowageError:
            return False

    wait_until(has_started, "the first checkpoint", PATIENCE_SECONDS, interval=0.5)
    with open_log("", kafka) as log, closing(log.inbox()) as inbox:
        wait_until(is_shared, f"a round by {count} processors", PATIENCE_SECONDS, interval=0.3)


def test_a_streaming_run_verifies_and_rebuilds(live_cluster, kafka_address, database_url, stowage, tmp_path):
    (catalog := tmp_path / "catalog.csv").write_text(CATALOG)
    flags = ["--act", "--provider", "simulated", "--catalog", catalog, "--round-deadline", "3s", "--lease", "5s"]
    flags += ["--kafka", kafka_address, "--database", database_url]

    def is_recorded():
        counts = """SELECT (SELECT count(*) FROM pod_moves WHERE actual_node IS NOT NULL) AS moves,
            (SELECT count(*) FROM node_removals WHERE instance_type = 'large' AND actor = 'stowage') AS removals,
            (SELECT count(*) FROM decision_history WHERE ended_at IS NULL) AS unended"""
        return ask(database_url, counts) == [{"moves": REPLICAS, "removals": REPLICAS, "unended": 0}]

    live_cluster.load([node_class()])
    with Repack(live_cluster) as repack:
        leader = stowage("run", "--roles", "watcher,arbiter,actuator", *flags)
        first = stowage("run", "--roles", "processor", *flags)
        wait_for_processors(1, live_cluster, KafkaSettings(kafka_address))
        stowage("run", "--roles", "processor", *flags)
        wait_for_processors(2, live_cluster, KafkaSettings(kafka_address))
        repack.begin(hold_at="draining")
        first.kill()
        leader.kill()
        leader.start()
        repack.let_go()
        repack.finish(PATIENCE_SECONDS)
        wait_until(is_recorded, "history to hold the repack", PATIENCE_SECONDS, interval=0.5)
    for process in stowage.started:
        process.kill()

    script.stowage("log", "export", log := tmp_path / "run.log", "--kafka", kafka_address)
    sources = [log, "--workers", 1], ["--kafka", kafka_address, "--workers", 2]
    one, two = (script.stowage("replay", "--verify", *source).stdout for source in sources)
    assert int(re.search(r"Verified (\d+) rounds", one)[1]) > 4
    assert one.splitlines()[0] == two.splitlines()[0]

    def unready(event):
        return isinstance(event, Node) and event.instance_type == "large" and replace(event, ready=False)

    assert "does not" in script.stowage("replay", "--verify", script.altered(log, unready), status=1).stderr

    script.stowage("replay", log, "--rebuild", rebuilt := f"sqlite:///{tmp_path}/rebuilt.db")
    views = all_views(database_url, ["decision_history", "decision_nodes", "pod_moves", "node_removals"])
    assert all_views(rebuilt, views) == views
    assert {(row["actor"], row["workload"]) for row in views["pod_moves"]} == {("stowage", "web")}
    assert round(sum(row["realised_saving"] for row in views["decision_history"]), 6) == round(REPLICAS * 0.7, 6)
