"""What a draft saves, and whether that is enough."""

from typing import NamedTuple

import numpy as np

from pipeline.model import names
from pipeline.model.base import Price
from pipeline.model.decisions import Draft
from pipeline.planning import trials
from pipeline.planning.launches import lack_of_choice, offer_prices
from pipeline.planning.market import Market
from pipeline.planning.packing import Holes
from pipeline.planning.snapshot import Snapshot
from pipeline.planning.worth import Worth
from pipeline.scheduling.labels import Indices
from pipeline.scheduling.rules import Board


class Trial(NamedTuple):
    """A Draft as arrays."""

    remove: Indices
    rows: Indices
    pods: Indices
    targets: Indices

    @classmethod
    def of(cls, draft: Draft) -> "Trial":
        return cls(*(np.array(each, np.int32) for each in (draft.remove, draft.offers, draft.pods, draft.targets)))

    @classmethod
    def repacking(
        cls, snapshot: Snapshot, board: Board, worth: Worth, market: Market, holes: Holes, slots: list[int]
    ) -> "Trial":
        """The best found for the pods of these nodes, in `holes` and on new nodes. The board is left as it was."""
        world, remove = snapshot.world, np.array(slots, np.int32)
        pods = worth.hardest_first(world, np.concatenate([snapshot.tenants_of(slot) for slot in slots]))
        rows, targets = trials.repack(world, board, worth, market, holes, remove, pods, snapshot.layout.homes, True)
        return cls(remove, rows, pods, targets)

    def draft(self, fallback: bool = False) -> Draft:
        remove, rows, pods, targets = (tuple(each.tolist()) for each in self)
        return Draft(remove, rows, pods, targets, fallback)

    @property
    def is_whole(self) -> bool:
        return bool((self.targets != trials.UNPLACED).all())

    def saving(self, snapshot: Snapshot) -> Price:
        return int(snapshot.price[self.remove].sum() - offer_prices(snapshot, self.rows).sum())

    def toll(self, snapshot: Snapshot) -> Price:
        return int(snapshot.toll[self.remove].sum())

    def ceiling(self, snapshot: Snapshot, row: int) -> Price:
        """The most that one launch may cost, if all cost more alike, for the move to stay worth making."""
        margin = self.saving(snapshot) - max(1, self.toll(snapshot))
        return int(offer_prices(snapshot, np.array([row]))[0]) + max(0, margin) // len(self.rows)

    def is_estimated(self, snapshot: Snapshot) -> bool:
        offers = self.rows - len(snapshot.nodes)
        guessed = snapshot.estimated[self.remove].any() or snapshot.layout.offers.estimated[offers].any()
        return bool(len(offers) and guessed)

    def lack_of_choice(self, snapshot: Snapshot) -> str:
        from_spot = any(snapshot.nodes[slot].capacity_type == names.SPOT for slot in self.remove.tolist())
        for number, row in enumerate(self.rows.tolist()):
            pods = self.pods[self.targets == -1 - number]
            if lack := lack_of_choice(snapshot, row, pods, self.ceiling(snapshot, row), from_spot):
                return lack
        return ""

    def with_enough_choice(self, snapshot: Snapshot) -> "Trial":
        """The placed part of a trial for pending pods, less the launches that break a pool's minValues."""
        is_kept = [
            not lack_of_choice(snapshot, row, self.pods[self.targets == -1 - number], None, False)
            for number, row in enumerate(self.rows.tolist())
        ]
        renumbered = np.where(is_kept, -np.cumsum(is_kept), trials.UNPLACED).astype(np.int32)
        targets, is_new = self.targets.copy(), (self.targets < 0) & (self.targets != trials.UNPLACED)
        targets[is_new] = renumbered[-1 - targets[is_new]]
        placed = targets != trials.UNPLACED
        return Trial(self.remove, self.rows[np.array(is_kept, np.bool_)], self.pods[placed], targets[placed])

    def is_worthwhile(self, snapshot: Snapshot) -> bool:
        return (
            self.is_whole
            and self.saving(snapshot) >= max(1, self.toll(snapshot))
            and not self.is_estimated(snapshot)
            and not self.lack_of_choice(snapshot)
        )

    def carry_out(
        self, snapshot: Snapshot, board: Board, worth: Worth, holes: Holes, must_place_all: bool = True
    ) -> tuple[bool, Indices, int]:
        return trials.carry_out(snapshot.world, board, worth, holes, *self, snapshot.layout.homes, must_place_all)
