"""What every stage asks of the log, whichever transport keeps it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, Protocol

from pipeline.cluster.alignment import Entry
from pipeline.model.base import Millis, StowageError, Value
from pipeline.model.decisions import Proposal, RoundOpened
from pipeline.model.events import (
    FORMAT_VERSION,
    Event,
    Listing,
    Record,
    Synced,
    UndecodableRecordError,
    decode_record,
    partition_of,
)

EVENTS_PER_RECORD = 250


class LogReplacedError(StowageError):
    """The log is no longer the one that was opened, so no offset that was read from it means anything."""


class Stored(NamedTuple):
    partition: int
    offset: int
    data: bytes | None  # None: the records up to and including this offset are gone

    def entry(self) -> Entry:
        try:
            return Entry(self.partition, self.offset, None if self.data is None else decode_record(self.data))
        except UndecodableRecordError:
            return Entry(self.partition, self.offset, None)


class Bounds(NamedTuple):
    starts: list[int]  # for each partition, the oldest offset kept
    ends: list[int]  # and the next to be written


class Mark(Value, frozen=True):
    """Where a whole checkpoint stands in the log."""

    id: int
    time: Millis
    offsets: tuple[int, ...]  # the next to fold


class Report(Value, frozen=True):
    """A shard's proposal, and what it cost."""

    proposal: Proposal
    seconds: float
    worker: str


class Reader(Protocol):
    def poll(self, timeout: float) -> list[Stored]:
        """The next records, in order within each partition. Waits up to `timeout` seconds for some."""

    def close(self) -> None: ...


class Inbox(Protocol):
    def poll(self, timeout: float) -> list[Report]: ...

    def close(self) -> None: ...


class Log(Protocol):
    """Safe to share between threads. Each reader and inbox belongs to one."""

    partitions: int
    identity: str  # differs for a log that was made again under the same name

    def append(self, records: Sequence[tuple[int, Record]]) -> dict[int, int]:
        """Write each record to its partition, durably, and give the next offset of each partition written.

        If it raises, any of the records may still arrive.
        """

    def reader(self, offsets: Sequence[int]) -> Reader: ...

    def bounds(self) -> Bounds: ...

    def save_checkpoint(self, time: Millis, offsets: Sequence[int], data: bytes) -> None: ...

    def checkpoints(self) -> list[Mark]:
        """The whole ones, oldest first."""

    def load_checkpoint(self, mark: Mark) -> bytes:
        """What State.restore takes. Raises StowageError if it is damaged or gone."""

    def trim(self, mark: Mark) -> None:
        """Drop the records and checkpoints from before this one."""

    def propose(self, report: Report) -> None: ...

    def inbox(self) -> Inbox:
        """The reports that are sent from now on."""

    def close(self) -> None: ...


def pack(events: Iterable[Event], writer: str, epoch: int, time: Millis, partitions: int) -> list[tuple[int, Record]]:
    """Many events to a record, since the cost of the transport is mostly for each record."""
    routed: list[list[Event]] = [[] for _ in range(partitions)]
    for event in events:
        if isinstance(event, Listing | Synced | RoundOpened):
            for queue in routed:
                queue.append(event)
        else:
            routed[partition_of(event, partitions)].append(event)
    return [
        (partition, Record(FORMAT_VERSION, writer, epoch, time, tuple(queue[first : first + EVENTS_PER_RECORD])))
        for partition, queue in enumerate(routed)
        for first in range(0, len(queue), EVENTS_PER_RECORD)
    ]


def slices(records: Iterable[Stored], size: int, most: int = 256) -> Iterator[list[Stored]]:
    """Runs of records that end once they have `size` bytes or `most` records."""
    run, held = [], 0
    for stored in records:
        run.append(stored)
        held += len(stored.data or b"")
        if held >= size or len(run) >= most:
            yield run
            run, held = [], 0
    if run:
        yield run


def scan(log: Log, offsets: Sequence[int], ends: Sequence[int] | None = None) -> Iterator[Stored]:
    """Every record from `offsets` up to `ends`, or up to where the log ends now."""
    ends = log.bounds().ends if ends is None else ends
    unread = {partition for partition, end in enumerate(ends) if offsets[partition] < end}
    with closing(log.reader(offsets)) as reader:
        while unread:
            batch = reader.poll(1)
            if not batch:
                log.bounds()  # raises once the log cannot be reached, where polling would wait for ever
            for stored in batch:
                if stored.partition in unread:
                    yield stored
                    if stored.offset + 1 >= ends[stored.partition]:
                        unread.remove(stored.partition)
