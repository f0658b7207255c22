"""What the HTML report shows of a stretch of history."""

from pipeline.model.base import Millis, Price, Value
from pipeline.model.plan import Blocker, NodeLoad


class CostPoint(Value, frozen=True):
    """The whole cluster's figures from this time until the next point."""

    time: Millis
    cost: Price
    floor: Price
    target: Price  # what a repack was expected to reach


class PoolHistory(Value, frozen=True):
    """What happened in one pool, beside what Stowage could have reached. Prices are means, weighted by time."""

    pool: str  # empty for nodes in no NodePool
    cost: Price
    floor: Price
    target: Price
    evictions_needed: int  # by one repack to the target: a mean, since advice is never summed over rounds
    evictions: dict[str, int]  # that happened, by actor
    removals: dict[str, int]  # of nodes, by actor


class PastDecision(Value, frozen=True):
    id: str
    time: Millis
    reason: str
    message: str
    outcome: str  # one word, such as advice or done
    remove: tuple[str, ...]
    launch: tuple[str, ...]  # instance types
    evictions: int
    saving: Price  # as expected
    realised: Price | None = None


class HistoryReport(Value, frozen=True):
    since: Millis
    until: Millis
    costs: tuple[CostPoint, ...]  # in order of time; the report thins them to what a chart can show
    pools: tuple[PoolHistory, ...]
    before: tuple[NodeLoad, ...]  # the nodes at `since`, or empty if they are not known
    after: tuple[NodeLoad, ...]  # the nodes now
    decisions: tuple[PastDecision, ...]  # the newest first; the report shows at most 500
    decisions_total: int
    blockers: tuple[Blocker, ...]  # as of now, the dearest first
    notes: tuple[str, ...] = ()
