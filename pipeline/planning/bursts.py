"""Allows for kube-scheduler in a large burst. It takes pods as they are queued, and packs less tightly than a plan."""

from collections.abc import Iterator

import numpy as np

from pipeline.model import names
from pipeline.planning import trials
from pipeline.planning.docket import Docket
from pipeline.planning.drafts import Trial
from pipeline.planning.launches import offer_prices, site_of
from pipeline.planning.snapshot import Snapshot
from pipeline.scheduling.labels import Indices, Mask
from pipeline.scheduling.layout import COMMON
from pipeline.scheduling.rules import HOST_KEY, OPENED, SPREAD, World

LEAST_PODS, LEAST_SHAPES = 100, 4  # a few pods, or pods that are all alike, land much as planned
SMALL = 0.13  # of the dearest node bought for the same pool and zone
ONE_IN = 9  # of the pods planned for each pool and zone, this share gets spare room


def is_burst(snapshot: Snapshot) -> bool:
    settings, requests = snapshot.settings, snapshot.world.request[snapshot.world.pod_class[snapshot.homeless]]
    is_ours = settings.mode == "act" and settings.provider != "karpenter"
    return is_ours and len(requests) >= LEAST_PODS and len(np.unique(requests, axis=0)) >= LEAST_SHAPES


def by_zone(snapshot: Snapshot, pods: Indices) -> Iterator[tuple[Indices, Mask]]:
    """The pods that may go to any zone, dealt evenly as the scheduler will, each part with the rows of its zone.

    A zone with less than its share would fill first, and then no pod with a zone spread could be placed anywhere.
    """
    world, rows, zone = snapshot.world, snapshot.market.row, _zones(snapshot)
    zones = np.unique(zone[rows])
    is_free = np.all([world.reach[:, rows[zone[rows] == each]].any(axis=1) for each in zones], axis=0)[world.reach_of]
    free = snapshot.worth.hardest_first(world, pods[(is_free & ~snapshot.has_zonal_rules)[world.pod_class[pods]]])
    for number, each in enumerate(zones):
        yield free[number :: len(zones)], zone == each


def spare_room(docket: Docket, first: int, placed: Indices) -> dict[int, Indices]:
    """In each pool and zone, trade the small new nodes from slot `first` on for spares with room for more pods.

    The scheduler fills small nodes badly, and is kept off the spares until a pod fits nowhere else. Returns each
    spare's slot, with the pods that it was sized for.
    """
    snapshot, board, worth = docket.snapshot, docket.board, docket.worth
    spares: dict[int, Indices] = {}
    world, homes, holes, zone = (
        _within_one_zone(snapshot.world),
        snapshot.layout.homes,
        snapshot.no_holes,
        _zones(snapshot),
    )
    is_common = world.request[:, len(COMMON) :].sum(axis=1) == 0
    placed = worth.hardest_first(world, placed[is_common[world.pod_class[placed]]])
    groups: dict[tuple[str, int], list[int]] = {}
    for slot in sorted(set(board.where[placed].tolist()) - set(range(first))):
        groups.setdefault((site_of(snapshot, board.row[slot]).pool.key, zone[board.row[slot]]), []).append(slot)
    for (pool, where), slots in groups.items():
        prices = offer_prices(snapshot, board.row[slots])
        small = np.array(slots, np.int32)[prices < SMALL * prices.max()]
        moving = np.flatnonzero(np.isin(board.where, small)).astype(np.int32)
        sample = np.setdiff1d(placed[np.isin(board.where[placed], slots)], moving)
        sample = worth.hardest_first(world, sample)[ONE_IN // 2 :: ONE_IN]
        pods = worth.hardest_first(world, np.concatenate([moving, sample]))
        market = snapshot.market.only((snapshot.layout.rows_of(pool) & (zone == where))[snapshot.market.row])
        rows, targets = trials.repack(world, board.copy(), worth, market, holes, small, pods, homes, False)
        trial, opened = Trial(small, rows, pods, targets).with_enough_choice(snapshot), int(board.tally[OPENED])
        is_moving, tried = np.isin(trial.pods, moving), board.copy()
        moves = trial.rows, trial.pods[is_moving], trial.targets[is_moving]
        if (
            is_moving.sum() == len(moving)
            and trials.carry_out(world, tried, worth, holes, small, *moves, homes, True)[0]
        ):
            docket.board = board = tried
            spares |= {opened + n: trial.pods[trial.targets == -1 - n] for n in range(len(trial.rows))}
    return spares


def _within_one_zone(world: World) -> World:
    """Pods that are shuffled within a zone leave its spreads as they were."""
    rules = world.rules.copy()
    rules[(rules[:, 0] == SPREAD) & (world.groups[rules[:, 1], 0] != HOST_KEY), 2] = 1 << 30
    return world._replace(rules=rules)


def _zones(snapshot: Snapshot) -> Indices:
    """By row."""
    return snapshot.layout.reach.table.column(names.ZONE)[0]
