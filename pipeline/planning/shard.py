"""One shard's work in a round: a verdict for each of its nodes, and the packing of its share of the leavers."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pipeline.model import names
from pipeline.model.decisions import Draft, Proposal, RoundOpened, Verdict
from pipeline.planning import trials
from pipeline.planning.drafts import Trial
from pipeline.planning.judging import Judgement, judge, verdict_on
from pipeline.planning.market import NO_MARKET, Market
from pipeline.planning.polish import polish
from pipeline.planning.snapshot import NONE, Snapshot
from pipeline.planning.worth import CRUMB, worth_at
from pipeline.scheduling.labels import Mask

LARGE = 3  # in typical pods
TIED = 0.75  # a pod that may use less than this share of its pool's nodes has few places to go
TOLERANCE = 0.5  # a pod that would waste more of a node's room than this, for its size, is better off on a new node
POLISH_STEPS, POLISH_HEAT = 600, 0.09  # for each pod; and as a share of Worth.crumb
LARGEST_GROUP = 6  # nodes that one decision replaces together


def evaluate_shard(snapshot: Snapshot, opened: RoundOpened, shard: int) -> Proposal:
    return propose(snapshot, opened, shard, judge_shard(snapshot, shard))


def judge_shard(snapshot: Snapshot, shard: int) -> Judgement:
    slots = np.arange(shard, len(snapshot.nodes), snapshot.settings.shards, dtype=np.int32)
    with snapshot.scratch_board() as board:
        return judge(snapshot, slots, board) if len(slots) else Judgement([], [])


def propose(snapshot: Snapshot, opened: RoundOpened, shard: int, judgement: Judgement) -> Proposal:
    drafts = Packer(snapshot, opened, shard).drafts() if shard < len(opened.shares) else []
    drafts += [trial.draft(fallback=bool(len(trial.pods))) for trial in judgement.moves]
    verdicts = _with_spot_splits(snapshot, opened, judgement.verdicts)
    return Proposal(opened.number, shard, snapshot.digest, tuple(verdicts), tuple(drafts))


def _with_spot_splits(snapshot: Snapshot, opened: RoundOpened, verdicts: list[Verdict]) -> Iterator[Verdict]:
    """The sweep tries one new node. Where several would pay and only the spot rule forbids them, say that."""
    spot = {
        snapshot.nodes[slot].key
        for slot in doomed_slots(snapshot, opened)
        if snapshot.nodes[slot].capacity_type == names.SPOT
    }
    for verdict in verdicts:
        if verdict.node in spot and verdict.reason == "NoCheaperNode":
            slot = snapshot.layout.slot_of[verdict.node]
            with snapshot.scratch_board() as board:
                trial = Trial.repacking(
                    snapshot, board, snapshot.worth, snapshot.replacements, snapshot.no_holes, [slot]
                )
            split = verdict_on(snapshot, slot, trial, trial.saving(snapshot)) if trial.is_whole else verdict
            yield split if split.reason == "TooFewChoices" else verdict
        else:
            yield verdict


def doomed_slots(snapshot: Snapshot, opened: RoundOpened) -> list[int]:
    """The round was opened on an earlier view, so some of the nodes that it names may no longer be candidates."""
    slots = (snapshot.layout.slot_of.get(name, -1) for share in opened.shares for name in share.leaving)
    return [slot for slot in slots if slot >= 0 and slot not in snapshot.exempt]


def lasting_nodes(snapshot: Snapshot, opened: RoundOpened) -> Mask:
    """The nodes that pods may be sent to: Ready, and neither empty nor meant to leave in a later round."""
    is_lasting = np.diff(snapshot.starts) > 0
    is_lasting[list(snapshot.exempt)] = True
    is_lasting[doomed_slots(snapshot, opened)] = False
    return is_lasting & snapshot.is_ready


def is_funnelled(snapshot: Snapshot, opened: RoundOpened) -> bool:
    """Whether the repack is worth a soft taint on every node that has room: it is large, or one went wrong lately."""
    pods = np.diff(snapshot.starts)[doomed_slots(snapshot, opened)].sum()
    return bool(pods >= len(snapshot.nodes) or snapshot.has_setbacks or snapshot.steering.funnels(snapshot.now))


class Packer:
    def __init__(self, snapshot: Snapshot, opened: RoundOpened, shard: int) -> None:
        self._snapshot, self._share, count = snapshot, opened.shares[shard], len(opened.shares)
        self._doomed = set(doomed_slots(snapshot, opened))
        self._board = snapshot.board.copy()
        self._board.headroom[:] = np.maximum(0, self._board.headroom) // count
        self._worth = worth_at(snapshot.layout, opened.prices)
        is_own = np.zeros(len(snapshot.nodes), np.bool_)
        is_own[np.flatnonzero(lasting_nodes(snapshot, opened))[shard::count]] = True
        # When acting, the scheduler places the pods, so a packing tighter than its own would only strand some.
        as_scheduler = snapshot.settings.mode == "act" and not is_funnelled(snapshot, opened)
        self._holes = snapshot.holes(self._board, is_own)._replace(tolerance=TOLERANCE, as_scheduler=as_scheduler)
        self._budgets = dict(self._share.budgets)
        self._taken: list[Trial] = []
        self._polished = 0

    def drafts(self) -> list[Draft]:
        snapshot = self._snapshot
        slots = [slot for slot in map(snapshot.layout.slot_of.get, self._share.leaving) if slot in self._doomed]
        for pool, budget in list(self._budgets.items()):
            queue = [slot for slot in slots if slot is not None and snapshot.pool_of[slot] == pool]
            with self._room_kept_for(queue[budget:] if budget else []):
                queue[:budget] = [slot for slot in queue[:budget] if not self._delete(slot)]
                self._polish()
            needy: list[int] = []  # nodes whose pods do not all fit in free room
            for slot in queue:
                if self._budgets[pool] == 0:
                    break
                if not self._delete(slot):
                    needy.append(slot)
                if needy and len(needy) >= min(LARGEST_GROUP, snapshot.largest_group(pool), self._budgets[pool]):
                    self._replace(needy)
                    needy = []
            self._replace(needy)
        self._polish()
        return [self._retargeted(trial).draft() for trial in self._taken]

    @contextmanager
    def _room_kept_for(self, later: list[int]) -> Iterator[None]:
        """Set room aside for the pods of later rounds that have few places to go: the large and the tied."""
        snapshot, world, kept = self._snapshot, self._snapshot.world, np.zeros_like(self._board.free)
        if later:
            pods = np.concatenate([snapshot.tenants_of(slot) for slot in later])
            classes = world.pod_class[pods]
            own = np.array(snapshot.pool_of) == snapshot.pool_of[later[0]]
            is_tied = (world.reach[:, : len(own)][:, own].mean(axis=1) < TIED)[world.reach_of]
            is_tied |= snapshot.has_zonal_rules
            size = self._worth.of_class[classes] / (self._worth.crumb / CRUMB)
            pods = self._worth.hardest_first(world, pods[is_tied[classes] | (size > LARGE)])
            _, targets = trials.repack(
                world, self._board, self._worth, NO_MARKET, self._holes, NONE, pods, snapshot.layout.homes, True
            )
            np.add.at(kept, targets[targets >= 0], world.request[world.pod_class[pods[targets >= 0]]])
        self._board.free[:] -= kept
        yield
        self._board.free[:] += kept

    def _delete(self, slot: int) -> bool:
        return self._take(self._try([slot], NO_MARKET)) or (self._polish() and self._take(self._try([slot], NO_MARKET)))

    def _polish(self) -> bool:
        """Says whether there was anything new to polish."""
        fresh = sum(len(trial.pods) for trial in self._taken[self._polished :])
        if not fresh or self._holes.as_scheduler:
            return False
        self._polished = len(self._taken)
        pods = np.concatenate([trial.pods[trial.targets >= 0] for trial in self._taken])
        if len(pods):
            steps, heat = POLISH_STEPS * fresh, POLISH_HEAT * self._worth.crumb
            polish(self._snapshot.world, self._board, self._worth, pods, self._holes.slots, steps, heat)
        return True

    def _retargeted(self, trial: Trial) -> Trial:
        return trial._replace(targets=np.where(trial.targets >= 0, self._board.where[trial.pods], trial.targets))

    def _replace(self, slots: list[int]) -> None:
        """Replace these nodes together if that pays, and otherwise each half of them."""
        if slots and not self._take(self._try(slots, self._snapshot.replacements)) and len(slots) > 1:
            self._replace(slots[: len(slots) // 2])
            self._replace(slots[len(slots) // 2 :])

    def _try(self, slots: list[int], market: Market) -> Trial:
        return Trial.repacking(self._snapshot, self._board, self._worth, market, self._holes, slots)

    def _take(self, trial: Trial) -> bool:
        snapshot, pool = self._snapshot, self._snapshot.pool_of[trial.remove[0]]
        if len(trial.remove) > self._budgets[pool] or not trial.is_worthwhile(snapshot):
            return False
        if not trial.carry_out(snapshot, self._board, self._worth, snapshot.no_holes)[0]:
            return False
        self._budgets[pool] -= len(trial.remove)
        self._taken.append(trial)
        return True
