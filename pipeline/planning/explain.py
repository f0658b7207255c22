"""The whole story of one node or pod."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from pipeline.cluster.state import State
from pipeline.model.base import Millis, StowageError
from pipeline.model.events import AnyObject
from pipeline.model.nodes import Node
from pipeline.model.plan import Explanation
from pipeline.model.pods import Pod
from pipeline.model.quantity import show_amounts, show_price
from pipeline.planning.docket import Docket
from pipeline.planning.enact import state_of
from pipeline.planning.judging import Sweep, judge
from pipeline.planning.launches import choice_of
from pipeline.planning.pins import pin_of
from pipeline.planning.provisioning import provision
from pipeline.planning.refusals import Refusals
from pipeline.planning.rounds import open_round
from pipeline.planning.snapshot import Snapshot
from pipeline.planning.wording import counted, show_size
from pipeline.scheduling import rules
from pipeline.scheduling.layout import Layout

MOST_PODS_SHOWN = 20


def explain_node(objects: Sequence[AnyObject], now: Millis, name: str) -> Explanation:
    state = state_of(objects, now)
    snapshot = Snapshot(state, now)
    slot = snapshot.layout.slot_of.get(name)
    if slot is None or not snapshot.hosts[slot].exists:
        raise StowageError(f"there is no node {name} in the input")
    slots, node, board = np.array([slot], np.int32), snapshot.nodes[slot], snapshot.board.copy()
    verdict = judge(snapshot, slots, board).verdicts[0]
    price = show_price(int(snapshot.price[slot])) + (", estimated" if snapshot.estimated[slot] else "")
    pool = f"NodePool {node.pool}" if node.pool else "no NodePool"
    details = [f"{node.instance_type or 'a node of no instance type'} in {pool}, {node.capacity_type}, {price}"]
    for number, resource in enumerate(snapshot.layout.resources):
        whole = int(snapshot.layout.allocatable[slot, number])
        if resource in node.allocatable:
            used, of = show_amounts(resource, whole - int(board.free[slot, number]), whole)
            details.append(f"{resource}: {used} of {of} requested")
    if slot in snapshot.exempt:
        pins = (pin_of(state, pod, now) for pod in snapshot.pods if pod.node == name)
        details += [pin.message for pin in pins if pin and pin.message != verdict.message][:MOST_PODS_SHOWN]
    else:
        details += _pod_fates(snapshot, Sweep(snapshot, snapshot.world, board, slots), board)
    outcome = {"keep": "stays", "empty": "can go", "delete": "can go", "replace": "can be replaced"}[verdict.action]
    return Explanation(f"node/{name}", f"{outcome} ({verdict.reason}): {verdict.message}", tuple(details))


def _pod_fates(snapshot: Snapshot, sweep: Sweep, board: rules.Board) -> list[str]:
    trial, refusals, fates = sweep.trial(0), Refusals(snapshot, board), []
    stuck_first = np.argsort(trial.targets >= 0, kind="stable")[:MOST_PODS_SHOWN]
    for index, target in zip(trial.pods[stuck_first].tolist(), trial.targets[stuck_first].tolist(), strict=True):
        pod = f"pod {snapshot.pods[index].key} ({show_size(snapshot.pods[index].shape)})"
        if target >= 0:
            fates.append(f"{pod} fits on {snapshot.nodes[target].key}")
        elif (cause := refusals.on_nodes(index)).startswith("it fits"):
            fates.append(f"{pod} fits elsewhere alone, but not once the others have moved")
        else:
            fates.append(f"{pod}: {cause}")
    hidden = len(trial.pods) - len(fates)
    return fates + ([f"and {counted(hidden, 'more pod')}"] if hidden else [])


def explain_pod(objects: Sequence[AnyObject], now: Millis, key: str) -> Explanation:
    state, subject = state_of(objects, now), f"pod/{key}"
    pod = state.all(Pod).get(key)
    if pod is None:
        raise StowageError(f"there is no pod {key} in the input")
    if pod.phase == "Finished" or pod.terminating:
        return Explanation(subject, "it has finished or is being deleted, so it needs no place")
    if pod.gated:
        return Explanation(subject, "it has a scheduling gate, and needs no place until that is lifted")
    size = f"it asks for {show_size(pod.shape)}"
    if pod.shape.stays_with_node:
        return Explanation(subject, "it belongs to its node, and is neither moved nor given a new one", (size,))
    snapshot = Snapshot(state, now)
    index = [each.key for each in snapshot.pods].index(key)
    if pod.node:
        return _explain_bound(state, snapshot, index, size)

    docket = Docket(snapshot, open_round(snapshot, 1, urgent=True))
    provision(docket)
    slot, refusals = int(docket.board.where[index]), Refusals(snapshot, docket.board)
    if 0 <= slot < len(snapshot.nodes):
        return Explanation(subject, f"it fits on the node {snapshot.nodes[slot].key}", (size,))
    if slot >= 0:
        launch = next(each for each in docket.decisions[-1].launch if each.name == docket.name_of(slot))
        choice = launch.choices[0]
        where = f"NodePool {launch.pool}" + (f", {choice.zone}" if choice.zone else "")
        summary = (
            f"it gets a new {choice.capacity_type} {choice.instance_type} in {where}, at {show_price(choice.price)}"
        )
        return Explanation(subject, summary, (size,))
    explanation = Explanation(subject, "it fits on no node, and no pool can launch one", tuple(refusals.parts(index)))
    for pool in sorted(snapshot.layout.offers.pools, key=lambda pool: -pool.weight):
        if found := refusals.lacks_only_hugepages(index, pool):
            kind = choice_of(snapshot, found[1]).instance_type
            return replace(
                explanation, missing_hugepages=found[0], hugepages_pool=pool.key, hugepages_instance_type=kind
            )
    return explanation


def _explain_bound(state: State, snapshot: Snapshot, index: int, size: str) -> Explanation:
    pod, slot = snapshot.pods[index], int(snapshot.layout.homes[index])
    if slot == rules.NOWHERE:
        return Explanation(f"pod/{pod.key}", f"it runs on {pod.node}, which is not in the input", (size,))
    board = snapshot.board.copy()
    verdict = judge(snapshot, np.array([slot], np.int32), board).verdicts[0]
    details = (size, f"elsewhere: {Refusals(snapshot, board).on_nodes(index)}", f"its node: {verdict.message}")
    pin = pin_of(state, pod, snapshot.now)
    fate = f"keeps it: {pin.message}" if pin else "stays" if verdict.action == "keep" else "can be moved off it"
    return Explanation(f"pod/{pod.key}", f"it runs on {pod.node}, and {fate}", details)


def fitting_nodes(objects: Sequence[AnyObject], now: Millis, key: str) -> set[str]:
    """The nodes that pass every required rule for one pod, with no other waiting pod given room."""
    state = state_of(objects, now)
    nodes = [node for _, node in sorted(state.all(Node).items())]
    pods = [pod for _, pod in sorted(state.all(Pod).items()) if pod.phase != "Finished"]
    layout = Layout(state, nodes, pods, 0)
    world, rows = layout.world._replace(pod_class=layout.classes.of_pod), np.arange(len(nodes), dtype=np.int32)
    found = rules.objections(world, layout.board, [pod.key for pod in pods].index(key), rows, len(nodes))
    return {node.key for node, objection in zip(nodes, found, strict=True) if objection == rules.FITS}
