"""Places pods as kube-scheduler's default profile does, knowing nothing of the plan. It does not preempt."""

from collections import defaultdict
from itertools import chain, zip_longest
from random import Random

import numpy as np

from pipeline.model import names
from pipeline.model.base import SECOND, Millis
from pipeline.model.nodes import Node
from pipeline.model.pods import Placement, Pod, Shape, Spread
from pipeline.simulation.filters import Column, Filters, intolerable, on_node
from pipeline.simulation.world import World, is_live

CYCLE: Millis = 50
MOST_BACKOFF: Millis = 10 * SECOND
DEFAULT_SPREADS = Spread(names.HOSTNAME, (), 3, required=False), Spread(names.ZONE, (), 5, required=False)
SPREAD_BY_DEFAULT = "ReplicaSet", "StatefulSet", "ReplicationController"


def nodes_to_score(nodes: int) -> int:
    """The default of percentageOfNodesToScore."""
    return max(100, nodes * max(5, 50 - nodes // 125) // 100)


def _normalised(scores: Column) -> Column:
    return np.asarray(100 * scores // max(1, scores.max()))


class Scheduler:
    def __init__(self, world: World, random: Random) -> None:
        self.world, self.random, self.filters = world, random, Filters(world)
        self._due: dict[str, Millis] = {}  # pods to try, and from when
        self._parked: dict[str, Millis] = {}  # pods that wait for the cluster to change, and the end of their backoff
        self._failures: dict[str, int] = {}
        self._cycles: set[Millis] = set()
        self._order: Column | None = None
        self._start = 0
        for pod in world.pods_on[""].values():
            self._pod_changed(None, pod)
        world.observe(Pod, self._pod_changed)
        world.observe(Node, self._node_changed)

    def choose(self, pod: Pod) -> str | None:
        if not self.filters.slots:
            return None
        order = np.roll(self._walk(), -self._start)
        found = np.flatnonzero(self.filters.feasible(pod)[order])
        if len(found) > (enough := nodes_to_score(len(order))):
            self._start = (self._start + int(found[enough])) % len(order)
        slots = order[found[:enough]]
        if not len(slots):
            return None
        scores = self.scores(pod.shape, slots)
        best = slots[scores == scores.max()]
        return self.filters.nodes[int(best[self.random.randrange(len(best))])].key

    def scores(self, shape: Shape, slots: Column) -> Column:
        """The weighted sum of the default scoring plugins, for some feasible nodes."""
        placement = shape.placement
        soft_taints = self.filters.column(
            ("soft taints", placement.tolerations), lambda node: intolerable(placement, node, names.PREFER_NO_SCHEDULE)
        )
        total = 3 * (100 - _normalised(soft_taints[slots])) + self._room(shape, slots) + 2 * self._spread(shape, slots)
        if preferred := placement.preferred_nodes:
            liked = self.filters.column(preferred, lambda n: sum(p.weight for p in preferred if on_node(p.selector, n)))
            total += 2 * _normalised(liked[slots])
        return np.asarray(total + 2 * self._neighbours(placement, slots))

    def _room(self, shape: Shape, slots: Column) -> Column:
        """LeastAllocated plus BalancedAllocation."""
        requests, free, shares = dict(shape.requests), [], []
        for resource in (names.CPU, names.MEMORY):
            size = np.maximum(1, self.filters.allocatable(resource)[slots])
            used = np.minimum(size, self.filters.used(resource)[slots] + requests.get(resource, 0))
            free.append((size - used) * 100 // size)
            shares.append(used / size)
        return np.asarray(sum(free) // 2 + (100 * (1 - abs(shares[0] - shares[1]) / 2)).astype(np.int64))

    def _spread(self, shape: Shape, slots: Column) -> Column:
        filters, placement = self.filters, shape.placement
        crowding, ignored = np.zeros(len(slots)), np.zeros(len(slots), bool)
        if placement.spreads:
            spreads = [(s, filters.peers(s, shape.namespace)) for s in placement.spreads if not s.required]
            for spread, _ in spreads:
                ignored |= filters.domains(spread.topology_key)[slots] == 0
        else:
            siblings = filters.shapes(
                shape.workload, lambda o: o.owner == shape.owner and o.namespace == shape.namespace
            )
            spreads = [(spread, siblings) for spread in DEFAULT_SPREADS if shape.owner_kind in SPREAD_BY_DEFAULT]
        if not spreads or ignored.all():
            return np.zeros(len(slots), np.int64)
        for spread, peers in spreads:
            domains = filters.domains(spread.topology_key)[slots]
            counts = filters.count(peers, terminating=False) * filters.eligible(spread, placement)
            weight = np.log(np.count_nonzero(np.bincount(domains[~ignored])) + 2)
            crowding += (filters.by_domain(spread.topology_key, counts)[slots] * weight + spread.max_skew - 1) * (
                domains > 0
            )
        scores = np.rint(crowding).astype(np.int64)
        least, most = scores[~ignored].min(), scores[~ignored].max()
        return np.where(ignored, 0, 100 * (most + least - scores) // most if most else 100)

    def _neighbours(self, placement: Placement, slots: Column) -> Column:
        """InterPodAffinity, by the pod's own preferences."""
        pull = np.zeros(len(slots), np.int64)
        for sign, terms in ((1, placement.affinity), (-1, placement.anti_affinity)):
            for term in terms:
                if term.weight:
                    pull += sign * term.weight * self.filters.near(term)[slots].astype(np.int64)
        return _normalised(pull - pull.min())

    def _walk(self) -> Column:
        """The nodes in the order that they are searched: one from each zone in turn."""
        if self._order is None:
            zones = defaultdict(list)
            for slot in self.filters.slots.values():
                zones[self.filters.nodes[slot].zone].append(slot)
            self._order = np.array([slot for slot in chain(*zip_longest(*zones.values())) if slot is not None])
        return self._order

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and not old and not new.node:
            self._enqueue(new.key, self.world.now)
        elif old and (not new or (new.node and not old.node)):
            self._failures.pop(old.key, None)
            self._wake()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if not old or not new:
            self._order = None
        self._wake()

    def _wake(self) -> None:
        parked, self._parked = self._parked, {}
        for key, time in parked.items():
            self._enqueue(key, time)

    def _enqueue(self, key: str, time: Millis) -> None:
        self._due[key] = time = (max(time, self.world.now) // CYCLE + 1) * CYCLE
        if time not in self._cycles:
            self._cycles.add(time)
            self.world.after(time - self.world.now, self._cycle)

    def _cycle(self) -> None:
        world, pods = self.world, self.world.all(Pod)
        self._cycles.discard(world.now)
        keys = [key for key, time in self._due.items() if time <= world.now]
        for key in keys:
            del self._due[key]
        for pod in sorted((pods[key] for key in keys if key in pods), key=lambda pod: -pod.shape.priority):
            if pod.node or not is_live(pod) or pod.shape.scheduler != names.DEFAULT_SCHEDULER:
                continue
            if node := self.choose(pod):
                world.update(pod, node=node, unschedulable=False)
            else:
                failures = self._failures[pod.key] = self._failures.get(pod.key, 0) + 1
                self._parked[pod.key] = world.now + min(MOST_BACKOFF, SECOND << min(4, failures - 1))
                world.update(pod, unschedulable=True)
