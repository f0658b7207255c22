"""The history tables. People query the views over them, which the migrations define."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import BigInteger, Column, DateTime, Dialect, Index, Integer, LargeBinary, Table, Text, TypeDecorator
from sqlalchemy.types import TypeEngine

from pipeline.model.base import Millis
from pipeline.store.tables import metadata

_EPOCH = datetime(1970, 1, 1)
_MILLISECOND = timedelta(milliseconds=1)


def write_time(moment: datetime) -> str:
    return moment.isoformat(" ", "milliseconds")


def to_text(time: Millis) -> str:
    return write_time(_EPOCH + time * _MILLISECOND)


class Moment(TypeDecorator[Millis]):
    """Millis in Python. In SQL a time in UTC that compares with '2026-03-01 09:30' on either database."""

    impl = DateTime
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(Text() if dialect.name == "sqlite" else DateTime())

    def process_bind_param(self, value: Millis | None, dialect: Dialect) -> datetime | str | None:
        if value is None:
            return None
        return to_text(value) if dialect.name == "sqlite" else _EPOCH + value * _MILLISECOND

    def process_result_value(self, value: datetime | str | None, dialect: Dialect) -> Millis | None:
        if value is None:
            return None
        return ((datetime.fromisoformat(value) if isinstance(value, str) else value) - _EPOCH) // _MILLISECOND


def _table(name: str, key: str, indexes: tuple[str, ...], /, **columns: Any) -> Table:
    return Table(
        f"history_{name}",
        metadata,
        *(Column(n, kind, primary_key=n in key.split(), autoincrement=False) for n, kind in columns.items()),
        *(Index(f"history_{name}_by_{index.split()[0]}", *index.split()) for index in indexes),
    )


# fmt: off
cursor = _table("cursor", "id", (), id=Integer, mark=BigInteger, time=Moment, memory=LargeBinary)
rounds = _table(
    "rounds", "round", ("opened_at",),
    round=BigInteger, opened_at=Moment, offsets=Text, digest=Text, shards=Integer,
    nodes=Integer, judged=Integer, decisions=Integer, advice=Integer, verdicts=Integer, clashes=Integer, held=Text,
)
decisions = _table(
    "decisions", "id", ("decided_at", "ended_at"),
    id=Text, round=BigInteger, decided_at=Moment, reason=Text, message=Text, nodes_removed=Text, nodes_launched=Text,
    instance_types=Text, moves=Integer, evictions=Integer, expected_saving=BigInteger, realised_saving=BigInteger,
    outcome=Text, outcome_message=Text, ended_at=Moment, offsets=Text,
)
decision_nodes = _table(
    "decision_nodes", "decision name", ("node",), decision=Text, name=Text, change=Text, node=Text, pool=Text
)
nodes = _table(
    "nodes", "node uid", ("removed_at",),
    node=Text, uid=Text, pool=Text, instance_type=Text, zone=Text, capacity_type=Text, price=BigInteger,
    estimated=Integer, created_at=Moment, removed_at=Moment, actor=Text, cause=Text, decision=Text,
)
moves = _table(
    "moves", "pod uid", ("evicted_at", "workload evicted_at", "namespace evicted_at", "node", "decision", "successor"),
    pod=Text, uid=Text, namespace=Text, workload_kind=Text, workload=Text, node=Text, pool=Text, evicted_at=Moment,
    actor=Text, cause=Text, decision=Text, planned_node=Text, actual_node=Text, successor=Text, landed_at=Moment,
)
# In these three a row stands from `since` until `until`, which is null while it still does.
verdicts = _table(
    "verdicts", "node since round", ("until node",),
    node=Text, since=Moment, round=BigInteger, until=Moment, pool=Text, action=Text, reason=Text, message=Text,
    blocker=Text, saving=BigInteger,
)
unplaced = _table(
    "unplaced", "key since", ("until key",),
    key=Text, since=Moment, until=Moment, namespace=Text, pod=Text, workload_kind=Text, workload=Text, message=Text,
)
costs = _table(
    "costs", "since pool", ("until pool",),
    since=Moment, pool=Text, until=Moment, nodes=Integer, cost=BigInteger, floor=BigInteger, target=BigInteger,
    evictions=Integer,
)
pictures = _table("pictures", "taken_at", (), taken_at=Moment, loads=LargeBinary)
# fmt: on

SUBJECTS = {"verdicts": verdicts.c.node, "unplaced": unplaced.c.key, "costs": costs.c.pool}
