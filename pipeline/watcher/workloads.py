"""Reading what governs pods: controllers, disruption budgets, and the defaults of namespaces and runtimes."""

import msgspec

from pipeline.model import names
from pipeline.model.base import Resources
from pipeline.model.pods import DaemonSet, DisruptionBudget, LimitRange, Namespace, RuntimeClass, Workload
from pipeline.model.selectors import NOTHING
from pipeline.watcher.fields import (
    Count,
    Fields,
    Identity,
    Int32,
    LabelSelector,
    Quantities,
    amounts,
    equalities,
    label_selector,
)
from pipeline.watcher.pod_fields import Needs, PodAnnotations, PodSpec, RawToleration
from pipeline.watcher.pod_placement import tolerations
from pipeline.watcher.pods import read_shape


class WorkloadSpec(Fields):
    replicas: Count = 1


class RawWorkload(Fields):
    metadata: Identity
    spec: WorkloadSpec = msgspec.field(default_factory=WorkloadSpec)


def read_workload(kind: str, raw: RawWorkload) -> Workload:
    metadata = raw.metadata
    key = f"{metadata.namespace or 'default'}/{kind}/{metadata.name}"
    return Workload(key, metadata.uid, raw.spec.replicas, metadata.controller)


class TemplateMetadata(Fields):
    labels: dict[str, str] = {}
    annotations: PodAnnotations = msgspec.field(default_factory=PodAnnotations)


class PodTemplate(Fields):
    spec: PodSpec
    metadata: TemplateMetadata = msgspec.field(default_factory=TemplateMetadata)


class DaemonSetSpec(Fields):
    template: PodTemplate


class RawDaemonSet(Fields):
    metadata: Identity
    spec: DaemonSetSpec


def _tolerate(effect: str, *conditions: str) -> tuple[RawToleration, ...]:
    return tuple(RawToleration(key=f"node.kubernetes.io/{c}", operator="Exists", effect=effect) for c in conditions)


# The DaemonSet controller adds these to every pod that it makes.
_DAEMON_TOLERATIONS = _tolerate(names.NO_EXECUTE, "not-ready", "unreachable") + _tolerate(
    names.NO_SCHEDULE, "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"
)
_HOST_NETWORK_TOLERATIONS = _tolerate(names.NO_SCHEDULE, "network-unavailable")


def read_daemon_set(raw: RawDaemonSet) -> DaemonSet:
    metadata, spec = raw.spec.template.metadata, raw.spec.template.spec
    spec.tolerations += _DAEMON_TOLERATIONS + (_HOST_NETWORK_TOLERATIONS if spec.host_network else ())
    namespace, owner = raw.metadata.namespace or "default", f"DaemonSet/{raw.metadata.name}"
    template = read_shape(namespace, owner, metadata.labels, metadata.annotations, spec, field="spec.template.spec")
    running = [*spec.containers, *(each for each in spec.init_containers if each.restart_policy == "Always")]
    needs = [container.resources or Needs() for container in running]
    unset = {
        resource: sum(resource not in each.requests and resource not in each.limits for each in needs)
        for resource in sorted((names.CPU, names.MEMORY, names.STORAGE))
    }
    return DaemonSet(raw.metadata.key, template, tuple(x for x in unset.items() if x[1]), spec.runtime_class_name)


class BudgetMetadata(Identity):
    generation: int = 0


class BudgetSpec(Fields):
    selector: LabelSelector | None = None
    min_available: Count | str | None = None
    max_unavailable: Count | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class BudgetStatus(Fields):
    disruptions_allowed: Int32 | None = None
    current_healthy: Int32 = 0
    desired_healthy: Int32 = 0
    observed_generation: int | None = None


class RawDisruptionBudget(Fields):
    metadata: BudgetMetadata
    spec: BudgetSpec
    status: BudgetStatus = msgspec.field(default_factory=BudgetStatus)
    api_version: str = ""


def read_disruption_budget(raw: RawDisruptionBudget) -> DisruptionBudget:
    spec, status = raw.spec, raw.status
    selector = label_selector(spec.selector)
    if not selector and raw.api_version == "policy/v1beta1":
        selector = NOTHING  # the empty selector came to mean every pod only in v1
    allowed = status.disruptions_allowed
    if allowed is None:
        allowed = 0 if spec.max_unavailable in (0, "0", "0%") or spec.min_available == "100%" else 1
    elif status.observed_generation is not None and status.observed_generation < raw.metadata.generation:
        allowed = 0  # the Eviction API refuses until the status has caught up with the spec
    always = spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
    healthy, desired = status.current_healthy, status.desired_healthy
    return DisruptionBudget(raw.metadata.key, selector, max(0, allowed), always, healthy, desired)


class RawNamespace(Fields):
    metadata: Identity


def read_namespace(raw: RawNamespace) -> Namespace:
    return Namespace(raw.metadata.name, raw.metadata.labels | {names.NAMESPACE_NAME: raw.metadata.name})


class Limit(Fields):
    type: str = ""
    min: Quantities = {}
    max: Quantities = {}
    default: Quantities = {}
    default_request: Quantities = {}


class LimitRangeSpec(Fields):
    limits: tuple[Limit, ...] = ()


class RawLimitRange(Fields):
    metadata: Identity
    spec: LimitRangeSpec = msgspec.field(default_factory=LimitRangeSpec)


def read_limit_range(raw: RawLimitRange) -> LimitRange:
    defaults: Resources = {}
    for index, limit in enumerate(raw.spec.limits):
        if limit.type == "Container":
            # The API server fills defaultRequest from default, that from max, and what is left from min.
            defaults |= amounts(limit.min | limit.max | limit.default | limit.default_request, f"spec.limits[{index}]")
    return LimitRange(raw.metadata.key, defaults)


class Overhead(Fields):
    pod_fixed: Quantities = {}


class Scheduling(Fields):
    node_selector: dict[str, str] = {}
    tolerations: tuple[RawToleration, ...] = ()


class RawRuntimeClass(Fields):
    metadata: Identity
    overhead: Overhead = msgspec.field(default_factory=Overhead)
    scheduling: Scheduling = msgspec.field(default_factory=Scheduling)


def read_runtime_class(raw: RawRuntimeClass) -> RuntimeClass:
    overhead, scheduling = amounts(raw.overhead.pod_fixed, "overhead.podFixed"), raw.scheduling
    selector = equalities(scheduling.node_selector)
    return RuntimeClass(raw.metadata.name, overhead, selector, tolerations(scheduling.tolerations))
