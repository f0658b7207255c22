"""Finds machines that we launched and that never joined, even when no record of them is left."""

import structlog

from pipeline.actuator import steps
from pipeline.actuator.context import Context
from pipeline.actuator.view import is_tenant
from pipeline.model.base import Millis
from pipeline.model.control import Unreadable
from pipeline.model.nodes import Node
from pipeline.model.ports import Instance

_LIST = "", "list", "machines"
_log = structlog.get_logger()


class Orphans:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._listed: Millis | None = None
        self._suspects: dict[Instance, Millis] = {}  # since when each has looked like one
        self._ending: set[Instance] = set()

    def collect(self) -> None:
        context, calls = self._context, self._context.calls
        calls.forget(_LIST, after=context.patience.sweep)
        listing = calls.run(_LIST, context.provider.instances)
        if listing.value is not None and listing.ended != self._listed:
            self._listed = listing.ended
            self._sweep(listing.value)
        for instance in sorted(self._ending, key=_name):
            key = "", "discard", _name(instance)
            if calls.run(key, steps.discard, context.cluster, context.provider, instance).future is None:
                calls.drop(key)  # after an error too: the next sweep judges it afresh
                self._ending.remove(instance)

    def _sweep(self, instances: list[Instance]) -> None:
        context, patience, now = self._context, self._context.patience, self._context.now
        if instances:
            context.view.refresh(context.state)
        self._suspects = {each: self._suspects.get(each, now) for each in instances if self._is_idle(each)}
        for instance, since in self._suspects.items():
            if now > since and now - (instance.created or since) > patience.join + patience.sweep:
                _log.warning("ending a machine that never joined", machine=_name(instance), decision=instance.decision)
                self._ending.add(instance)

    def _is_idle(self, instance: Instance) -> bool:
        state, view = self._context.state, self._context.view
        if not instance.launch or instance.decision in state.ledger.flights:
            return False
        node = view.node_of(instance.launch, instance.provider_id) or state.all(Node).get(instance.node)
        if node is None:
            # It may be the very node that could not be read, or one whose provider id is not set yet.
            is_unsure = any(key.startswith("Node/") for key in state.all(Unreadable))
            return not is_unsure and all(node.provider_id or not node.pool for node in state.all(Node).values())
        # A node that worked and then fell ill is for the planner to replace, within the budgets.
        has_worked = any(problem.since > node.created + self._context.patience.join for problem in node.problems)
        is_empty = not any(map(is_tenant, view.pods_on(node.key)))
        return instance.node == node.key and not node.ready and not has_worked and is_empty


def _name(instance: Instance) -> str:
    return instance.provider_id or instance.launch
