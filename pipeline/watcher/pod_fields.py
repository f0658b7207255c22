"""The fields of a pod that scheduling and eviction depend on."""

from typing import Annotated, Literal

import msgspec

from pipeline.model import names
from pipeline.watcher.fields import (
    Condition,
    Count,
    Fields,
    Identity,
    Int32,
    Int64,
    LabelSelector,
    NodeSelector,
    NodeTerm,
    Quantities,
    Time,
)


class Needs(Fields):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(Fields):
    container_port: Count = 0
    host_port: Count = 0
    protocol: str = "TCP"
    host_ip: str = msgspec.field(default="", name="hostIP")


class Container(Fields):
    name: str = ""
    resources: Needs | None = None
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""


class RawToleration(Fields):
    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = "Equal"
    value: str = ""
    effect: str = ""


class SpreadConstraint(Fields):
    topology_key: str
    max_skew: Annotated[int, msgspec.Meta(ge=1, lt=1 << 31)]
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: Count = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"


class AffinityTerm(Fields):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedTerm(Fields):
    weight: Count
    pod_affinity_term: AffinityTerm


class WeightedNodes(Fields):
    weight: Count
    preference: NodeTerm


_DURING_SCHEDULING = {
    "required": "requiredDuringSchedulingIgnoredDuringExecution",
    "preferred": "preferredDuringSchedulingIgnoredDuringExecution",
}


class PodAffinity(Fields, rename=_DURING_SCHEDULING):
    required: tuple[AffinityTerm, ...] = ()
    preferred: tuple[WeightedTerm, ...] = ()


class NodeAffinity(Fields, rename=_DURING_SCHEDULING):
    required: NodeSelector | None = None
    preferred: tuple[WeightedNodes, ...] = ()


class Affinity(Fields):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class ClaimSource(Fields):
    claim_name: str


class PodVolume(Fields):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Fields | None = None


class PodSpec(Fields):
    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] = ()
    resources: Needs | None = None
    overhead: Quantities = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[RawToleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    host_network: bool = False
    volumes: tuple[PodVolume, ...] = ()
    priority: Int32 = 0
    scheduler_name: str = names.DEFAULT_SCHEDULER
    scheduling_gates: tuple[Fields, ...] = ()
    resource_claims: tuple[Fields, ...] = ()
    runtime_class_name: str = ""
    termination_grace_period_seconds: Int64 = 30


class ContainerStatus(Fields):
    name: str = ""
    resources: Needs | None = None
    allocated_resources: Quantities = {}


class PodStatus(Fields):
    phase: Literal["", "Pending", "Running", "Succeeded", "Failed", "Unknown"] = ""
    conditions: tuple[Condition, ...] = ()
    start_time: Time = None
    nominated_node_name: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resize: str = ""  # before Kubernetes 1.33; a condition since


class PodAnnotations(Fields):
    do_not_disrupt: str | bool = msgspec.field(default="", name=names.DO_NOT_DISRUPT)
    safe_to_evict: str | bool = msgspec.field(default="", name="cluster-autoscaler.kubernetes.io/safe-to-evict")
    deletion_cost: str = msgspec.field(default="", name="controller.kubernetes.io/pod-deletion-cost")
    mirror: str | None = msgspec.field(default=None, name="kubernetes.io/config.mirror")


class PodMetadata(Identity):
    annotations: PodAnnotations | None = None


class RawPod(Fields):
    metadata: PodMetadata
    spec: PodSpec
    status: PodStatus = msgspec.field(default_factory=PodStatus)
