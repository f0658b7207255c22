"""How much may still be disrupted: budgets, and the hourly caps on evictions and launches."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from pipeline.cluster.state import State
from pipeline.model.base import Millis
from pipeline.model.decisions import CONSOLIDATION, Decision, Reason
from pipeline.model.pools import NodePool
from pipeline.planning.budgets import UNLIMITED, allowed_disruptions
from pipeline.planning.fleet import Host

_BUDGETED: tuple[Reason, ...] = ("Empty", "Underutilized", "Drifted", "Expired", "Unhealthy", "Interrupted", "Replicas")
BATCH = 10  # one node in this many


class Allowances:
    """Counts down as a round decides. The nodes of no known pool get Karpenter's default budget.

    A plan cannot afford a round for each node of a large pool with a small budget. `in_batches` lets one round decide
    for a tenth of the pool, in decisions that each fit the budget, and `in_rounds` then deals them out.
    """

    def __init__(self, state: State, hosts: Sequence[Host], now: Millis, in_batches: bool = False) -> None:
        ledger = state.ledger
        joined = [host for host in hosts if host.status != "booting"]
        sizes = Counter(host.node.pool for host in joined)
        pools = {name: state.all(NodePool).get(name) or NodePool(name) for name in {h.node.pool for h in hosts}}
        self.allowed = {
            (name, reason): allowed_disruptions(pool, reason, sizes[name], now)
            for name, pool in pools.items()
            for reason in _BUDGETED
        }
        self.disrupted = Counter(host.node.pool for host in joined if host.status != "ready")
        self.largest = dict(self.allowed)  # nodes in one decision
        for name, reason in itertools.product(pools, CONSOLIDATION) if in_batches else ():
            batch, in_use = sizes[name] // BATCH, self.disrupted[name]
            least = allowed_disruptions(pools[name], reason, sizes[name] - batch, now) - in_use
            if least > 0 and self.nodes(name, reason) < batch:
                self.allowed[name, reason], self.largest[name, reason] = in_use + batch, least
        self.evictions = Counter({name: _cap(pool.evictions_per_hour) for name, pool in pools.items()})
        self.evictions.subtract(ledger.node_pools.get(node, "") for _, node in ledger.evictions)
        for flight in ledger.flights.values():
            to_come = (move for move in flight.decision.moves if move.source and move.uid not in flight.evicted)
            self.evictions.subtract(ledger.node_pools.get(move.source, "") for move in to_come)
        self.launches = state.settings.launches_per_hour or max(20, 2 * len(hosts))
        self.launches -= sum(count for _, count in ledger.launches)

    def nodes(self, pool: str, reason: Reason) -> int:
        return max(0, self.allowed[pool, reason] - self.disrupted[pool])

    def permits(self, reason: Reason, nodes: Mapping[str, int], evictions: Mapping[str, int], launches: int) -> bool:
        return (
            all(count <= min(self.nodes(pool, reason), self.largest[pool, reason]) for pool, count in nodes.items())
            and all(count <= max(0, self.evictions[pool]) for pool, count in evictions.items())
            and launches <= max(0, self.launches)
        )

    def spend(self, nodes: Mapping[str, int], evictions: Mapping[str, int], launches: int) -> None:
        self.disrupted.update(nodes)
        self.evictions.subtract(evictions)
        self.launches -= launches


def in_rounds(
    decisions: Sequence[Decision], hosts: Sequence[Host], pools: Mapping[str, NodePool], now: Millis
) -> Iterator[Decision]:
    """A plan's decisions, with a new round wherever a budget is spent. `hosts` are as before the first."""
    sizes = Counter(host.node.pool for host in hosts if host.status != "booting")
    in_use = Counter(host.node.pool for host in hosts if host.status in ("down", "leaving"))
    number, batch, at_start, spent = 0, 0, sizes, in_use
    for decision in decisions:
        wanted = Counter(decision.pools)
        if decision.round != batch or any(
            spent[name] + count
            > allowed_disruptions(pools.get(name) or NodePool(name), decision.reason, at_start[name], now)
            for name, count in wanted.items()
            if decision.reason in CONSOLIDATION
        ):
            number, batch, at_start, spent = number + 1, decision.round, sizes, in_use
        spent = spent + wanted
        sizes = sizes + Counter(launch.pool for launch in decision.launch) - wanted
        yield replace(decision, round=number)


def _cap(most: int | None) -> int:
    return UNLIMITED if most is None else most
