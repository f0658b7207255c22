"""Reading pods. The costly part, the Shape, is worked out once for all the pods of a template."""

import contextlib
import re
import sys
from collections.abc import Mapping
from typing import Literal

import msgspec

from pipeline.model import names
from pipeline.model.base import NEVER, SECOND, Millis
from pipeline.model.pods import Placement, Pod, Shape
from pipeline.model.quantity import parse_duration
from pipeline.watcher.fields import millis
from pipeline.watcher.pod_fields import PodAnnotations, PodSpec, PodStatus, RawPod
from pipeline.watcher.pod_placement import read_placement
from pipeline.watcher.pod_requests import NO_RESIZE, Resize, effective_requests, written_units

_MOST_REMEMBERED = 50_000  # a watcher sees new templates for as long as it runs
_NO_ANNOTATIONS = PodAnnotations()
_INT32 = re.compile(r"-?[0-9]{1,10}")
_PHASES: dict[str, Literal["Pending", "Running", "Finished"]] = {
    "Pending": "Pending",
    "Running": "Running",
    "Unknown": "Running",
    "Succeeded": "Finished",
    "Failed": "Finished",
}

_fingerprint = msgspec.msgpack.Encoder().encode
_by_fingerprint: dict[bytes, Shape] = {}
_shapes: dict[Shape, Shape] = {}
_placements: dict[Placement, Placement] = {}


def read_pod(raw: RawPod) -> Pod:
    metadata, spec, status = raw.metadata, raw.spec, raw.status
    namespace, node = metadata.namespace or "default", sys.intern(spec.node_name)
    phase = _PHASES[status.phase or ("Running" if node else "Pending")]
    # A manifest has no conditions to go by: it stands for a working pod, or for one that wants a place.
    ready = phase == "Running" and not status.conditions
    unschedulable = not (status.phase or node or spec.scheduling_gates)
    infeasible, disruption = status.resize == "Infeasible", ""
    for condition in status.conditions:
        kind = condition.type
        if kind == "Ready":
            ready = condition.status == "True"
        elif kind == "PodScheduled":
            unschedulable = not node and condition.reason == "Unschedulable"
        elif kind == "PodResizePending":
            infeasible = condition.reason == "Infeasible"
        elif kind == "DisruptionTarget" and condition.status == "True":
            disruption = condition.reason
    claims = _claims(spec, namespace, metadata.name) if spec.volumes else ()
    annotations, cost = metadata.annotations or _NO_ANNOTATIONS, 0
    if annotations.deletion_cost:
        cost = int(annotations.deletion_cost) if _INT32.fullmatch(annotations.deletion_cost) else 0
        annotations.deletion_cost = ""
    owner = metadata.controller if annotations.mirror is None else f"Node/{node}"
    if node and spec.affinity and spec.affinity.node_affinity and owner.startswith("DaemonSet/"):
        spec.affinity.node_affinity.required = None  # it names this one node, and would give each daemon its own Shape

    spec.node_name, spec.volumes = "", ()
    resize = _resize(status, infeasible) if status.container_statuses or status.init_container_statuses else NO_RESIZE
    fingerprint = _fingerprint((namespace, owner, metadata.labels, annotations, spec, resize))
    shape = _by_fingerprint.get(fingerprint)
    if shape is None:
        shape = _by_fingerprint[fingerprint] = read_shape(namespace, owner, metadata.labels, annotations, spec, resize)
    return Pod(
        f"{namespace}/{metadata.name}",
        metadata.uid,
        shape,
        node,
        phase,
        ready,
        millis(metadata.creation_timestamp),
        millis(status.start_time),
        claims,
        metadata.deletion_timestamp is not None,
        unschedulable,
        status.nominated_node_name,
        cost,
        disruption,
        bool(spec.scheduling_gates) and not node,
    )


def read_shape(
    namespace: str,
    owner: str,
    labels: Mapping[str, str],
    annotations: PodAnnotations,
    spec: PodSpec,
    resize: Resize = NO_RESIZE,
    field: str = "spec",
) -> Shape:
    if max(len(_by_fingerprint), len(_shapes)) > _MOST_REMEMBERED:
        for remembered in (_by_fingerprint, _shapes, _placements):
            remembered.clear()
    placement = read_placement(spec, namespace, labels)
    shape = Shape(
        namespace=namespace,
        owner=owner,
        requests=effective_requests(spec, resize, field),
        labels=tuple(sorted(labels.items())),
        placement=_placements.setdefault(placement, placement),
        units=written_units(spec),
        priority=spec.priority,
        do_not_disrupt=_protection(annotations.do_not_disrupt),
        safe_to_evict=annotations.safe_to_evict not in ("false", False),
        scheduler=spec.scheduler_name or names.DEFAULT_SCHEDULER,
        has_resource_claims=bool(spec.resource_claims),
        grace_period=min(NEVER, max(0, spec.termination_grace_period_seconds) * SECOND),
    )
    return _shapes.setdefault(shape, shape)


def _resize(status: PodStatus, infeasible: bool) -> Resize:
    statuses = status.container_statuses + status.init_container_statuses
    return Resize({each.name: each for each in statuses if each.resources is not None}, infeasible)


def _claims(spec: PodSpec, namespace: str, pod: str) -> tuple[str, ...]:
    claims: dict[str, None] = {}
    for volume in spec.volumes:
        if volume.persistent_volume_claim:
            claims[f"{namespace}/{volume.persistent_volume_claim.claim_name}"] = None
        elif volume.ephemeral:
            claims[f"{namespace}/{pod}-{volume.name}"] = None
    return tuple(claims)


def _protection(written: str | bool) -> Millis:
    if written is True or written == "true":
        return NEVER
    if written:
        with contextlib.suppress(ValueError):  # as in Karpenter, anything but a duration protects nothing
            return min(NEVER, parse_duration(written))
    return 0
