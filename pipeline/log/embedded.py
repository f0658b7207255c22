"""The log as three tables in the database, for one process."""

import json
import queue
import threading
import uuid
import zlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import sqlalchemy as sa
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Table, Text

from pipeline.log.base import Bounds, LogReplacedError, Mark, Report, Stored
from pipeline.model.base import Millis, StowageError
from pipeline.model.events import Record, encode

metadata = sa.MetaData()

_partitions = Table(
    "log_partitions",
    metadata,
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("identity", Text, nullable=False),
    Column("first_offset", BigInteger, nullable=False),
    Column("next_offset", BigInteger, nullable=False),
)
_records = Table(
    "log_records",
    metadata,
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("record_offset", BigInteger, primary_key=True, autoincrement=False),
    Column("data", LargeBinary, nullable=False),
)
_checkpoints = Table(
    "log_checkpoints",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("time", BigInteger, nullable=False),
    Column("offsets", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

_RECORDS_PER_POLL = 100
_HEADS = _partitions.select().order_by(_partitions.c.part)
_NEXT_RECORDS = (
    sa.select(_records.c.record_offset, _records.c.data)
    .where(_records.c.part == sa.bindparam("part"), _records.c.record_offset >= sa.bindparam("first"))
    .order_by(_records.c.record_offset)
    .limit(_RECORDS_PER_POLL)
)


class Connections(Protocol):
    def begin(self) -> AbstractContextManager[sa.Connection]: ...

    def connect(self) -> AbstractContextManager[sa.Connection]: ...


class EmbeddedLog:
    def __init__(self, database: Connections, *, create: bool = False, partitions: int = 1) -> None:
        self._database = database
        self._appended = threading.Condition()
        self._appends = 0
        self._inbox = _Inbox()
        with database.begin() if create else database.connect() as connection:
            if create and not connection.execute(_HEADS).all():
                empty = {"identity": uuid.uuid4().hex, "first_offset": 0, "next_offset": 0}
                connection.execute(_partitions.insert(), [{"part": part, **empty} for part in range(partitions)])
            heads = connection.execute(_HEADS).all()
        if not heads:
            raise StowageError("this database holds no log; if the log is in Kafka, give --kafka")
        self.partitions, self.identity = len(heads), str(heads[0].identity)

    def append(self, records: Sequence[tuple[int, Record]]) -> dict[int, int]:
        packed = [(part, zlib.compress(encode(record), 1)) for part, record in records]
        with self._database.begin() as connection:
            ends, rows = self._bounds(connection, for_update=True).ends, []
            for part, data in packed:
                rows.append({"part": part, "record_offset": ends[part], "data": data})
                ends[part] += 1
            written = {part: ends[part] for part, _ in packed}
            if rows:
                connection.execute(_records.insert(), rows)
            for part, end in written.items():
                connection.execute(_partitions.update().filter_by(part=part).values(next_offset=end))
        with self._appended:
            self._appends += 1
            self._appended.notify_all()
        return written

    def reader(self, offsets: Sequence[int]) -> "_Reader":
        return _Reader(self, offsets)

    def bounds(self) -> Bounds:
        with self._database.connect() as connection:
            return self._bounds(connection)

    def save_checkpoint(self, time: Millis, offsets: Sequence[int], data: bytes) -> None:
        row = {"time": time, "offsets": json.dumps(list(offsets)), "data": zlib.compress(data, 1)}
        with self._database.begin() as connection:
            last = connection.scalar(sa.select(sa.func.max(_checkpoints.c.id))) or 0
            connection.execute(_checkpoints.insert().values(id=last + 1, **row))

    def checkpoints(self) -> list[Mark]:
        query = sa.select(_checkpoints.c.id, _checkpoints.c.time, _checkpoints.c.offsets).order_by(_checkpoints.c.id)
        with self._database.connect() as connection:
            return [Mark(row.id, row.time, tuple(json.loads(row.offsets))) for row in connection.execute(query)]

    def load_checkpoint(self, mark: Mark) -> bytes:
        with self._database.connect() as connection:
            data = connection.scalar(sa.select(_checkpoints.c.data).filter_by(id=mark.id))
        try:
            return zlib.decompress(data or b"")
        except zlib.error as error:
            raise StowageError(f"checkpoint {mark.id} is damaged or gone") from error

    def trim(self, mark: Mark) -> None:
        with self._database.begin() as connection:
            for part, offset in enumerate(mark.offsets):
                connection.execute(_records.delete().filter_by(part=part).where(_records.c.record_offset < offset))
                behind = _partitions.update().filter_by(part=part).where(_partitions.c.first_offset < offset)
                connection.execute(behind.values(first_offset=offset))
            connection.execute(_checkpoints.delete().where(_checkpoints.c.id < mark.id))

    def propose(self, report: Report) -> None:
        self._inbox.offer(report)

    def inbox(self) -> "_Inbox":
        self._inbox = _Inbox(is_open=True)
        return self._inbox

    def close(self) -> None:
        self._inbox.close()

    def _bounds(self, connection: sa.Connection, for_update: bool = False) -> Bounds:
        heads = connection.execute(_HEADS.with_for_update() if for_update else _HEADS).all()
        if not heads or heads[0].identity != self.identity:
            raise LogReplacedError("the database that held the log has been replaced")
        return Bounds([head.first_offset for head in heads], [head.next_offset for head in heads])


class _Reader:
    def __init__(self, log: EmbeddedLog, offsets: Sequence[int]) -> None:
        self._log = log
        self._offsets = list(offsets)
        self._drained_at = -1  # the count of appends when nothing was left to read

    def poll(self, timeout: float) -> list[Stored]:
        log = self._log
        # Another process's appends ring no bell here, and are found when the time is up.
        with log._appended:
            log._appended.wait_for(lambda: log._appends != self._drained_at, timeout)
            appends = log._appends
        batch = []
        with log._database.connect() as connection:
            ends = log._bounds(connection).ends
            for part, end in enumerate(ends):
                if self._offsets[part] < end:
                    batch += self._read(connection, part, end)
        if all(offset >= end for offset, end in zip(self._offsets, ends, strict=True)):
            self._drained_at = appends
        return batch

    def _read(self, connection: sa.Connection, part: int, end: int) -> list[Stored]:
        batch, expected = [], self._offsets[part]
        for offset, data in connection.execute(_NEXT_RECORDS, {"part": part, "first": expected}).all():
            if offset > expected:
                batch.append(Stored(part, offset - 1, None))
            batch.append(Stored(part, offset, _inflated(data)))
            expected = offset + 1
        batch = batch or [Stored(part, end - 1, None)]
        self._offsets[part] = batch[-1].offset + 1
        return batch

    def close(self) -> None:
        """It holds no connection between polls."""


class _Inbox:
    def __init__(self, is_open: bool = False) -> None:
        self._reports: queue.Queue[Report] = queue.Queue()
        self._is_open = is_open

    def offer(self, report: Report) -> None:
        if self._is_open:
            self._reports.put(report)

    def poll(self, timeout: float) -> list[Report]:
        try:
            return [self._reports.get(timeout=timeout)]
        except queue.Empty:
            return []

    def close(self) -> None:
        self._is_open = False


def _inflated(data: bytes) -> bytes:
    try:
        return zlib.decompress(data)
    except zlib.error:
        return data  # it fails to decode in its turn, and is set aside
