"""Rounds that the real engine made, computed again."""

import json

import pytest
from msgspec.structs import replace

from pipeline.cluster.state import State
from pipeline.model.base import NEVER
from pipeline.model.decisions import RoundClosed
from pipeline.model.pods import Pod, Workload
from pipeline.model.pools import Budget, NodePool
from pipeline.planning.arbiter import arbitrate
from pipeline.planning.rounds import open_round
from pipeline.planning.shard import evaluate_shard
from pipeline.planning.snapshot import Snapshot
from tests.history.script import Script, altered, claim, node, pod, stowage
from tests.stack.manifests import node_pool


def engine_round(script, shards=range(8), urgent=False):
    opened = script.open(lambda time: open_round(Snapshot(script.state, time), script.next_round, urgent))
    state = State.restore(script.state.checkpoint())
    script.watch(
        pod(f"late/pod-{opened.number}", "ReplicaSet/late", "node-0")
    )  # after the barrier, so not in the round
    snapshot = Snapshot(state, opened.time, state.digest())
    script.write("arbiter", arbitrate(snapshot, opened, [evaluate_shard(snapshot, opened, shard) for shard in shards]))


@pytest.fixture(scope="module")
def script():
    nodes = [node(f"node-{number}") for number in range(6)]
    script = Script(
        NodePool("general", budgets=(Budget("100%"),), expire_after=NEVER),
        *nodes,
        *map(claim, nodes),
        *(pod(f"shop/web-{each.key}", "ReplicaSet/web", each.key) for each in nodes),
        Workload("shop/ReplicaSet/web", "uid", 6),
        Workload("late/ReplicaSet/late", "uid", 4),
        mode="observe",
    )
    engine_round(script)
    engine_round(script, shards=[1, 4])
    script.watch(pod("shop/big", "ReplicaSet/big", cpu=15_900, phase="Pending", unschedulable=True))
    engine_round(script, shards=[], urgent=True)
    script.open(lambda time: open_round(Snapshot(script.state, time), 99))  # never closed
    return script


@pytest.fixture
def log(script, tmp_path):
    return script.export(tmp_path / "run.log")


@pytest.mark.parametrize("workers", [1, 2])
def test_every_round_comes_out_as_recorded(script, log, workers):
    assert script.state.ledger.advice
    assert "Verified 3 rounds" in stowage("replay", log, "--verify", "--workers", workers).stdout


def test_an_altered_event_fails(log):
    changed = altered(
        log, lambda event: isinstance(event, Pod) and event.key == "late/pod-1" and replace(event, node="node-1")
    )
    failure = stowage("replay", changed, "--verify", status=1).stderr
    assert "after 1 round that matched, round 2 of 2026-03-02T02:00" in failure
    assert "fold to another state" in failure


def test_an_altered_result_fails_and_is_shown(log):
    def inflate(event):
        if isinstance(event, RoundClosed) and event.advice:
            return replace(event, advice=(replace(event.advice[0], saving=123456789), *event.advice[1:]))
        return None

    failure = stowage("replay", altered(log, inflate), "--verify", status=1).stderr
    assert "advice[0].saving differs\n  recorded:   123456789\n  recomputed: " in failure


def test_another_engine_version_is_named_and_still_folds(night_log):
    output = stowage("replay", night_log, "--verify", status=3).stdout
    assert "Not verified: 62 rounds by engine version 0" in output
    assert "4 nodes and 6 pods" in output


def test_a_log_with_no_round_is_not_called_verified(tmp_path):
    assert "no whole round" in stowage("replay", Script().export(tmp_path / "x.log"), "--verify", status=3).stdout


def test_a_change_shows_which_decisions_would_have_differed(log, tmp_path):
    (pools := tmp_path / "pools.json").write_text(json.dumps(node_pool("general", budget="0")))
    for change in (["--with", pools], ["--eviction-price", "100000"]):
        output = stowage("replay", log, *change).stdout
        assert "  - Underutilized: remove node-" in output
        assert "  + Underutilized" not in output
        assert "3 of 4 rounds would have decided otherwise" in output
    assert "0 of 4 rounds" in stowage("replay", log, "--spot-choices", "3").stdout


def test_settings_in_the_environment_do_not_get_in_the_way(log, monkeypatch):
    monkeypatch.setenv("STOWAGE_EVICTION_PRICE", "100000")
    stowage("replay", log, "--verify")
    stowage("replay", log, "--verify", "--eviction-price", "1", status=2)


def test_plan_and_explain_read_the_cluster_as_it_was(log):
    snapshot, now = stowage("replay", log, "--at", "2026-03-02T02:00:02").stdout_bytes, "2026-03-02T02:00:02"
    plan = json.loads(stowage("plan", "-", "--now", now, "-o", "json", input=snapshot).stdout)
    assert (plan["cluster"]["nodes"], plan["cluster"]["pods"], plan["costPerHour"]["before"]) == (6, 6, 4.8)
    assert "node-3" in stowage("explain", "node/node-3", "-", "--now", now, input=snapshot).stdout
