"""Turns records into rows, with the offsets in the same transaction.

The stored offset alone says what is written next, under a row lock. So it does not matter who believes that it owns a
partition, nor what the transport repeats or skips: a record is written once, and a hole is filled from the fold.

A full relist counts as a hole. It mends a fold that lost records, and so says nothing of objects that only those
records held, although they may have been written here before they were lost.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import sqlalchemy as sa

from pipeline.model.base import SECOND
from pipeline.model.events import AnyObject, Listing, Record, UndecodableRecordError, decode_record
from pipeline.store import positions, resources
from pipeline.store.database import Database, insert
from pipeline.store.positions import MATERIALIZER, Position
from pipeline.store.tables import set_aside

# For a partition and an offset: where the fold stands once it has reached that offset, and the partition's objects.
Refill = Callable[[int, int], tuple[Position, Sequence[AnyObject]]]
_Read = tuple[int, bytes | None, Record | str]  # an offset, its data, and the record or why there is none
_KEPT_BYTES = 1 << 20  # of a record that is set aside


class Materializer:
    def __init__(self, database: Database, identity: str, partitions: int, refill: Refill) -> None:
        self._database = database
        self._identity = identity
        self._partitions = partitions
        self._refill = refill

    def offsets(self) -> list[int]:
        with self._database.connect() as connection:
            return positions.read(connection, MATERIALIZER, self._identity, self._partitions)

    def write(self, batch: Iterable[tuple[int, int, bytes | None]]) -> None:
        """Takes a partition, offset and data for each record. No data: all up to that offset is gone."""
        records: dict[int, list[_Read]] = defaultdict(list)
        for part, offset, data in batch:
            records[part].append(_read(offset, data))
        while records:
            holes = self._write_up_to_holes(records)
            for part, offset in holes.items():
                self._fill(part, offset)
            records = {part: records[part] for part in holes}

    def _write_up_to_holes(self, records: dict[int, list[_Read]]) -> dict[int, int]:
        holes, changes = {}, resources.Changes()
        with self._database.begin() as connection:
            reached = positions.lock(connection, MATERIALIZER, self._identity, records)
            for part, run in records.items():
                if part not in reached:
                    resources.clear(connection, part)
                expected, epochs = reached.get(part) or Position(0, {})
                for offset, data, record in run:
                    if offset < expected:
                        continue
                    is_unusable = data is None or _begins_full_relist(record)
                    if offset > expected or is_unusable:
                        holes[part] = offset + is_unusable
                        break
                    expected += 1
                    if isinstance(record, str):
                        _set_aside(connection, part, offset, data or b"", record)
                    elif record.epoch >= epochs.get(record.writer, 0):
                        epochs[record.writer] = record.epoch
                        changes.add(part, record.events)
                reached[part] = Position(expected, epochs)
            changes.write(connection)
            positions.write(connection, MATERIALIZER, self._identity, reached)
        return holes

    def _fill(self, part: int, offset: int) -> None:
        position, objects = self._refill(part, offset)
        changes = resources.Changes()
        changes.add(part, objects)
        with self._database.begin() as connection:
            stored = positions.lock(connection, MATERIALIZER, self._identity, [part]).get(part)
            if stored is None or stored.next_offset < position.next_offset:
                resources.clear(connection, part)
                changes.write(connection)
                positions.write(connection, MATERIALIZER, self._identity, {part: position})


def _read(offset: int, data: bytes | None) -> _Read:
    try:
        return offset, data, decode_record(data or b"")
    except UndecodableRecordError as error:
        return offset, data, str(error)


def _begins_full_relist(record: Record | str) -> bool:
    return isinstance(record, Record) and any(type(event) is Listing and event.is_full for event in record.events)


def _set_aside(connection: sa.Connection, part: int, offset: int, data: bytes, error: str) -> None:
    details = {"time": int(time.time() * SECOND), "error": error.replace("\0", ""), "data": data[:_KEPT_BYTES]}
    row = insert(connection, set_aside).values(part=part, record_offset=offset, **details)
    connection.execute(row.on_conflict_do_nothing())
