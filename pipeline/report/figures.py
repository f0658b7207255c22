"""The sums that the outputs of a plan show."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from pipeline.model.base import Price
from pipeline.model.decisions import Decision
from pipeline.model.plan import NodeLoad, Plan


@dataclass(frozen=True)
class PoolFigures:
    pool: str
    before: list[NodeLoad]
    after: list[NodeLoad]
    evictions: int = 0

    @property
    def saving(self) -> Price:
        return cost_of(self.before) - cost_of(self.after)


def cost_of(nodes: Iterable[NodeLoad]) -> Price:
    return sum(node.price for node in nodes)


def evictions_of(decision: Decision) -> int:
    return sum(1 for move in decision.moves if move.source)


def estimated_share(nodes: Iterable[NodeLoad]) -> float:
    """The part of the cost that rests on estimated prices."""
    nodes = list(nodes)
    return cost_of(node for node in nodes if node.estimated) / (cost_of(nodes) or 1)


def pools_of(
    before: Iterable[NodeLoad], after: Iterable[NodeLoad], decisions: Iterable[Decision] = ()
) -> list[PoolFigures]:
    """Each pool that has or will have a node, the largest saving first."""
    sides: dict[str, tuple[list[NodeLoad], list[NodeLoad]]] = defaultdict(lambda: ([], []))
    for side, nodes in enumerate((before, after)):
        for node in nodes:
            sides[node.pool][side].append(node)
    pool_of = {node.name: pool for pool, (first, _) in sides.items() for node in first}
    evictions: Counter[str] = Counter()
    for decision in decisions:
        pool_of.update((launch.name, launch.pool) for launch in decision.launch)
        evictions.update(pool_of.get(move.source, "") for move in decision.moves if move.source)
    pools = [PoolFigures(pool, first, last, evictions[pool]) for pool, (first, last) in sides.items()]
    return sorted(pools, key=lambda figures: (-figures.saving, figures.pool))


def cost_by_round(plan: Plan) -> dict[int, Price]:
    """The cluster's cost after each round that changes it. Round 0 is the cluster as it was read."""
    prices = {node.name: node.price for node in plan.before}
    cost = cost_of(plan.before)
    costs = {0: cost}
    for decision in plan.decisions:
        prices.update((launch.name, launch.choices[0].price) for launch in decision.launch)
        cost += sum(prices[launch.name] for launch in decision.launch) - sum(prices[name] for name in decision.remove)
        costs[decision.round] = cost
    return costs
