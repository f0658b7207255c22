"""What each process says of itself, kept in the database so that `stowage status` needs nothing else."""

import msgspec
import sqlalchemy as sa

from pipeline.model.base import SECOND, Millis
from pipeline.store.database import Database, clock, upsert
from pipeline.store.tables import leases, processes, set_aside

SILENT_AFTER: Millis = 15 * SECOND


class ShardReport(msgspec.Struct, rename="camel"):
    shard: int
    seconds: float
    worker: str


class RoundReport(msgspec.Struct, rename="camel"):
    number: int
    time: Millis
    seconds: float
    shards_wanted: int
    shards: list[ShardReport]
    held: str


class ViewReport(msgspec.Struct, rename="camel"):
    mode: str
    provider: str
    incomplete: str  # why it cannot be trusted, or empty
    age_seconds: float | None
    nodes: int
    pods: int
    unschedulable: int
    nodes_judged_ratio: float | None
    in_flight: int
    paused: str | None  # the reason
    pools: dict[str, str]  # why each is not acted on, or empty
    unreadable: dict[str, str]


class ProcessReport(msgspec.Struct, rename="camel"):
    name: str
    roles: list[str]
    partitions: list[int]
    lag: dict[str, int]  # in records, by consumer
    problems: list[str]
    view: ViewReport
    round_deadline_seconds: float
    last_round: RoundReport | None


class Status(msgspec.Struct, rename="camel"):
    time: Millis
    processes: list[ProcessReport]
    leaders: dict[str, str]  # by role
    set_aside: int


def write_report(database: Database, report: ProcessReport) -> None:
    with database.begin() as connection:
        now = clock(connection)
        upsert(
            connection, processes, {"name": report.name, "seen": now, "report": msgspec.json.encode(report).decode()}
        )
        # After an outage every row is old, and each process holds its own while it looks at the others.
        old = sa.select(processes.c.name).where(processes.c.seen < now - 4 * SILENT_AFTER)
        connection.execute(processes.delete().where(processes.c.name.in_(old.with_for_update(skip_locked=True))))


def withdraw_report(database: Database, name: str) -> None:
    with database.begin() as connection:
        connection.execute(processes.delete().filter_by(name=name))


def read_status(database: Database) -> Status:
    with database.connect() as connection:
        now = clock(connection)
        recent = sa.select(processes.c.report).where(processes.c.seen > now - SILENT_AFTER).order_by(processes.c.name)
        held = connection.execute(leases.select().where(leases.c.expires > now).order_by(leases.c.role)).all()
        return Status(
            now,
            [msgspec.json.decode(report, type=ProcessReport) for report in connection.scalars(recent)],
            {lease.role: lease.holder for lease in held},
            connection.execute(sa.select(sa.func.count()).select_from(set_aside)).scalar_one(),
        )
