"""Folds every partition of the log, from a checkpoint, and keeps the result equal to the arbiter's.

A follower that misses records takes a checkpoint from beyond the hole if there is one, and otherwise goes on with a
damaged view. Each closed round names the arbiter's digest, so one that has come to differ knows it, and takes the
arbiter's next checkpoint.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

import structlog

from pipeline.cluster.alignment import Aligner, Entry
from pipeline.cluster.state import State
from pipeline.log.base import Log, Mark, Stored, slices
from pipeline.model.base import StowageError
from pipeline.model.decisions import RoundClosed, RoundOpened
from pipeline.model.events import CONTROL_PARTITION

logger = structlog.get_logger()

_RESYNC_SECONDS = 2
_SLICE_BYTES = 256 << 10  # decoded at once. With much more, the garbage collector doubles the cost of folding


def reaches(offsets: Sequence[int], target: Sequence[int]) -> bool:
    return all(offset >= wanted for offset, wanted in zip(offsets, target, strict=True))


class _Reached(NamedTuple):
    """The state at the last barrier."""

    round: int
    digest: str
    offsets: list[int]


class Follower:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.state = State(log.partitions)
        self.generation = 0  # grows whenever records are lost, or the state is replaced
        self.is_live = False  # it has read all that the log held when it began
        self.is_diverged = False
        self.agreed = [0] * log.partitions  # the last barrier where the state was the arbiter's; zeros after a loss
        # Of what has been read, which may be waiting behind a barrier:
        self.epochs: dict[str, int] = {}
        self.last_opened = 0
        self.read = [0] * log.partitions
        self._changed = threading.Condition()
        self._aligner = Aligner(self.state)
        self._mark: Mark | None = None  # the one preferred when the state was loaded; None: it must be loaded
        self._ends = self.read
        self._reached: _Reached | None = None
        self._resync_at = 0.0

    @contextmanager
    def view(self) -> Iterator[State]:
        """The state, standing still. Keep nothing mutable from it."""
        with self._changed:
            yield self.state

    def wait_for(self, condition: Callable[[], object], timeout: float) -> bool:
        """The condition is tested with the state standing still, each time that it has changed."""
        with self._changed:
            return bool(self._changed.wait_for(condition, timeout))

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def run(self, stop: threading.Event) -> None:
        """If the log fails, this may be called again, and goes on from where it was."""
        while not stop.is_set():
            if self._mark is None:
                self._load()
            with closing(self.log.reader(self.read)) as reader:
                while self._mark is not None and not stop.is_set():
                    batch = reader.poll(1)
                    if self._is_checkpoint_better(batch):
                        self._mark = None
                    elif batch:
                        self._fold(batch)

    def preferred(self, marks: list[Mark]) -> list[Mark]:
        """The places to start from, best first. The oldest of `marks` is the start of the log."""
        return marks[::-1]

    def on_load(self) -> None:
        """For a subclass: the state is a new one."""

    def on_fold(self, item: Entry | RoundOpened) -> None:
        """For a subclass: the state stands just after this item."""

    def on_batch(self) -> None:
        """For a subclass: all that could be folded has been."""

    def _marks(self) -> list[Mark]:
        return self.preferred([Mark(-1, 0, (0,) * self.log.partitions), *self.log.checkpoints()])

    def _load(self) -> None:
        marks, ends = self._marks(), self.log.bounds().ends
        for mark in marks:
            try:
                # A checkpoint past the end is from before the log lost its newest records.
                if reaches(ends, mark.offsets):
                    state = State.restore(self.log.load_checkpoint(mark)) if mark.id >= 0 else State(len(ends))
                    break
            except StowageError as error:
                self.log.bounds()  # raises if the fault is the server's, not the checkpoint's
                logger.warning("passed over a checkpoint", error=str(error))
        with self._changed:
            self.state, self._aligner, self.read, self._ends = state, Aligner(state), state.offsets, ends
            self.generation += 1
            self.is_live, self.is_diverged = reaches(self.read, ends), False
            self._forget_agreement()
            for place in state.memory.partitions:
                for writer, epoch in place.epochs.items():
                    self.epochs[writer] = max(epoch, self.epochs.get(writer, 0))
            self.on_load()
            self._mark = marks[0]
            self._changed.notify_all()

    def _is_checkpoint_better(self, batch: list[Stored]) -> bool:
        if holes := [stored for stored in batch if stored.data is None]:
            best = self._marks()[0]
            return best != self._mark and any(best.offsets[hole.partition] > hole.offset for hole in holes)
        if self.is_diverged and time.monotonic() > self._resync_at:
            self._resync_at = time.monotonic() + _RESYNC_SECONDS
            return self._marks()[0] != self._mark
        return False

    def _fold(self, batch: list[Stored]) -> None:
        mark, self._mark = self._mark, None  # if this fails, the state is not to be gone on with
        for part in slices(batch, _SLICE_BYTES):
            self._fold_entries([stored.entry() for stored in part])
        self.on_batch()
        self._mark = mark

    def _fold_entries(self, entries: list[Entry]) -> None:
        with self._changed:
            self.generation += any(entry.record is None for entry in entries)
            for entry in entries:
                self._note(entry)
                self._aligner.add(entry)
            self.is_live = self.is_live or reaches(self.read, self._ends)
            try:
                for item in self._aligner.advance():
                    self._compare(item)
                    self.on_fold(item)
            except BaseException:
                self.generation, self.is_live = self.generation + 1, False
                raise
            self._changed.notify_all()

    def _note(self, entry: Entry) -> None:
        self.read[entry.partition] = entry.offset + 1
        if record := entry.record:
            self.epochs[record.writer] = max(record.epoch, self.epochs.get(record.writer, 0))
            if record.events and isinstance(first := record.events[0], RoundOpened):
                self.last_opened = max(self.last_opened, first.number)

    def _compare(self, item: Entry | RoundOpened) -> None:
        if isinstance(item, RoundOpened):
            if self.is_live:
                self._reached = _Reached(item.number, self.state.digest(), self.state.offsets)
        elif item.record is None:
            self._forget_agreement()
        elif (closed := round_closed_by(item)) and self._reached and closed.number == self._reached.round:
            was_diverged, self.is_diverged = self.is_diverged, closed.digest != self._reached.digest
            self.agreed = [0] * self.log.partitions if self.is_diverged else self._reached.offsets
            if self.is_diverged and not was_diverged:
                logger.warning("the state differs from the arbiter's; waiting for its checkpoint", round=closed.number)

    def _forget_agreement(self) -> None:
        self.agreed, self._reached = [0] * self.log.partitions, None


def round_closed_by(entry: Entry) -> RoundClosed | None:
    """The arbiter writes a round's result alone in its record."""
    events = entry.record.events if entry.record and entry.partition == CONTROL_PARTITION else ()
    return events[0] if events and isinstance(events[0], RoundClosed) else None
