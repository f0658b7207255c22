"""Nodes for pods that have none."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pipeline.planning import trials
from pipeline.planning.bursts import by_zone, is_burst, spare_room
from pipeline.planning.docket import Docket
from pipeline.planning.drafts import Trial
from pipeline.planning.market import Market
from pipeline.planning.snapshot import NONE, Snapshot
from pipeline.planning.wording import counted
from pipeline.scheduling.classes import REQUIRED_ONLY, WORTH_A_NODE
from pipeline.scheduling.labels import Indices, Mask
from pipeline.scheduling.rules import HOST_KEY, NOWHERE, OPENED, Board, World

BATCH = 1500  # pods packed together; the work for each node grows with it


def provision(docket: Docket) -> Indices:
    """Decide on nodes for the snapshot's homeless pods, and return those that can have none."""
    snapshot, board = docket.snapshot, docket.board
    first, homeless = int(board.tally[OPENED]), snapshot.homeless
    pods = homeless[_could_ever_fit(snapshot, homeless)]
    order = [snapshot.seated if snapshot.settings.mode == "plan" else NONE]
    shares = list(by_zone(snapshot, pods)) if len(pods) and is_burst(snapshot) else []
    anywhere = np.ones(len(snapshot.world.room), np.bool_)
    parts = [(np.setdiff1d(pods, np.concatenate([part for part, _ in shares])), anywhere), *shares] if shares else []
    # First as users would wish it, with preferences and over every zone on offer; then by the scheduler's rules alone.
    for strictness, is_wishful in ((WORTH_A_NODE, True), (REQUIRED_ONLY, True), (REQUIRED_ONLY, False)):
        pod_class = snapshot.world.pod_class.copy()
        pod_class[pods] = snapshot.layout.classes.twin[strictness][snapshot.layout.classes.of_pod[pods]]
        world = snapshot.world._replace(pod_class=pod_class)
        with _offered_domains(world, board, snapshot.market if is_wishful else None):
            for part, rows in [*(parts if strictness == WORTH_A_NODE else []), (pods, anywhere)]:
                batches = _batches(world, part[board.where[part] == NOWHERE])
                order += [_pack(docket, world, batch, rows) for batch in batches]
    placed = np.concatenate(order)
    spares = spare_room(docket, first, placed) if shares else {}
    _decide(docket, first, placed, spares)
    left: Indices = homeless[board.where[homeless] == NOWHERE]
    return left


def _could_ever_fit(snapshot: Snapshot, pods: Indices) -> Mask:
    """Pods that no offer holds even alone are set aside at once, so that they do not slow the others."""
    world, classes, rows = snapshot.world, snapshot.layout.classes, snapshot.market.row
    room, could = np.maximum(0, world.room[rows]), np.zeros(len(classes.all), np.bool_)
    for number in np.unique(classes.of_pod[pods]).tolist():
        fitting = world.reach[world.reach_of[number], rows] & (room >= world.request[number]).all(axis=1)
        could[number] = fitting.any() and not classes.all[number].shape.has_resource_claims
    return could[classes.of_pod[pods]]


def _batches(world: World, pods: Indices) -> list[Indices]:
    pods = pods[np.argsort(world.pod_class[pods], kind="stable")]
    return np.array_split(pods, -(-len(pods) // BATCH)) if len(pods) else []


@contextmanager
def _offered_domains(world: World, board: Board, market: Market | None) -> Iterator[None]:
    """Let spreads count the domains where a node could be launched, as if one stood there empty."""
    extra = np.zeros_like(board.present)
    for reach, key, start, domains, _ in world.scopes.tolist() if market else ():
        rows = market.row[world.reach[reach, market.row]] if market else NONE
        extra[start + (np.full(len(rows), domains - 1) if key == HOST_KEY else world.domain[key, rows])] = 1
    board.present[:] += extra
    yield
    board.present[:] -= extra


def _pack(docket: Docket, world: World, pods: Indices, usable: Mask) -> Indices:
    snapshot, board, homes = docket.snapshot, docket.board, docket.snapshot.layout.homes
    pods, holes = docket.worth.hardest_first(world, pods), snapshot.holes(board, width=32)
    holes = holes._replace(slots=holes.slots[usable[board.row[holes.slots]]])
    market = snapshot.market.only(usable[snapshot.market.row])
    for look_ahead in (True, False):
        rows, targets = trials.repack(world, board, docket.worth, market, holes, NONE, pods, homes, look_ahead)
        trial = Trial(NONE, rows, pods, targets).with_enough_choice(snapshot)
        done, order, _ = trials.carry_out(world, board, docket.worth, holes, *trial, homes, True)
        if done:
            return order
    return NONE


def _decide(docket: Docket, first: int, order: Indices, spares: dict[int, Indices]) -> None:
    """A plan's moves must apply in order, so they are one decision. Live, each launch stands or fails by itself."""
    settings, board = docket.snapshot.settings, docket.board
    opened = [slot for slot in range(first, board.tally[OPENED]) if not board.closures[slot]]
    if settings.mode == "plan":
        parts = [(opened, order)] if len(order) else []
    else:
        parts = [([slot], order[board.where[order] == slot]) for slot in opened]
    is_karpenters = settings.mode != "plan" and settings.provider == "karpenter"
    for slots, pods in parts:
        message, spare_for = f"room for {counted(len(pods), 'pending pod')}", spares.get(slots[0]) if spares else None
        message += "" if spare_for is None else ", and for those that the scheduler's own packing leaves over"
        docket.add(
            "Pending", message, remove=NONE, opened=slots, order=pods, is_advice=is_karpenters, spare_for=spare_for
        )
