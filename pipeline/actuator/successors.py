"""Follows workloads from their first eviction until their pods are back, and says how many more may leave."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.actuator.context import Context
from pipeline.actuator.view import is_live
from pipeline.actuator.waves import Rank
from pipeline.model.base import SECOND, Millis
from pipeline.model.nodes import Node
from pipeline.model.pods import DisruptionBudget, Pod

STARTING: Millis = 30 * SECOND  # a pod this young that is not Ready yet counts as starting, not as broken


class Departure(NamedTuple):
    decision: str
    node: str
    time: Millis
    pod: Pod | None = None  # None after a restart
    rank: Rank | None = None
    target: str = ""


@dataclass
class Track:
    """What a workload had when we first evicted from it."""

    bound: int
    ready: int
    departures: dict[str, Departure] = field(default_factory=dict)  # by pod uid, oldest first
    stirred: Millis = 0  # when one of its pods last left, or was still shutting down


@dataclass
class Census:
    replicas: int
    bound: int = 0
    ready: int = 0
    stopping: int = 0
    refused: list[Pod] = field(default_factory=list)  # by the scheduler


class Successors:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.tracks: dict[str, Track] = {}  # by family
        self._gone: Container[str] = ()
        self._censuses: dict[str, Census] = {}
        self._granted: Counter[str] = Counter()

    def begin(self, gone: Container[str]) -> None:
        """`gone` are the uids of the pods that we have evicted or are evicting, whatever the fold still shows."""
        self._gone, self._censuses, self._granted = gone, {}, Counter()
        now, patience = self._context.now, self._context.patience
        for family, track in list(self.tracks.items()):
            if self.census(family).stopping:
                track.stirred = now
            is_back = not self.unbound(family) and not self._unready(family)
            if is_back or now - track.stirred > 2 * patience.no_start:
                del self.tracks[family]

    def census(self, family: str) -> Census:
        if family not in self._censuses:
            view, nodes = self._context.view, self._context.state.all(Node)
            census, alive = Census(0), 0
            for pod in view.members(family):
                if is_live(pod) and pod.uid not in self._gone:
                    alive += 1
                    census.bound += bool(pod.node)
                    census.ready += bool(pod.node) and pod.ready
                    if not pod.node and pod.unschedulable:
                        census.refused.append(pod)
                elif pod.phase != "Finished":
                    census.stopping += pod.node in nodes and nodes[pod.node].ready
            track, replicas = self.tracks.get(family), view.replicas(family)
            if replicas is None:
                is_deleted = "/ReplicaSet/" in family or "/StatefulSet/" in family or "/Deployment/" in family
                replicas = max(alive, track.bound if track and not is_deleted else 0)
            census.replicas = replicas
            self._censuses[family] = census
        return self._censuses[family]

    def note(self, family: str, uid: str, departure: Departure) -> None:
        census = self.census(family)
        if family not in self.tracks:
            # After a restart the past is unknown, so every replica is expected back.
            before = (census.bound, census.ready) if departure.pod else (census.replicas, census.replicas)
            self.tracks[family] = Track(*before)
        track = self.tracks[family]
        track.departures[uid], track.stirred = departure, self._context.now

    def retract(self, family: str, uid: str) -> None:
        """The pod stayed after all."""
        if track := self.tracks.get(family):
            track.departures.pop(uid, None)

    def unbound(self, family: str) -> list[Departure]:
        """The evictions whose successors have no node yet. Successors are alike, so these are the latest."""
        track, census = self.tracks[family], self.census(family)
        missing = min(track.bound, census.replicas) - census.bound
        return list(track.departures.values())[-missing:] if missing > 0 else []

    def _unready(self, family: str) -> bool:
        track, census = self.tracks[family], self.census(family)
        return bool(track.departures) and census.ready < min(track.ready, census.replicas)

    def late(self, by: Millis) -> list[str]:
        """The workloads whose evicted pods have had no Ready successors for this long. A Job's pods may just finish."""
        now = self._context.now
        return sorted(
            family
            for family, track in self.tracks.items()
            if now - track.stirred > by and self._context.view.replicas(family) is not None and self._unready(family)
        )

    def gate_of(self, pod: Pod) -> str:
        """What paces this pod's eviction: its PodDisruptionBudget, or else its workload."""
        view = self._context.view
        return next(iter(view.budgets_of(pod.shape)), None) or view.family_of(pod.shape.workload)

    def take_turn(self, pod: Pod, under_way: Counter[str]) -> str:
        """Count this pod as leaving, or say why it must wait. `under_way` are unanswered evictions, by gate."""
        context, gate = self._context, self.gate_of(pod)
        family = context.view.family_of(pod.shape.workload)
        census, track = self.census(family), self.tracks.get(family)
        if track and self.unbound(family):
            is_overdue = context.now - track.stirred > context.patience.unschedulable
            if census.refused or is_overdue:
                return f"{shown(family)} is waiting for the successor of an evicted pod"
        if not pod.ready and context.now - pod.created < STARTING:
            return f"pod {pod.key} is still starting"
        if budget := context.state.all(DisruptionBudget).get(gate):
            # The API server has the last word, and lets a pod that is not Ready go on other terms.
            if pod.ready and budget.allowed <= under_way[gate] + self._granted[gate]:
                return f"PodDisruptionBudget {gate} allows no eviction of pod {pod.key}"
        else:
            most = 1 if pod.shape.owner_kind == "StatefulSet" else max(1, -(-census.replicas // 4))
            own = max(census.stopping, len(self.unbound(family))) if track else census.stopping
            if track:
                own = max(own, min(track.ready, census.replicas) - census.ready)
            down = max(own, census.replicas - census.ready) if pod.ready else own
            if down + self._granted[gate] >= most:
                return f"{shown(family)} has {census.ready} of {census.replicas} replicas Ready"
        self._granted[gate] += 1
        return ""


def shown(family: str) -> str:
    namespace, _, owner = family.partition("/")
    return owner.replace("/", f" {namespace}/", 1)
