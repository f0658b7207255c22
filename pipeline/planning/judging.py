"""A verdict for each node, taken alone: it is empty, can be deleted, can be replaced, or stays for a reason."""

from typing import NamedTuple

import numpy as np

from pipeline.model.base import Price
from pipeline.model.decisions import Verdict
from pipeline.model.quantity import show_monthly, show_price
from pipeline.planning import trials
from pipeline.planning.drafts import Trial
from pipeline.planning.launches import choice_of
from pipeline.planning.market import PROHIBITIVE
from pipeline.planning.packing import NO_OFFER
from pipeline.planning.pins import owner_of
from pipeline.planning.snapshot import NONE, Snapshot
from pipeline.planning.wording import counted, listed, show_preferences, show_rule, show_size
from pipeline.scheduling.labels import Indices
from pipeline.scheduling.limits import UNLIMITED
from pipeline.scheduling.rules import FITS, Board, World


class Judgement(NamedTuple):
    verdicts: list[Verdict]
    moves: list[Trial]  # those worth making


class Sweep:
    """Each of some nodes tried alone: its pods go to free room, and the rest to one new node."""

    def __init__(self, snapshot: Snapshot, world: World, board: Board, slots: Indices) -> None:
        self._snapshot, self.slots = snapshot, slots
        market, holes, starts = snapshot.replacements, snapshot.holes(board, snapshot.is_ready).slots, snapshot.starts
        offers, self.rules, self._targets = trials.sweep(
            world, board, snapshot.worth, market, holes, slots, snapshot.tenants, starts, snapshot.layout.homes
        )
        self.rows: Indices = np.append(market.row, np.int32(NO_OFFER))[offers]
        stuck = np.flatnonzero(self._targets == trials.UNPLACED)
        first, end = np.searchsorted(stuck, starts[slots]), np.searchsorted(stuck, starts[slots + 1])
        self.left = end - first  # how many of each node's pods found no free room
        self.hardest = np.append(snapshot.tenants[stuck], 0)[first]
        price = np.append(market.price, PROHIBITIVE)[offers]
        self.saving = snapshot.price[slots] - np.where(self.left > 0, price, 0)

    def trial(self, index: int) -> Trial:
        slot, starts = self.slots[index], self._snapshot.starts
        targets = self._targets[starts[slot] : starts[slot + 1]]
        rows = self.rows[index : index + 1] if self.left[index] else NONE
        targets = np.where(targets == trials.UNPLACED, np.int32(-1), targets)
        return Trial(self.slots[index : index + 1], rows, self._snapshot.tenants_of(slot), targets)


def judge(snapshot: Snapshot, slots: Indices, board: Board) -> Judgement:
    """`board` is the caller's own copy, and is left as it was."""
    own = [slot for slot in slots.tolist() if snapshot.hosts[slot].exists]
    candidates = np.array([slot for slot in own if slot not in snapshot.exempt], np.int32)
    verdicts = {slot: _exempt(snapshot, slot) for slot in own if slot in snapshot.exempt}
    sweep, moves = Sweep(snapshot, snapshot.world, board, candidates), []
    columns = (each.tolist() for each in (candidates, sweep.saving, sweep.left, sweep.hardest, sweep.rows, sweep.rules))
    for index, (slot, saving, left, hardest, row, rule) in enumerate(zip(*columns, strict=True)):
        if left and (saving <= 0 or snapshot.estimated[slot]):
            verdicts[slot] = _stuck(snapshot, slot, left, hardest, row, rule)
            continue
        trial = sweep.trial(index)
        verdicts[slot] = verdict_on(snapshot, slot, trial, saving)
        if verdicts[slot].action != "keep" or verdicts[slot].reason == "SavesTooLittle":
            moves += [trial] if saving >= max(1, snapshot.toll[slot]) else []
    stuck = candidates[(sweep.left > 0) & (sweep.saving <= 0)]
    verdicts |= _held_by_limits(snapshot, board, stuck) | _held_by_preferences(snapshot, board, stuck)
    return Judgement([verdicts[slot] for slot in own], moves)


def _exempt(snapshot: Snapshot, slot: int) -> Verdict:
    pin = snapshot.exempt[slot]
    return Verdict(snapshot.nodes[slot].key, "keep", pin.reason, pin.message, pin.blocker, _unused(snapshot, slot))


def _unused(snapshot: Snapshot, slot: int) -> Price:
    """The node's price, times the share of it that is free in its scarcest resource."""
    free, room = snapshot.board.free[slot].tolist(), snapshot.world.room[slot].tolist()
    price = int(snapshot.price[slot])
    return min((price * max(0, left) // whole for left, whole in zip(free, room, strict=True) if whole > 0), default=0)


def _stuck(snapshot: Snapshot, slot: int, left: int, hardest: int, row: int, rule: int) -> Verdict:
    name, pod = snapshot.nodes[slot].key, snapshot.pods[hardest]
    cause = f"pod {pod.key} ({show_size(pod.shape)})"
    cause += f" and {left - 1} more fit on no other node" if left > 1 else " fits on no other node"
    if rule != FITS:
        cause += f" (where there is room, it is kept off by {show_rule(snapshot.layout.topology.sources[rule])})"
    them = "them" if left > 1 else "it"
    if row == NO_OFFER:
        return Verdict(name, "keep", "NoRoomElsewhere", f"{cause}, and no one node that a pool can launch holds {them}")
    if snapshot.estimated[slot] or snapshot.layout.offers.estimated[row - len(snapshot.nodes)]:
        return Verdict(name, "keep", "EstimatedPrice", f"{cause}, and nothing is replaced on an estimated price")
    choice, price = choice_of(snapshot, row), show_price(int(snapshot.price[slot]))
    offer = f"the cheapest new node for {them}, {choice.instance_type} at {show_price(choice.price)}"
    return Verdict(name, "keep", "NoCheaperNode", f"{cause}, and {offer}, is no cheaper than this one at {price}")


def verdict_on(snapshot: Snapshot, slot: int, trial: Trial, saving: Price) -> Verdict:
    name, pods, toll = snapshot.nodes[slot].key, counted(len(trial.pods), "pod"), int(snapshot.toll[slot])
    if not len(trial.pods):
        return Verdict(name, "empty", "Empty", "it runs no pod that would have to move", saving=saving)
    way = f"there is room for its {pods} on other nodes"
    if len(trial.rows):
        choices = [choice_of(snapshot, row) for row in trial.rows.tolist()]
        types, price = listed([each.instance_type for each in choices]), sum(each.price for each in choices)
        way = f"it can be replaced by {types} at {show_price(price)}"
    if saving < max(1, toll * snapshot.markup):
        needed = show_monthly(toll * snapshot.markup)
        message = f"{way}, but that saves {show_monthly(saving)} a month, and evicting {pods} must save {needed}"
        return Verdict(name, "keep", "SavesTooLittle", message)
    if lack := trial.lack_of_choice(snapshot):
        return Verdict(
            name, "keep", "TooFewChoices", f"{way}, but {lack}", f"NodePool {snapshot.pool_of[slot]}", saving
        )
    message = f"{way}, which saves {show_price(saving)}"
    return Verdict(name, "replace" if len(trial.rows) else "delete", "Underutilized", message, saving=saving)


def _held_by_limits(snapshot: Snapshot, board: Board, slots: Indices) -> dict[int, Verdict]:
    if len(board.headroom) == 1:
        return {}
    unlimited = board._replace(headroom=np.full_like(board.headroom, UNLIMITED))
    sweep, verdicts = Sweep(snapshot, snapshot.world, unlimited, slots), {}
    for index in np.flatnonzero((sweep.saving > snapshot.toll[slots]) & ~snapshot.estimated[slots]).tolist():
        slot, row = int(slots[index]), int(sweep.rows[index])
        limits = snapshot.world.limit_of[row]
        pool, resource = snapshot.layout.limits.names[
            limits[np.argmax(snapshot.world.usage[row] - board.headroom[limits])]
        ]
        if pool:
            blocker, kind = f"the limit on {resource} of NodePool {pool}", choice_of(snapshot, row).instance_type
            message = f"{kind} would hold its pods for less, but is past {blocker}"
            verdicts[slot] = Verdict(
                snapshot.nodes[slot].key, "keep", "Limit", message, blocker, int(sweep.saving[index])
            )
    return verdicts


def _held_by_preferences(snapshot: Snapshot, board: Board, slots: Indices) -> dict[int, Verdict]:
    plain = snapshot.layout.classes.of_pod
    is_choosy = snapshot.world.pod_class != plain
    slots = slots[np.isin(slots, snapshot.layout.homes[is_choosy])]
    if not len(slots):
        return {}
    sweep, verdicts = Sweep(snapshot, snapshot.world._replace(pod_class=plain), board, slots), {}
    for index in np.flatnonzero(sweep.saving > snapshot.toll[slots]).tolist():
        slot, saving = int(slots[index]), int(sweep.saving[index])
        pod = next(snapshot.pods[each] for each in snapshot.tenants_of(slot).tolist() if is_choosy[each])
        message = f"pod {pod.key} would lose its {show_preferences(pod.shape)}; keeping that costs {show_price(saving)}"
        verdicts[slot] = Verdict(snapshot.nodes[slot].key, "keep", "Preference", message, owner_of(pod), saving)
    return verdicts
