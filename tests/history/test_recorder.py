"""However the log is read, and however often reading starts again, history comes out the same."""

from random import Random

import pytest
from sqlalchemy import func, select

from pipeline.cluster.alignment import Aligner
from pipeline.cluster.state import State
from pipeline.model.decisions import Decision, PoolOutlook, Unplaced, Verdict
from pipeline.model.outcomes import Evicted, Progress
from pipeline.services.follower import reaches
from pipeline.store.database import Database
from pipeline.store.history.recorder import Recorder
from pipeline.store.history.retention import prune
from pipeline.store.history.summary import summarize
from pipeline.store.schema import migrate
from pipeline.store.tables import metadata
from tests.history.manual import VIEWS, all_views, ask
from tests.history.night import night
from tests.history.script import Script, at, node, pod

HISTORY_VIEWS = VIEWS.keys() - {"nodes", "pods"}


@pytest.fixture
def database(empty_url):
    with Database(empty_url, create=True) as database:
        migrate(database)
        yield database


def follow(database, script, random, checkpoint=None):
    """Records the partitions in a random interleaving, and yields after each commit."""
    state = State.restore(checkpoint) if checkpoint else State(len(script.state.offsets))
    aligner = Aligner(state)
    unread = [one for one in script.stored if one.offset >= state.offsets[one.partition]]
    queues = [[one for one in unread if one.partition == part] for part in range(len(state.offsets))]
    with database.connect() as connection:
        recorder = Recorder(state, connection)
    while any(queues):
        queue = random.choice([queue for queue in queues if queue])
        for _ in range(min(len(queue), random.randint(1, 12))):
            aligner.add(queue.pop(0).entry())
        for item in aligner.advance():
            recorder.observe(item)
        with database.begin() as connection:
            recorder.flush(connection)
        yield recorder.offsets


def record(database, script, checkpoint=None):
    list(follow(database, script, Random(0), checkpoint))


def sizes(database):
    with database.connect() as connection:
        return {name: connection.scalar(select(func.count()).select_from(t)) for name, t in metadata.tables.items()}


@pytest.mark.parametrize("seed", range(2))
def test_crashes_and_any_interleaving_give_the_rows_of_a_rebuild(database, empty_url, night_on_sqlite, seed):
    script, random, checkpoint = night(), Random(seed), None
    for index, (_, crash, _) in enumerate(script.checkpoints):
        if random.random() < 0.6:
            next(offsets for offsets in follow(database, script, random, checkpoint) if reaches(offsets, crash))
            checkpoint = script.checkpoints[max(0, index - random.randrange(3))][2]
    record(database, script, checkpoint)
    assert all_views(empty_url, HISTORY_VIEWS) == all_views(night_on_sqlite, HISTORY_VIEWS)


def test_two_recorders_at_once_write_each_row_once(database, empty_url, night_on_sqlite):
    script, random = night(), Random(1)
    followers = [follow(database, script, random) for _ in range(2)]
    while followers:
        if next(follower := random.choice(followers), None) is None:
            followers.remove(follower)
    assert all_views(empty_url, HISTORY_VIEWS) == all_views(night_on_sqlite, HISTORY_VIEWS)


def test_starting_at_a_checkpoint_takes_over_what_stands(database, empty_url):
    script = night()
    record(database, script, next(data for time, _, data in script.checkpoints if time > at("03:00:05")))
    assert ask(empty_url, "SELECT outcome, evictions FROM decision_history WHERE id = 'd1'") == [
        {"outcome": "done", "evictions": 2}
    ]
    assert ask(empty_url, "SELECT reason FROM node_verdicts WHERE until IS NULL") == [{"reason": "Budget"}]
    assert ask(empty_url, "SELECT pod FROM unschedulable_pods") == [{"pod": "train-0"}]
    assert len(ask(empty_url, "SELECT * FROM node_removals")) == 4


def test_a_quiet_cluster_adds_no_rows(database):
    script = night()
    script.idle_until("07:30")
    record(database, script)
    before = sizes(database)
    script.idle_until("10:00")
    record(database, script)
    assert sizes(database) == before


def test_a_log_that_was_made_again_goes_on_in_the_same_history(database, empty_url):
    record(database, night())
    script = Script(node("node-b"))
    script.now = at("07:00")
    script.round(Decision("later", 0, "Empty", "", ("node-b",)))
    record(database, script)
    assert ask(empty_url, "SELECT id FROM decision_history WHERE ended_at IS NULL") == [{"id": "later"}]
    assert not ask(empty_url, "SELECT * FROM unschedulable_pods WHERE until IS NULL")


def test_text_that_a_database_refuses_does_not_stop_history(database, empty_url):
    script = Script()
    script.round(unplaced=(Unplaced("a/b", "x\0y"),))
    record(database, script)
    assert ask(empty_url, "SELECT message FROM unschedulable_pods") == [{"message": "x\ufffdy"}]


def test_retention_keeps_what_stands_and_what_is_in_flight(database, empty_url):
    script = night()
    script.watch(slow := pod("shop/slow", "ReplicaSet/slow", "node-b"))
    script.round(Decision("d3", 0, "Drifted", "", ("node-b",)))
    script.report(Progress("d3", "draining"), Evicted("d3", slow.key, slow.uid, "node-b"))
    script.round()
    record(database, script)
    with database.begin() as connection:
        prune(connection, at("23:00"))
    views = all_views(empty_url, HISTORY_VIEWS)
    assert {row["id"] for row in views["decision_history"]} == {"a2", "d3"}
    assert {row["decision"] for row in views["decision_nodes"]} == {"a2", "d3"}
    assert {row["round"] for row in views["rounds"]} == {row["round"] for row in views["decision_history"]}
    assert [row["pod"] for row in views["pod_moves"]] == ["slow"]
    assert views["node_removals"] == []
    for view, count in {"node_verdicts": 1, "unschedulable_pods": 1, "cost_over_time": 2}.items():
        assert [row["until"] for row in views[view]] == [None] * count
    assert sizes(database)["history_pictures"] == 1


def test_the_report_weighs_by_time_and_leaves_an_outage_out(database):
    script = Script(node("a"))
    for start, end, cost in (("02:00", "03:00", 900_000), ("03:00", "05:00", 300_000), ("20:00", "21:00", 500_000)):
        script.now, script.outlook = max(script.now, at(start)), (PoolOutlook("general", 1, cost, 100, 200, 7),)
        script.round(verdicts=(Verdict("a", "keep", "Budget", "", "PodDisruptionBudget x/y", cost),))
        script.idle_until(end)
        script.round()
    record(database, script)
    with database.connect() as connection:
        report = summarize(connection, None, at("23:00"))
    (pool,) = report.pools
    assert (pool.cost, pool.floor, pool.target, pool.evictions_needed) == (pytest.approx(500_000, 0.01), 100, 200, 7)
    assert [point.cost for point in report.costs] == [900_000, 300_000, 500_000]
    assert "15 h" in report.notes[0]
    assert [(blocker.nodes, blocker.held) for blocker in report.blockers] == [(1, 500_000)]
