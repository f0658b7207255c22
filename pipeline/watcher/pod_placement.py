"""A pod's constraints on where it runs."""

from collections.abc import Iterable, Mapping

from pipeline.model.pods import HostPort, Placement, PodTerm, PreferredNodes, Spread
from pipeline.model.selectors import NOTHING, Requirement, Selector, Toleration
from pipeline.watcher.fields import LabelSelector, equalities, label_selector, node_term, node_terms
from pipeline.watcher.pod_fields import (
    Affinity,
    AffinityTerm,
    NodeAffinity,
    PodAffinity,
    PodSpec,
    RawToleration,
    SpreadConstraint,
)

_NO_AFFINITY = Affinity()
_NO_NODE_AFFINITY = NodeAffinity()


def read_placement(spec: PodSpec, namespace: str, labels: Mapping[str, str]) -> Placement:
    affinity = spec.affinity or _NO_AFFINITY
    nodes = affinity.node_affinity or _NO_NODE_AFFINITY
    return Placement(
        node_selector=equalities(spec.node_selector),
        node_terms=node_terms(nodes.required),
        tolerations=tolerations(spec.tolerations),
        spreads=tuple([_spread(constraint, labels) for constraint in spec.topology_spread_constraints]),
        affinity=_terms(affinity.pod_affinity, namespace, labels),
        anti_affinity=_terms(affinity.pod_anti_affinity, namespace, labels),
        preferred_nodes=tuple([PreferredNodes(each.weight, node_term(each.preference)) for each in nodes.preferred]),
        host_ports=_host_ports(spec),
    )


def tolerations(written: Iterable[RawToleration]) -> tuple[Toleration, ...]:
    # A numeric comparison is left out, so the pod is never planned where it might be refused.
    return tuple(
        [
            Toleration(each.key, each.effect, None if each.operator == "Exists" else each.value)
            for each in written
            if each.operator not in ("Gt", "Lt")
        ]
    )


def _spread(constraint: SpreadConstraint, labels: Mapping[str, str]) -> Spread:
    # Unlike in an affinity term, the scheduler counts no pod for an empty selector.
    selector = _with_own_labels(constraint.label_selector, labels, constraint.match_label_keys) or NOTHING
    return Spread(
        constraint.topology_key,
        selector,
        constraint.max_skew,
        required=constraint.when_unsatisfiable == "DoNotSchedule",
        min_domains=max(1, constraint.min_domains),
        honor_affinity=constraint.node_affinity_policy == "Honor",
        honor_taints=constraint.node_taints_policy == "Honor",
    )


def _terms(affinity: PodAffinity | None, namespace: str, labels: Mapping[str, str]) -> tuple[PodTerm, ...]:
    if affinity is None:
        return ()
    weighted = [(term, 0) for term in affinity.required]
    weighted += [(each.pod_affinity_term, each.weight) for each in affinity.preferred if each.weight]
    return tuple([_term(term, weight, namespace, labels) for term, weight in weighted])


def _term(term: AffinityTerm, weight: int, namespace: str, labels: Mapping[str, str]) -> PodTerm:
    selector = _with_own_labels(term.label_selector, labels, term.match_label_keys, term.mismatch_label_keys)
    if term.namespace_selector is None:
        return PodTerm(term.topology_key, selector, term.namespaces or (namespace,), None, weight)
    return PodTerm(term.topology_key, selector, term.namespaces, label_selector(term.namespace_selector), weight)


def _with_own_labels(
    written: LabelSelector | None, labels: Mapping[str, str], same: Iterable[str], different: Iterable[str] = ()
) -> Selector:
    selector = label_selector(written)
    if written is None:
        return selector
    own = [Requirement(key, "In", (labels[key],)) for key in same if key in labels]
    own += [Requirement(key, "NotIn", (labels[key],)) for key in different if key in labels]
    if not own:
        return selector
    # The API server merges these in when it creates a pod, and the merged value then outlives a change of label.
    merged = {(each.key, each.operator) for each in selector if len(each.values) == 1}
    return selector + tuple([each for each in own if (each.key, each.operator) not in merged])


def _host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    sidecars = [container for container in spec.init_containers if container.restart_policy == "Always"]
    return tuple(
        [
            HostPort(number, port.protocol or "TCP", "" if port.host_ip == "0.0.0.0" else port.host_ip)
            for container in (*spec.containers, *sidecars)
            for port in container.ports
            if (number := port.host_port or (port.container_port if spec.host_network else 0))
        ]
    )
