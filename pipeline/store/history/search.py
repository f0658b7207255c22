"""The timeline that `stowage history` prints: decisions, evictions, node removals, verdicts and waiting pods."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Table, and_, false, or_, select

from pipeline.model.base import Millis
from pipeline.model.quantity import show_price
from pipeline.store.history.tables import decision_nodes, decisions, moves, nodes, unplaced, verdicts

Condition = ColumnElement[bool]


class Filter(NamedTuple):
    node: str | None = None
    pod: str | None = None  # NAME or NAMESPACE/NAME
    workload: str | None = None  # NAME, after its namespace, its kind or both
    namespace: str | None = None
    pool: str | None = None
    since: Millis | None = None
    until: Millis | None = None


class Happening(NamedTuple):
    time: Millis
    event: str
    subject: str
    actor: str
    cause: str
    decision: str | None
    detail: str


def search(connection: Connection, wanted: Filter, limit: int | None) -> list[Happening]:
    """The newest `limit` that match, oldest first."""

    def rows(table: Table, time: str, *conditions: Condition) -> Iterator[Row[Any]]:
        column = table.c[time]
        query = select(table).where(column.is_not(None), *conditions)
        if wanted.since is not None:
            # A verdict or a wait that began earlier and still stood then is part of the answer.
            stood = (table.c.until.is_(None), table.c.until > wanted.since) if "until" in table.c else ()
            query = query.where(or_(column >= wanted.since, *stood))
        if wanted.until is not None:
            query = query.where(column <= wanted.until)
        yield from connection.execute(query.order_by(column.desc(), *table.primary_key).limit(limit))

    evictions = [*_about_pods(moves, wanted), *_about_nodes(moves, wanted)]
    found = [_eviction(row) for row in rows(moves, "evicted_at", *evictions)]
    if _about_pods(moves, wanted):
        ids = {happening.decision for happening in found if happening.decision}
        ours = [decisions.c.id.in_(select(moves.c.decision).where(*evictions)) if ids else false()]
    else:
        found += map(_removal, rows(nodes, "removed_at", *_about_nodes(nodes, wanted)))
        parts = _about_nodes(decision_nodes, wanted)
        ours = [decisions.c.id.in_(select(decision_nodes.c.decision).where(*parts))] if parts else []
        if wanted.node is not None:
            found += map(_verdict, rows(verdicts, "since", *_about_nodes(verdicts, wanted)))
    found += map(_decision, rows(decisions, "decided_at", *ours))
    if not _about_nodes(nodes, wanted):
        found += map(_wait, rows(unplaced, "since", *_about_pods(unplaced, wanted)))
    found.sort(key=lambda happening: happening[:3])
    return found[-limit:] if limit else found


def _about_nodes(table: Table, wanted: Filter) -> list[Condition]:
    given = {"node": wanted.node and wanted.node.removeprefix("node/"), "pool": wanted.pool}
    return [table.c[column] == value for column, value in given.items() if value is not None]


def _about_pods(table: Table, wanted: Filter) -> list[Condition]:
    conditions = [] if wanted.namespace is None else [table.c.namespace == wanted.namespace]
    if wanted.pod is not None:
        *prefixes, name = wanted.pod.split("/")
        names = [table.c[column] == name for column in ("pod", "successor") if column in table.c]
        conditions += [or_(*names), *(table.c.namespace == prefix for prefix in prefixes[-1:] if prefix != "pod")]
    if wanted.workload is not None:
        *prefixes, name = wanted.workload.split("/")
        kind = table.c.workload_kind
        qualified = (or_(table.c.namespace == prefix, kind.ilike(prefix)) for prefix in prefixes)
        conditions.append(and_(table.c.workload == name, *qualified))
    return conditions


def _eviction(row: Row[Any]) -> Happening:
    detail = f"from {row.node}"
    detail += f" to {row.actual_node} as {row.successor}" if row.actual_node else "; no successor seen"
    if row.planned_node and row.planned_node != row.actual_node:
        detail += f" (planned: {row.planned_node})"
    return Happening(
        row.evicted_at, "evicted", f"{row.namespace}/{row.pod}", row.actor, row.cause, row.decision, detail
    )


def _removal(row: Row[Any]) -> Happening:
    detail = f"{row.instance_type} {row.capacity_type} at {show_price(row.price)}".strip()
    return Happening(row.removed_at, "removed", row.node, row.actor, row.cause, row.decision, detail)


def _decision(row: Row[Any]) -> Happening:
    event = "advised" if row.outcome in ("advised", "withdrawn") else "decided"
    outcome = "stands" if row.outcome == "advised" else row.outcome
    detail = f"{row.message} [{outcome}{': ' if row.outcome_message else ''}{row.outcome_message}]"
    subject = row.nodes_removed or row.nodes_launched
    return Happening(row.decided_at, event, subject, "stowage", row.reason, row.id, detail)


def _verdict(row: Row[Any]) -> Happening:
    event = "kept" if row.action == "keep" else "judged"
    return Happening(row.since, event, row.node, "stowage", row.reason, None, row.message or row.blocker)


def _wait(row: Row[Any]) -> Happening:
    return Happening(row.since, "unplaced", row.key, "stowage", "Unschedulable", None, row.message)
