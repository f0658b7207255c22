"""Who removed a node or evicted a pod, and where the pod came back."""

import pytest
from msgspec.structs import replace

from pipeline.model import names
from pipeline.model.base import HOUR, MINUTE
from pipeline.model.decisions import Decision, Move, RoundOpened, Unplaced
from pipeline.model.nodes import Condition
from pipeline.model.outcomes import Evicted, Evicting, Progress, Terminated
from pipeline.model.pools import NodeOverlay
from pipeline.model.selectors import Taint
from tests.history.script import Script, at, claim, evicted, gone, launch, node, pod

A, B = node("a"), node("b")
WEB = pod("shop/web-1", "ReplicaSet/web", "a")
NOW = at("02:00")
DOWN = {"ready": False, "problems": (Condition("Ready", "Unknown", NOW - MINUTE),)}
MOVE = Move(WEB.key, WEB.uid, "shop/ReplicaSet/web", "a", "b")
REMOVAL = Decision("d", 0, "Underutilized", "", ("a",), moves=(MOVE,), saving=800_000)


def tainted(key):
    return replace(A, taints=(Taint(key=key, value="", effect=names.NO_SCHEDULE),), deleted=NOW)


@pytest.mark.parametrize(
    ("traces", "actor", "cause"),
    [
        ([claim(A, deleted=NOW, disruption_reason="Underutilized")], "karpenter", "Underutilized"),
        ([claim(A, deleted=NOW, expire_after=2 * HOUR)], "karpenter", "Expired"),
        ([claim(A, deleted=NOW)], "karpenter", "ClaimDeleted"),
        (
            [claim(A, deleted=NOW), replace(A, problems=(Condition("KernelReady", "False", NOW - HOUR),))],
            "karpenter",
            "Unhealthy",
        ),
        ([claim(A, deleted=NOW), replace(A, **DOWN)], "cloud", "Lost"),
        ([replace(A, **DOWN), *gone(A)], "cloud", "Lost"),
        ([tainted("aws-node-termination-handler/spot-itn")], "cloud", "Interrupted"),
        ([tainted("ToBeDeletedByClusterAutoscaler")], "cluster-autoscaler", "ScaleDown"),
        ([replace(A, deleted=NOW), claim(A, deleted=NOW + 1000)], "other", "Deleted"),
        ([replace(A, deleted=NOW)], "other", "Deleted"),
    ],
)
def test_a_removal_and_its_evictions_name_the_actor(history_of, traces, actor, cause):
    script = Script(A, WEB)
    script.round()
    script.watch(*traces)
    script.round()
    script.watch(evicted(WEB), *gone(WEB, claim(A)))
    script.round()
    script.watch(*gone(A))
    ask = history_of(script)
    assert ask("SELECT node, actor, cause FROM node_removals") == [("a", actor, cause)]
    assert ask("SELECT pod, pool, actor, cause FROM pod_moves") == [("web-1", "general", actor, cause)]


@pytest.mark.parametrize(
    ("end", "rows"),
    [
        (evicted(WEB, "PreemptionByScheduler"), [("scheduler", "PreemptionByScheduler")]),
        (evicted(WEB, "DeletionByTaintManager"), [("kubernetes", "DeletionByTaintManager")]),
        (evicted(WEB), [("other", "EvictionByEvictionAPI")]),
        (replace(WEB, phase="Finished", disruption="TerminationByKubelet"), [("kubelet", "TerminationByKubelet")]),
        (replace(WEB, terminating=True), []),
        (replace(WEB, phase="Finished"), []),
    ],
)
def test_a_pod_that_leaves_a_node_that_stays(history_of, end, rows):
    script = Script(A, WEB)
    script.watch(end, end, *gone(WEB))
    assert history_of(script)("SELECT actor, cause FROM pod_moves") == rows


def test_news_of_the_node_may_follow_its_first_eviction(history_of):
    script = Script(A, WEB)
    script.watch(evicted(WEB))
    script.round()
    script.watch(claim(A, deleted=NOW, disruption_reason="Drifted"))
    assert history_of(script)("SELECT actor, cause FROM pod_moves") == [("karpenter", "Drifted")]


@pytest.mark.parametrize("order", ["ewn", "wen", "wne", "enw"])
@pytest.mark.parametrize("has_intent", [True, False])
def test_our_eviction_is_one_row_in_whichever_order_it_is_heard(history_of, order, has_intent):
    script = Script(A, B, WEB)
    script.round(REMOVAL)
    script.report(Progress("d", "draining"), Evicting("d", (WEB.uid,) * has_intent, script.now))
    for step in order:
        if step == "e":
            script.report(Evicted("d", WEB.key, WEB.uid, "a"))
        else:
            script.watch(*([evicted(WEB), *gone(WEB)] if step == "w" else [pod("shop/web-2", WEB.shape.owner, "b")]))
        script.round()
    rows = history_of(script)("SELECT actor, decision, planned_node, actual_node, successor FROM pod_moves")
    assert rows == [("stowage", "d", "b", "b", "web-2")]


def test_a_successor_is_new_and_of_the_same_workload_or_name(history_of):
    first, second = (pod(f"shop/db-{number}", "StatefulSet/db", "a") for number in (0, 1))
    script = Script(A, B, WEB, first, second)
    script.idle_until("02:10")
    script.watch(evicted(WEB), evicted(first), evicted(second))
    script.watch(
        pod("shop/web-waiting", WEB.shape.owner, "b", created=at("02:00")),
        pod("other/web-9", WEB.shape.owner, "b"),
        replace(second, uid="new", node="b"),
    )
    rows = history_of(script)("SELECT pod, successor FROM pod_moves ORDER BY pod")
    assert rows == [("db-0", None), ("db-1", "db-1"), ("web-1", None)]


def test_a_successor_is_found_though_the_watcher_was_away_when_it_came(history_of):
    script = Script(A, B, WEB)
    script.round(REMOVAL)
    script.report(Progress("d", "draining"), Evicting("d", (WEB.uid,), script.now))
    created, script.now = script.now, at("02:05")
    script.watch(pod("shop/web-2", WEB.shape.owner, "b", created=created))
    script.write("arbiter", RoundOpened(2, script.now, 0))
    script.now += MINUTE
    script.watch(*gone(WEB))
    assert history_of(script)("SELECT actor, successor FROM pod_moves") == [("stowage", "web-2")]


def test_a_node_is_ours_even_if_it_is_seen_gone_before_we_say_so(history_of):
    script = Script(A)
    script.round(REMOVAL)
    script.report(Progress("d", "draining"))
    script.watch(*gone(A))
    script.round()
    script.report(Terminated("d", "a"), Progress("d", "done"))
    ask = history_of(script)
    assert ask("SELECT actor, decision FROM node_removals") == [("stowage", "d")]
    assert ask("SELECT realised_saving FROM decision_history") == [(0.8,)]


def test_a_node_that_we_gave_back_is_not_ours_when_it_goes(history_of):
    script = Script(A)
    script.round(REMOVAL)
    script.report(Progress("d", "draining"), Progress("d", "failed"))
    script.watch(*gone(A))
    ask = history_of(script)
    assert ask("SELECT actor, decision FROM node_removals") == [("other", None)]
    assert ask("SELECT realised_saving FROM decision_history") == [(0,)]


def test_a_failure_that_leaves_its_launch_running_costs_money(history_of):
    script = Script(A, NodeOverlay("discount", price_change_ppm=-500_000))
    script.round(replace(REMOVAL, launch=(launch("l", "small"),)))
    script.watch(node("new", "small", marks={names.LAUNCH: "l"}))
    script.report(Progress("d", "failed"))
    assert history_of(script)("SELECT realised_saving, nodes_launched FROM decision_history") == [(-0.05, "new")]


def test_a_decision_that_nobody_starts_is_cancelled(history_of):
    script = Script(A)
    script.round(replace(REMOVAL, expires=script.now + MINUTE))
    script.idle_until("02:10")
    assert history_of(script)("SELECT outcome FROM decision_history") == [("cancelled",)]


def test_a_name_that_is_used_again_is_another_node(history_of):
    script = Script(A)
    script.round()
    script.watch(replace(A, uid="second"))
    ask = history_of(script)
    assert ask("SELECT count(*) FROM node_removals") == [(1,)]
    assert ask("SELECT node, price FROM nodes") == [("a", 0.8)]


def test_advice_that_is_given_again_is_stored_once_and_never_summed(history_of):
    script = Script(A, B, mode="observe")
    for number in range(5):
        script.round(
            advice=(replace(REMOVAL, id=f"x{number}"), replace(REMOVAL, id=f"y{number}", remove=(str(number),)))
        )
    ask = history_of(script)
    assert ask("SELECT id FROM advice WHERE until IS NULL ORDER BY id") == [("x0",), ("y4",)]
    assert ask("SELECT count(*), sum(expected_saving) FROM decision_history") == [(6, 1.6)]


def test_a_wait_ends_when_the_pod_is_placed(history_of):
    script = Script(A)
    script.round(unplaced=(Unplaced("shop/big", "too big"),))
    script.round(unplaced=())
    assert history_of(script)("SELECT pod, until > since FROM unschedulable_pods") == [("big", 1)]
