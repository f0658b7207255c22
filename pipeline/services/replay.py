"""Reads a stretch of the log again, from a file or from where it is kept. It writes to neither."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

import msgspec

from pipeline.cluster.alignment import Aligner, Entry
from pipeline.cluster.state import State
from pipeline.log.base import Log, Stored, scan
from pipeline.log.export import DamagedExportError, Export
from pipeline.model.base import Millis, StowageError, Value
from pipeline.model.decisions import RoundClosed, RoundOpened
from pipeline.model.events import CONTROL_PARTITION
from pipeline.report.text import show_time


@dataclass
class Tally:
    first: Millis = 0
    last: Millis = 0
    records: int = 0
    events: int = 0
    lost: int = 0  # places where records were gone or could not be decoded
    rounds: int = 0
    decisions: int = 0


class _Stamp(Value, frozen=True):
    """The start of a Record, which can be read without its events."""

    version: int
    writer: str
    epoch: int
    time: Millis


_stamps = msgspec.msgpack.Decoder(_Stamp)


class Replay:
    """A checkpoint, and the records from it up to `until`. Each can be read once."""

    def __init__(self, state: State, time: Millis, stored: Iterable[Stored], until: Millis | None) -> None:
        if until is not None and until < time:
            raise _too_early(time)
        self.state, self.time = state, time
        self.tally = Tally(time, time)
        self.damage: DamagedExportError | None = None  # set once reading has stopped at it
        self._stored, self._until = stored, until

    @classmethod
    def of_file(cls, file: BinaryIO, name: str, until: Millis | None = None) -> "Replay":
        export = Export(file, name)
        state = State.restore(export.checkpoint)
        return cls(state, export.time, export.records(len(state.offsets)), until)

    @classmethod
    def of_log(cls, log: Log, since: Millis | None = None, until: Millis | None = None) -> "Replay":
        """From the last checkpoint before `since`, or from as far back as the log is whole."""
        starts, ends = log.bounds()
        marks = [mark for mark in log.checkpoints() if all(map(int.__ge__, mark.offsets, starts))]
        earlier = [mark for mark in marks if since is not None and mark.time < since]
        if not earlier and not any(starts):
            state, time = State(log.partitions), 0
        elif marks:
            mark = earlier[-1] if earlier else marks[0]
            state, time = State.restore(log.load_checkpoint(mark)), mark.time
        else:
            raise StowageError("the log has lost its start, and has no checkpoint yet in what remains")
        return cls(state, time, scan(log, state.offsets, ends), until)

    def records(self) -> Iterator[Stored]:
        """Each partition up to its first record from after `until`."""
        unfinished = set(range(len(self.state.offsets)))
        try:
            for stored in self._stored:
                time = _time_of(stored)
                self.tally.first = self.tally.first or time
                if self._until is not None and time > self._until:
                    unfinished.discard(stored.partition)
                    if not unfinished:
                        break
                elif stored.partition in unfinished:
                    self.tally.first = min(self.tally.first, time or self.tally.first)
                    self.tally.last = max(self.tally.last, time)
                    self.tally.records += 1
                    yield stored
        except DamagedExportError as damage:
            self.damage = damage
        if self._until is not None and self._until < self.tally.first:
            raise _too_early(self.tally.first)

    def fold(self) -> Iterator[Entry | RoundOpened]:
        aligner = Aligner(self.state)
        last_round = self.state.ledger.last_round
        for stored in self.records():
            aligner.add(stored.entry())
            for item in aligner.advance():
                if isinstance(item, Entry):
                    self.tally.events += len(item.record.events) if item.record else 0
                    self.tally.lost += item.record is None
                    if self.state.ledger.last_round != last_round and (closed := result_in(item, self.state)):
                        last_round = closed.number
                        self.tally.rounds += 1
                        self.tally.decisions += len(closed.decisions)
                yield item

    def require_whole(self) -> None:
        if self.damage:
            raise self.damage


def result_in(entry: Entry, state: State) -> RoundClosed | None:
    """The round's result in an entry that was just folded, if the fold took it."""
    events = entry.record.events if entry.record and entry.partition == CONTROL_PARTITION else ()
    return next((e for e in events if isinstance(e, RoundClosed) and e.number == state.ledger.last_round), None)


def _time_of(stored: Stored) -> Millis:
    try:
        return _stamps.decode(stored.data or b"").time
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return 0


def _too_early(start: Millis) -> StowageError:
    return StowageError(f"that time is before the log, which starts at {show_time(start)} UTC")
