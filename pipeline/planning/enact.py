"""Folds decisions into a state as if they had happened exactly as decided."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from pipeline.cluster.state import State
from pipeline.model.base import Millis
from pipeline.model.decisions import Decision
from pipeline.model.events import AnyObject, Event, Gone
from pipeline.model.nodes import Node
from pipeline.model.outcomes import Evicted, Progress
from pipeline.model.pods import Pod
from pipeline.planning.fleet import expected_node
from pipeline.planning.snapshot import Snapshot
from pipeline.scheduling.labels import LabelTable
from pipeline.scheduling.prices import catalog_of
from pipeline.scheduling.reach import Reach


def state_of(objects: Sequence[AnyObject], now: Millis) -> State:
    state = State.of(objects)
    state.fold([replace(state.settings, mode="plan", provider="simulated")], 0)
    if not state.catalog.types:
        state.fold([catalog_of(state.all(Node).values())], 0)  # for good, so that a type outlives its last node
    state.settle(now)
    return state


def enact(state: State, snapshot: Snapshot, decisions: Sequence[Decision]) -> None:
    gone = {name for decision in decisions for name in decision.remove}
    pods = state.all(Pod)
    changes: list[Event] = []
    for decision in decisions:
        for launch in decision.launch:
            node = replace(expected_node(state, launch, launch.name), ready=True)
            changes += [node, *_daemon_pods(snapshot, node)]
        changes += [replace(pods[move.pod], node=move.to, unschedulable=False) for move in decision.moves]
    state.fold(changes, 0)
    claims = (host.claim for host in snapshot.hosts if host.node.key in gone)
    changes = [Gone("Pod", pod.key) for pod in pods.values() if pod.node in gone]
    changes += [*(Gone("Node", name) for name in gone), *(Gone("NodeClaim", claim.key) for claim in claims if claim)]
    state.fold(changes, 0)
    for decision in decisions:
        evicted = (Evicted(decision.id, move.pod, move.uid or move.pod, move.source) for move in decision.moves)
        state.fold([*(each for each in evicted if each.node), Progress(decision.id, "done")], snapshot.now)


def _daemon_pods(snapshot: Snapshot, node: Node) -> Iterator[Pod]:
    own = np.zeros(1, np.int32)
    reach = Reach(LabelTable([node.labels], own, own, 0), [node.taints], own)
    for daemon in snapshot.layout.daemons:
        if reach.passing(reach.demands(daemon.placement))[0]:
            yield Pod(f"{daemon.namespace}/{daemon.owner.partition('/')[2]}-{node.key}", "", daemon, node.key)
