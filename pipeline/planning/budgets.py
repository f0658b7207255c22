"""How many of a pool's nodes may be disrupted at once."""

import re
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from pipeline.model.base import SECOND, Millis
from pipeline.model.pools import Budget, NodePool

UNLIMITED = 1 << 30
_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_AMOUNT = re.compile(r"([0-9]{1,9})(%?)")


def allowed_disruptions(pool: NodePool, reason: str, pool_size: int, now: Millis) -> int:
    """Before subtracting the nodes that are being disrupted already."""
    if budget_problem(pool):
        return 0
    applying = (each for each in pool.budgets if reason in (each.reasons or (reason,)) and _is_active(each, now))
    return min((_nodes(each, pool_size) for each in applying), default=UNLIMITED)


def budget_problem(pool: NodePool) -> str:
    for number, budget in enumerate(pool.budgets, 1):
        where = f"budget {number} of NodePool {pool.key}"
        if not _AMOUNT.fullmatch(budget.nodes):
            return f"{where} has nodes {budget.nodes!r}, which is neither a count nor a percentage"
        if bool(budget.schedule) != bool(budget.duration):
            return f"{where} needs both a schedule and a duration, or neither"
        try:
            _is_active(budget, 0)
        except CronSimError as error:
            return f"{where} has the schedule {budget.schedule!r}, which cannot be read: {error}"
    return ""


def _nodes(budget: Budget, pool_size: int) -> int:
    amount = int(budget.nodes.removesuffix("%"))
    return -(-amount * pool_size // 100) if budget.nodes.endswith("%") else amount


def _is_active(budget: Budget, now: Millis) -> bool:
    if not budget.schedule:
        return True
    # Sunday is 0 by name, so a range that ends on it would run backwards.
    expression = re.sub(r"-sun\b", "-7", _MACROS.get(budget.schedule, budget.schedule), flags=re.IGNORECASE)
    since = datetime.fromtimestamp(max(0, now - budget.duration) // SECOND, UTC)
    firing = next(CronSim(expression.replace("?", "*"), since), None)
    return firing is not None and firing.timestamp() * SECOND <= now
