"""kube-scheduler's filters over every node at once. They share no code with the planner's, which they are to check."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pipeline.model import names
from pipeline.model.nodes import Node
from pipeline.model.pods import HostPort, Namespace, Placement, Pod, PodTerm, Shape, Spread
from pipeline.model.selectors import Selector, matches, tolerates
from pipeline.model.volumes import AttachLimits, StorageClass, Volume, VolumeClaim
from pipeline.simulation.world import World

Column: TypeAlias = NDArray[Any]  # one value for each node that there has ever been


def on_node(selector: Selector, node: Node) -> bool:
    return all(
        rule.accepts(node.key if rule.key == names.NODE_NAME else node.labels.get(rule.key)) for rule in selector
    )


def selects(placement: Placement, node: Node) -> bool:
    return on_node(placement.node_selector, node) and any(on_node(t, node) for t in placement.node_terms or [()])


def intolerable(placement: Placement, node: Node, *effects: str) -> int:
    return sum(taint.effect in effects and not tolerates(placement.tolerations, taint) for taint in node.taints)


def _clash(one: HostPort, other: HostPort) -> bool:
    return (one.port, one.protocol) == (other.port, other.protocol) and (one.ip == other.ip or "" in (one.ip, other.ip))


class Filters:
    def __init__(self, world: World) -> None:
        self.world = world
        self.nodes: list[Node] = []
        self.slots: dict[str, int] = {}
        self.present: Column = np.zeros(0, bool)
        self._used: defaultdict[str, Column] = defaultdict(lambda: np.zeros(len(self.nodes), np.int64))
        self._edits: list[int] = []  # the slot of each change to a node, so that columns catch up when they are read
        self._columns: dict[Hashable, tuple[Column, int]] = {}
        self._domains: dict[tuple[str, str], int] = {}
        self._shapes: list[Shape] = []
        self._bound: dict[Shape, dict[str, tuple[int, Pod]]] = {}
        self._found: dict[Hashable, tuple[list[Shape], int]] = {}
        self._repelling: dict[PodTerm, list[Shape]] = {}  # required anti-affinity, and the shapes that have it
        for node in world.all(Node).values():
            self._node_changed(None, node)
        world.observe(Node, self._node_changed)
        world.observe(Pod, self._pod_changed)

    def feasible(self, pod: Pod) -> Column:
        passing = self.present.copy()
        for _, passes in self._rules(pod):
            passing &= passes
        return passing

    def objections(self, pod: Pod, node: str) -> list[str]:
        """The rules that keep an unbound pod off a node."""
        return [rule for rule, passes in self._rules(pod) if not passes[self.slots[node]]]

    def column(self, key: Hashable, measure: Callable[[Node], int], dtype: type = np.int64) -> Column:
        values, seen = self._columns.get(key) or (np.zeros(0, dtype), 0)
        if seen < len(self._edits):
            values = np.concatenate([values, np.zeros(len(self.nodes) - len(values), dtype)])
            for slot in set(self._edits[seen:]):
                values[slot] = measure(self.nodes[slot])
            self._columns[key] = values, len(self._edits)
        return values

    def allocatable(self, resource: str) -> Column:
        return self.column(("allocatable", resource), lambda node: node.allocatable.get(resource, 0))

    def used(self, resource: str) -> Column:
        return self._used[resource]

    def domains(self, key: str) -> Column:
        """A number for each node's value of a label; 0 where it has none."""

        def number(node: Node) -> int:
            if key not in node.labels:
                return 0
            return self._domains.setdefault((key, node.labels[key]), len(self._domains) + 1)

        return self.column(("domain", key), number)

    def shapes(self, key: Hashable, test: Callable[[Shape], bool]) -> list[Shape]:
        found, seen = self._found.get(key) or ([], 0)
        found += filter(test, self._shapes[seen:])
        self._found[key] = found, len(self._shapes)
        return found

    def count(self, shapes: list[Shape], terminating: bool) -> Column:
        """How many pods of these shapes each node has."""
        slots = [slot for s in shapes for slot, pod in self._bound[s].values() if terminating or not pod.terminating]
        return np.bincount(np.array(slots, np.int64), minlength=len(self.nodes))

    def by_domain(self, key: str, counts: Column) -> Column:
        """For each node, the sum over its domain."""
        domains = self.domains(key)
        return np.where(domains > 0, np.bincount(domains, counts)[domains], 0)

    def near(self, term: PodTerm) -> Column:
        shapes = self.shapes(term, lambda shape: self.covers(term, shape))
        return self.by_domain(term.topology_key, self.count(shapes, terminating=True))

    def covers(self, term: PodTerm, shape: Shape) -> bool:
        if shape.namespace not in term.namespaces:
            namespace = self.world.all(Namespace).get(shape.namespace)
            labels = (namespace.labels if namespace else {}) | {names.NAMESPACE_NAME: shape.namespace}
            if term.namespace_selector is None or not matches(term.namespace_selector, labels):
                return False
        return matches(term.selector, dict(shape.labels))

    def peers(self, spread: Spread, namespace: str) -> list[Shape]:
        def counts(shape: Shape) -> bool:
            return (
                shape.namespace == namespace and bool(spread.selector) and matches(spread.selector, dict(shape.labels))
            )

        return self.shapes((namespace, spread.selector), counts)

    def eligible(self, spread: Spread, placement: Placement) -> Column:
        """The nodes whose pods and domains a spread counts."""
        eligible = self.present.copy()
        for other in (spread, *placement.spreads):
            if other.required == spread.required:
                eligible &= self.domains(other.topology_key) > 0
        if spread.honor_affinity:
            eligible &= self._selected(placement)
        return eligible & self._tolerated(placement) if spread.honor_taints else eligible

    def _selected(self, placement: Placement) -> Column:
        key = "selected", placement.node_selector, placement.node_terms
        return self.column(key, lambda node: selects(placement, node), bool)

    def _tolerated(self, placement: Placement) -> Column:
        key = "tolerated", placement.tolerations
        return self.column(key, lambda n: not intolerable(placement, n, names.NO_SCHEDULE, names.NO_EXECUTE), bool)

    def _rules(self, pod: Pod) -> Iterator[tuple[str, Column]]:
        shape, placement = pod.shape, pod.shape.placement
        yield "node affinity", self._selected(placement)
        yield "taints", self._tolerated(placement)
        for resource, amount in shape.requests:
            yield resource, self.allocatable(resource) - self._used[resource] >= amount
        if ports := placement.host_ports:
            rivals = self.shapes(ports, lambda s: any(_clash(a, b) for a in ports for b in s.placement.host_ports))
            yield "host ports", self.count(rivals, terminating=True) == 0
        for spread in placement.spreads:
            if spread.required:
                yield f"spread over {spread.topology_key}", self._within_skew(spread, shape)
        for term in placement.anti_affinity:
            if not term.weight:
                yield "anti-affinity", self.near(term) == 0
        for term, owners in self._repelling.items():
            if self.covers(term, shape):
                yield "others' anti-affinity", self.by_domain(term.topology_key, self.count(owners, True)) == 0
        if terms := tuple(term for term in placement.affinity if not term.weight):
            yield "affinity", self._attracted(terms, shape)
        if pod.claims:
            yield from self._volume_rules(pod)

    def _within_skew(self, spread: Spread, shape: Shape) -> Column:
        key, eligible = spread.topology_key, self.eligible(spread, shape.placement)
        counts = self.by_domain(key, self.count(self.peers(spread, shape.namespace), terminating=False) * eligible)
        domains = np.count_nonzero(np.bincount(self.domains(key)[eligible]))
        least = counts[eligible].min() if domains >= max(1, spread.min_domains) else 0
        skew = counts + matches(spread.selector, dict(shape.labels)) - least
        return np.asarray((self.domains(key) > 0) & (skew <= spread.max_skew))

    def _attracted(self, terms: tuple[PodTerm, ...], shape: Shape) -> Column:
        counts = self.count(self.shapes(terms, lambda other: all(self.covers(t, other) for t in terms)), True)
        near = [self.by_domain(term.topology_key, counts) > 0 for term in terms]
        if not np.any(near) and all(self.covers(term, shape) for term in terms):  # the first of its group
            near = [self.domains(term.topology_key) > 0 for term in terms]
        return np.asarray(np.all(near, axis=0))

    def _volumes(self, pod: Pod) -> Iterator[Volume | StorageClass | None]:
        for claim in map(self.world.all(VolumeClaim).get, pod.claims):
            if claim is None or claim.unusable:
                yield None
            elif claim.volume:
                yield self.world.all(Volume).get(claim.volume)
            else:
                yield self.world.all(StorageClass).get(claim.storage_class)

    def _volume_rules(self, pod: Pod) -> Iterator[tuple[str, Column]]:
        limits = self.world.all(AttachLimits)

        def reachable(terms: tuple[Selector, ...]) -> Column:
            return self.column(("volume", terms), lambda node: any(on_node(term, node) for term in terms), bool)

        def most(driver: str) -> Column:
            return self.column(
                ("attach", driver),
                lambda n: limits[n.key].by_driver.get(driver, 1 << 30) if n.key in limits else 1 << 30,
            )

        for volume in self._volumes(pod):
            yield "volume topology", reachable((volume.node_terms or ((),)) if volume else ())
        for driver, count in self._attachments(pod).items():
            yield "attach limit", self._used[names.ATTACHMENTS_PREFIX + driver] + count <= most(driver)

    def _attachments(self, pod: Pod) -> Counter[str]:
        return Counter(volume.driver for volume in self._volumes(pod) if volume and volume.driver)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new is None:
            if old:
                self.present[self.slots.pop(old.key)] = False
            return
        if old is None:
            self.slots[new.key] = len(self.nodes)
            self.nodes.append(new)
            self.present = np.append(self.present, True)
            self._used.update({resource: np.append(used, 0) for resource, used in self._used.items()})
            for pod in self.world.pods_on[new.key].values():
                self._pod_changed(None, pod)
        self.nodes[self.slots[new.key]] = new
        self._edits.append(self.slots[new.key])

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.key in self._bound.get(old.shape, ()):
            self._charge(*self._bound[old.shape].pop(old.key), -1)
        if new and new.node in self.slots and new.phase != "Finished":
            if new.shape not in self._bound:
                self._shapes.append(new.shape)
                for term in new.shape.placement.anti_affinity:
                    if not term.weight:
                        self._repelling.setdefault(term, []).append(new.shape)
            self._bound.setdefault(new.shape, {})[new.key] = self.slots[new.node], new
            self._charge(self.slots[new.node], new, 1)

    def _charge(self, slot: int, pod: Pod, sign: int) -> None:
        for resource, amount in pod.shape.requests:
            self._used[resource][slot] += sign * amount
        if pod.claims:
            for driver, count in self._attachments(pod).items():
                self._used[names.ATTACHMENTS_PREFIX + driver][slot] += sign * count
