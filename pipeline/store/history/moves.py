"""Each eviction, and where the pod came back. It comes back under a new name, so it is known by its workload."""

from collections import defaultdict

import msgspec

from pipeline.model.base import HOUR, MINUTE, SECOND, Millis
from pipeline.model.decisions import Move
from pipeline.model.nodes import Node
from pipeline.model.outcomes import Evicted
from pipeline.model.pods import Pod, Shape
from pipeline.store.history.changes import Changes
from pipeline.store.history.decisions import Followed
from pipeline.store.history.mirror import Interval
from pipeline.store.history.removals import Life

PATIENCE: Millis = HOUR  # for a successor
LINGER: Millis = 2 * MINUTE  # the watcher and the actuator both report our own evictions, in either order
CLOCK_SKEW: Millis = 30 * SECOND  # between the API server's times and the log's
# By the reason on a pod's DisruptionTarget condition: those that say who, whatever is happening to the node.
DISRUPTORS = {"PreemptionByScheduler": "scheduler", "TerminationByKubelet": "kubelet"}
CONTROLLERS = ("DeletionByTaintManager", "DeletionByDeviceTaintManager", "DeletionByPodGC")


class Eviction(msgspec.Struct):
    namespace: str
    pod: str
    uid: str
    workload_kind: str
    workload: str
    node: str
    pool: str
    evicted_at: Millis
    actor: str = ""
    cause: str = ""
    decision: str | None = None
    planned_node: str | None = None
    actual_node: str | None = None
    successor: str | None = None
    landed_at: Millis | None = None
    earliest: Millis = 0  # that it can have happened
    has_left: bool = False  # the watcher has seen it go

    @property
    def followed_until(self) -> Millis:
        return self.landed_at + LINGER if self.landed_at and self.has_left else self.evicted_at + PATIENCE


class Arrival(msgspec.Struct):
    time: Millis
    workload: tuple[str, str, str]
    pod: str
    uid: str
    node: str
    created: Millis


class Moves(msgspec.Struct):
    evictions: dict[str, Eviction] = {}  # by uid
    arrivals: list[Arrival] = []  # unclaimed, and so recent that the eviction before one may not have been heard yet

    def advance(
        self, interval: Interval, followed: dict[str, Followed], leaving: dict[str, Life], changes: Changes
    ) -> None:
        changed: dict[str, Eviction] = {}
        ours = {uid: one for _, one in sorted(followed.items()) for uid in one.evicting | one.evicted}
        for time, earliest, pod in interval.left:
            life = leaving.get(pod.node)
            if pod.uid in self.evictions:
                self.evictions[pod.uid].has_left = True
            elif pod.disruption or (pod.phase != "Finished" and (life or pod.uid in ours)):
                eviction = _eviction(interval, pod.key, pod.uid, pod.shape, pod.node, time, life)
                eviction.earliest, eviction.has_left = earliest, True
                eviction.actor, eviction.cause, eviction.decision = _blame(pod, life)
                one = ours.get(pod.uid)
                if one and one.outcome not in ("failed", "cancelled") and pod.disruption not in DISRUPTORS:
                    _credit(eviction, one)
                changed[pod.uid] = self.evictions[pod.uid] = eviction
        for time, outcome in interval.outcomes:
            if isinstance(outcome, Evicted) and (one := followed.get(outcome.decision)):
                if outcome.uid not in self.evictions:
                    shape = _shape_of(interval, outcome, one)
                    new = _eviction(interval, outcome.pod, outcome.uid, shape, outcome.node, time, None)
                    new.earliest = min(time, interval.synced_before or time)
                    self.evictions[outcome.uid] = new
                changed[outcome.uid] = self.evictions[outcome.uid]
                _credit(changed[outcome.uid], one)
        for uid, eviction in self.evictions.items():
            # Nodes and pods are watched apart, so the news that a node is leaving may follow its first evictions.
            is_unexplained = eviction.actor == "other" and eviction.evicted_at + MINUTE > changes.time
            life = leaving.get(eviction.node) if is_unexplained else None
            if life and life.actor and life.cause and life.actor not in ("other", "stowage"):
                eviction.actor, eviction.cause = life.actor, life.cause
                changed[uid] = eviction
        changed |= {eviction.uid: eviction for eviction in self._find_successors(interval, changes.time)}
        for uid, eviction in changed.items():
            changes.put("moves", uid, eviction)
        self.evictions = {uid: one for uid, one in self.evictions.items() if one.followed_until > changes.time}

    def _find_successors(self, interval: Interval, now: Millis) -> list[Eviction]:
        waiting: dict[tuple[str, str, str], list[Eviction]] = defaultdict(list)
        for eviction in sorted(self.evictions.values(), key=lambda eviction: (eviction.evicted_at, eviction.uid)):
            if eviction.landed_at is None:
                waiting[eviction.namespace, eviction.workload_kind, eviction.workload].append(eviction)
        arrivals = list(self.arrivals)
        fresh = {arrival.uid for arrival in arrivals}
        for time, earliest, pod in interval.bound:
            if pod.created + CLOCK_SKEW >= earliest and time >= interval.synced:
                fresh.add(pod.uid)
            if waiting or pod.uid in fresh:
                workload = (pod.shape.namespace, *interval.workload_of(pod.shape))
                arrivals.append(Arrival(time, workload, pod.key.partition("/")[2], pod.uid, pod.node, pod.created))
        landed = []
        # Replicas are interchangeable, so one that landed where some replica was meant to go counts as that one.
        for as_planned in (True, False):
            unclaimed = []
            for arrival in arrivals:
                candidates = waiting.get(arrival.workload, [])
                fitting = (e for e in candidates if (not as_planned or e.planned_node == arrival.node))
                if found := next((eviction for eviction in fitting if _succeeds(arrival, eviction)), None):
                    candidates.remove(found)
                    found.actual_node, found.successor = arrival.node, arrival.pod
                    found.landed_at = max(arrival.time, found.evicted_at)
                    landed.append(found)
                else:
                    unclaimed.append(arrival)
            arrivals = unclaimed
        self.arrivals = [
            arrival
            for arrival in arrivals
            if arrival.uid in fresh and arrival.time >= max(interval.synced, now - LINGER)
        ]
        return landed


def _succeeds(arrival: Arrival, eviction: Eviction) -> bool:
    keeps_its_name = eviction.workload_kind in ("StatefulSet", "")
    return (
        arrival.uid != eviction.uid
        and (arrival.pod == eviction.pod or not keeps_its_name)
        and arrival.time >= eviction.earliest
        and not 0 < arrival.created < eviction.earliest - CLOCK_SKEW
    )


def _eviction(
    interval: Interval, key: str, uid: str, shape: Shape, node: str, time: Millis, life: Life | None
) -> Eviction:
    namespace, _, name = key.partition("/")
    home = life or interval.latest(Node, node)
    return Eviction(namespace, name, uid, *interval.workload_of(shape), node, home.pool if home else "", time)


def _blame(pod: Pod, life: Life | None) -> tuple[str, str, str | None]:
    is_shutdown = life is not None and pod.disruption == "TerminationByKubelet"
    if pod.disruption in DISRUPTORS and not is_shutdown:
        return DISRUPTORS[pod.disruption], pod.disruption, None
    if life and life.actor and life.cause:
        return life.actor, life.cause, life.decision
    return "kubernetes" if pod.disruption in CONTROLLERS else "other", pod.disruption or "Deleted", None


def _planned(one: Followed, uid: str) -> Move | None:
    return next((move for move in one.decision.moves if move.uid == uid), None)


def _credit(eviction: Eviction, one: Followed) -> None:
    move = _planned(one, eviction.uid)
    eviction.actor, eviction.cause, eviction.decision = "stowage", one.decision.reason, one.decision.id
    eviction.planned_node = one.nodes.get(move.to, move.to) if move else None


def _shape_of(interval: Interval, evicted: Evicted, one: Followed) -> Shape:
    if pod := interval.latest(Pod, evicted.pod):
        return pod.shape
    move = _planned(one, evicted.uid)
    namespace, _, owner = (move.workload if move else "").partition("/")
    return Shape(namespace, owner, ())
