"""The linear programs: which nodes are worth keeping, what resources are worth, and the least that can be paid.

Pods are poured like a fluid into fractions of nodes, so no real placement costs less.
"""

from collections import Counter
from typing import NamedTuple

import highspy
import numpy as np

from pipeline.model import names
from pipeline.planning.market import PROHIBITIVE, Market, number_alike
from pipeline.planning.snapshot import Snapshot
from pipeline.planning.worth import PRICE_UNITS, Floats, rough_price
from pipeline.scheduling.labels import Amounts, Indices, Mask
from pipeline.scheduling.layout import COMMON
from pipeline.scheduling.rules import NOWHERE, SPREAD

MOST_SEGMENTS = 40  # machines are told apart only this finely; telling fewer apart can only lower the bound
FILLED_OLD, FILLED_NEW = 0.985, 0.975  # how much of a kept and of a new node the packer is expected to fill
_SLACK_COST = 1e3  # times the worth of what cannot be placed, so that the program always has a solution


class Solution(NamedTuple):
    kept: Floats  # by node, from 0 to 1
    regret: Floats  # by node: what keeping it would cost beyond the worth of its room
    cost: Counter[str]  # by pool


class Program:
    """Minimise cost over columns with bounds, subject to rows that each have a lower bound."""

    def __init__(self, floors: Floats) -> None:
        self._solver = highspy.Highs()  # type: ignore[no-untyped-call]
        for option, value in (("output_flag", False), ("presolve", "off"), ("solver", "simplex")):
            self._solver.setOptionValue(option, value)
        nothing = np.zeros(0, np.int32)
        self._solver.addRows(len(floors), floors, np.full(len(floors), np.inf), 0, nothing, nothing, np.zeros(0))

    def add(self, cost: Floats, lower: Floats | float, upper: float, rows: np.ndarray, entries: Floats) -> None:
        count, width = entries.shape
        starts = np.arange(count, dtype=np.int32) * width
        bounds = np.zeros(count) + lower, np.full(count, upper)
        self._solver.addCols(count, cost, *bounds, entries.size, starts, rows.ravel().astype(np.int32), entries.ravel())

    def solve(self) -> tuple[Floats, Floats, Floats]:
        """The columns' values and reduced costs, and the rows' prices."""
        self._solver.run()
        solution = self._solver.getSolution()
        return np.array(solution.col_value), np.array(solution.col_dual), np.array(solution.row_dual)


def resource_prices(snapshot: Snapshot) -> dict[str, int]:
    """What one more unit of each resource would cost if every movable pod were given new nodes."""
    world, typical, resources = snapshot.world, snapshot.worth.typical, snapshot.layout.resource_names
    market = snapshot.market
    pods = np.bincount(world.pod_class[snapshot.is_movable], minlength=len(world.request))
    rough = np.array([rough_price(name) for name in resources], np.float64)
    reach = world.reach[:, market.row]
    is_wanted = reach[np.unique(world.reach_of[pods > 0])].any(axis=0) & (market.price > 0)
    room = np.maximum(0, world.room[market.row[is_wanted]])
    pods *= reach.any(axis=1)[world.reach_of] & (world.request <= room.max(axis=0, initial=0)).all(axis=1)
    demand = (world.request * pods[:, None]).sum(axis=0) / typical
    if not demand.any():
        return {}
    program = Program(demand)
    rows = np.tile(np.arange(len(resources)), (len(room), 1))
    program.add(market.price[is_wanted] / 1e6, 0, np.inf, rows, np.minimum(room / typical, 1e6))
    duals = np.maximum(0, program.solve()[2]) * 1e6 / typical * PRICE_UNITS
    # A resource that is free at the margin is still worth a little, or nothing would keep it from being wasted.
    scale = (duals * typical).sum() / (rough * typical).sum() or 1.0
    return dict(zip(resources, map(round, 0.9 * duals + 0.1 * scale * rough), strict=True))


def destination(snapshot: Snapshot) -> Solution:
    """The cheapest fleet once each eviction is paid for."""
    count, free = len(snapshot.nodes), snapshot.board.free[: len(snapshot.nodes)]
    is_fixed = np.isin(np.arange(count), list(snapshot.exempt))
    is_placed = snapshot.is_movable & (snapshot.board.where != NOWHERE)
    used = snapshot.layout.sum_by_node(is_placed, snapshot.board.where)
    spare = snapshot.worth.usable(free) - (1 - FILLED_OLD) * (used + np.maximum(0, free))
    supply = used + np.maximum(0, spare) * (snapshot.board.closures[:count, None] == 0)
    cost = snapshot.price - snapshot.toll
    return _solve(snapshot, is_placed, supply, cost, is_fixed, _priced(snapshot), is_bound=False)


def floor(snapshot: Snapshot) -> Solution:
    """The cheapest fleet that holds the pods that have a place, with only the pinned nodes sure to stay."""
    count, free = len(snapshot.nodes), snapshot.board.free[: len(snapshot.nodes)]
    is_placed = snapshot.is_movable & (snapshot.board.where != NOWHERE)
    supply = snapshot.layout.sum_by_node(is_placed, snapshot.board.where) + np.maximum(0.0, free)
    is_fixed = np.isin(np.arange(count), [slot for slot, pin in snapshot.pins.items() if pin.reason == "DoNotDisrupt"])
    # An estimate must not pull the floor under what real prices allow, unless nodes are priced by estimates too.
    market = snapshot.market if snapshot.estimated.any() else _priced(snapshot)
    return _solve(snapshot, is_placed, supply, snapshot.price, is_fixed, market, is_bound=True)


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
    snapshot: Snapshot, pods: Mask, supply: Floats, cost: Amounts, is_fixed: Mask, market: Market, is_bound: bool
) -> Solution:
    typical, count = snapshot.worth.typical, len(snapshot.nodes)
    width = len(typical)
    demand, can_use = _demand(snapshot, np.flatnonzero(pods).astype(np.int32), market, is_bound)
    if not len(demand):
        return Solution(is_fixed * 1.0, cost * 1.0, _cost_by_pool(snapshot, is_fixed * 1.0, np.zeros(0), market))
    segment = _segments(can_use, snapshot.worth.of(demand))
    segments = segment.max() + 1
    can_use = np.column_stack([can_use[:, segment == each].any(axis=1) for each in range(segments)])
    merged = number_alike(can_use.T)
    wanted, reaches = np.zeros((merged.max() + 1, width)), np.zeros((merged.max() + 1, segments), np.bool_)
    np.add.at(wanted, merged, demand / typical)
    reaches[merged] = can_use

    # One row for each segment's room in each resource, then one for each group's demand for it.
    program = Program(np.concatenate([np.zeros(segments * width), wanted.ravel()]))
    room_rows = segment[:, None] * width + np.arange(width)
    bought_room = np.maximum(0, snapshot.world.room[market.row]) * (1 if is_bound else FILLED_NEW)
    program.add(cost / 1e6, is_fixed * 1.0, 1, room_rows[:count], np.minimum(supply / typical, 1e9))
    program.add(market.price / 1e6, 0, np.inf, room_rows[count:], np.minimum(bought_room / typical, 1e9))
    group, where, resource = np.nonzero(reaches[:, :, None] & (wanted[:, None, :] > 0))
    flow_rows = np.column_stack([where * width + resource, (segments + group) * width + resource])
    program.add(np.zeros(len(group)), 0, np.inf, flow_rows, np.tile([-1.0, 1.0], (len(group), 1)))
    slack_rows = np.arange(wanted.size)[:, None] + segments * width
    program.add(np.full(wanted.size, _SLACK_COST), 0, np.inf, slack_rows, np.ones((wanted.size, 1)))
    values, reduced, _ = program.solve()
    kept, bought = values[:count], values[count : count + len(market.row)]
    return Solution(kept, reduced[:count], _cost_by_pool(snapshot, kept, bought, market))


def _demand(snapshot: Snapshot, pods: Indices, market: Market, is_bound: bool) -> tuple[Amounts, Mask]:
    """Groups of pods that can use the same machines: their requests, and which nodes and offers those are."""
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

    demand = np.zeros((len(sample), world.request.shape[1]), np.int64)
    for resource in range(demand.shape[1]):
        np.add.at(demand[:, resource], group, world.request[classes, resource])
    can_use = world.reach[world.reach_of[classes[sample]]][:, rows]
    can_use &= (pod_zone[sample, None] == 0) | (pod_zone[sample, None] == zone)
    for resource in np.flatnonzero(is_rare.any(axis=0)):
        can_use[is_rare[classes[sample], resource]] &= layout.allocatable[rows, resource] > 0
    if not is_bound and len(market.row):
        offered = can_use[:, count:]
        offered &= market.weight == np.where(offered, market.weight, -1).max(axis=1, keepdims=True)
    can_use[group, slots] = True  # a pod may always stay where it is
    return demand, can_use


def _segments(can_use: Mask, worth: Floats) -> Indices:
    """Tell machines apart by the largest groups of pods that can use them."""
    segment = np.zeros(can_use.shape[1], np.int32)
    for group in np.argsort(-worth, kind="stable")[: 4 * MOST_SEGMENTS]:
        halves = segment * 2 + can_use[group]
        numbers = np.cumsum(np.bincount(halves) > 0, dtype=np.int32) - 1
        if numbers[-1] < MOST_SEGMENTS:
            segment = numbers[halves]
    return segment
