"""Indexes over the folded state, brought up to date with only the pods that changed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import TypeAlias, TypeVar

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.nodes import Node, NodeClaim
from pipeline.model.pods import DisruptionBudget, Pod, Shape, Workload
from pipeline.model.selectors import Selector, matches

Key = TypeVar("Key")
Labels: TypeAlias = tuple[tuple[str, str], ...]


def is_live(pod: Pod) -> bool:
    return not pod.terminating and pod.phase != "Finished"


def is_tenant(pod: Pod) -> bool:
    """Whether a node must be rid of this pod before it is terminated."""
    return pod.phase != "Finished" and not pod.shape.stays_with_node


class View:
    def __init__(self) -> None:
        self.state = State()
        self._changes = -1
        self._pods: dict[str, Pod] = {}
        self._on_node: dict[str, dict[str, Pod]] = {}
        self._of_workload: dict[str, dict[str, Pod]] = {}
        self._labelled: defaultdict[str, dict[Labels, dict[str, Pod]]] = defaultdict(dict)  # by namespace
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._selectors: dict[str, Selector] = {}
        self._guards: dict[tuple[str, Labels], list[str]] = {}
        self._siblings: defaultdict[str, list[str]] = defaultdict(list)
        self._joined: dict[str, Node] = {}
        self._claims: dict[str, NodeClaim] = {}
        self._usual: dict[str, float] = {}  # the mean allocatable of the nodes that have each resource
        self._sizes: dict[Shape, float] = {}
        self._node_count = 0

    def refresh(self, state: State) -> None:
        if state is self.state and state.changes == self._changes:
            return
        self.state, self._changes = state, state.changes
        pods, known = state.all(Pod), self._pods
        for pod in [pod for key, pod in known.items() if pods.get(key) is not pod]:
            self._index(pod, -1)
        for key in sorted(pods.keys() - known.keys()):
            self._index(pods[key], +1)
        selectors = {key: budget.selector for key, budget in state.all(DisruptionBudget).items()}
        if selectors != self._selectors or len(self._guards) > len(pods):
            self._selectors, self._guards = selectors, {}
        self._siblings.clear()
        for key in state.all(Workload):
            self._siblings[self.family_of(key)].append(key)
        nodes, claims = state.all(Node).values(), state.all(NodeClaim).values()
        self._joined = {key: node for node in nodes for key in (node.provider_id, node.marks.get(names.LAUNCH)) if key}
        self._claims = {claim.provider_id: claim for claim in claims if claim.provider_id}
        if len(nodes) != self._node_count or len(self._sizes) > len(pods):
            self._node_count, self._usual, self._sizes = len(nodes), {}, {}

    def _index(self, pod: Pod, sign: int) -> None:
        shape = pod.shape
        _file(self._on_node, pod.node, pod, sign)
        _file(self._of_workload, shape.workload, pod, sign)
        _file(self._labelled[shape.namespace], shape.labels, pod, sign)
        if pod.phase != "Finished":
            used = self._used[pod.node]
            for resource, amount in shape.requests:
                used[resource] += sign * amount
        if pod.node not in self._on_node:
            self._used.pop(pod.node, None)
        if sign > 0:
            self._pods[pod.key] = pod
        else:
            del self._pods[pod.key]

    def pods_on(self, node: str) -> Iterable[Pod]:
        return self._on_node.get(node, {}).values()

    def used(self, node: str) -> Counter[str]:
        return self._used.get(node) or Counter()

    def size_of(self, shape: Shape) -> float:
        """The largest share that such a pod takes of any resource of a usual node."""
        if shape not in self._sizes:
            for resource in dict(shape.requests).keys() - self._usual.keys():
                amounts = (node.allocatable.get(resource) for node in self.state.all(Node).values())
                self._usual[resource] = fmean(list(filter(None, amounts)) or [1])
            self._sizes[shape] = max((amount / self._usual[name] for name, amount in shape.requests), default=0)
        return self._sizes[shape]

    def family_of(self, workload: str) -> str:
        """A Deployment's ReplicaSets are one family. Any other workload is its own."""
        found = self.state.all(Workload).get(workload)
        return f"{workload.partition('/')[0]}/{found.owner}" if found and found.owner else workload

    def members(self, family: str) -> list[Pod]:
        workloads = self._siblings.get(family) or [family]
        return [pod for workload in workloads for pod in self._of_workload.get(workload, {}).values()]

    def replicas(self, family: str) -> int | None:
        """None for a Job, or a controller that we do not watch."""
        workloads = self.state.all(Workload)
        return sum(workloads[key].replicas for key in self._siblings[family]) if family in self._siblings else None

    def selected(self, namespace: str, selector: Selector) -> Iterator[Pod]:
        for labels, pods in self._labelled.get(namespace, {}).items():
            if matches(selector, dict(labels)):
                yield from pods.values()

    def budgets_of(self, shape: Shape) -> list[str]:
        """The keys of the PodDisruptionBudgets that cover these pods."""
        if (key := (shape.namespace, shape.labels)) not in self._guards:
            prefix, labels = f"{shape.namespace}/", dict(shape.labels)
            self._guards[key] = sorted(
                name for name, wanted in self._selectors.items() if name.startswith(prefix) and matches(wanted, labels)
            )
        return self._guards[key]

    def node_of(self, launch: str, provider_id: str) -> Node | None:
        return self._joined.get(provider_id) or self._joined.get(launch)

    def claim_of(self, node: Node) -> NodeClaim | None:
        return self._claims.get(node.provider_id)


def _file(index: dict[Key, dict[str, Pod]], key: Key, pod: Pod, sign: int) -> None:
    if sign > 0:
        index.setdefault(key, {})[pod.key] = pod
    else:
        del index[key][pod.key]
        if not index[key]:
            del index[key]
