"""The planner's guarantees on seeded clusters, judged by a referee that shares none of its code."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from msgspec.structs import replace

from benchmarks.optimum import compare
from pipeline.model.control import Settings
from pipeline.model.pools import Budget, NodePool
from pipeline.planning.plan import make_plan
from pipeline.simulation.generator import PROFILES, generate
from pipeline.simulation.manifests import NOW
from pipeline.simulation.referee import Referee

CASES = [
    *((profile, nodes, nodes) for profile in PROFILES for nodes in (10, 30)),
    *(("mixed", 3 + seed % 17, seed) for seed in range(100, 140)),
]


def cluster(profile, nodes, seed):
    return [*generate(profile, nodes, seed).objects(), Settings()]


@pytest.mark.parametrize(("profile", "nodes", "seed"), CASES)
def test_a_plan_is_valid_and_leaves_nothing_to_plan(profile, nodes, seed):
    objects = cluster(profile, nodes, seed)
    plan, referee = make_plan(objects, NOW), Referee(objects, NOW)
    assert list(referee.faults(plan)) == []
    assert plan.decisions or profile in ("full", "mixed")
    assert make_plan(list(referee.world.objects()), NOW).decisions == ()


@pytest.mark.parametrize("budget", ["1", "2", "3%"])
def test_a_small_budget_is_kept_without_packing_once_for_each_round(budget):
    objects = [
        replace(o, budgets=(Budget(budget),)) if isinstance(o, NodePool) else o for o in cluster("slack", 120, 1)
    ]
    packings = []
    plan = make_plan(objects, NOW, on_round=packings.append)
    assert list(Referee(objects, NOW).faults(plan)) == []
    assert plan.decisions[-1].round > len(packings)


@pytest.mark.parametrize("profile", ["slack", "burst", "mixed", "volumes"])
def test_neither_workers_nor_the_order_of_the_input_change_a_decision(profile):
    objects = cluster(profile, 30, 5)
    first = make_plan(objects, NOW)
    Random(0).shuffle(objects)
    with ThreadPoolExecutor(3) as workers:
        second = make_plan(objects, NOW, run_shards=workers.map)
    assert first.decisions
    assert (second.decisions, second.verdicts, second.floor) == (first.decisions, first.verdicts, first.floor)


@pytest.mark.parametrize("seed", range(3))
def test_the_floor_is_below_the_exact_optimum_and_the_plan_is_not(seed):
    result = compare(nodes=3, seed=seed, seconds=120)
    assert result["exact"]
    assert result["floor"] - 1e-3 <= result["optimum"] <= result["plan"] + 1e-6


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda decision, first: replace(decision, round=1), "over the budget"),
        (lambda decision, first: replace(decision, moves=decision.moves[1:]), "has no place"),
        (lambda decision, first: replace(decision, moves=tuple(replace(m, to=first) for m in decision.moves)), ": cpu"),
    ],
)
def test_the_referee_catches_a_spoilt_plan(spoil, fault):
    objects = cluster("slack", 30, 1)
    plan = make_plan(objects, NOW)
    spoilt = replace(plan, decisions=tuple(spoil(decision, plan.kept[0].node) for decision in plan.decisions))
    assert any(fault in found for found in Referee(objects, NOW).faults(spoilt))
