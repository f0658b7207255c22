"""`stowage run` as users run it, on a real API server. The faults while acting are in tests/faults."""

import json

import msgspec
import pytest
import urllib3
from click.testing import CliRunner
from kafka import TopicPartition

from pipeline.cli.main import main
from pipeline.cluster.alignment import Aligner
from pipeline.cluster.state import State
from pipeline.log.base import Mark, pack, scan
from pipeline.log.embedded import EmbeddedLog
from pipeline.model.decisions import RoundClosed, RoundOpened
from pipeline.model.events import Listing
from pipeline.model.pods import Pod
from pipeline.planning.arbiter import arbitrate
from pipeline.planning.rounds import warm_up
from pipeline.planning.shard import evaluate_shard
from pipeline.planning.snapshot import Snapshot
from pipeline.services.transport import open_log
from pipeline.simulation.generator import generate
from pipeline.store.database import Database, DatabaseError
from tests.stack import free_port, manifests, wait_until


@pytest.fixture
def flags(cluster, tmp_path):
    """For a loaded cluster with room to spare."""
    warm_up()  # so that the processes find the kernels compiled
    scenario = generate("small", nodes=12, seed=1)
    cluster.load([manifests.node_class(), *scenario.manifests])
    (tmp_path / "catalog.csv").write_text(scenario.catalog)
    return ["run", "--provider", "simulated", "--catalog", tmp_path / "catalog.csv"]


def status(url):
    result = CliRunner().invoke(main, ["status", "--database", url, "-o", "json"])
    return json.loads(result.stdout) if result.exit_code == 0 else {"processes": [], "leaders": {}}


def rows(url, sql):
    try:
        with Database(url, read_only=True) as database, database.connect() as connection:
            return set(map(tuple, connection.exec_driver_sql(sql)))
    except DatabaseError:
        return set()


def await_full_round(url, workers=1):
    """The report of the arbiter, once it has had every shard's answer on a complete view."""

    def report():
        for process in status(url)["processes"]:
            last = process["lastRound"]
            is_whole = last and not last["held"] and len(last["shards"]) == last["shardsWanted"]
            if is_whole and len({shard["worker"] for shard in last["shards"]}) == workers:
                return process
        return None

    return wait_until(report, f"a full round by {workers} processors", timeout=180, interval=0.3)


def await_equal(url, cluster):
    pods = {(pod["metadata"]["uid"], pod["spec"].get("nodeName", "")) for pod in cluster.list("Pod")}
    nodes = {(node["metadata"]["uid"], node["metadata"]["name"]) for node in cluster.list("Node")}
    sql = "SELECT uid, node FROM current_pods UNION ALL SELECT uid, key FROM current_nodes"
    wait_until(lambda: rows(url, sql) == pods | nodes, "the database to equal the API server", 120, interval=0.2)


def churn(cluster, name):
    pods = cluster.list("Pod")
    for old in pods[::9]:
        cluster.delete("Pod", old["metadata"]["name"], old["metadata"]["namespace"], force=True)
    for number in range(8):
        cluster.create(manifests.pod(f"{name}-{number}", node=pods[0]["spec"]["nodeName"], cpu="1m", memory="1Mi"))


def events_of(url, kafka=None):
    with open_log(url, kafka) as log:
        entries = [stored.entry() for stored in scan(log, log.bounds().starts)]
    return [event for entry in entries if entry.record for event in entry.record.events]


def test_observing_gives_advice_and_changes_nothing(cluster, flags, stowage, tmp_path):
    def versions():
        kinds = ("Node", "Pod", "NodeClaim", "NodePool", "Event")
        return [each["metadata"]["resourceVersion"] for kind in kinds for each in cluster.list(kind)]

    def get(path):
        return urllib3.request("GET", f"http://127.0.0.1:{port}{path}", retries=False)

    url, port, before = f"sqlite:///{tmp_path}/state.db", free_port(), versions()
    process = stowage(*flags, "--database", url, "--metrics-port", port, "--lease", "4s")
    wait_until((tmp_path / "state.db").exists)
    view = await_full_round(url)["view"]
    assert (view["nodes"], view["nodesJudgedRatio"], view["inFlight"]) == (12, 1, 0)
    assert view["pools"] and all(view["pools"].values()), "each pool has a reason for not being acted on"
    await_equal(url, cluster)
    wait_until(lambda: rows(url, "SELECT 1 FROM advice"), "advice in the history")
    wait_until(lambda: get("/readyz").status == 200)
    assert (get("/healthz").status, get("/other").status) == (200, 404)
    assert {"stowage_nodes 12.0", "stowage_view_complete 1.0"} <= set(get("/metrics").data.decode().splitlines())
    assert "100% of nodes judged" in CliRunner().invoke(main, ["status", "--database", url]).stdout
    assert versions() == before

    # After a crash it publishes only what changed while it was away.
    process.kill()
    published = len(events_of(url))
    churn(cluster, "meanwhile")
    process.start()
    await_equal(url, cluster)
    assert {event.key for event in events_of(url)[published:] if isinstance(event, Pod)} == {
        f"default/meanwhile-{number}" for number in range(8)
    }

    assert process.stop() == 0
    assert status(url)["leaders"] == {} and rows(url, "SELECT count(*) FROM leases WHERE expires > 0") == {(0,)}
    assert {json.loads(line)["level"] for line in process.log_text().splitlines()} == {"info"}


def test_lost_records_leave_no_ghost_in_the_fold_or_the_database(cluster, flags, stowage, sqlite, embedded):
    """One pod's removal is lost, and so is the creation of another, which goes while Stowage is away."""
    url, old = str(sqlite.url), cluster.list("Pod")[0]
    process = stowage(*flags, "--database", url, "--lease", "4s")
    await_full_round(url)
    wait_until(lambda: embedded.checkpoints() and last_checkpoint(embedded).all(Pod), "a checkpoint with the pods")
    cluster.delete("Pod", old["metadata"]["name"], old["metadata"]["namespace"], force=True)
    cluster.create(manifests.pod("fleeting", node=old["spec"]["nodeName"], cpu="1m", memory="1Mi"))
    await_equal(url, cluster)
    process.kill()
    cluster.delete("Pod", "fleeting", force=True)
    embedded.trim(Mark(0, 0, tuple(embedded.bounds().ends)))

    process.start()
    await_equal(url, cluster)
    uids = {pod["metadata"]["uid"] for pod in cluster.list("Pod")}
    wait_until(lambda: {pod.uid for pod in last_checkpoint(embedded).all(Pod).values()} == uids, "the fold to be right")


def last_checkpoint(log):
    return State.restore(log.load_checkpoint(log.checkpoints()[-1]))


def test_two_processors_on_kafka(cluster, flags, stowage, database_url, kafka_log, kafka_settings, sqlite):
    flags += ["--database", database_url, "--kafka", kafka_settings.servers, "--kafka-prefix", kafka_settings.prefix]
    stowage(*flags)
    second = stowage(*flags, "--roles", "processor")
    await_full_round(database_url, workers=2)
    churn(cluster, "first")
    await_equal(database_url, cluster)

    second.kill()
    churn(cluster, "second")
    await_equal(database_url, cluster)
    await_full_round(database_url, workers=1)
    assert advice_decided_alike(kafka_log, EmbeddedLog(sqlite, create=True)) >= 2

    # A record that cannot be decoded might have held anything, so the cluster is listed again.
    listings = sum(isinstance(event, Listing) for event in events_of(database_url, kafka_settings))
    kafka_log._send([(TopicPartition(kafka_settings.events_topic, 1), b"\xc1 not a record")])
    wait_until(lambda: rows(database_url, "SELECT part FROM set_aside") == {(1,)}, "the record to be set aside")
    wait_until(lambda: not folded(kafka_log).memory.partitions[1].damaged, "the relist", interval=0.5)
    assert sum(isinstance(event, Listing) for event in events_of(database_url, kafka_settings)) > listings
    churn(cluster, "third")
    await_equal(database_url, cluster)


def fold(log, state):
    aligner = Aligner(state)
    for stored in scan(log, state.offsets):
        aligner.add(stored.entry())
        yield from aligner.advance()


def folded(log):
    list(fold(log, state := State(log.partitions)))
    return state


def advice_decided_alike(kafka_log, embedded):
    """Feeds the events to an embedded log, decides each round from that, and counts the rounds that gave advice."""
    state, advised = State(embedded.partitions), 0
    for item in fold(kafka_log, State(kafka_log.partitions)):
        is_barrier = isinstance(item, RoundOpened)
        events, time = ([item], item.time) if is_barrier else (item.record.events, item.record.time)
        embedded.append(pack(events, "copy", 1, time, embedded.partitions))
        if is_barrier:
            *_, opened = fold(embedded, state)
            snapshot = Snapshot(state, opened.time, state.digest())
        for closed in (event for event in events if isinstance(event, RoundClosed) and not event.held):
            again = arbitrate(snapshot, opened, [evaluate_shard(snapshot, opened, shard) for shard in closed.shards])
            assert msgspec.structs.replace(again, digest=closed.digest) == closed
            advised += bool(closed.advice)
    return advised


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--roles", "processor"], "--roles needs --kafka"),
        (["--roles", "watcher,typo"], "'typo' is not one of"),
        (["--kafka", "127.0.0.1:1"], "needs a PostgreSQL"),
        (["--kafka", "kafka://user:hunter2@host"], "takes HOST:PORT"),
        (["--catalog", "absent.csv"], "absent.csv is not a file"),
        (["--lease", "soon"], "not a duration"),
        (["--eviction-price", "nan"], "not a number"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_made(arguments, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["run", *arguments])
    assert (result.exit_code, complaint in result.stderr, "hunter2" in result.stderr) == (2, True, False)
    assert not list(tmp_path.iterdir())
