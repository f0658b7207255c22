"""How far the log has been written into the database."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from pipeline.store.database import insert, upsert
from pipeline.store.tables import positions

MATERIALIZER = "materializer"
HISTORY = "history"


class Position(NamedTuple):
    next_offset: int
    epochs: dict[str, int]  # the highest of each writer


def read(connection: sa.Connection, consumer: str, identity: str, partitions: int) -> list[int]:
    rows = connection.execute(positions.select().filter_by(consumer=consumer, log_identity=identity))
    stored = {row.part: row.next_offset for row in rows}
    return [stored.get(partition, 0) for partition in range(partitions)]


def lock(connection: sa.Connection, consumer: str, identity: str, parts: Iterable[int]) -> dict[int, Position]:
    """Keeps every other writer of these partitions out until the transaction ends. Leaves out another log's."""
    parts = sorted(parts)  # one order for everyone, so that two writers cannot deadlock
    blank = {"consumer": consumer, "log_identity": "", "next_offset": 0, "epochs": "{}"}
    connection.execute(insert(connection, positions).on_conflict_do_nothing(), [{**blank, "part": p} for p in parts])
    query = positions.select().filter_by(consumer=consumer).where(positions.c.part.in_(parts))
    rows = connection.execute(query.order_by(positions.c.part).with_for_update())
    return {row.part: Position(row.next_offset, json.loads(row.epochs)) for row in rows if row.log_identity == identity}


def write(connection: sa.Connection, consumer: str, identity: str, reached: Mapping[int, Position]) -> None:
    common = {"consumer": consumer, "log_identity": identity}
    rows = [
        {**common, "part": part, "next_offset": position.next_offset, "epochs": json.dumps(position.epochs)}
        for part, position in sorted(reached.items())
    ]
    if rows:
        upsert(connection, positions, *rows)
