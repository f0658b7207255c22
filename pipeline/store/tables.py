"""The tables for leases, positions in the log and current resources. Times are milliseconds since the Unix epoch."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Integer, LargeBinary, MetaData, Table, Text
from sqlalchemy.types import TypeEngine

metadata = MetaData()


def _required(kind: type[TypeEngine[Any]], *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


leases = Table(
    "leases",
    metadata,
    Column("role", Text, primary_key=True),
    *_required(Text, "holder"),
    *_required(BigInteger, "epoch", "expires"),
)

# How far each consumer has written each partition into this database.
positions = Table(
    "positions",
    metadata,
    Column("consumer", Text, primary_key=True),
    Column("part", Integer, primary_key=True, autoincrement=False),
    *_required(Text, "log_identity"),
    *_required(BigInteger, "next_offset"),
    *_required(Text, "epochs"),
)

# What each running process last said of itself.
processes = Table(
    "processes",
    metadata,
    Column("name", Text, primary_key=True),
    *_required(BigInteger, "seen"),
    *_required(Text, "report"),
)

set_aside = Table(
    "set_aside",
    metadata,
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("record_offset", BigInteger, primary_key=True, autoincrement=False),
    *_required(BigInteger, "time"),
    *_required(Text, "error"),
    *_required(LargeBinary, "data"),
)

current_nodes = Table(
    "current_nodes",
    metadata,
    Column("key", Text, primary_key=True),
    *_required(Integer, "part"),
    *_required(Text, "uid", "pool", "instance_type", "zone", "capacity_type", "provider_id"),
    *_required(Boolean, "ready", "deleting"),
    *_required(BigInteger, "created", "cpu", "memory", "max_pods"),
    *_required(Text, "labels", "taints"),
)

current_pods = Table(
    "current_pods",
    metadata,
    Column("key", Text, primary_key=True),
    *_required(Integer, "part"),
    *_required(Text, "uid", "namespace", "name", "owner", "node", "phase"),
    *_required(Boolean, "ready", "terminating", "unschedulable"),
    *_required(BigInteger, "created", "cpu", "memory", "priority"),
)

current_objects = Table(
    "current_objects",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    *_required(Integer, "part"),
    *_required(Text, "body"),
)
