"""A last, cheap look for a place before a pod is evicted.

The planner found one, but the scheduler may have given it away since. This looks only at what moving pods can use up:
resources, anti-affinity and spread, on the nodes that the pod's selectors and tolerations admit.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator
from functools import cached_property

from pipeline.actuator.view import View, is_live
from pipeline.actuator.waves import Candidate
from pipeline.model import names
from pipeline.model.nodes import Node
from pipeline.model.pods import Placement, Pod, Shape, Spread
from pipeline.model.selectors import Selector, matches, tolerates


class Room:
    """Good for one tick."""

    def __init__(self, view: View, leaving: Container[str], evicted: Container[str], coming: list[Candidate]) -> None:
        self._view, self._leaving, self._evicted, self._coming = view, leaving, evicted, coming
        self._nodes = view.state.all(Node)
        self._held: defaultdict[str, Counter[str]] = defaultdict(Counter)

    @cached_property
    def _open(self) -> dict[str, Node]:
        nodes = sorted(self._nodes.items())
        return {name: node for name, node in nodes if node.ready and not node.deleted and name not in self._leaving}

    @cached_property
    def _promised(self) -> defaultdict[str, Counter[str]]:
        promised = defaultdict[str, Counter[str]](Counter)
        for each in self._coming:
            promised[each.target].update(dict(each.pod.shape.requests))
        return promised

    def hold(self, node: str, shape: Shape) -> None:
        """Set room aside for a successor that is not bound yet."""
        self._held[node].update(dict(shape.requests))

    def find(self, pod: Pod, planned: str) -> str:
        """A node that would take the pod's successor, the planned one if it still would, or the empty string."""
        placement, rules = pod.shape.placement, self._topology_rules(pod)
        for node in self._with_room(pod.shape, planned):
            if _admits(placement, node) and _is_tolerated(placement, node) and all(rule(node) for rule in rules):
                return node.key
        return ""

    def _with_room(self, shape: Shape, planned: str) -> Iterator[Node]:
        """The planned node, then the tightest fit that takes room from no other pod, and last those that leave soon."""
        if planned in self._open and self._fits(shape, self._open[planned]):
            yield self._open[planned]
        leaving_soon = set(self._view.state.ledger.steering.draining_soon)
        requests = [(name, amount) for name, amount in shape.requests if amount and name != names.PODS]

        def looseness(node: Node) -> tuple[bool, bool, float]:
            taken = self._view.used(node.key), self._held[node.key], self._promised[node.key]
            times = [(node.allocatable[name] - sum(t[name] for t in taken)) / amount for name, amount in requests]
            is_short = min(times, default=1) < 1
            return node.key in leaving_soon, is_short, -min(times) if is_short else max(times, default=1)

        yield from sorted((node for node in self._open.values() if self._fits(shape, node)), key=looseness)

    def _fits(self, shape: Shape, node: Node) -> bool:
        used, held = self._view.used(node.key), self._held[node.key]
        return all(
            used[resource] + held[resource] + amount <= node.allocatable.get(resource, 0)
            for resource, amount in shape.requests
        )

    def _topology_rules(self, pod: Pod) -> list[Callable[[Node], bool]]:
        placement = pod.shape.placement
        rules = [self._spread_rule(pod, spread) for spread in placement.spreads if spread.required]
        for term in placement.anti_affinity:
            if not term.weight:
                hosts = (host for space in term.namespaces for host in self._hosts(pod, space, term.selector))
                rules.append(_avoiding(term.topology_key, {host.labels.get(term.topology_key) for host in hosts}))
        return rules

    def _spread_rule(self, pod: Pod, spread: Spread) -> Callable[[Node], bool]:
        placement, key = pod.shape.placement, spread.topology_key
        counted = {
            node.key: node.labels[key]
            for node in self._nodes.values()
            if key in node.labels
            and (not spread.honor_affinity or _admits(placement, node))
            and (not spread.honor_taints or _is_tolerated(placement, node))
        }
        hosts = self._hosts(pod, pod.shape.namespace, spread.selector)
        counts, domains = Counter(counted[host.key] for host in hosts if host.key in counted), set(counted.values())
        least = min((counts[domain] for domain in domains), default=0) if len(domains) >= spread.min_domains else 0
        most = least + spread.max_skew - matches(spread.selector, dict(pod.shape.labels))
        return lambda node: key in node.labels and counts[node.labels[key]] <= most

    def _hosts(self, pod: Pod, namespace: str, selector: Selector) -> list[Node]:
        """The node of each other pod that a selector matches."""
        return [
            self._nodes[other.node]
            for other in self._view.selected(namespace, selector)
            if other.node in self._nodes and is_live(other) and other.uid != pod.uid and other.uid not in self._evicted
        ]


def _avoiding(key: str, taken: set[str | None]) -> Callable[[Node], bool]:
    return lambda node: key not in node.labels or node.labels[key] not in taken


def _admits(placement: Placement, node: Node) -> bool:
    if not matches(placement.node_selector, node.labels):
        return False
    terms = placement.node_terms
    return not terms or any(matches(term, node.labels | {names.NODE_NAME: node.key}) for term in terms)


def _is_tolerated(placement: Placement, node: Node) -> bool:
    return all(t.effect == names.PREFER_NO_SCHEDULE or tolerates(placement.tolerations, t) for t in node.taints)


def would_run_on(shape: Shape, node: Node) -> bool:
    return _admits(shape.placement, node) and _is_tolerated(shape.placement, node)
