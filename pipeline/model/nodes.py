"""Machines, and the claims that stand for them."""

from pipeline.model import names
from pipeline.model.base import NEVER, Millis, Object, Resources, Value
from pipeline.model.selectors import Taint


class Condition(Value, frozen=True):
    """A node condition in its bad state, such as Ready=False or StorageReady=False."""

    type: str
    status: str
    since: Millis


class Machine(Object, frozen=True):
    """What a Node and a NodeClaim have in common."""

    uid: str = ""
    labels: dict[str, str] = {}
    allocatable: Resources = {}
    capacity: Resources = {}
    taints: tuple[Taint, ...] = ()  # on a Node, spec.unschedulable is written as its taint
    provider_id: str = ""
    created: Millis = 0
    deleted: Millis = 0  # its deletionTimestamp, or 0
    marks: dict[str, str] = {}  # annotations under stowage.sh/, and Karpenter's template hashes

    @property
    def pool(self) -> str:
        return self.labels.get(names.POOL, "")

    @property
    def instance_type(self) -> str:
        return self.labels.get(names.INSTANCE_TYPE) or self.labels.get("beta.kubernetes.io/instance-type", "")

    @property
    def zone(self) -> str:
        return self.labels.get(names.ZONE) or self.labels.get("failure-domain.beta.kubernetes.io/zone", "")

    @property
    def capacity_type(self) -> str:
        labels = self.labels
        is_spot = (
            labels.get("eks.amazonaws.com/capacityType") == "SPOT"
            or labels.get("cloud.google.com/gke-spot") == "true"
            or labels.get("kubernetes.azure.com/scalesetpriority") == "spot"
        )
        return labels.get(names.CAPACITY_TYPE) or (names.SPOT if is_spot else names.ON_DEMAND)


class Node(Machine, frozen=True):
    ready: bool = True
    do_not_disrupt: bool = False
    problems: tuple[Condition, ...] = ()


class NodeClaim(Machine, frozen=True):
    node: str = ""
    initialized: bool = False
    last_pod_event: Millis = 0  # status.lastPodEventTime, or when it was initialized
    expire_after: Millis = NEVER
    termination_grace_period: Millis = NEVER
    startup_taints: tuple[Taint, ...] = ()
    drifted: str = ""  # the reason on Karpenter's Drifted condition
    disruption_reason: str = ""  # the reason on Karpenter's DisruptionReason condition
