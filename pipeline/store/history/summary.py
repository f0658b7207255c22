"""Gathers what the HTML report shows of a stretch of history."""

from collections import Counter, defaultdict

from sqlalchemy import Column, Connection, func, or_, select

from pipeline.model.base import Millis, StowageError
from pipeline.model.history_report import CostPoint, HistoryReport, PastDecision, PoolHistory
from pipeline.model.names import CPU, MEMORY
from pipeline.model.plan import Blocker, NodeLoad
from pipeline.model.quantity import show_duration
from pipeline.store.history.costs import read_picture
from pipeline.store.history.tables import costs, cursor, decisions, moves, nodes, pictures, verdicts
from pipeline.store.tables import current_nodes, current_pods

MOST_DECISIONS = 500


def summarize(connection: Connection, since: Millis | None, span: Millis) -> HistoryReport:
    """From `since`, or else for the last `span`, up to the last round that was recorded."""
    until = connection.scalar(select(cursor.c.time))
    if until is None:
        raise StowageError("the database holds no history yet: `stowage run` records it")
    if since is not None and since > until:
        raise StowageError(f"history ends {show_duration(since - until)} before that time")
    since = max(until - span if since is None else since, connection.scalar(select(func.min(costs.c.since))) or 0)
    points, pools, covered = _costs(connection, since, until)
    # Advice that was withdrawn would only repeat itself in the list.
    listed = (or_(decisions.c.decided_at >= since, decisions.c.ended_at.is_(None)), decisions.c.outcome != "withdrawn")
    newest = select(decisions).where(*listed).order_by(decisions.c.decided_at.desc(), decisions.c.id)
    missed = until - since - covered
    return HistoryReport(
        since=since,
        until=until,
        costs=points,
        pools=pools,
        before=_picture_at(connection, since),
        after=_loads_now(connection),
        decisions=tuple(
            PastDecision(
                row.id,
                row.decided_at,
                row.reason,
                row.message,
                "advice" if row.outcome == "advised" else row.outcome,
                tuple(filter(None, row.nodes_removed.split(","))),
                tuple(filter(None, row.instance_types.split(","))),
                row.moves if row.outcome == "advised" else row.evictions,
                row.expected_saving,
                row.realised_saving,
            )
            for row in connection.execute(newest.limit(MOST_DECISIONS))
        ),
        decisions_total=connection.scalar(select(func.count()).select_from(decisions).where(*listed)) or 0,
        blockers=_blockers(connection),
        notes=(f"No cost was recorded for {show_duration(missed)}, which the means leave out.",) if missed > 0 else (),
    )


def _costs(
    connection: Connection, since: Millis, until: Millis
) -> tuple[tuple[CostPoint, ...], tuple[PoolHistory, ...], Millis]:
    """The cluster's cost over time, each pool's means, and how much of the stretch they cover."""
    totals: dict[Millis, list[int]] = defaultdict(lambda: [0, 0, 0])
    weighted: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    lasted: dict[Millis, Millis] = {}
    figures = costs.c.cost, costs.c.floor, costs.c.target, costs.c.evictions
    query = select(costs.c.pool, costs.c.since, costs.c.until, *figures)
    for pool, start, end, *values in connection.execute(
        query.where(or_(costs.c.until.is_(None), costs.c.until > since))
    ):
        start = max(start, since)
        # The row of the very last round has lasted no time yet, and may be the only one.
        lasted[start] = max(1, (end or until) - start)
        totals[start] = [total + value for total, value in zip(totals[start], values, strict=False)]
        weighted[pool] = [total + value * lasted[start] for total, value in zip(weighted[pool], values, strict=True)]
    covered = sum(lasted.values())
    evictions, removals = (
        _by_actor(connection, moves.c.evicted_at, since),
        _by_actor(connection, nodes.c.removed_at, since),
    )
    pools = []
    for pool in sorted({*weighted, *evictions, *removals}):
        cost, floor, target, needed = (round(total / max(1, covered)) for total in weighted[pool])
        pools.append(PoolHistory(pool, cost, floor, target, needed, dict(evictions[pool]), dict(removals[pool])))
    return tuple(CostPoint(time, *totals[time]) for time in sorted(totals)), tuple(pools), covered


def _by_actor(connection: Connection, time: Column[Millis], since: Millis) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    groups = time.table.c.pool, time.table.c.actor
    query = select(*groups, func.count()).where(time >= since).group_by(*groups)
    for pool, actor, count in sorted(connection.execute(query)):
        counts[pool][actor] = count
    return counts


def _picture_at(connection: Connection, time: Millis) -> tuple[NodeLoad, ...]:
    query = select(pictures.c.loads).where(pictures.c.taken_at <= time).order_by(pictures.c.taken_at.desc())
    picture = connection.scalar(query.limit(1))
    return read_picture(picture) if picture else ()


def _loads_now(connection: Connection) -> tuple[NodeLoad, ...]:
    pod, node = current_pods.c, current_nodes.c
    used = select(pod.node, func.sum(pod.cpu), func.sum(pod.memory)).where(pod.phase != "Finished").group_by(pod.node)
    requested = {name: {CPU: int(cpu), MEMORY: int(memory)} for name, cpu, memory in connection.execute(used)}
    priced = current_nodes.outerjoin(nodes, (nodes.c.node == node.key) & (nodes.c.uid == node.uid))
    query = select(node.key, node.pool, node.instance_type, nodes.c.price, nodes.c.estimated, node.cpu, node.memory)
    idle = {CPU: 0, MEMORY: 0}
    loads = (
        NodeLoad(name, pool, kind, price or 0, estimated != 0, {CPU: cpu, MEMORY: memory}, requested.get(name, idle))
        for name, pool, kind, price, estimated, cpu, memory in connection.execute(query.select_from(priced))
    )
    return tuple(sorted(loads, key=lambda load: load.name))


def _blockers(connection: Connection) -> tuple[Blocker, ...]:
    groups = verdicts.c.blocker, verdicts.c.reason
    standing = verdicts.c.until.is_(None), verdicts.c.action == "keep", verdicts.c.blocker != ""
    query = select(*groups, func.count(), func.sum(verdicts.c.saving)).where(*standing).group_by(*groups)
    blockers = [Blocker(name, reason, count, int(held)) for name, reason, count, held in connection.execute(query)]
    return tuple(sorted(blockers, key=lambda blocker: (-blocker.held, blocker.name, blocker.reason)))
