"""How much may still be disrupted: budgets, and the hourly caps on evictions and launches."""

from collections import Counter
from collections.abc import Mapping, Sequence

from pipeline.cluster.state import State
from pipeline.model.base import Millis
from pipeline.model.decisions import Reason
from pipeline.model.pools import NodePool
from pipeline.planning.budgets import UNLIMITED, allowed_disruptions
from pipeline.planning.fleet import Host

_BUDGETED: tuple[Reason, ...] = ("Empty", "Underutilized", "Drifted", "Expired", "Unhealthy", "Interrupted", "Replicas")


class Allowances:
    """Counts down as a round decides. The nodes of no known pool get Karpenter's default budget."""

    def __init__(self, state: State, hosts: Sequence[Host], now: Millis) -> None:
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
            all(count <= self.nodes(pool, reason) for pool, count in nodes.items())
            and all(count <= max(0, self.evictions[pool]) for pool, count in evictions.items())
            and launches <= max(0, self.launches)
        )

    def spend(self, nodes: Mapping[str, int], evictions: Mapping[str, int], launches: int) -> None:
        self.disrupted.update(nodes)
        self.evictions.subtract(evictions)
        self.launches -= launches


def _cap(most: int | None) -> int:
    return UNLIMITED if most is None else most
