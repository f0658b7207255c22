"""The linear programs: which nodes are worth keeping, what resources are worth, and the least that can be paid.

Pods are poured like a fluid into fractions of nodes, so no real placement costs less.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from pipeline.model import names
from pipeline.planning.market import PROHIBITIVE, Market, number_alike
from pipeline.planning.program import Program
from pipeline.planning.snapshot import Snapshot
from pipeline.planning.worth import PRICE_UNITS, Floats, rough_price
from pipeline.scheduling.labels import Amounts, Indices, Mask
from pipeline.scheduling.layout import COMMON
from pipeline.scheduling.rules import NOWHERE, SPREAD

MOST_SEGMENTS = 16  # machines are told apart only this finely; telling fewer apart can only lower the bound
FILLED_OLD, FILLED_NEW = 0.985, 0.975  # how much of a kept and of a new node the packer is expected to fill
_PROPORTIONS = 9


class Fluids(NamedTuple):
    """What is to be poured, and where it may go. Amounts are counted in typical pods."""

    amount: Floats  # by fluid
    mix: Floats  # fluid, resource: what one unit takes
    reaches: Mask  # fluid, basin
    basin: Indices  # by node and then offer: whose room is pooled with whose


class Solution(NamedTuple):
    kept: Floats  # by node, from 0 to 1
    regret: Floats  # by node: what keeping it would cost beyond the worth of its room
    cost: Counter[str]  # by pool


def resource_prices(snapshot: Snapshot) -> dict[str, int]:
    """What one more unit of each resource would cost if every movable pod were given new nodes."""
    world, typical, resources = snapshot.world, snapshot.worth.typical, snapshot.layout.resource_names
    market = snapshot.market
    pods = np.bincount(world.pod_class[snapshot.is_movable], minlength=len(world.request))
    rough = np.array([rough_price(name) for name in resources], np.float64)
    reach = world.reach[:, market.row]
    is_wanted = reach[np.unique(world.reach_of[pods > 0])].any(axis=0) & (market.price > 0)
    room = np.maximum(0, world.room[market.row[is_wanted]])
    has_offer = np.asarray(reach.any(axis=1))[world.reach_of]
    pods *= has_offer & (world.request <= room.max(axis=0, initial=0)).all(axis=1)
    demand = (world.request * pods[:, None]).sum(axis=0) / typical
    if not demand.any():
        return {}
    program = Program(demand)
    program.add(market.price[is_wanted] / 1e6, np.arange(len(resources)), room / typical)
    duals = np.maximum(0, program.solve()[2]) * 1e6 / typical * PRICE_UNITS
    # A resource that is free at the margin is still worth a little, or nothing would keep it from being wasted.
    scale = (duals * typical).sum() / (rough * typical).sum() or 1.0
    return dict(zip(resources, map(round, 0.9 * duals + 0.1 * scale * rough), strict=True))


def destination(snapshot: Snapshot) -> Solution:
    """The cheapest fleet once each eviction is paid for.

    The pods of a kept node stay on it. The others keep their proportions of cpu to memory as they are poured, since
    a pod cannot take its cpu from one node and its memory from another.
    """
    world, typical, count, market = snapshot.world, snapshot.worth.typical, len(snapshot.nodes), _priced(snapshot)
    is_fixed = np.isin(np.arange(count), list(snapshot.exempt))
    pods = snapshot.tenants[~is_fixed[snapshot.layout.homes[snapshot.tenants]]]
    spare = np.maximum(0, snapshot.board.free[:count] - (1 - FILLED_OLD) * world.room[:count])
    spare *= snapshot.board.closures[:count, None] == 0
    room = np.vstack([spare, FILLED_NEW * np.maximum(0, world.room[market.row])]) / typical
    group, segment, reaches = _groups(snapshot, pods, market, is_bound=False)

    request, size = world.request[world.pod_class[pods]] / typical, snapshot.worth.of_class[world.pod_class[pods]]
    size = size / (size.mean() if len(size) else 1)
    kinds, fluid = np.unique(group * _PROPORTIONS + _proportion(request), return_inverse=True)
    places, basin = np.unique(segment * _PROPORTIONS + _proportion(room), return_inverse=True)
    amount = np.bincount(fluid, size, len(kinds))
    mix = np.column_stack([np.bincount(fluid, each, len(kinds)) for each in request.T]) / amount[:, None]
    staying = np.bincount(snapshot.layout.homes[pods] * len(kinds) + fluid, size, count * len(kinds))
    fluids = Fluids(amount, mix, reaches[kinds // _PROPORTIONS][:, places // _PROPORTIONS], basin.astype(np.int32))
    return _solve(
        snapshot, market, fluids, room, staying.reshape(count, len(kinds)), snapshot.price - snapshot.toll, is_fixed
    )


def floor(snapshot: Snapshot) -> Solution:
    """The least that the pods with a place could cost: any may move, and each resource flows by itself."""
    world, typical, count = snapshot.world, snapshot.worth.typical, len(snapshot.nodes)
    # An estimate must not pull the floor under what real prices allow, unless nodes are priced by estimates too.
    market = snapshot.market if snapshot.estimated.any() else _priced(snapshot)
    is_placed = snapshot.is_movable & (snapshot.board.where != NOWHERE)
    own = snapshot.layout.sum_by_node(is_placed, snapshot.board.where) + np.maximum(0, snapshot.board.free[:count])
    room = np.vstack([own, np.maximum(0, world.room[market.row])]) / typical
    pods = np.flatnonzero(is_placed).astype(np.int32)
    group, segment, reaches = _groups(snapshot, pods, market, is_bound=True)

    request = world.request[world.pod_class[pods]] / typical
    demand = np.column_stack([np.bincount(group, each, len(reaches)) for each in request.T])
    kind, resource = np.nonzero(demand)
    fluids = Fluids(demand[kind, resource], np.eye(len(typical))[resource], reaches[kind], segment)
    is_fixed = np.isin(np.arange(count), [slot for slot, pin in snapshot.pins.items() if pin.reason == "DoNotDisrupt"])
    return _solve(snapshot, market, fluids, room, np.zeros((count, len(kind))), snapshot.price, is_fixed)


def _proportion(amounts: Floats) -> Indices:
    """Memory against cpu, in steps of the square root of two around the typical pod's."""
    steps = np.rint(2 * np.log2((amounts[:, 1] + 1e-9) / (amounts[:, 0] + 1e-9))) + _PROPORTIONS // 2
    return np.asarray(np.clip(steps, 0, _PROPORTIONS - 1), np.int32)


def _priced(snapshot: Snapshot) -> Market:
    return snapshot.replacements.only(snapshot.replacements.price < PROHIBITIVE)


def _cost_by_pool(snapshot: Snapshot, kept: Floats, bought: Floats, market: Market) -> Counter[str]:
    offers, total = snapshot.layout.offers, Counter[str]()
    for pool, cost in zip(snapshot.pool_of, (kept * snapshot.price).tolist(), strict=True):
        total[pool] += int(cost)
    for index in np.flatnonzero(bought):
        site = offers.sites[offers.site[market.row[index] - len(snapshot.nodes)]]
        total[site.pool.key] += int(bought[index] * market.price[index])
    return total


def _solve(
    snapshot: Snapshot, market: Market, fluids: Fluids, room: Floats, staying: Floats, cost: Amounts, is_fixed: Mask
) -> Solution:
    """`staying` is how much of each fluid need not be poured if a node is kept."""
    (count, kinds), width = staying.shape, room.shape[1]
    if not kinds:
        return Solution(is_fixed * 1.0, cost / 1e6, _cost_by_pool(snapshot, is_fixed * 1.0, np.zeros(0), market))
    # One row for each fluid, then one for each basin's room in each resource.
    program = Program(np.concatenate([fluids.amount, np.zeros(fluids.reaches.shape[1] * width)]))

    def rows_of(basins: np.ndarray) -> np.ndarray:
        return np.asarray(kinds + basins[:, None] * width + np.arange(width))

    node_rows = np.hstack([np.tile(np.arange(kinds), (count, 1)), rows_of(fluids.basin[:count])])
    program.add(cost / 1e6, node_rows, np.hstack([staying, room[:count]]), is_fixed * 1.0, 1)
    program.add(market.price / 1e6, rows_of(fluids.basin[count:]), room[count:])
    fluid, basin = np.nonzero(fluids.reaches)
    flows = np.column_stack([np.ones(len(fluid)), -fluids.mix[fluid]])
    program.add(np.zeros(len(fluid)), np.column_stack([fluid, rows_of(basin)]), flows)
    values, reduced, _ = program.solve()
    kept, bought = values[:count], values[count : count + len(market.row)]
    return Solution(kept, reduced[:count], _cost_by_pool(snapshot, kept, bought, market))


def _groups(snapshot: Snapshot, pods: Indices, market: Market, is_bound: bool) -> tuple[Indices, Indices, Mask]:
    """Each pod's group, each node's and offer's segment, and which groups can use which segments."""
    group, can_use = _usable_machines(snapshot, pods, market, is_bound)
    segment = np.zeros(can_use.shape[1], np.int32)
    sizes = np.bincount(group, snapshot.worth.of_class[snapshot.world.pod_class[pods]], len(can_use))
    for large in np.argsort(-sizes, kind="stable")[: 4 * MOST_SEGMENTS]:
        halves = segment * 2 + can_use[large]
        numbers = np.cumsum(np.bincount(halves) > 0, dtype=np.int32) - 1
        if numbers[-1] < MOST_SEGMENTS:
            segment = numbers[halves]
    reaches = np.column_stack([can_use[:, segment == each].any(axis=1) for each in range(segment.max(initial=0) + 1)])
    merged = number_alike(reaches.T)
    return merged[group], segment, reaches[np.unique(merged, return_index=True)[1]]


def _usable_machines(snapshot: Snapshot, pods: Indices, market: Market, is_bound: bool) -> tuple[Indices, Mask]:
    """Each pod's group, and for each group the nodes and offers that it can use."""
    world, layout, count = snapshot.world, snapshot.layout, len(snapshot.nodes)
    rows = np.concatenate([np.arange(count), market.row])
    classes, slots = (layout.classes.of_pod if is_bound else world.pod_class)[pods], snapshot.board.where[pods]
    is_rare = world.request > 0
    is_rare[:, : len(COMMON)] = False
    kind = number_alike(world.reach_of[None, :], is_rare.T)[classes]
    zone = np.zeros(len(rows), np.int32)
    pod_zone = np.zeros(len(pods), np.int32)
    if not is_bound and names.ZONE in layout.topology.keys:
        # A pod that is spread over zones will mostly have to stay in its own.
        key = layout.topology.keys[names.ZONE]
        is_spread = (world.rules[:, 0] == SPREAD) & (world.groups[world.rules[:, 1], 0] == key)
        spread_classes = np.searchsorted(world.rule_start, np.flatnonzero(is_spread), side="right") - 1
        zone = world.domain[key, rows] + 1
        pod_zone = np.where(np.isin(classes, spread_classes), zone[slots], 0)
    _, sample, group = np.unique(kind.astype(np.int64) << 20 | pod_zone, return_index=True, return_inverse=True)

    can_use = world.reach[world.reach_of[classes[sample]]][:, rows]
    can_use &= (pod_zone[sample, None] == 0) | (pod_zone[sample, None] == zone)
    for resource in np.flatnonzero(is_rare.any(axis=0)):
        can_use[is_rare[classes[sample], resource]] &= layout.allocatable[rows, resource] > 0
    if not is_bound and len(market.row):
        offered = can_use[:, count:]
        offered &= market.weight == np.where(offered, market.weight, -1).max(axis=1, keepdims=True)
    can_use[group, slots] = True  # a pod may always stay where it is
    return group.astype(np.int32), can_use
