"""Pods that must not be moved."""

from typing import NamedTuple

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import NEVER, Millis
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod, Shape
from pipeline.model.pools import NodePool
from pipeline.model.quantity import show_duration
from pipeline.model.selectors import Taint, tolerates
from pipeline.scheduling.volumes import mounts_of

_OUR_TAINT = Taint(names.DISRUPTED, names.NO_SCHEDULE)


class Pin(NamedTuple):
    reason: str
    blocker: str
    message: str


def owner_of(pod: Pod) -> str:
    """The object to name as a blocker, such as "ReplicaSet shop/web"."""
    kind, _, name = pod.shape.owner.partition("/")
    return f"{kind} {pod.shape.namespace}/{name}" if kind else f"Pod {pod.key}"


def may_be_pinned(shape: Shape) -> bool:
    """False only if no pod of this shape is pinned, volumes aside."""
    return bool(shape.do_not_disrupt) or shape.owner_kind == "Job" or _by_shape(shape) is not None


def pin_of(state: State, pod: Pod, now: Millis) -> Pin | None:
    if pod.phase == "Finished" or pod.terminating:
        return None
    found = _by_annotation(pod, now) or _by_shape(pod.shape)
    if not found and not pod.shape.stays_with_node:
        found = _by_volume(state, pod) or _by_job(state, pod)
    return Pin(found[0], owner_of(pod), f"pod {pod.key} {found[1]}") if found else None


def _by_annotation(pod: Pod, now: Millis) -> tuple[str, str] | None:
    protection = pod.shape.do_not_disrupt
    if protection == NEVER:
        return "DoNotDisrupt", f"is marked {names.DO_NOT_DISRUPT}"
    if protection and (not pod.started or now < pod.started + protection):
        return "DoNotDisrupt", f"is marked {names.DO_NOT_DISRUPT} for its first {show_duration(protection)}"
    return None


def _by_shape(shape: Shape) -> tuple[str, str] | None:
    if shape.stays_with_node:
        return None
    if not shape.owner:
        return "NoController", "has no controller to create it again"
    if not shape.safe_to_evict:
        return "NotSafeToEvict", 'is marked cluster-autoscaler.kubernetes.io/safe-to-evict: "false"'
    if tolerates(shape.placement.tolerations, _OUR_TAINT):
        return "ToleratesDisruption", f"tolerates {_OUR_TAINT}, so it could come straight back to this node"
    if shape.has_resource_claims:
        return "NotModelled", "has DRA resource claims, which Stowage cannot place"
    if shape.scheduler != names.DEFAULT_SCHEDULER:
        return "NotModelled", f"is placed by the scheduler {shape.scheduler}, whose rules Stowage does not know"
    return None


def _by_volume(state: State, pod: Pod) -> tuple[str, str] | None:
    for mount in mounts_of(state, pod):
        if mount.local:
            return "LocalVolume", f"has the data of its claim {mount.claim} on a local volume of this node"
        if mount.problem:
            return "UnknownVolume", f"has the claim {mount.claim}, which {mount.problem}"
    return None


def _by_job(state: State, pod: Pod) -> tuple[str, str] | None:
    if pod.shape.owner_kind != "Job":
        return None
    node = state.all(Node).get(pod.node)
    pool = state.all(NodePool).get(node.pool) if node else None
    if pool and pool.move_jobs:
        return None
    return "RunningJob", f"belongs to a Job and would lose its work; a pool can allow that with {names.MOVE_JOBS}"
