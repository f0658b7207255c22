"""The objects as they were at the last barrier. The fold keeps only what is; history also needs what was."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from pipeline.cluster.state import Kind, State
from pipeline.model.base import Millis, Object
from pipeline.model.catalog import Catalog
from pipeline.model.control import Notice
from pipeline.model.events import KINDS, Event, Gone, Record, Synced
from pipeline.model.nodes import Node, NodeClaim
from pipeline.model.outcomes import Outcome
from pipeline.model.pods import Pod, Shape, Workload
from pipeline.model.pools import NodeOverlay


class Sighting(NamedTuple):
    """A change in a pod. After an outage of the watcher, it may have happened long before it was seen."""

    time: Millis
    earliest: Millis  # the sync mark before it
    pod: Pod


def _pods_synced(state: State) -> list[Millis]:
    return [place.synced.get("Pod", 0) for place in state.memory.partitions]


class Mirror:
    def __init__(self, state: State) -> None:
        self.synced = _pods_synced(state)
        self.tables: dict[type, dict[str, Any]] = {
            kind: dict[str, Any](state.all(kind)) for kind in (Pod, Node, NodeClaim, Notice, Workload)
        }


class Interval:
    """What happened between two barriers. Making one brings the mirror up to the later of them."""

    def __init__(self, mirror: Mirror, partitions: Iterable[list[Record]], state: State) -> None:
        self.left: list[Sighting] = []  # pods that stopped running on their node
        self.bound: list[Sighting] = []
        self.removed: list[tuple[Millis, Node]] = []
        self.outcomes: list[tuple[Millis, Outcome]] = []
        self.touched: set[str] = set()  # nodes that changed, or whose claim did
        self.repriced = False
        self._tables = mirror.tables
        self._former: dict[type, dict[str, Any]] = {kind: {} for kind in mirror.tables}

        pods, changed = self._tables[Pod], set()
        for synced, records in zip(mirror.synced, partitions, strict=False):
            self._synced = synced
            for record in records:
                for event in record.events:
                    if type(event) is Pod:
                        self._note_pod(pods.get(event.key), event, record.time)
                        pods[event.key] = event
                        changed.add(event.key)
                    else:
                        self._note_other(event, record.time)
        self.synced_before = min(mirror.synced)
        mirror.synced = _pods_synced(state)
        self.synced = min(mirror.synced)  # every change in a pod up to this time has been heard; 0: not known
        # The fold's copies share their shapes, so keeping those costs no memory.
        folded = state.all(Pod)
        pods.update((key, folded[key]) for key in changed if key in folded)
        for happenings in (self.left, self.bound, self.removed):
            happenings.sort(key=lambda happening: happening[0])

    def latest(self, kind: type[Kind], key: str) -> Kind | None:
        """An object that exists, or that went during this interval."""
        return self._tables[kind].get(key) or self._former[kind].get(key)

    def claim_of(self, node: Node) -> NodeClaim | None:
        return self._claims.get(node.key)

    def workload_of(self, shape: Shape) -> tuple[str, str]:
        """The kind and name that people know a pod's owner by: the Deployment rather than its ReplicaSet."""
        workload = self.latest(Workload, shape.workload)
        kind, _, name = (workload.owner if workload and workload.owner else shape.owner).partition("/")
        return kind, name

    @cached_property
    def _claims(self) -> dict[str, NodeClaim]:
        claims = self._former[NodeClaim] | self._tables[NodeClaim]
        return {claim.node: claim for _, claim in sorted(claims.items()) if claim.node}

    def _note_other(self, event: Event, time: Millis) -> None:
        if isinstance(event, Object):
            self._note(type(event), event.key, event, time)
        elif isinstance(event, Gone):
            self._note(KINDS[event.kind], event.key, None, time)
        elif isinstance(event, Synced) and "Pod" in event.kinds:
            self._synced = time
        elif isinstance(event, Outcome):
            self.outcomes.append((time, event))

    def _note(self, kind: type, key: str, new: Object | None, time: Millis) -> None:
        self.repriced |= kind in (Catalog, NodeOverlay)
        if (table := self._tables.get(kind)) is None:
            return
        old = table.pop(key, None)
        if new is not None:
            table[key] = new
        elif old is not None:
            self._former[kind][key] = old
        if kind is Pod:
            self._note_pod(old, None, time)
        elif kind is Node:
            self.touched.add(key)
            if old and not (isinstance(new, Node) and new.uid == old.uid):
                self.removed.append((time, old))
        elif isinstance(claim := new or old, NodeClaim):
            self.touched.add(claim.node)

    def _note_pod(self, old: Pod | None, new: Pod | None, time: Millis) -> None:
        is_same = old is not None and new is not None and old.uid == new.uid
        if old and _runs(old):
            if not (is_same and new):
                self.left.append(Sighting(time, self._synced or time, old))
            elif not _runs(new):
                self.left.append(Sighting(time, self._synced or time, new))
        if new and new.node and not (is_same and old and old.node) and _runs(new):
            self.bound.append(Sighting(time, self._synced or time, new))


def _runs(pod: Pod) -> bool:
    return bool(pod.node) and not pod.terminating and pod.phase != "Finished" and not pod.shape.stays_with_node
