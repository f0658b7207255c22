"""Plans and histories of any size, made up directly so that the outputs can be tested alone."""

import random

from msgspec.structs import replace

from pipeline.model.base import HOUR, MINUTE
from pipeline.model.decisions import Choice, Decision, Launch, Move, Unplaced, Verdict
from pipeline.model.history_report import CostPoint, HistoryReport, PastDecision, PoolHistory
from pipeline.model.plan import Blocker, NodeLoad, Plan

START = 1_772_000_000_000
NODE_PRICE = 400_000  # $292 a month
HOSTILE = "<script>alert(1)</script><img src=x> [red]x[/red] :smile: | [a](http://b.example) `c` @d \x1b[2J\u202e\n# e"


def load(name, pool, fullness):
    room = {"cpu": 8000, "memory": 32 << 30}
    return NodeLoad(
        name, pool, "m.8", NODE_PRICE, False, room, {key: int(size * fullness) for key, size in room.items()}
    )


def sample_plan(nodes, name="general"):
    """The first half of the nodes is merged in pairs. `name` is put wherever a user's text goes."""
    draw = random.Random(1)
    before = [load(f"{name}-{n}", name if n % 4 < 2 else "batch", draw.uniform(0.1, 0.9)) for n in range(nodes)]
    after, decisions = before[nodes // 2 :], []
    for n in range(0, nodes // 2, 2):
        pair, new = before[n : n + 2], load(f"new-{n}", before[n].pool, 0.95)
        launch = Launch(new.name, new.pool, (Choice(name, "a", "on-demand", NODE_PRICE),), {}, {}, {}, {})
        moves = tuple(Move(f"shop/web-{old.name}", "", "", old.name, new.name) for old in pair)
        remove = tuple(old.name for old in pair)
        decisions.append(
            Decision("id", 1 + 20 * n // nodes, "Underutilized", name, remove, (launch,), moves, NODE_PRICE)
        )
        after.append(new)
    kept = tuple(Verdict(node.name, "keep", "NoCheaperNode", f"why {name}") for node in before[nodes // 2 :])
    blockers = tuple(
        Blocker(f"PodDisruptionBudget {name}-{n}", "Budget", 1, 10**6 // (n + 1)) for n in range(nodes // 4)
    )
    unplaced = tuple(Unplaced(f"ml/{name}-{n}", f"no room for {name}") for n in range(nodes // 4))
    floor = nodes * NODE_PRICE // 2
    return Plan(15 * nodes, (*before,), (*after,), floor, (*decisions,), kept, kept, unplaced, blockers, (name,), 0, {})


def sample_history(nodes, hours=8 * 24, name="general"):
    plan, base = sample_plan(nodes, name), nodes * NODE_PRICE
    costs = [
        CostPoint(START + n * MINUTE, base + n % 1440 * base // 5000, base // 2, base * 6 // 10)
        for n in range(hours * 60)
    ]
    costs[len(costs) // 2] = replace(costs[len(costs) // 2], cost=2 * base)
    pools = (
        PoolHistory(name, base, base // 2, base * 6 // 10, 310, {"karpenter": 4200, "cloud": 12}, {"karpenter": 9}),
    )
    decisions = tuple(
        PastDecision(d.id, START, d.reason, d.message, "advice", d.remove, (name,), 2, d.saving) for d in plan.decisions
    )
    until = START + hours * HOUR
    return HistoryReport(
        START, until, (*costs,), pools, plan.before, plan.after, decisions, len(decisions), plan.blockers
    )
