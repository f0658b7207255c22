"""Storage, as far as it ties a pod to some nodes."""

from pipeline.model.base import Object
from pipeline.model.selectors import Selector


class VolumeClaim(Object, frozen=True):
    volume: str = ""  # empty until it is bound
    storage_class: str = ""
    unusable: str = ""  # "being deleted" or "lost"
    selected_node: str = ""  # the node that the scheduler chose while the volume is provisioned
    ephemeral: bool = False  # owned by its pod, so a successor gets a new volume


class Volume(Object, frozen=True):
    driver: str = ""  # the CSI driver, also for in-tree kinds that migrated to one
    node_terms: tuple[Selector, ...] = ()  # any one will do; legacy zone labels are written as terms too
    local: bool = False  # local or hostPath: its data is on one node


class StorageClass(Object, frozen=True):
    driver: str = ""
    waits_for_consumer: bool = False
    node_terms: tuple[Selector, ...] = ()  # allowedTopologies


class AttachLimits(Object, frozen=True):
    """A CSINode."""

    by_driver: dict[str, int] = {}
