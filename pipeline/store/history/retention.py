"""Drops old history. What still stands or is still under way stays, however old it is."""

from sqlalchemy import Connection, delete, func, select

from pipeline.model.base import Millis
from pipeline.store.history.tables import (
    costs,
    decision_nodes,
    decisions,
    moves,
    nodes,
    pictures,
    rounds,
    unplaced,
    verdicts,
)


def prune(connection: Connection, before: Millis) -> None:
    old_decisions = select(decisions.c.id).where(decisions.c.ended_at < before)
    under_way = select(decisions.c.id).where(decisions.c.ended_at.is_(None))
    earlier = pictures.alias()
    standing_picture = select(func.max(earlier.c.taken_at)).where(earlier.c.taken_at <= before).scalar_subquery()
    cited_rounds = select(decisions.c.round).where(decisions.c.decided_at < before)
    for statement in (
        delete(decision_nodes).where(decision_nodes.c.decision.in_(old_decisions)),
        delete(decisions).where(decisions.c.ended_at < before),
        delete(moves).where(moves.c.evicted_at < before, func.coalesce(moves.c.decision, "").not_in(under_way)),
        delete(nodes).where(nodes.c.removed_at < before),
        delete(rounds).where(rounds.c.opened_at < before, rounds.c.round.not_in(cited_rounds)),
        delete(pictures).where(pictures.c.taken_at < standing_picture),
        *(delete(table).where(table.c.until < before) for table in (verdicts, unplaced, costs)),
    ):
        connection.execute(statement)
