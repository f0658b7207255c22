"""The compiled test of whether a pod fits a node now, and the moves that change the answer.

A row is an existing node or, after those, an offer. A slot is an existing node or, after those, a node that a trial
has opened from some offer's row. Every placement goes on a trail, so that a trial is undone instead of copied.
"""

from typing import NamedTuple

import numpy as np

from pipeline.scheduling.compiled import kernel, step
from pipeline.scheduling.labels import Amounts, Indices, Mask

SPREAD, APART, TOGETHER = range(3)
HOST_KEY = 0
NO_SCOPE = NOWHERE = -1
FITS, OUT_OF_REACH, NO_ROOM = -1, -2, -3  # objections other than a rule's number
PLACED, OPENED, LOOKING_AHEAD = range(3)  # the entries of Board.tally


class World(NamedTuple):
    """What no move changes."""

    pod_class: Indices
    request: Amounts  # class, resource
    reach_of: Indices  # by class: its row of `reach`
    reach: Mask  # reach, row
    room: Amounts  # row, resource: what an offer has left after its DaemonSets
    rule_start: Indices  # by class, into `rules`
    rules: Indices  # the fields of topology.Rule
    member_start: Indices  # by class, into `member_of`
    member_of: Indices
    groups: Indices  # key, start in Board.counts, scope
    scopes: Indices  # reach, key, start in Board.present, domains, whether a taint takes a node out
    domain: Indices  # key, row; -1 where the label is missing
    limit_of: Indices  # row, n: the limits that a row counts against, as places in Board.headroom
    usage: Amounts  # row, n


class Board(NamedTuple):
    """What moves change."""

    where: Indices  # by pod: its slot, or NOWHERE
    row: Indices  # by slot
    free: Amounts  # slot, resource
    closures: Indices  # by slot: it takes pods only at zero
    counts: Indices  # each group's pods in each domain
    totals: Indices  # by group
    waiting: Indices  # by group: its pods that the trial has yet to place
    present: Indices  # each scope's nodes in each domain
    headroom: Amounts
    trail: Indices
    tally: Indices

    def copy(self) -> "Board":
        return Board._make(array.copy() for array in self)


@step
def has_room(world: World, board: Board, pod_class: int, slot: int) -> bool:
    for resource in range(world.request.shape[1]):
        asked = world.request[pod_class, resource]
        if asked > board.free[slot, resource] and asked > 0:
            return False
    return bool(world.reach[world.reach_of[pod_class], board.row[slot]])


@step
def domain_of(world: World, board: Board, key: int, slot: int) -> int:
    return slot if key == HOST_KEY else world.domain[key, board.row[slot]]


@step
def _spread_allows(world: World, board: Board, rule: int, here: int) -> bool:
    group, max_skew, itself = world.rules[rule, 1], world.rules[rule, 2], world.rules[rule, 4]
    start, scope = world.groups[group, 1], world.groups[group, 2]
    after = board.counts[start + here] + itself
    present, domains = world.scopes[scope, 2], world.scopes[scope, 3]
    is_by_host = world.groups[group, 0] == HOST_KEY
    if after <= max_skew and (is_by_host or not board.tally[LOOKING_AHEAD]):
        return True
    seen, least, most = 0, 1 << 30, after
    for domain in range(domains):
        if board.present[present + domain] > 0:
            count = board.counts[start + domain]
            if is_by_host and after - count > max_skew:
                return False
            seen, least, most = seen + 1, min(least, count), max(most, count)
    if seen < world.rules[rule, 3]:
        return bool(after <= max_skew)
    if is_by_host or not (itself and board.tally[LOOKING_AHEAD]) or after - 1 == least:
        return bool(after - least <= max_skew)
    # Filling one node at a time runs ahead of the other domains. That is fine while the pods still to be placed
    # can even it out, since the moves are put in a legal order afterwards.
    short_of_even, short_of_skew = 0, 0
    for domain in range(domains):
        if board.present[present + domain] > 0 and domain != here:
            short_of_even += max(0, after - board.counts[start + domain])
            short_of_skew += max(0, most - max_skew - board.counts[start + domain])
    return bool(min(short_of_even, short_of_skew + max(0, most - max_skew - after)) < board.waiting[group])


@step
def _is_first_of_its_kind(world: World, board: Board, pod_class: int) -> bool:
    for rule in range(world.rule_start[pod_class], world.rule_start[pod_class + 1]):
        if world.rules[rule, 0] == TOGETHER and world.rules[rule, 4] and board.totals[world.rules[rule, 1]] > 0:
            return False
    return True


@step
def broken_rule(world: World, board: Board, pod_class: int, slot: int) -> int:
    for rule in range(world.rule_start[pod_class], world.rule_start[pod_class + 1]):
        kind, group = world.rules[rule, 0], world.rules[rule, 1]
        here = domain_of(world, board, world.groups[group, 0], slot)
        if here < 0:
            holds = kind == APART
        elif kind == SPREAD:
            holds = _spread_allows(world, board, rule, here)
        elif board.counts[world.groups[group, 1] + here] > 0:
            holds = kind == TOGETHER
        else:
            holds = kind == APART or (world.rules[rule, 4] and _is_first_of_its_kind(world, board, pod_class))
        if not holds:
            return rule
    return FITS


@step
def fits(world: World, board: Board, pod_class: int, slot: int) -> bool:
    return has_room(world, board, pod_class, slot) and broken_rule(world, board, pod_class, slot) == FITS


@step
def _count(world: World, board: Board, pod: int, slot: int, sign: int) -> None:
    pod_class = world.pod_class[pod]
    for resource in range(world.request.shape[1]):
        board.free[slot, resource] -= sign * world.request[pod_class, resource]
    for member in range(world.member_start[pod_class], world.member_start[pod_class + 1]):
        group = world.member_of[member]
        board.waiting[group] -= sign
        here, scope = domain_of(world, board, world.groups[group, 0], slot), world.groups[group, 2]
        if here >= 0 and (scope == NO_SCOPE or world.reach[world.scopes[scope, 0], board.row[slot]]):
            board.counts[world.groups[group, 1] + here] += sign
            board.totals[group] += sign


@step
def put(world: World, board: Board, pod: int, slot: int) -> None:
    _count(world, board, pod, slot, 1)
    board.where[pod] = slot


@step
def lift(world: World, board: Board, pod: int) -> None:
    if board.where[pod] != NOWHERE:
        _count(world, board, pod, board.where[pod], -1)
        board.where[pod] = NOWHERE


@step
def place(world: World, board: Board, pod: int, slot: int) -> None:
    put(world, board, pod, slot)
    board.trail[board.tally[PLACED]] = pod
    board.tally[PLACED] += 1


@step
def count_node(world: World, board: Board, slot: int, sign: int, is_tainting: bool) -> None:
    """Add a node to its domains and limits, or take it out. A tainted node is still a domain to most spreads."""
    row = board.row[slot]
    for scope in range(len(world.scopes)):
        if world.reach[world.scopes[scope, 0], row] and (world.scopes[scope, 4] or not is_tainting):
            board.present[world.scopes[scope, 2] + domain_of(world, board, world.scopes[scope, 1], slot)] += sign
    for limit in range(world.limit_of.shape[1]):
        board.headroom[world.limit_of[row, limit]] -= sign * world.usage[row, limit]


@step
def can_open(world: World, board: Board, row: int) -> bool:
    for limit in range(world.limit_of.shape[1]):
        if world.usage[row, limit] > max(0, board.headroom[world.limit_of[row, limit]]):
            return False
    return bool(board.tally[OPENED] < len(board.row))


@step
def open_slot(world: World, board: Board, row: int) -> int:
    slot: int = board.tally[OPENED]
    board.tally[OPENED] += 1
    board.row[slot] = row
    for resource in range(world.room.shape[1]):
        board.free[slot, resource] = world.room[row, resource]
    count_node(world, board, slot, 1, False)
    return slot


@step
def rewind(world: World, board: Board, placed: int, opened: int) -> None:
    while board.tally[PLACED] > placed:
        board.tally[PLACED] -= 1
        lift(world, board, board.trail[board.tally[PLACED]])
    while board.tally[OPENED] > opened:
        board.tally[OPENED] -= 1
        count_node(world, board, board.tally[OPENED], -1, False)


@kernel
def populate(world: World, board: Board, homes: Indices, stricter: Indices) -> Mask:
    """Put the nodes and pods on an empty board. Says which pods meet their `stricter` class where they are."""
    for slot in range(board.tally[OPENED]):
        count_node(world, board, slot, 1, False)
    for pod in range(len(homes)):
        if homes[pod] != NOWHERE:
            put(world, board, pod, homes[pod])
    is_content = np.zeros(len(homes), np.bool_)
    for pod in range(len(homes)):
        if homes[pod] != NOWHERE and stricter[pod] != world.pod_class[pod]:
            lift(world, board, pod)
            is_content[pod] = fits(world, board, stricter[pod], homes[pod])
            put(world, board, pod, homes[pod])
    return is_content


@kernel
def objections(world: World, board: Board, pod: int, rows: Indices, nodes: int) -> Indices:
    """For each node or offer, why the pod does not fit there if it leaves where it is, or FITS."""
    found, home, pod_class = np.empty(len(rows), np.int32), board.where[pod], world.pod_class[pod]
    lift(world, board, pod)
    opened = board.tally[OPENED]
    for index in range(len(rows)):
        slot = rows[index] if rows[index] < nodes else open_slot(world, board, rows[index])
        if not world.reach[world.reach_of[pod_class], rows[index]]:
            found[index] = OUT_OF_REACH
        elif not has_room(world, board, pod_class, slot):
            found[index] = NO_ROOM
        else:
            found[index] = broken_rule(world, board, pod_class, slot)
        rewind(world, board, board.tally[PLACED], opened)
    if home != NOWHERE:
        put(world, board, pod, home)
    return found
