"""Makes our taints on the nodes match the ledger. A taint that no decision accounts for comes off, whoever left it."""

from collections.abc import Container

from pipeline.actuator.context import Context
from pipeline.model import names
from pipeline.model.base import SECOND, Millis
from pipeline.model.decisions import Steering
from pipeline.model.nodes import Node
from pipeline.model.selectors import Taint

MOST_SOFT_CALLS = 48  # at once, so that hundreds of soft taints do not queue ahead of launches and evictions
SHOW_WITHIN: Millis = 5 * SECOND  # a write that the watcher has not reported by then is made again

_FILL_LAST = Taint(names.FILL_LAST, names.PREFER_NO_SCHEDULE)
_DRAINING_SOON = Taint(names.DRAINING_SOON, names.PREFER_NO_SCHEDULE)


def disrupted(decision: str) -> Taint:
    return Taint(names.DISRUPTED, names.NO_SCHEDULE, decision)


def our_taints(node: Node) -> tuple[Taint, ...]:
    return tuple(taint for taint in node.taints if taint.key in names.OUR_TAINTS)


class Marks:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._writes: dict[str, tuple[Taint, ...]] = {}  # by node: those under way or not yet reported

    def is_tainting(self, node: str, taint: Taint) -> bool:
        """Whether this taint may yet show on the node."""
        return taint in self._writes.get(node, ())

    def reconcile(self, leaving: dict[str, str], may_steer: set[str], inlets: Container[str], may_add: bool) -> bool:
        """Given each leaving node's decision and the pools to steer. Says whether the scheduler sees all our taints."""
        context, nodes = self._context, self._context.state.all(Node)
        wanted = self._soft_taints(may_steer, inlets) | {
            name: (disrupted(decision),) for name, decision in leaving.items()
        }
        for name in list(self._writes):
            self._follow(name, nodes.get(name))
        wrong = [
            node
            for name, node in nodes.items()
            if (node.taints or name in wanted)
            and (name in leaving or not node.deleted)
            and our_taints(node) != wanted.get(name, ())
        ]
        running = sum(context.calls.is_running(("", "mark", name)) for name in self._writes)
        settled = True
        for node in sorted(wrong, key=lambda node: (node.key not in leaving, node.key)):
            taints = wanted.get(node.key, ())
            is_hard = node.key in leaving or any(taint.key == names.DISRUPTED for taint in node.taints)
            if taints and not may_add:
                continue
            call = context.calls.find(key := ("", "mark", node.key))
            is_due = call is None or (call.ended is None and call.future is None)
            if is_due and (is_hard or running < MOST_SOFT_CALLS):
                self._writes[node.key] = taints
                call = context.calls.run(key, context.cluster.mark, node.key, taints)
                running += call.future is not None
            is_hopeless = context.timers.age("unmarked", node.key) > context.patience.marks or (call and call.tries > 2)
            settled &= bool(is_hopeless)
        return settled

    def _follow(self, name: str, node: Node | None) -> None:
        calls, key = self._context.calls, ("", "mark", name)
        has_shown = node is None or our_taints(node) == self._writes[name]
        calls.forget(key, after=0 if has_shown else SHOW_WITHIN)
        call = calls.find(key)
        if call and call.trouble and call.future is None and call.retry_at + SHOW_WITHIN < self._context.now:
            calls.drop(key)  # it failed, and is no longer wanted
        if calls.find(key) is None:
            del self._writes[name]

    def _soft_taints(self, pools: set[str], inlets: Container[str]) -> dict[str, tuple[Taint, ...]]:
        steering, nodes = self._context.state.ledger.steering, self._context.state.all(Node)
        if steering.until <= self._context.now:
            steering = Steering()
        flights = self._context.state.ledger.flights.values()
        spares = (launch.name for flight in flights if flight.decision.spare for launch in flight.decision.launch)
        found = (nodes.get(name) or self._context.view.node_of(name, "") for name in (*steering.fill_last, *spares))
        taints: dict[str, tuple[Taint, ...]] = {n.key: (_FILL_LAST,) for n in found if n and n.key not in inlets}
        taints |= dict.fromkeys(steering.draining_soon, (_DRAINING_SOON, _FILL_LAST))
        return {name: each for name, each in taints.items() if name in nodes and nodes[name].pool in pools}
