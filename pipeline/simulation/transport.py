"""The log, kept in memory as bytes, and the followers that fold it at their own pace."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from random import Random

from pipeline.cluster.alignment import Aligner, Entry
from pipeline.cluster.state import State
from pipeline.model.base import Millis
from pipeline.model.decisions import RoundOpened
from pipeline.model.events import CONTROL_PARTITION, FORMAT_VERSION, Event, Record, decode_record, encode
from pipeline.simulation.faults import Faults
from pipeline.simulation.world import World


class Log:
    def __init__(self, world: World, partitions: int) -> None:
        self.world = world
        self.listeners: list[Callable[[Event], None]] = []  # to the control partition, but for superseded writers
        self.partitions: list[list[bytes | None]] = [[] for _ in range(partitions)]  # None: it cannot be read
        self.checkpoint = State(partitions).checkpoint()
        self._epochs: dict[str, int] = {}  # on the control partition
        self._entries: list[list[Entry]] = [[] for _ in range(partitions)]

    def append(self, partition: int, writer: str, epoch: int, events: Iterable[Event]) -> None:
        record = Record(FORMAT_VERSION, writer, epoch, self.world.now, tuple(events))
        self._store(partition, encode(record))
        if partition == CONTROL_PARTITION and epoch >= self._epochs.get(writer, 0):
            self._epochs[writer] = epoch
            for event, listener in product(record.events, self.listeners):
                listener(event)

    def append_garbage(self, partition: int) -> None:
        self._store(partition, None)

    def read(self, partition: int, start: int, stop: int | None = None) -> list[Entry]:
        return self._entries[partition][start:stop]

    def fold_again(self, random: Random) -> Iterator[tuple[State, Entry | RoundOpened]]:
        """Fold the whole log from its start, with the partitions interleaved anew."""
        aligner, cursors = Aligner(State(len(self.partitions))), [0] * len(self.partitions)
        while behind := [p for p, stored in enumerate(self.partitions) if cursors[p] < len(stored)]:
            partition = random.choice(behind)
            for entry in self.read(partition, cursors[partition], cursors[partition] + random.randint(1, 30)):
                aligner.add(entry)
                cursors[partition] += 1
            yield from ((aligner.state, item) for item in aligner.advance())

    def _store(self, partition: int, data: bytes | None) -> None:
        stored = self.partitions[partition]
        self._entries[partition].append(Entry(partition, len(stored), decode_record(data) if data else None))
        stored.append(data)


class Follower:
    """One process's fold, started from the last checkpoint."""

    def __init__(self, log: Log, faults: Faults) -> None:
        self.log, self.faults = log, faults
        self.state = State.restore(log.checkpoint)
        self.delayed: dict[int, Millis] = {}  # by partition: until when it delivers nothing
        self._aligner, self._cursors = Aligner(self.state), self.state.offsets

    def advance(self) -> Iterator[Entry | RoundOpened]:
        for partition, cursor in enumerate(self._cursors):
            if self.delayed.get(partition, 0) <= self.log.world.now and (entries := self.log.read(partition, cursor)):
                self._cursors[partition] += len(entries)
                if self.faults.strikes("duplicate-delivery"):
                    entries += self.log.read(partition, max(0, cursor - self.faults.random.randrange(5)))
                for entry in entries:
                    self._aligner.add(entry)
        return self._aligner.advance()
