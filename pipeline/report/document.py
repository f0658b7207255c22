"""A plan as plain data, for JSON and YAML. Prices are in dollars an hour."""

from typing import Any

from pipeline.model.base import DOLLAR
from pipeline.model.decisions import Decision, Launch, Unplaced
from pipeline.model.plan import Changes, Plan
from pipeline.model.quantity import write_quantity
from pipeline.report.figures import cost_of, estimated_share, pools_of


def plan_document(plan: Plan, seconds: dict[str, float], changes: Changes | None = None) -> dict[str, Any]:
    document = {
        "cluster": {"nodes": len(plan.before), "pods": plan.pods},
        "costPerHour": {
            "before": cost_of(plan.before) / DOLLAR,
            "after": cost_of(plan.after) / DOLLAR,
            "floor": plan.floor / DOLLAR,
        },
        "estimatedShare": {
            "before": round(estimated_share(plan.before), 4),
            "after": round(estimated_share(plan.after), 4),
        },
        "pools": [
            {
                "nodePool": pool.pool,
                "nodes": {"before": len(pool.before), "after": len(pool.after)},
                "costPerHour": {"before": cost_of(pool.before) / DOLLAR, "after": cost_of(pool.after) / DOLLAR},
                "evictions": pool.evictions,
            }
            for pool in pools_of(plan.before, plan.after, plan.decisions)
        ],
        "decisions": [_decision(decision) for decision in plan.decisions],
        "verdicts": [
            {"node": verdict.node, "action": verdict.action, "reason": verdict.reason, "message": verdict.message}
            for verdict in plan.verdicts
        ],
        "kept": [{"node": kept.node, "reason": kept.reason, "message": kept.message} for kept in plan.kept],
        "unschedulable": _unplaced(plan.unschedulable),
        "blockers": [
            {"name": held.name, "reason": held.reason, "nodes": held.nodes, "heldPerHour": held.held / DOLLAR}
            for held in plan.blockers
        ],
        "notes": list(plan.notes),
        "clashes": plan.clashes,
        "seconds": {name: round(took, 4) for name, took in (plan.seconds | seconds).items()},
    }
    if changes is not None:
        document["changes"] = {
            "costPerHour": {"without": changes.cost_without / DOLLAR, "with": changes.cost_with / DOLLAR},
            "drifted": [{"node": node, "message": message} for node, message in changes.drifted.items()],
            "unplaced": _unplaced(changes.unplaced),
            "newlyPlaced": list(changes.newly_placed),
        }
    return document


def _decision(decision: Decision) -> dict[str, Any]:
    return {
        "round": decision.round,
        "reason": decision.reason,
        "message": decision.message,
        "savingPerHour": decision.saving / DOLLAR,
        "remove": list(decision.remove),
        "launch": [_launch(launch) for launch in decision.launch],
        "moves": [{"pod": move.pod, "to": move.to} for move in decision.moves],
    }


def _launch(launch: Launch) -> dict[str, Any]:
    choice = launch.choices[0]
    entry: dict[str, Any] = {
        "name": launch.name,
        "nodePool": launch.pool,
        "instanceType": choice.instance_type,
        "zone": choice.zone,
        "capacityType": choice.capacity_type,
        "pricePerHour": choice.price / DOLLAR,
    }
    if launch.hugepages:
        entry["hugepages"] = {name: write_quantity(name, size) for name, size in launch.hugepages.items()}
    if launch.relaxed_min_values:
        entry["relaxedMinValues"] = launch.relaxed_min_values
    return entry


def _unplaced(pods: tuple[Unplaced, ...]) -> list[dict[str, str]]:
    return [{"pod": unplaced.pod, "message": unplaced.message} for unplaced in pods]
