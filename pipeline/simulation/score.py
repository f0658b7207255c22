"""A finished run in figures, beside what `plan` promised for the same cluster."""

from collections import Counter

from pipeline.model.base import DOLLAR, SECOND
from pipeline.model.plan import Plan
from pipeline.model.pods import Pod
from pipeline.simulation.run import Simulation
from pipeline.simulation.world import is_tenant


def score(simulation: Simulation, plan: Plan) -> dict[str, object]:
    checker, cloud = simulation.checker, simulation.cloud
    before, promised, after = sum(n.price for n in plan.before), sum(n.price for n in plan.after), cloud.cost()
    movable = max(1, sum(map(is_tenant, simulation.world.all(Pod).values())))
    waits = [*simulation.waits, *(simulation.world.now - since for since in simulation.pending.values())]
    failed, cancelled = checker.ended("failed"), checker.ended("cancelled")
    planned = sum(bool(move.source) for decision in plan.decisions for move in decision.moves)
    return {
        "cost_before": round(before / DOLLAR, 2),
        "cost_after": round(after / DOLLAR, 2),
        "cost_floor": round(plan.floor / DOLLAR, 2),
        "over_floor_percent": _percent(after - plan.floor, plan.floor),
        "plan_over_floor_percent": _percent(promised - plan.floor, plan.floor),
        "saving_realised_percent": _percent(before - after, before - promised),
        "movable_pods": movable,
        "evicted_percent": _percent(checker.evictions.total(), movable),
        "plan_evicted_percent": _percent(planned, movable),
        "pods_evicted_twice": sum(count > 1 for count in checker.evictions.values()),
        "pods_pending_over_10s": sum(wait > 10 * SECOND for wait in waits),
        "longest_pending_seconds": max(waits, default=0) / SECOND,
        "pods_pending_at_end": len(simulation.pending),
        "nodes_launched": cloud.launched,
        "nodes_removed": cloud.terminated,
        "nodes_launched_then_removed": cloud.short_lived,
        "rounds": len(checker.rounds),
        "decisions": dict(Counter(decision.reason for decision in checker.decisions.values())),
        "decisions_rolled_back": len(failed),
        "decisions_cancelled": len(cancelled),
        "first_causes": [end.message for end in (*failed[:4], *cancelled[:2])] + simulation.api.breaker_trips,
        "seconds_to_rest": round((simulation.last_change - simulation.started) / SECOND),
    }


def _percent(part: int, whole: int) -> float | None:
    return round(100 * part / whole, 2) if whole > 0 else None
