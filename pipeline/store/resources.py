"""Writes the latest version of each object into the current_* tables."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import Object
from pipeline.model.events import Event, Gone, partition_of
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from pipeline.store.tables import current_nodes, current_objects, current_pods

Row = tuple[Any, ...]  # in the order of its table's columns, which begin with the primary key
_TABLES = {"Pod": current_pods, "Node": current_nodes}
_ROWS_PER_STATEMENT = 4000  # the server takes a long silence in a transaction for a frozen process
_LARGEST = 2**63 - 1


class Changes:
    """Only the last change to each object is written."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], tuple[int, Object | None]] = {}

    def add(self, part: int, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Object):
                self._latest[type(event).__name__, event.key] = part, event
            elif isinstance(event, Gone):
                self._latest[event.kind, event.key] = part, None

    def write(self, connection: sa.Connection) -> None:
        present: dict[sa.Table, list[Row]] = defaultdict(list)
        gone: dict[sa.Table, list[Row]] = defaultdict(list)
        for (kind, key), (part, value) in self._latest.items():
            table = _TABLES.get(kind, current_objects)
            if value is None:
                gone[table].append((kind, key) if table is current_objects else (key,))
            elif isinstance(value, Pod):
                present[table].append(_pod_row(value, part))
            elif isinstance(value, Node):
                present[table].append(_node_row(value, part))
            else:
                present[table].append((kind, key, part, _json(value)))
        for table, rows in gone.items():
            keys = list(table.primary_key)
            _execute(connection, f"DELETE FROM {table.name} WHERE ({_listed(keys)}) IN ({{rows}})", keys, rows)
        for table, rows in present.items():
            updates = ", ".join(f'"{c.name}" = excluded."{c.name}"' for c in table.c if not c.primary_key)
            conflict = f"ON CONFLICT ({_listed(table.primary_key)}) DO UPDATE SET {updates}"
            _execute(connection, f"INSERT INTO {table.name} ({_listed(table.c)}) {{rows}} {conflict}", table.c, rows)


def clear(connection: sa.Connection, part: int | None = None) -> None:
    for table in (current_nodes, current_pods, current_objects):
        connection.execute(table.delete() if part is None else table.delete().filter_by(part=part))


def write_state(connection: sa.Connection, state: State) -> None:
    """Replace all that the tables hold."""
    changes, partitions = Changes(), len(state.offsets)
    for value in state.objects():
        changes.add(partition_of(value, partitions), [value])
    clear(connection)
    changes.write(connection)


def _execute(connection: sa.Connection, sql: str, columns: Iterable[sa.Column[Any]], rows: Sequence[Row]) -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(sql.format(rows=f"VALUES ({', '.join('?' * len(rows[0]))})"), list(rows))
        return
    # One JSON array for each column: several times quicker than a statement for each row, or the driver's arrays.
    casts = ", ".join(f'"{column.name}"::{column.type.compile(connection.dialect)}' for column in columns)
    arrays = ", ".join("json_array_elements_text(%s::json)" for _ in columns)
    sql = sql.format(rows=f"SELECT {casts} FROM ROWS FROM ({arrays}) AS given ({_listed(columns)})")
    for first in range(0, len(rows), _ROWS_PER_STATEMENT):
        connection.exec_driver_sql(
            sql, tuple(map(_array, zip(*rows[first : first + _ROWS_PER_STATEMENT], strict=True)))
        )


def _array(column: Row) -> str:
    # PostgreSQL refuses a NUL in text, and one object must not stop the rest.
    if isinstance(column[0], str) and "\0" in "".join(column):
        column = tuple(text.replace("\0", "\ufffd") for text in column)
    return msgspec.json.encode(column).decode()


def _listed(columns: Iterable[sa.Column[Any]]) -> str:
    return ", ".join(f'"{column.name}"' for column in columns)


def _pod_row(pod: Pod, part: int) -> Row:
    shape, requests = pod.shape, dict(pod.shape.requests)
    cpu, memory = min(requests.get(names.CPU, 0), _LARGEST), min(requests.get(names.MEMORY, 0), _LARGEST)
    return (
        pod.key, part, pod.uid, shape.namespace, pod.key.partition("/")[2], shape.owner, pod.node, pod.phase,
        pod.ready, pod.terminating, pod.unschedulable, pod.created, cpu, memory, shape.priority,
    )  # fmt: skip


def _node_row(node: Node, part: int) -> Row:
    room = (min(node.allocatable.get(name, 0), _LARGEST) for name in (names.CPU, names.MEMORY, names.PODS))
    return (
        node.key, part, node.uid, node.pool, node.instance_type, node.zone, node.capacity_type, node.provider_id,
        node.ready, bool(node.deleted), node.created, *room, _json(node.labels), _json(node.taints),
    )  # fmt: skip


def _json(value: object) -> str:
    return msgspec.json.encode(_named(value)).decode()


def _named(value: object) -> object:
    """The model encodes its fields by position, which would be of no use in a query."""
    if isinstance(value, msgspec.Struct):
        return {name: _named(getattr(value, name)) for name in value.__struct_fields__}
    return [_named(item) for item in value] if isinstance(value, tuple) else value
