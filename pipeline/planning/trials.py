"""Compiled trials: judge nodes one by one, repack a set of them, and carry a result out on the board.

A pod's target is a slot, or -1 - n for the nth node that the trial opens, or UNPLACED.
"""

import numpy as np

from pipeline.planning.market import Market
from pipeline.planning.packing import NO_OFFER, Holes, buy_one, cheapest_for_all, place_in_holes, pour, segments_of
from pipeline.planning.worth import Worth
from pipeline.scheduling.compiled import kernel, step
from pipeline.scheduling.labels import Indices
from pipeline.scheduling.rules import (
    FITS,
    LOOKING_AHEAD,
    NOWHERE,
    OPENED,
    PLACED,
    Board,
    World,
    broken_rule,
    can_open,
    count_node,
    fits,
    has_room,
    lift,
    open_slot,
    place,
    put,
    rewind,
)

UNPLACED = -(1 << 30)


@step
def _begin(world: World, board: Board, remove: Indices, pods: Indices) -> None:
    for slot in remove:
        board.closures[slot] += 1
        count_node(world, board, slot, -1, True)
    for pod in pods:
        lift(world, board, pod)
    for is_counting in range(2):
        for pod in pods:
            for member in range(world.member_start[world.pod_class[pod]], world.member_start[world.pod_class[pod] + 1]):
                group = world.member_of[member]
                board.waiting[group] = (board.waiting[group] + 1) * is_counting


@step
def _undo(world: World, board: Board, remove: Indices, pods: Indices, homes: Indices, opened: int) -> None:
    rewind(world, board, 0, opened)
    for pod in pods:
        if homes[pod] != NOWHERE:
            put(world, board, pod, homes[pod])
    for slot in remove:
        board.closures[slot] -= 1
        count_node(world, board, slot, 1, True)


@step
def _target(board: Board, pod: int, opened: int) -> int:
    slot: int = board.where[pod]
    return UNPLACED if slot == NOWHERE else slot if slot < opened else opened - 1 - slot


@kernel
def sweep(
    world: World,
    board: Board,
    worth: Worth,
    market: Market,
    slots: Indices,
    nodes: Indices,
    tenants: Indices,
    starts: Indices,
    homes: Indices,
) -> tuple[Indices, Indices, Indices]:
    """Try each node alone: its pods go to free room in `slots`, and the rest to one new node.

    Returns for each node the offer that the rest needs, if any does, and the rule, if any, that kept the first of the
    rest out of free room; and for each entry of `tenants` its target.
    `slots` is sorted by free cpu, so that the first fit is a tight one.
    """
    holes = Holes(slots, np.full(len(world.request), -1, np.int32), 1, np.inf, False)
    offers, targets = np.full(len(nodes), NO_OFFER, np.int32), np.zeros(len(tenants), np.int32)
    need, failed = np.empty(len(worth.price), np.int64), np.empty(segments_of(market), np.int32)
    opened, rules = board.tally[OPENED], np.full(len(nodes), FITS, np.int32)
    for index in range(len(nodes)):
        start = starts[nodes[index]]
        pods = tenants[start : starts[nodes[index] + 1]]
        for pod in pods:
            if holes.first[world.pod_class[pod]] < 0:
                holes.first[world.pod_class[pod]] = _first_with_room(world, board, slots, world.pod_class[pod])
        _begin(world, board, nodes[index : index + 1], pods)
        if place_in_holes(world, board, worth, holes, pods, homes):
            rules[index] = _rule_in_the_way(world, board, holes, pods)
            offers[index] = cheapest_for_all(world, board, market, pods, need, failed)
        for number in range(len(pods)):
            targets[start + number] = _target(board, pods[number], opened)
        _undo(world, board, nodes[index : index + 1], pods, homes, opened)
    return offers, rules, targets


@step
def _rule_in_the_way(world: World, board: Board, holes: Holes, pods: Indices) -> int:
    first = 0
    while board.where[pods[first]] != NOWHERE:
        first += 1
    pod_class = world.pod_class[pods[first]]
    if world.rule_start[pod_class] < world.rule_start[pod_class + 1]:
        for slot in holes.slots[holes.first[pod_class] :]:
            if has_room(world, board, pod_class, slot) and not board.closures[slot]:
                return broken_rule(world, board, pod_class, slot)
    return FITS


@step
def _first_with_room(world: World, board: Board, slots: Indices, pod_class: int) -> int:
    low, high = 0, len(slots)
    while low < high and world.request[pod_class, 0] > 0:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if board.free[slots[middle], 0] < world.request[pod_class, 0] else (low, middle)
    while low < len(slots) and not has_room(world, board, pod_class, slots[low]):
        low += 1
    return low


@kernel
def repack(
    world: World,
    board: Board,
    worth: Worth,
    market: Market,
    holes: Holes,
    remove: Indices,
    pods: Indices,
    homes: Indices,
    look_ahead: bool,
) -> tuple[Indices, Indices]:
    """Find room for `pods`, which come hardest first, without `remove`. Returns the offers' rows and the targets."""
    opened = board.tally[OPENED]
    _begin(world, board, remove, pods)
    board.tally[LOOKING_AHEAD] = look_ahead
    left = place_in_holes(world, board, worth, holes, pods, homes)
    need, failed = np.empty(len(worth.price), np.int64), np.empty(segments_of(market), np.int32)
    waiting = pods.copy()
    # Buying by value for money can leave an awkward rest, so each step also prices ending with one node for it all.
    spent, least, last_offer, last_placed, last_opened = 0, 1 << 62, NO_OFFER, 0, 0
    while len(market.row) and spent < least:
        left = 0
        for pod in waiting:
            if board.where[pod] == NOWHERE:
                waiting[left], left = pod, left + 1
        waiting = waiting[:left]
        if left == 0:
            break
        offer = cheapest_for_all(world, board, market, waiting, need, failed)
        if offer != NO_OFFER and spent + market.price[offer] < least:
            least, last_offer = spent + market.price[offer], offer
            last_placed, last_opened = board.tally[PLACED], board.tally[OPENED]
        offer = buy_one(world, board, worth, market, waiting)
        if offer == NO_OFFER:
            break
        spent += market.price[offer]
    if last_offer != NO_OFFER and left:
        rewind(world, board, last_placed, last_opened)
        pour(world, board, pods, open_slot(world, board, market.row[last_offer]))
    rows, targets = board.row[opened : board.tally[OPENED]].copy(), np.empty(len(pods), np.int32)
    for index in range(len(pods)):
        targets[index] = _target(board, pods[index], opened)
    board.tally[LOOKING_AHEAD] = False
    _undo(world, board, remove, pods, homes, opened)
    return rows, targets


@kernel
def carry_out(
    world: World,
    board: Board,
    worth: Worth,
    holes: Holes,
    remove: Indices,
    rows: Indices,
    pods: Indices,
    targets: Indices,
    homes: Indices,
    must_place_all: bool,
) -> tuple[bool, Indices, int]:
    """Make the moves in an order that every rule allows. A pod that cannot take its target gets one of `holes`.

    Returns whether that worked, the pods in that order, and how many needed the holes. Failure changes nothing.
    """
    opened, headroom = board.tally[OPENED], board.headroom.copy()
    _begin(world, board, remove, pods)
    is_possible = True
    for row in rows:
        is_possible = is_possible and can_open(world, board, row)
        if is_possible:
            open_slot(world, board, row)
    placed, strays = -1, 0
    while is_possible and placed < board.tally[PLACED] < len(pods):
        placed = board.tally[PLACED]
        for index in range(len(pods)):
            pod, slot = pods[index], targets[index] if targets[index] >= 0 else opened - 1 - targets[index]
            is_due = targets[index] != UNPLACED and board.where[pod] == NOWHERE
            if is_due and not board.closures[slot] and fits(world, board, world.pod_class[pod], slot):
                place(world, board, pod, slot)
        if placed == board.tally[PLACED]:
            place_in_holes(world, board, worth, holes, pods, homes)
            strays += board.tally[PLACED] - placed
    order = board.trail[: board.tally[PLACED]].copy()
    if not is_possible or (must_place_all and len(order) < len(pods)):
        _undo(world, board, remove, pods, homes, opened)
        return False, order, strays
    board.tally[PLACED] = 0
    for limit in range(len(headroom)):
        # What these nodes free is not there for others, since they may yet be given back.
        board.headroom[limit] = min(board.headroom[limit], headroom[limit])
    return True, order, strays
