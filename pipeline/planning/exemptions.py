"""Why a node is not considered for consolidation at all."""

from collections.abc import Sequence

import numpy as np

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import NEVER, Millis
from pipeline.model.control import Unreadable
from pipeline.model.pods import DisruptionBudget, Pod
from pipeline.model.pools import NodePool
from pipeline.model.quantity import show_duration
from pipeline.planning.fleet import Host
from pipeline.planning.lifecycle import is_ours
from pipeline.planning.pins import Pin, may_be_pinned, owner_of, pin_of
from pipeline.scheduling.labels import Mask
from pipeline.scheduling.layout import Layout

_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
# An unreadable object of one of these kinds might have protected any pod in its namespace.
_NAMESPACE_GUARDS = ("DisruptionBudget", "VolumeClaim")


def pinned_nodes(state: State, layout: Layout, is_movable: Mask, now: Millis) -> dict[int, Pin]:
    """By slot: the first pod or mark that forbids draining the node, for any voluntary reason."""
    classes, pins = layout.classes, _unreadable(state, layout)
    for slot, node in enumerate(layout.nodes):
        if node.do_not_disrupt:
            pins[slot] = Pin("DoNotDisrupt", f"Node {node.key}", f"the node is marked {names.DO_NOT_DISRUPT}")
    is_suspect = np.array(
        [may_be_pinned(each.shape) or any(m.local or m.problem for m in each.mounts) for each in classes.all], np.bool_
    )
    for index in np.flatnonzero(is_suspect[classes.of_pod] & (layout.homes >= 0)).tolist():
        if (slot := int(layout.homes[index])) not in pins and (pin := pin_of(state, layout.pods[index], now)):
            pins[slot] = pin

    covering: dict[int, list[DisruptionBudget]] = {}
    for key, budget in sorted(state.all(DisruptionBudget).items()):
        for label_set in classes.index.select((key.partition("/")[0],), budget.selector):
            for number in classes.with_label_set[label_set]:
                covering.setdefault(number, []).append(budget)
    # A budget that our own drains are using up will open again, and the drains take turns.
    draining = {
        move.workload for flight in state.ledger.flights.values() for move in flight.decision.moves if move.source
    }
    is_suspect[:] = False
    for number, budgets in covering.items():
        is_shut = budgets[0].allowed <= 0 and classes.all[number].shape.workload not in draining
        is_suspect[number] = len(budgets) > 1 or is_shut
    for index in np.flatnonzero(is_suspect[classes.of_pod] & is_movable & (layout.homes >= 0)).tolist():
        if pin := _by_budgets(layout.pods[index], covering[classes.of_pod[index]]):
            pins.setdefault(int(layout.homes[index]), pin)
    return pins


def _by_budgets(pod: Pod, budgets: Sequence[DisruptionBudget]) -> Pin | None:
    budget, blocker = budgets[0], f"PodDisruptionBudget {budgets[0].key}"
    if pod.phase == "Pending" or pod.terminating:
        return None
    if len(budgets) > 1:
        both = " and ".join(each.key for each in budgets[:2])
        return Pin("PodDisruptionBudget", blocker, f"pod {pod.key} is under both {both}, so it cannot be evicted")
    if not pod.ready and (budget.always_allow_unhealthy or budget.healthy >= budget.desired_healthy > 0):
        return None
    return Pin("PodDisruptionBudget", blocker, f"pod {pod.key} is under {blocker}, which allows no disruption")


def _unreadable(state: State, layout: Layout) -> dict[int, Pin]:
    pins = {}
    for key, unreadable in sorted(state.all(Unreadable).items(), reverse=True):
        kind, _, name = key.partition("/")
        nodes = {unreadable.node}
        if kind in _NAMESPACE_GUARDS:
            nodes = {pod.node for pod in layout.pods if name.startswith(f"{pod.shape.namespace}/")}
        elif kind == "NodePool":
            nodes = {node.key for node in layout.nodes if node.pool == name}
        for node in nodes & layout.slot_of.keys():
            pins[layout.slot_of[node]] = Pin("Unreadable", key.replace("/", " ", 1), unreadable.message)
    return pins


def by_status(state: State, host: Host, pool: NodePool | None) -> Pin | None:
    """What keeps a node whatever is on it."""
    node, settings = host.node, state.settings
    if host.status != "ready":
        return _BY_STATUS[host.status]
    if any(label in node.labels for label in _CONTROL_PLANE):
        return Pin("ControlPlane", "", "it is a control plane node")
    if any(taint.key == names.UNSCHEDULABLE for taint in node.taints):
        return Pin("Cordoned", f"Node {node.key}", "someone has cordoned it")
    if node.capacity_type == names.RESERVED:
        return Pin("Reserved", "", "it is reserved capacity, which is paid for already")
    if pool is None:
        return None
    if pool.replicas is not None:
        return Pin("StaticPool", f"NodePool {pool.key}", f"NodePool {pool.key} keeps {pool.replicas} replicas")
    if pool.quiet_time == NEVER:
        return Pin("ConsolidationOff", f"NodePool {pool.key}", f"NodePool {pool.key} has consolidateAfter: Never")
    if settings.mode == "act" and settings.provider == "ec2" and not is_ours(node):
        return Pin("NotOurs", "", "Stowage did not launch it and was not told to adopt it")
    if settings.mode == "act" and settings.provider == "karpenter" and not (host.claim and host.claim.initialized):
        return Pin("NoNodeClaim", "", "it has no initialized NodeClaim through which to terminate it")
    return None


def by_timers(state: State, host: Host, pool: NodePool | None, pods: Sequence[Pod], now: Millis) -> Pin | None:
    """What keeps a node for a while. `pods` are those that draining it would evict."""
    ledger, name = state.ledger, host.node.key
    if pool and pool.policy == "WhenEmpty" and pods:
        return Pin("WhenEmpty", f"NodePool {pool.key}", f"NodePool {pool.key} removes only empty nodes (WhenEmpty)")
    if pool and pool.quiet_time:
        changed = max(
            state.memory.pod_events.get(name, 0),
            host.node.created,
            host.claim.last_pod_event if host.claim else 0,
            *(pod.created for pod in pods),
        )
        if now - changed < pool.quiet_time:
            wait = show_duration(pool.quiet_time)
            return Pin("ConsolidateAfter", f"NodePool {pool.key}", f"its pods changed within consolidateAfter ({wait})")
    if name in ledger.failed_nodes:
        return Pin("RemovalFailed", "", f"removing it failed a short while ago: {ledger.failed_nodes[name][1]}")
    if pods and (name in ledger.filled_nodes or host.launch in ledger.filled_nodes):
        return Pin("Destination", "", "pods are moved onto it, and are not moved twice")
    for pod in pods if ledger.resting_workloads else ():
        if pod.shape.workload in ledger.resting_workloads:
            rest = show_duration(ledger.wait_of(pod.shape.workload, state.settings.rest))
            return Pin("Resting", owner_of(pod), f"{owner_of(pod)} was moved lately, and rests for {rest}")
    return None


_BY_STATUS = {
    "booting": Pin("Starting", "", "it is still starting"),
    "down": Pin("NotReady", "", "it is not Ready, so what runs on it is not known"),
    "leaving": Pin("Leaving", "", "it is being removed already"),
}
