"""Every Kubernetes kind that is read: where the API serves it, and what it becomes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import msgspec

from pipeline.model import names
from pipeline.model.control import Pause
from pipeline.model.events import Watched
from pipeline.watcher import node_classes, nodes, pod_fields, pods, pools, volumes, workloads
from pipeline.watcher.fields import Fields


@dataclass(frozen=True)
class Kind:
    name: str  # as Kubernetes calls it
    model: str  # one of WATCHED_KINDS
    group: str
    plural: str
    fields: type[Fields]
    read: Callable[[Any], Watched]
    namespaced: bool = False

    @cached_property
    def decode(self) -> Callable[[bytes | msgspec.Raw], Fields]:
        return msgspec.json.Decoder(self.fields).decode

    @property
    def resource(self) -> str:
        """As RBAC and kubectl name it."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def is_custom(self) -> bool:
        return self.model in ("NodePool", "NodeClaim", "NodeOverlay", "NodeClass")

    def key(self, namespace: str, name: str) -> str:
        if self.model in ("Workload", "NodeClass"):
            name = f"{self.name}/{name}"
        return f"{namespace or 'default'}/{name}" if self.namespaced else name

    def owns(self, key: str) -> bool:
        """Several kinds may share a model, and then the key tells them apart."""
        return self.model not in ("Workload", "NodeClass") or self.name in key.split("/")[:-1]


class RawPause(Fields):
    data: dict[str, str] = {}


def _read_pause(raw: RawPause) -> Pause:
    return Pause(PAUSE_KEY, raw.data.get("reason", ""))


def _workload(name: str, group: str) -> Kind:
    read = partial(workloads.read_workload, name)
    return Kind(name, "Workload", group, f"{name.lower()}s", workloads.RawWorkload, read, namespaced=True)


@lru_cache(maxsize=256)
def node_class_kind(name: str, group: str = "") -> Kind:
    plural = f"{name.lower()}es"
    if name == "EC2NodeClass":
        return Kind(name, "NodeClass", group, plural, node_classes.RawEc2NodeClass, node_classes.read_ec2_node_class)
    read = partial(node_classes.read_node_class, name)
    return Kind(name, "NodeClass", group, plural, node_classes.RawNodeClass, read)


PAUSE_KEY = f"{names.PAUSE_NAMESPACE}/{names.PAUSE_NAME}"
_KARPENTER, _STORAGE = "karpenter.sh", "storage.k8s.io"
# fmt: off
FIXED_KINDS = (
    Kind("Pod", "Pod", "", "pods", pod_fields.RawPod, pods.read_pod, namespaced=True),
    Kind("Node", "Node", "", "nodes", nodes.RawNode, nodes.read_node),
    Kind("NodeClaim", "NodeClaim", _KARPENTER, "nodeclaims", nodes.RawNodeClaim, nodes.read_node_claim),
    Kind("NodePool", "NodePool", _KARPENTER, "nodepools", pools.RawNodePool, pools.read_node_pool),
    Kind("NodeOverlay", "NodeOverlay", _KARPENTER, "nodeoverlays", pools.RawNodeOverlay, pools.read_node_overlay),
    _workload("ReplicaSet", "apps"),
    _workload("StatefulSet", "apps"),
    _workload("ReplicationController", ""),
    Kind("DaemonSet", "DaemonSet", "apps", "daemonsets",
         workloads.RawDaemonSet, workloads.read_daemon_set, namespaced=True),
    Kind("PodDisruptionBudget", "DisruptionBudget", "policy", "poddisruptionbudgets",
         workloads.RawDisruptionBudget, workloads.read_disruption_budget, namespaced=True),
    Kind("Namespace", "Namespace", "", "namespaces", workloads.RawNamespace, workloads.read_namespace),
    Kind("LimitRange", "LimitRange", "", "limitranges",
         workloads.RawLimitRange, workloads.read_limit_range, namespaced=True),
    Kind("RuntimeClass", "RuntimeClass", "node.k8s.io", "runtimeclasses",
         workloads.RawRuntimeClass, workloads.read_runtime_class),
    Kind("PersistentVolumeClaim", "VolumeClaim", "", "persistentvolumeclaims",
         volumes.RawVolumeClaim, volumes.read_volume_claim, namespaced=True),
    Kind("PersistentVolume", "Volume", "", "persistentvolumes", volumes.RawVolume, volumes.read_volume),
    Kind("StorageClass", "StorageClass", _STORAGE, "storageclasses",
         volumes.RawStorageClass, volumes.read_storage_class),
    Kind("CSINode", "AttachLimits", _STORAGE, "csinodes", volumes.RawCsiNode, volumes.read_attach_limits),
    Kind("ConfigMap", "Pause", "", "configmaps", RawPause, _read_pause, namespaced=True),
)
# fmt: on
_BY_NAME = {kind.name.lower(): kind for kind in FIXED_KINDS}


@lru_cache(maxsize=1024)
def kind_of(name: str, api_version: str = "") -> Kind | None:
    """None for a kind that we do not read, such as Longhorn's Node or HyperShift's NodePool."""
    group = api_version.rpartition("/")[0]
    if name.endswith("NodeClass"):
        return node_class_kind(name, group)
    kind = _BY_NAME.get(name.strip(" .").lower())  # passing over a hand-written `kind: pod` would empty its node
    # Without a group, a name can only be a slip for ours. DaemonSets and ReplicaSets once lived in "extensions".
    return kind if kind and group in ("", kind.group, "extensions") else None
