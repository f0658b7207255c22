"""Compiled steps that find room for waiting pods: in free room first, then on the nodes most worth buying."""

from typing import NamedTuple

import numpy as np

from pipeline.planning.market import Market
from pipeline.planning.worth import NO_POD, Floats, Worth, waste
from pipeline.scheduling.compiled import kernel, step
from pipeline.scheduling.labels import Amounts, Indices
from pipeline.scheduling.rules import (
    FITS,
    HOST_KEY,
    NOWHERE,
    OPENED,
    PLACED,
    SPREAD,
    Board,
    World,
    broken_rule,
    can_open,
    domain_of,
    fits,
    has_room,
    open_slot,
    place,
    rewind,
)

NO_OFFER = -1
WASTE_WEIGHT = 2.0  # on a new node, the weight of wasted room against the size of the next pod
OFFERS_TRIED = 12  # for each node bought


class Holes(NamedTuple):
    """The slots whose free room a search may use."""

    slots: Indices
    first: Indices  # by class: where in `slots` to start
    width: int  # how many slots that fit are compared
    tolerance: float = np.inf  # the most room that a pod may put to waste, as a multiple of its own worth
    as_scheduler: bool = False  # choose as kube-scheduler will, and not as would pack best


@step
def _fullness(world: World, board: Board, slot: int, pod_class: int) -> float:
    """The scheduler's default scores for free room and for balance add up to the fuller of cpu and memory."""
    least_free = 1.0
    for resource in range(2):
        left = board.free[slot, resource] - world.request[pod_class, resource]
        least_free = min(least_free, left / max(1, world.room[board.row[slot], resource]))
    return 1 - least_free


@step
def _leaves_its_domain(world: World, board: Board, pod_class: int, home: int, slot: int) -> bool:
    for rule in range(world.rule_start[pod_class], world.rule_start[pod_class + 1]):
        key = world.groups[world.rules[rule, 1], 0]
        is_spread = world.rules[rule, 0] == SPREAD and key != HOST_KEY
        if is_spread and domain_of(world, board, key, home) != domain_of(world, board, key, slot):
            return True
    return False


@step
def _best_hole(world: World, board: Board, worth: Worth, holes: Holes, pod_class: int, home: int) -> int:
    best, least, compared = NOWHERE, np.inf, 0
    most_waste = holes.tolerance * worth.of_class[pod_class]
    has_rules = world.rule_start[pod_class] < world.rule_start[pod_class + 1]
    for index in range(holes.first[pod_class], len(holes.slots)):
        slot = holes.slots[index]
        if not has_room(world, board, pod_class, slot) or board.closures[slot]:
            continue
        cost = waste(world, board, worth, slot, pod_class, NO_POD) - waste(world, board, worth, slot, NO_POD, NO_POD)
        if cost > most_waste:
            continue
        if holes.as_scheduler:
            cost = _fullness(world, board, slot, pod_class)
        if cost < least and has_rules:
            if broken_rule(world, board, pod_class, slot) != FITS:
                continue
            # A pod that stays in its domain cannot clash with what other shards do to the same spread.
            if home != NOWHERE and _leaves_its_domain(world, board, pod_class, home, slot):
                cost += 1e9
        if cost < least:
            best, least = slot, cost
        compared += 1
        if compared == holes.width:
            break
    return best


@step
def place_in_holes(world: World, board: Board, worth: Worth, holes: Holes, pods: Indices, homes: Indices) -> int:
    """Returns how many pods are left. One pod's place can make another's legal, so it goes round while that helps."""
    while True:
        left, failed, may_change, placed = 0, NO_POD, False, board.tally[PLACED]
        for pod in pods:
            if board.where[pod] == NOWHERE:
                pod_class = world.pod_class[pod]
                slot = NOWHERE if pod_class == failed else _best_hole(world, board, worth, holes, pod_class, homes[pod])
                if slot == NOWHERE:
                    left, failed = left + 1, pod_class
                    may_change |= world.rule_start[pod_class] < world.rule_start[pod_class + 1]
                else:
                    place(world, board, pod, slot)
        if not may_change or placed == board.tally[PLACED]:
            return left


@step
def pour(world: World, board: Board, pods: Indices, slot: int) -> bool:
    """Put all the waiting pods on one slot, and say whether they went."""
    while True:
        left, placed = 0, board.tally[PLACED]
        for pod in pods:
            if board.where[pod] == NOWHERE:
                if fits(world, board, world.pod_class[pod], slot):
                    place(world, board, pod, slot)
                else:
                    left += 1
        if left == 0 or placed == board.tally[PLACED]:
            return left == 0


@step
def _holds(world: World, row: int, amounts: Amounts) -> bool:
    for resource in range(len(amounts)):
        if amounts[resource] > world.room[row, resource] and amounts[resource] > 0:
            return False
    return True


@step
def _all_have_a_better_pool(world: World, board: Board, market: Market, pods: Indices, better: int) -> bool:
    for pod in pods:
        if board.where[pod] == NOWHERE:
            pod_class, offer = world.pod_class[pod], 0
            while offer < better and not (
                world.reach[world.reach_of[pod_class], market.row[offer]]
                and _holds(world, market.row[offer], world.request[pod_class])
                and can_open(world, board, market.row[offer])
            ):
                offer += 1
            if offer == better:
                return False
    return True


@step
def cheapest_for_all(world: World, board: Board, market: Market, pods: Indices, need: Amounts, failed: Indices) -> int:
    """The cheapest offer that alone takes all the waiting pods. `need` and `failed` are scratch space."""
    need[:], failed[:] = 0, 0
    for pod in pods:
        if board.where[pod] == NOWHERE:
            for resource in range(len(need)):
                need[resource] += world.request[world.pod_class[pod], resource]
    placed, opened = board.tally[PLACED], board.tally[OPENED]
    for offer in range(len(market.row)):
        row, is_lower = market.row[offer], offer > 0 and market.weight[offer] < market.weight[offer - 1]
        if is_lower and _all_have_a_better_pool(world, board, market, pods, offer):
            break
        if not failed[market.segment[offer]] and _holds(world, row, need) and can_open(world, board, row):
            went = pour(world, board, pods, open_slot(world, board, row))
            rewind(world, board, placed, opened)
            if went:
                return offer
            failed[market.segment[offer]] = 1
    return NO_OFFER


@step
def _fill(world: World, board: Board, worth: Worth, slot: int, pods: Indices, runs: Indices, taken: Indices) -> float:
    """Fill a slot with large pods first, keeping what is left in a shape that pods can use. Returns their worth.

    `pods` is sorted by falling worth, and `runs` says where each class starts in it.
    """
    taken[:] = 0
    filled, first = 0.0, 0
    while True:
        best, most = -1, -np.inf
        for run in range(first, len(runs) - 1):
            pod_class = world.pod_class[pods[runs[run]]]
            if worth.of_class[pod_class] <= most:
                break
            if runs[run] + taken[run] == runs[run + 1] or not has_room(world, board, pod_class, slot):
                first += run == first
                continue
            score = worth.of_class[pod_class] - WASTE_WEIGHT * waste(world, board, worth, slot, pod_class, NO_POD)
            if score > most and broken_rule(world, board, pod_class, slot) == FITS:
                best, most = run, score
        if best < 0:
            return filled
        pod = pods[runs[best] + taken[best]]
        place(world, board, pod, slot)
        taken[best] += 1
        filled += worth.of_class[world.pod_class[pod]]


@step
def segments_of(market: Market) -> int:
    count = 0
    for segment in market.segment:
        count = max(count, segment + 1)
    return count


@kernel
def _promise(world: World, worth: Worth, market: Market, pods: Indices, runs: Indices) -> Floats:
    """For each offer, the most worth that it could hold for its price."""
    demand = np.full((segments_of(market), len(worth.price)), -1, np.int64)
    promise = np.zeros(len(market.row))
    for offer in range(len(market.row)):
        row, segment = market.row[offer], market.segment[offer]
        if demand[segment, 0] < 0:
            demand[segment, :] = 0
            for run in range(len(runs) - 1):
                pod_class = world.pod_class[pods[runs[run]]]
                if world.reach[world.reach_of[pod_class], row]:
                    for resource in range(len(worth.price)):
                        demand[segment, resource] += world.request[pod_class, resource] * (runs[run + 1] - runs[run])
        for resource in range(len(worth.price)):
            promise[offer] += worth.price[resource] * max(0, min(world.room[row, resource], demand[segment, resource]))
        promise[offer] /= market.price[offer] + 1
    return promise


@kernel
def buy_one(world: World, board: Board, worth: Worth, market: Market, pods: Indices) -> int:
    """Open and fill the node that gives the most worth for its price, in the pools of the highest weight that help."""
    runs, count = np.empty(len(pods) + 1, np.int32), 0
    for index in range(len(pods) + 1):
        if index in (0, len(pods)) or world.pod_class[pods[index]] != world.pod_class[pods[index - 1]]:
            runs[count], count = index, count + 1
    runs = runs[:count]
    promise = _promise(world, worth, market, pods, runs)
    taken, chosen, used = np.zeros(count, np.int32), np.empty(len(pods), np.int32), np.empty_like(world.room[0])
    placed, opened = board.tally[PLACED], board.tally[OPENED]
    best, best_ratio, best_count, tried = NO_OFFER, 0.0, 0, 0
    while tried < OFFERS_TRIED:
        offer = NO_OFFER
        for other in range(len(promise)):
            if offer != NO_OFFER and market.weight[other] < market.weight[offer]:
                break
            if promise[other] > (0 if offer == NO_OFFER else promise[offer]):
                offer = other
        if offer == NO_OFFER:
            break
        if best != NO_OFFER and (market.weight[offer] < market.weight[best] or promise[offer] <= best_ratio):
            break
        promise[offer] = 0
        if not can_open(world, board, market.row[offer]):
            continue
        slot = open_slot(world, board, market.row[offer])
        filled = _fill(world, board, worth, slot, pods, runs, taken)
        count = board.tally[PLACED] - placed
        for resource in range(len(used)):
            used[resource] = world.room[market.row[offer], resource] - board.free[slot, resource]
        rewind(world, board, placed, opened)
        if count == 0:
            continue
        tried += 1
        smallest = 0  # rules may have kept the node half empty, so the same pods may do with a cheaper one
        while not (
            market.segment[smallest] == market.segment[offer]
            and _holds(world, market.row[smallest], used)
            and can_open(world, board, market.row[smallest])
        ):
            smallest += 1
        if best == NO_OFFER or filled / (market.price[smallest] + 1) > best_ratio:
            best, best_ratio, best_count = smallest, filled / (market.price[smallest] + 1), count
            for index in range(count):
                chosen[index] = board.trail[placed + index]
    if best != NO_OFFER:
        slot = open_slot(world, board, market.row[best])
        for index in range(best_count):
            place(world, board, chosen[index], slot)
    return best
