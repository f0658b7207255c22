"""What a Node is given when it joins: its labels, marks, taints and finalizer."""

from pipeline.model import names
from pipeline.model.catalog import InstanceType
from pipeline.model.nodes import Node
from pipeline.model.pools import NodePool
from pipeline.model.ports import Json
from pipeline.providers.ec2.catalog import LABEL_PREFIX
from pipeline.providers.ec2.instances import MARKS, POOL_TAG, Described
from pipeline.providers.ec2.userdata import UNREGISTERED

_CLASS_LABEL = "karpenter.k8s.aws/ec2nodeclass"
_ZONE_ID = "topology.k8s.aws/zone-id"
_NOT_THE_POOLS = {
    names.ARCH, names.ZONE, names.INSTANCE_TYPE, names.CAPACITY_TYPE, names.HOSTNAME, names.REGISTERED,
    names.INITIALIZED, _ZONE_ID, *names.LABEL_ALIASES,
}  # fmt: skip


def pool_labels(pool: NodePool, planned: dict[str, str]) -> dict[str, str]:
    """The labels that a launch's node has whichever of its offerings EC2 picks."""
    kept = {
        key: value for key, value in planned.items() if key not in _NOT_THE_POOLS and not key.startswith(LABEL_PREFIX)
    }
    return kept | pool.labels | {names.POOL: pool.key, _CLASS_LABEL: pool.node_class.partition("/")[2]}


def is_initializing(node: Node, pool: NodePool | None) -> bool:
    """Whether the node is now fit for pods and is not yet labelled so."""
    if names.INITIALIZED in node.labels or names.REGISTERED not in node.labels or not node.ready:
        return False
    awaited = {(taint.key, taint.effect) for taint in pool.startup_taints} if pool else set()
    return not any((taint.key, taint.effect) in awaited for taint in node.taints)


def registration(
    node: Json,
    instance: Described,
    pool: NodePool | None,
    annotations: dict[str, str],
    kind: InstanceType | None,
    planned: dict[str, str],
) -> Json:
    """A merge patch that holds only while the Node is as it was read. `annotations` are the pool template's."""
    metadata, taints = node["metadata"], node["spec"].get("taints", [])
    finalizers = metadata.get("finalizers", [])
    if names.FINALIZER not in finalizers and not metadata.get("deletionTimestamp"):
        finalizers = [*finalizers, names.FINALIZER]
    marks = {key: instance.tags[key] for key in MARKS if key in instance.tags}
    changes = {"resourceVersion": metadata["resourceVersion"], "finalizers": finalizers, "annotations": marks}
    if names.REGISTERED in metadata.get("labels", {}):
        return {"metadata": changes}  # adopted, or released and taken back: it is running pods as it is

    labels = (pool_labels(pool, planned) if pool else {}) | (kind.labels if kind else {})
    labels |= {
        names.POOL: instance.tags[POOL_TAG],
        names.INSTANCE_TYPE: instance.instance_type,
        names.ZONE: instance.zone,
        names.CAPACITY_TYPE: instance.capacity_type,
        names.REGISTERED: "true",
    }
    if instance.zone_id:
        labels[_ZONE_ID] = instance.zone_id
    taints = [taint for taint in taints if taint["key"] != UNREGISTERED.key]
    # Under the Custom family the kubelet may not have registered them. Startup taints may be gone for good reason.
    present = {(taint["key"], taint["effect"]) for taint in taints}
    lacking = [taint for taint in (pool.taints if pool else ()) if (taint.key, taint.effect) not in present]
    taints += [{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in lacking]
    return {"metadata": changes | {"labels": labels, "annotations": annotations | marks}, "spec": {"taints": taints}}
