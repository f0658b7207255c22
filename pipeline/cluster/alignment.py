"""Folds partitions that arrive at their own pace, and stops exactly at each round's barrier."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from pipeline.cluster.state import State
from pipeline.model.decisions import RoundOpened
from pipeline.model.events import Record


class Entry(NamedTuple):
    partition: int
    offset: int
    record: Record | None  # None: the records up to and including this offset are lost or cannot be decoded


class Aligner:
    """Holds each partition at a barrier until all have reached it.

    A barrier that its writer left on only some partitions is passed over once a later one shows on another.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        self._queues: list[deque[Entry]] = [deque() for _ in state.offsets]

    def add(self, entry: Entry) -> None:
        self._queues[entry.partition].append(entry)

    @property
    def waiting(self) -> int:
        """How many records are held behind a barrier."""
        return sum(map(len, self._queues))

    def advance(self) -> Iterator[Entry | RoundOpened]:
        """Fold all that can be folded. Yields each entry that counted, and each round with the state at its barrier."""
        while True:
            for queue in self._queues:
                while queue and self._barrier(queue[0]) is None:
                    entry = queue.popleft()
                    if self._fold(entry):
                        yield entry
            barriers = [self._barrier(queue[0]) for queue in self._queues if queue]
            ranks = [barrier[:2] for barrier in barriers if barrier]
            if len(set(ranks)) > 1:
                for queue, rank in zip([queue for queue in self._queues if queue], ranks, strict=True):
                    if rank < max(ranks):
                        self._fold(queue.popleft())
            elif len(ranks) == len(self._queues) and barriers[0]:
                for queue in self._queues:
                    self._fold(queue.popleft())
                opened = barriers[0][2]
                self.state.settle(opened.time)
                yield opened
            else:
                return

    def _barrier(self, entry: Entry) -> tuple[int, int, RoundOpened] | None:
        record = entry.record
        if record and record.events and isinstance(first := record.events[0], RoundOpened):
            return (record.epoch, first.number, first) if self.state.accepts(*entry[:2], record) else None
        return None

    def _fold(self, entry: Entry) -> bool:
        if entry.record is not None:
            return self.state.apply(entry.partition, entry.offset, entry.record)
        is_new = entry.offset >= self.state.offsets[entry.partition]
        self.state.lose(entry.partition, entry.offset + 1)
        return is_new
