"""Whole runs without faults, where the scheduler places the pods."""

import pytest
from msgspec.structs import replace

from pipeline.cluster.state import State
from pipeline.model.base import MINUTE
from pipeline.model.control import Settings
from pipeline.model.events import Gone
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from pipeline.planning import polish, trials
from pipeline.planning.plan import make_plan
from pipeline.planning.snapshot import Snapshot
from pipeline.simulation.generator import generate
from pipeline.simulation.manifests import NOW
from pipeline.simulation.run import Simulation
from pipeline.simulation.score import score


def acted_on(objects):
    simulation = Simulation(objects, NOW, Settings(mode="act"), round_interval=2000)
    simulation.run(quiet=3 * MINUTE)
    simulation.audit()
    return simulation


def test_a_repack_realises_what_its_plan_promised():
    objects = generate("slack", 40, 3).objects()
    result = score(acted_on(objects), make_plan([*objects, Settings()], NOW))
    assert result["saving_realised_percent"] >= 85
    assert result["pods_pending_over_10s"] == 0


def test_a_burst_gets_spare_nodes_and_ends_bound():
    simulation = acted_on(generate("burst", 20, 1).objects())
    first, *_ = decisions = list(simulation.checker.decisions.values())
    assert {each.reason for each in decisions if each.round == first.round} == {"Pending"}
    assert any(each.spare for each in decisions if each.round == first.round)
    assert not simulation.pending
    # Arrays of another type or layout would be compiled for in the middle of a round.
    assert [len(each.signatures) for each in (trials.sweep, trials.repack, trials.carry_out, polish.polish)] == [1] * 4


@pytest.mark.parametrize(("refused", "gated", "needs_nodes"), [(0, False, False), (1, False, True), (1, True, False)])
def test_one_refusal_speaks_for_a_whole_burst_but_for_gated_pods(refused, gated, needs_nodes):
    state = State.of([*generate("burst", 20, 1).objects(), Settings(mode="act")])
    waiting = [pod for _, pod in sorted(state.all(Pod).items()) if not pod.node]
    changed = (replace(pod, unschedulable=n < refused, gated=gated and n >= refused) for n, pod in enumerate(waiting))
    state.fold(changed, 0)
    assert (len(Snapshot(state, NOW).homeless) > len(waiting) // 2) == needs_nodes


def test_a_smaller_allocatable_is_remembered_until_a_newer_node_shows_more():
    def learned_after(*events):
        state.fold(events, NOW)
        state.settle(NOW)
        return state.memory.learned["/"]["cpu"]

    state = State()
    assert learned_after(Node("old", allocatable={"cpu": 4000}, created=1)) == 4000
    assert learned_after(Node("new", allocatable={"cpu": 3000}, created=2)) == 3000
    assert learned_after(Gone("Node", "new")) == 3000
    assert learned_after(Node("newest", allocatable={"cpu": 4000}, created=3)) == 4000
