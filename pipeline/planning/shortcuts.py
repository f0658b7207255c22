"""Reaches the end state of a plan's decisions with no pod moved twice and no node launched only to be removed."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from pipeline.cluster.state import State
from pipeline.model.base import Millis
from pipeline.model.decisions import CONSOLIDATION, Decision, Launch, RoundClosed
from pipeline.planning import trials
from pipeline.planning.drafts import Trial
from pipeline.planning.enact import enact
from pipeline.planning.launches import row_of
from pipeline.planning.snapshot import NONE, Snapshot
from pipeline.planning.wording import show_consolidation
from pipeline.scheduling.labels import Indices
from pipeline.scheduling.rules import OPENED

MOST_TRADES = 12  # tried for each pod that a rule keeps from its target


def without_detours(state: State, now: Millis, decisions: Sequence[Decision]) -> tuple[Decision, ...]:
    """Enacts the result on `state`, which is as before the decisions. Returns nothing if no order keeps the rules."""
    removed = {name for decision in decisions for name in decision.remove}
    targets = {move.pod: move.to for decision in decisions for move in decision.moves}
    launches = {launch.name: launch for decision in decisions for launch in decision.launch}
    unused, moved, errands = launches.keys() - removed - set(targets.values()), set[str](), []
    for decision in decisions:
        moves = tuple(move for move in decision.moves if move.pod not in moved)
        moved.update(move.pod for move in moves)
        remove = tuple(name for name in decision.remove if name not in launches)
        launch = tuple(each for each in decision.launch if each.name in unused)  # a static pool's, for one
        if remove or launch or moves:
            errands.append(replace(decision, remove=remove, launch=launch, moves=moves))

    direct: list[Decision] = []
    while errands:
        this = Round(Snapshot(state, now, in_batches=True), targets, launches)
        left = [errand for errand in errands if not this.take(errand)]
        if this.decisions:
            number, previous = state.ledger.last_round + 1, state.ledger.last_round
            state.fold([RoundClosed(number, previous, now, "", decisions=tuple(this.decisions))], now)
            enact(state, this.snapshot, this.decisions)
            direct += this.decisions
        elif (left := [part for errand in left for part in _by_node(errand)]) == errands:
            return ()
        errands = left
    return tuple(direct)


def _by_node(errand: Decision) -> list[Decision]:
    if len(errand.remove) < 2:
        return [errand]
    return [
        replace(errand, remove=(name,), moves=tuple(move for move in errand.moves if move.source == name))
        for name in errand.remove
    ]


class Round:
    """`targets` has each pod's last node. Pods that are alike may trade theirs, and one that has moved is taken out."""

    def __init__(self, snapshot: Snapshot, targets: dict[str, str], launches: dict[str, Launch]) -> None:
        self.snapshot, self._targets, self._launches = snapshot, targets, launches
        self.decisions: list[Decision] = []
        self._board, self._allowances = snapshot.board.copy(), snapshot.allowances()
        self._slot_of = dict(snapshot.layout.slot_of)
        self._index_of = {pod.key: index for index, pod in enumerate(snapshot.pods)}
        # Preferences shaped the end state, and need not hold on the way there.
        self._world = snapshot.world._replace(pod_class=snapshot.layout.classes.of_pod)
        seated = np.flatnonzero(self._board.where != snapshot.layout.homes).astype(np.int32)
        self._carry_out(Trial(NONE, NONE, seated, np.full_like(seated, trials.UNPLACED)), must_place_all=False)

    def take(self, errand: Decision) -> bool:
        snapshot, pools = self.snapshot, [self.snapshot.pool_of[self._slot_of[name]] for name in errand.remove]
        if errand.reason in CONSOLIDATION:
            errand = replace(errand, reason="Underutilized" if errand.moves else "Empty")
        if not errand.forced and not self._allowances.permits(errand.reason, Counter(pools), {}, 0):
            return False
        first = int(self._board.tally[OPENED])
        if (order := self._with_trades(errand)) is None:
            return False
        launch, by_pod = self._needed(errand), {move.pod: move for move in errand.moves}
        self._slot_of |= {each.name: slot for slot, each in enumerate(launch, first)}
        self._allowances.spend(Counter(pools), {}, 0)
        keys = [snapshot.pods[index].key for index in order.tolist()]
        moves = tuple(replace(by_pod[key], to=self._targets.pop(key)) for key in keys)
        saving = sum(int(snapshot.price[self._slot_of[name]]) for name in errand.remove)
        saving -= sum(each.choices[0].price for each in launch)
        if errand.reason in CONSOLIDATION:
            types = [each.choices[0].instance_type for each in launch]
            errand = replace(errand, message=show_consolidation(len(pools), len(moves), types, saving))
        number = snapshot.last_round + 1
        errand = replace(errand, id=f"{errand.id.split('-')[0]}-{number}-{len(self.decisions) + 1}", round=number)
        self.decisions.append(replace(errand, launch=launch, moves=moves, saving=saving, after=(), pools=tuple(pools)))
        return True

    def _with_trades(self, errand: Decision) -> Indices | None:
        """Carry the errand out, and return its pods in order. A spread may need another replica's target used first."""
        pods, classes, targets = self.snapshot.pods, self._world.pod_class, self._targets
        done, order = self._attempt(errand)
        while not done:
            placed = {pods[index].key for index in order.tolist()}
            stuck = next((move.pod for move in errand.moves if move.pod not in placed), None)
            if stuck is None:
                return None
            alike = (pods[index].key for index in np.flatnonzero(classes == classes[self._index_of[stuck]]).tolist())
            others = {targets[key]: key for key in alike if key in targets and targets[key] != targets[stuck]}
            for other in list(others.values())[:MOST_TRADES]:
                targets[stuck], targets[other] = targets[other], targets[stuck]
                done, order = self._attempt(errand)
                if len(order) > len(placed):
                    break
                targets[stuck], targets[other] = targets[other], targets[stuck]
            else:
                return None
        return order

    def _needed(self, errand: Decision) -> tuple[Launch, ...]:
        names = dict.fromkeys([*(each.name for each in errand.launch), *(self._targets[m.pod] for m in errand.moves)])
        return tuple(self._launches[name] for name in names if name not in self._slot_of and name in self._launches)

    def _attempt(self, errand: Decision) -> tuple[bool, Indices]:
        launch = self._needed(errand)
        new = {each.name: -1 - number for number, each in enumerate(launch)}
        names = [self._targets[move.pod] for move in errand.moves]
        columns = (
            [self._slot_of[name] for name in errand.remove],
            [row_of(self.snapshot, each) for each in launch],
            [self._index_of[move.pod] for move in errand.moves],
            [self._slot_of.get(name, new.get(name, trials.UNPLACED)) for name in names],
        )
        return self._carry_out(Trial(*(np.array(each, np.int32) for each in columns)), must_place_all=True)

    def _carry_out(self, trial: Trial, must_place_all: bool) -> tuple[bool, Indices]:
        snapshot = self.snapshot
        return trials.carry_out(
            self._world, self._board, snapshot.worth, snapshot.no_holes, *trial, snapshot.layout.homes, must_place_all
        )[:2]
