"""Nodes for pods that have none."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pipeline.planning import trials
from pipeline.planning.docket import Docket
from pipeline.planning.drafts import Trial
from pipeline.planning.launches import lack_of_choice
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
    # First as users would wish it, with preferences and over every zone on offer; then by the scheduler's rules alone.
    for strictness, is_wishful in ((WORTH_A_NODE, True), (REQUIRED_ONLY, True), (REQUIRED_ONLY, False)):
        pod_class = snapshot.world.pod_class.copy()
        pod_class[pods] = snapshot.layout.classes.twin[strictness][snapshot.layout.classes.of_pod[pods]]
        world = snapshot.world._replace(pod_class=pod_class)
        with _offered_domains(world, board, snapshot.market if is_wishful else None):
            order += [_pack(docket, world, batch) for batch in _batches(world, pods[board.where[pods] == NOWHERE])]
    _decide(docket, range(first, board.tally[OPENED]), np.concatenate(order))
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


def _pack(docket: Docket, world: World, pods: Indices) -> Indices:
    snapshot, board, homes = docket.snapshot, docket.board, docket.snapshot.layout.homes
    pods, holes = docket.worth.hardest_first(world, pods), snapshot.holes(board, width=32)
    for look_ahead in (True, False):
        rows, targets = trials.repack(world, board, docket.worth, snapshot.market, holes, NONE, pods, homes, look_ahead)
        trial = _with_enough_choice(snapshot, Trial(NONE, rows, pods, targets))
        done, order, _ = trials.carry_out(world, board, docket.worth, holes, *trial, homes, True)
        if done:
            return order
    return NONE


def _with_enough_choice(snapshot: Snapshot, trial: Trial) -> Trial:
    """The placed part of a trial, less the launches that break a pool's minValues."""
    is_kept = [
        not lack_of_choice(snapshot, row, trial.pods[trial.targets == -1 - number], None, False)
        for number, row in enumerate(trial.rows.tolist())
    ]
    renumbered = np.where(is_kept, -np.cumsum(is_kept), trials.UNPLACED).astype(np.int32)
    targets, is_new = trial.targets.copy(), (trial.targets < 0) & (trial.targets != trials.UNPLACED)
    targets[is_new] = renumbered[-1 - targets[is_new]]
    placed = targets != trials.UNPLACED
    return Trial(NONE, trial.rows[np.array(is_kept, np.bool_)], trial.pods[placed], targets[placed])


def _decide(docket: Docket, opened: range, order: Indices) -> None:
    """A plan's moves must apply in order, so they are one decision. Live, each launch stands or fails by itself."""
    settings = docket.snapshot.settings
    if settings.mode == "plan":
        parts = [(list(opened), order)] if len(order) else []
    else:
        parts = [([slot], order[docket.board.where[order] == slot]) for slot in opened]
    is_karpenters = settings.mode != "plan" and settings.provider == "karpenter"
    for slots, pods in parts:
        message = f"room for {counted(len(pods), 'pending pod')}"
        docket.add("Pending", message, remove=NONE, opened=slots, order=pods, is_advice=is_karpenters)
