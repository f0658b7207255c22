"""Opening a round: the prices, and each shard's share of the work."""

from collections import Counter

import numpy as np

from pipeline.cluster.state import State
from pipeline.model.base import MINUTE, Millis
from pipeline.model.decisions import PoolOutlook, RoundOpened, Share
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod, Shape
from pipeline.planning import guide, trials
from pipeline.planning.holds import held_moves, is_waiting
from pipeline.planning.lifecycle import retirements
from pipeline.planning.polish import polish
from pipeline.planning.snapshot import NONE, Snapshot
from pipeline.planning.worth import CRUMB, Floats
from pipeline.scheduling import rules

ENGINE_VERSION = 1  # raise it with any change that could alter a decision
LEAST_SHARE = 24  # leaving nodes; a shard with fewer would pack too poorly to be worth having
REGRET_WEIGHT = 13
PATIENCE: Millis = MINUTE  # how long a repack waits for its slower decisions before it goes on without them


def open_round(snapshot: Snapshot, number: int, urgent: bool = False, with_outlook: bool = True) -> RoundOpened:
    prices = guide.resource_prices(snapshot)
    if urgent:
        return RoundOpened(number, snapshot.now, ENGINE_VERSION, True, prices)
    solution = guide.destination(snapshot)
    outlook = _outlook(snapshot, solution) if with_outlook else ()
    return RoundOpened(number, snapshot.now, ENGINE_VERSION, False, prices, _shares(snapshot, solution), outlook)


def urgent_work(state: State, now: Millis) -> frozenset[str]:
    """What should not wait for a round of consolidation: pods that need a node, and nodes that must go."""
    stuck = [pod for pod in state.all(Pod).values() if pod.unschedulable and is_waiting(pod) and not pod.nominated_node]
    held = held_moves(state, sorted(stuck, key=lambda pod: pod.key)) if stuck else {}
    leaving = {name for flight in state.ledger.flights.values() for name in flight.decision.remove}
    nodes = (f"node/{each.node}" for each in retirements(state, now) if each.forced and each.node not in leaving)
    return frozenset([*(f"pod/{pod.key}" for pod in stuck if pod.key not in held), *nodes])


def warm_up() -> None:
    """Compile the kernels, or load them from their cache, by running each on a cluster of one node."""
    objects: list[Node | Pod] = [
        Node("node", allocatable={"pods": 1}),
        Pod("ns/pod", "", Shape("ns", "", (("pods", 1),))),
    ]
    snapshot = Snapshot(State.of(objects), 0)
    common, holes, homes = (snapshot.world, snapshot.board, snapshot.worth), snapshot.holes(snapshot.board), NONE
    trials.sweep(*common, snapshot.market, holes.slots, NONE, snapshot.tenants, snapshot.starts, homes)
    trials.repack(*common, snapshot.market, holes, NONE, NONE, homes, True)
    polish(*common, NONE, NONE, 0, 0.0)
    rules.objections(snapshot.world, snapshot.board, 0, NONE, 0)


def budget_to_spend(snapshot: Snapshot) -> dict[str, int]:
    """By pool. A repack packs better in large batches, so it does not take each place in a budget as it frees."""
    allowances, budgets = snapshot.allowances(), {}
    is_patient = snapshot.is_repacking and snapshot.now - snapshot.repack_active < PATIENCE
    for pool in sorted(set(snapshot.pool_of)):
        free, in_use = allowances.nodes(pool, "Underutilized"), allowances.disrupted[pool]
        budgets[pool] = 0 if is_patient and free < in_use else free
    return budgets


def _shares(snapshot: Snapshot, solution: guide.Solution) -> tuple[Share, ...]:
    sizes = np.diff(snapshot.starts)
    is_candidate = ~np.isin(np.arange(len(sizes)), list(snapshot.exempt))
    doomed = np.flatnonzero(is_candidate & (solution.kept < 0.5) & (sizes > 0))
    doomed = doomed[np.argsort(-_urgency(snapshot, solution)[doomed], kind="stable")].tolist()
    doomed.sort(key=lambda slot: (not snapshot.acts_on(snapshot.pool_of[slot]), snapshot.pool_of[slot]))
    empty = Counter(snapshot.pool_of[slot] for slot in np.flatnonzero(is_candidate & (sizes == 0)).tolist())
    wanted = Counter(snapshot.pool_of[slot] for slot in doomed)
    budgets = {pool: max(0, min(free - empty[pool], wanted[pool])) for pool, free in budget_to_spend(snapshot).items()}
    count = max(1, min(snapshot.settings.shards, sum(budgets.values()) // LEAST_SHARE))
    shares = []
    for shard in range(count):
        own, places, dealt = doomed[shard::count], {}, 0
        for pool in dict.fromkeys(snapshot.pool_of[slot] for slot in doomed):
            places[pool] = len(range((shard - dealt) % count, budgets[pool], count))
            dealt += wanted[pool]
        shares.append(Share(tuple(snapshot.nodes[slot].key for slot in own), places))
    return tuple(shares)


def _outlook(snapshot: Snapshot, solution: guide.Solution) -> tuple[PoolOutlook, ...]:
    floors, targets = guide.floor(snapshot).cost, solution.cost
    pool_of, exists = np.array(snapshot.pool_of, np.str_), np.array([host.exists for host in snapshot.hosts], np.bool_)
    evictions = (1 - solution.kept) * np.diff(snapshot.starts)
    outlook = []
    for pool in sorted({*snapshot.pool_of, *floors, *targets}):
        own = (pool_of == pool) & exists
        cost, moved = int(snapshot.price[own].sum()), round(evictions[own].sum())
        outlook.append(PoolOutlook(pool, int(own.sum()), cost, floors[pool], targets[pool], moved))
    return tuple(outlook)


def _urgency(snapshot: Snapshot, solution: guide.Solution) -> Floats:
    """Large pods go while there is still room for them, and nodes that are nearly worth keeping wait until last."""
    count, homes = len(snapshot.nodes), snapshot.layout.homes[snapshot.tenants]
    size = snapshot.worth.of_class[snapshot.world.pod_class[snapshot.tenants]] / (snapshot.worth.crumb / CRUMB)
    hardness = np.bincount(homes, size * size, count) / np.maximum(1e-9, np.bincount(homes, size, count))
    urgency: Floats = hardness + REGRET_WEIGHT * solution.regret * 1e6 / np.maximum(1, snapshot.price)
    return urgency
