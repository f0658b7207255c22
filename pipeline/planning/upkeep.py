"""Decisions that are not about cost: nodes that must go, and static pools' replica counts."""

from collections import Counter

import numpy as np

from pipeline.model.base import NEVER
from pipeline.model.pools import NodePool
from pipeline.planning import trials
from pipeline.planning.docket import Docket
from pipeline.planning.drafts import Trial
from pipeline.planning.lifecycle import Retirement, is_ours
from pipeline.planning.market import Market, market_of
from pipeline.planning.snapshot import NONE, Snapshot
from pipeline.scheduling.rules import OPENED


def retire_nodes(docket: Docket) -> None:
    snapshot = docket.snapshot
    for slot, retirement in sorted(snapshot.retiring.items(), key=lambda item: (not item[1].forced, item[0])):
        pool = snapshot.pools.get(snapshot.pool_of[slot])
        _retire(docket, slot, retirement, _own_market(snapshot, pool) if pool and pool.replicas else snapshot.market)


def keep_replicas(docket: Docket) -> None:
    snapshot = docket.snapshot
    if snapshot.settings.mode != "plan" and snapshot.settings.provider == "karpenter":
        return
    for name, pool in sorted(snapshot.pools.items()):
        if pool.replicas is None or pool.deleting:
            continue
        own = [slot for slot, each in enumerate(snapshot.pool_of) if each == name]
        staying = [slot for slot in own if snapshot.hosts[slot].status != "leaving"]
        message, market = f"NodePool {name} has replicas: {pool.replicas}", _own_market(snapshot, pool)
        for _ in range(pool.replicas - len(staying) if not docket.touched.intersection(own) else 0):
            first, trial = int(docket.board.tally[OPENED]), Trial(NONE, market.row[:1], NONE, NONE)
            if (
                not len(market.row)
                or not trial.carry_out(snapshot, docket.board, docket.worth, snapshot.holes(docket.board))[0]
            ):
                break
            docket.add("Replicas", message, remove=NONE, opened=[first], order=NONE)
        if len(staying) > pool.replicas and all(snapshot.hosts[slot].status == "ready" for slot in own):
            surplus = len(staying) - pool.replicas - len(docket.touched.intersection(own))
            for slot in sorted(staying, key=lambda slot: len(snapshot.tenants_of(slot))):
                if surplus > 0 and (snapshot.settings.provider != "ec2" or is_ours(snapshot.nodes[slot])):
                    retirement = Retirement(snapshot.nodes[slot].key, "Replicas", message)
                    surplus -= _retire(docket, slot, retirement, snapshot.market)


def _own_market(snapshot: Snapshot, pool: NodePool) -> Market:
    layout = snapshot.layout
    return market_of(layout, layout.rows_of(pool.key)[len(snapshot.nodes) :], layout.offers.price)


def _retire(docket: Docket, slot: int, retirement: Retirement, market: Market) -> bool:
    snapshot, board, pool = docket.snapshot, docket.board, docket.snapshot.pool_of[slot]
    # A node that is down or being deleted already counts against its budget.
    nodes = Counter([pool] if snapshot.hosts[slot].status == "ready" else [])
    is_awaited = bool(((board.where == slot) & (snapshot.layout.homes != slot)).any())
    if not retirement.forced and (
        snapshot.paused
        or is_awaited
        or (slot in snapshot.pins and retirement.deadline == NEVER)
        or retirement.node in snapshot.failed_lately
        or not docket.allowances.permits(retirement.reason, nodes, {}, 0)
        or not docket.allowances.allowed.get((pool, retirement.reason))
    ):
        return False
    remove, first = np.array([slot], np.int32), int(board.tally[OPENED])
    pods = np.array([pod for pod in snapshot.tenants_of(slot).tolist() if snapshot.pods[pod].shape.owner], np.int32)
    holes = snapshot.holes(board, snapshot.is_ready)
    for look_ahead in (True, False):
        rows, targets = trials.repack(
            snapshot.world, board, docket.worth, market, holes, remove, pods, snapshot.layout.homes, look_ahead
        )
        trial = Trial(remove, rows, pods, targets)
        done, order, _ = trial.carry_out(snapshot, board, docket.worth, holes, look_ahead or not retirement.forced)
        if done:
            docket.allowances.spend(nodes, {}, 0)
            docket.add(
                retirement.reason,
                retirement.message,
                remove=remove,
                opened=range(first, board.tally[OPENED]),
                order=order,
                forced=retirement.forced,
                deadline=retirement.deadline,
            )
            return True
    return False
