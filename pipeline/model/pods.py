"""Pods and what governs them, cut down to the fields that scheduling and eviction need."""

from typing import Literal

from pipeline.model.base import Millis, Object, Value
from pipeline.model.names import DEFAULT_SCHEDULER
from pipeline.model.selectors import Selector, Toleration


class PodTerm(Value, frozen=True):
    """One pod affinity or anti-affinity term, with matchLabelKeys and mismatchLabelKeys merged into the selector."""

    topology_key: str
    selector: Selector
    namespaces: tuple[str, ...]  # the pod's own, if the term names none and has no namespace selector
    namespace_selector: Selector | None = None
    weight: int = 0  # 0: required


class Spread(Value, frozen=True):
    """A topology spread constraint, with matchLabelKeys merged into the selector."""

    topology_key: str
    selector: Selector
    max_skew: int
    required: bool = True
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


class PreferredNodes(Value, frozen=True):
    weight: int
    selector: Selector


class HostPort(Value, frozen=True):
    port: int
    protocol: str = "TCP"
    ip: str = ""  # empty: every address


class Placement(Value, frozen=True, cache_hash=True):
    """Where a pod may and would like to run."""

    node_selector: Selector = ()
    node_terms: tuple[Selector, ...] = ()  # required node affinity: any one will do. matchFields use names.NODE_NAME
    tolerations: tuple[Toleration, ...] = ()
    spreads: tuple[Spread, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    preferred_nodes: tuple[PreferredNodes, ...] = ()
    host_ports: tuple[HostPort, ...] = ()


class Shape(Value, frozen=True, cache_hash=True):
    """What the pods of one template share. Readers and the fold keep one instance of each."""

    namespace: str
    owner: str  # the controller as "Kind/name", "Node/name" for a mirror pod, or empty
    requests: tuple[tuple[str, int], ...]  # effective, sorted by resource, without zeros, and with pods: 1
    labels: tuple[tuple[str, str], ...] = ()  # sorted
    placement: Placement = Placement()
    units: tuple[tuple[str, str], ...] = ()  # the suffix that each request in bytes was written with, such as "Gi"
    priority: int = 0
    do_not_disrupt: Millis = 0  # for how long after its start; NEVER for "true"
    safe_to_evict: bool = True
    scheduler: str = DEFAULT_SCHEDULER
    has_resource_claims: bool = False
    grace_period: Millis = 30_000

    @property
    def owner_kind(self) -> str:
        return self.owner.partition("/")[0]

    @property
    def workload(self) -> str:
        """The key of the owner's Workload: "namespace/Kind/name"."""
        return f"{self.namespace}/{self.owner}"

    @property
    def stays_with_node(self) -> bool:
        """DaemonSet and mirror pods are not drained: they end with their node."""
        return self.owner.startswith(("DaemonSet/", "Node/"))


class Pod(Object, frozen=True):
    uid: str
    shape: Shape
    node: str = ""
    phase: Literal["Pending", "Running", "Finished"] = "Running"  # Finished is Succeeded or Failed
    ready: bool = True
    created: Millis = 0
    started: Millis = 0  # 0: not yet
    claims: tuple[str, ...] = ()  # keys of its PersistentVolumeClaims, generic ephemeral ones included
    terminating: bool = False
    unschedulable: bool = False  # the scheduler has said so
    nominated_node: str = ""
    deletion_cost: int = 0
    disruption: str = ""  # the reason on its DisruptionTarget condition
    gated: bool = False  # the scheduler will not look at it until its scheduling gates are lifted


class Workload(Object, frozen=True):
    """A ReplicaSet, StatefulSet or ReplicationController, keyed "namespace/Kind/name"."""

    uid: str
    replicas: int
    owner: str = ""  # such as "Deployment/web"


class DaemonSet(Object, frozen=True):
    template: Shape  # with limits copied to missing requests; the core adds LimitRange and RuntimeClass defaults
    unset: tuple[tuple[str, int], ...] = ()  # for cpu, memory and storage: how many of its containers request none
    runtime_class: str = ""


class DisruptionBudget(Object, frozen=True):
    selector: Selector
    allowed: int  # status.disruptionsAllowed; for a manifest with no status, 0 only if its spec can never allow one
    always_allow_unhealthy: bool = False
    healthy: int = 0
    desired_healthy: int = 0


class Namespace(Object, frozen=True):
    labels: dict[str, str] = {}


class LimitRange(Object, frozen=True):
    default_requests: dict[str, int] = {}  # for each container


class RuntimeClass(Object, frozen=True):
    overhead: dict[str, int] = {}
    node_selector: Selector = ()
    tolerations: tuple[Toleration, ...] = ()
