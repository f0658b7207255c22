"""History as a pure function of the log.

Partitions are not ordered against each other, so what they say of pods and nodes is read only at a barrier, where all
followers agree. A round's result is read as it comes, against the barrier that opened it. Either is one step, and
any reading of one log gives the same steps.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from pipeline.cluster.alignment import Entry
from pipeline.cluster.state import State
from pipeline.model.base import Millis
from pipeline.model.decisions import RoundClosed, RoundOpened, Unplaced, Verdict
from pipeline.model.events import CONTROL_PARTITION, Record
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from pipeline.store.history.changes import Changes
from pipeline.store.history.costs import Costs
from pipeline.store.history.decisions import Decisions
from pipeline.store.history.mirror import Interval, Mirror
from pipeline.store.history.moves import Moves
from pipeline.store.history.removals import Removals


class Position(NamedTuple):
    """Where a step stands. The time orders steps across a log that was made again, whose offsets start over."""

    mark: int = 0  # the sum of the barrier's offsets, and one more for the round's result
    time: Millis = 0

    def is_after(self, other: "Position") -> bool:
        return self.mark > other.mark or self.time > other.time


class Notes(msgspec.Struct):
    """What history has to remember from step to step, and the fold does not."""

    decisions: Decisions = msgspec.field(default_factory=Decisions)
    removals: Removals = msgspec.field(default_factory=Removals)
    moves: Moves = msgspec.field(default_factory=Moves)
    costs: Costs = msgspec.field(default_factory=Costs)
    unplaced: dict[str, str] = {}
    held: str = ""
    has_nodes: bool = False  # whether those that were there from the start have been stored


class Chronicle:
    """Starts from any state at or before `position`, and passes over the steps up to it."""

    def __init__(self, state: State, position: Position, notes: Notes) -> None:
        self.position, self.notes = position, notes
        self.offsets = state.offsets  # of the last barrier
        self._state = state
        self._mirror = Mirror(state)
        self._records: list[list[Record]] = [[] for _ in self.offsets]
        self._interval = Interval(self._mirror, (), state)
        self._mark = sum(self.offsets)
        self._last_round = state.ledger.last_round

    def observe(self, item: Entry | RoundOpened) -> Iterator[tuple[Position, Changes]]:
        if isinstance(item, RoundOpened):
            records, self._records = self._records, [[] for _ in self.offsets]
            self._interval = Interval(self._mirror, records, self._state)
            self.offsets = self._state.offsets
            self._mark = sum(self.offsets)
            if Position(self._mark, item.time).is_after(self.position):
                yield self._step(self._at_barrier(item))
        elif item.record is not None:
            self._records[item.partition].append(item.record)
            for event in item.record.events if item.partition == CONTROL_PARTITION else ():
                if isinstance(event, RoundClosed) and event.previous == self._last_round:
                    self._last_round = event.number
                    self._mark += 1
                    if Position(self._mark, event.time).is_after(self.position):
                        yield self._step(self._at_result(event))

    def _step(self, changes: Changes) -> tuple[Position, Changes]:
        self.position = Position(self._mark, max(changes.time, self.position.time))
        return self.position, changes

    def _at_barrier(self, opened: RoundOpened) -> Changes:
        changes, notes, state, interval = Changes(opened.time), self.notes, self._state, self._interval
        self._catch_up(changes)
        notes.decisions.advance(interval, state, changes)
        notes.removals.advance(interval, state, notes.decisions.followed, changes)
        notes.moves.advance(interval, notes.decisions.followed, notes.removals.leaving, changes)
        notes.costs.advance(opened, self.position.time, state, changes)
        return changes

    def _catch_up(self, changes: Changes) -> None:
        """Take over what stands in the ledger from rounds that history never saw, as when it starts at a checkpoint."""
        ledger, decisions = self._state.ledger, self.notes.decisions
        for key in sorted(ledger.flights.keys() - decisions.followed.keys()):
            decisions.add(ledger.flights[key].decision, "", changes, ledger.flights[key].phase)
        decisions.advise(ledger.advice, "", changes)
        self._note_unplaced(ledger.unplaced, changes)
        self._take_over_verdicts(changes)
        self._interval.repriced |= not self.notes.has_nodes
        self.notes.has_nodes = True

    def _take_over_verdicts(self, changes: Changes) -> None:
        ledger = self._state.ledger
        if not self.position.time:
            verdicts = [
                msgspec.convert([node, action, reason, "", blocker], Verdict)
                for node, (action, reason, blocker) in ledger.verdicts.items()
            ]
            self._note_verdicts(verdicts, ledger.last_round, changes)

    def _at_result(self, closed: RoundClosed) -> Changes:
        changes, notes = Changes(closed.time), self.notes
        offsets = ",".join(map(str, self.offsets))
        self._take_over_verdicts(changes)
        for decision in closed.decisions:
            notes.decisions.add(decision, offsets, changes)
        if closed.advice is not None:
            notes.decisions.advise(closed.advice, offsets, changes)
        if closed.unplaced is not None:
            self._note_unplaced(closed.unplaced, changes)
        changes.end("verdicts", closed.departed)
        self._note_verdicts(closed.verdicts, closed.number, changes)
        if any(changes.rows.values()) or any(changes.ends.values()) or closed.held != notes.held:
            row = {
                "round": closed.number,
                "opened_at": closed.time,
                "offsets": offsets,
                "digest": closed.digest,
                "shards": len(closed.shards),
                "nodes": closed.nodes,
                "judged": closed.judged,
                "decisions": len(closed.decisions),
                "advice": len(notes.decisions.advice),
                "verdicts": len(closed.verdicts),
                "clashes": closed.clashes,
                "held": closed.held,
            }
            changes.put("rounds", closed.number, row)
        notes.held = closed.held
        return changes

    def _note_verdicts(self, verdicts: Iterable[Verdict], number: int, changes: Changes) -> None:
        for verdict in verdicts:
            node = self._interval.latest(Node, verdict.node)
            more = {"since": changes.time, "until": None, "round": number, "pool": node.pool if node else ""}
            changes.end("verdicts", [verdict.node])
            changes.put("verdicts", verdict.node, msgspec.structs.asdict(verdict) | more)

    def _note_unplaced(self, unplaced: Iterable[Unplaced], changes: Changes) -> None:
        before, now = self.notes.unplaced, {one.pod: one.message for one in unplaced}
        changes.end("unplaced", (key for key, message in before.items() if now.get(key) != message))
        for key, message in now.items():
            if before.get(key) != message:
                namespace, _, name = key.partition("/")
                pod = self._interval.latest(Pod, key)
                kind, workload = self._interval.workload_of(pod.shape) if pod else ("", "")
                row = {"namespace": namespace, "pod": name, "workload_kind": kind, "workload": workload}
                changes.put(
                    "unplaced", key, row | {"key": key, "since": changes.time, "until": None, "message": message}
                )
        self.notes.unplaced = now
