"""Writes the chronicle's steps to the database, each exactly once."""

from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, select

from pipeline.cluster.alignment import Entry
from pipeline.cluster.state import State
from pipeline.model.base import StowageError
from pipeline.model.decisions import RoundOpened
from pipeline.model.events import encode
from pipeline.store.database import upsert
from pipeline.store.history.changes import Changes
from pipeline.store.history.chronicle import Chronicle, Notes, Position
from pipeline.store.history.tables import SUBJECTS, cursor
from pipeline.store.tables import metadata


class Recorder:
    """Follows a fold that starts at or before where the stored history ends. After a failure, make a new one."""

    def __init__(self, state: State, connection: Connection) -> None:
        stored = connection.execute(select(cursor)).first()
        try:
            notes = msgspec.msgpack.decode(stored.memory, type=Notes) if stored else Notes()
        except msgspec.DecodeError as error:
            raise StowageError(f"the table history_cursor is damaged: {error}") from error
        self._chronicle = Chronicle(state, Position(stored.mark, stored.time) if stored else Position(), notes)
        self._steps: list[tuple[Position, Changes]] = []
        self._stored_notes = b""

    @property
    def offsets(self) -> list[int]:
        """Those of the last barrier. What came after it is not in history until the next one."""
        return self._chronicle.offsets

    def observe(self, item: Entry | RoundOpened) -> None:
        self._steps.extend(self._chronicle.observe(item))

    def flush(self, connection: Connection) -> None:
        if not self._steps:
            return
        stored = connection.execute(select(cursor.c.mark, cursor.c.time).with_for_update()).first()
        steps = [changes for position, changes in self._steps if position.is_after(Position(*stored or ()))]
        if len(steps) < len(self._steps):
            self._stored_notes = b""  # another recorder has written since
        self._steps = []
        for changes in steps:
            _write(connection, changes)
        if steps:
            row: dict[str, Any] = {"id": 1, **self._chronicle.position._asdict()}
            if (notes := encode(self._chronicle.notes)) != self._stored_notes:
                row["memory"] = self._stored_notes = notes
            connection.execute(cursor.update() if stored else cursor.insert(), row)


def _write(connection: Connection, changes: Changes) -> None:
    for name, ends in changes.ends.items():
        if ends:
            table = SUBJECTS[name].table
            standing = table.update().where(table.c.until.is_(None), SUBJECTS[name] == bindparam("subject"))
            connection.execute(standing, [{"subject": subject, "until": time} for subject, time in ends.items()])
    for name, rows in changes.rows.items():
        table = metadata.tables[f"history_{name}"]
        columns = table.c.keys()
        fields = (row if isinstance(row, dict) else msgspec.structs.asdict(row) for row in rows.values())
        upsert(connection, table, *({column: _storable(row[column]) for column in columns} for row in fields))


def _storable(value: Any) -> Any:
    """PostgreSQL refuses a NUL in text, and would refuse the same step for ever."""
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value
