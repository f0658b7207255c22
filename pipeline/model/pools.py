"""NodePools, node classes and overlays."""

from typing import Literal

from pipeline.model.base import HOUR, NEVER, Millis, Object, Price, Resources, Value
from pipeline.model.selectors import Selector, Taint


class Budget(Value, frozen=True):
    nodes: str  # a count or a percentage, as written; one that cannot be read allows nothing
    reasons: tuple[str, ...] = ()  # empty: all
    schedule: str = ""
    duration: Millis = 0


class NodePool(Object, frozen=True):
    uid: str = ""
    requirements: Selector = ()
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    node_class: str = ""  # the key of its NodeClass: "Kind/name", or "/name" where v1beta1 leaves the kind out
    node_class_group: str = ""
    weight: int = 0
    limits: Resources = {}
    replicas: int | None = None  # set: a static pool
    policy: Literal["WhenEmptyOrUnderutilized", "WhenEmpty", "Balanced"] = "WhenEmptyOrUnderutilized"
    consolidate_after: Millis = 0  # Karpenter's own field; NEVER for "Never"
    budgets: tuple[Budget, ...] = (Budget("10%"),)
    expire_after: Millis = 720 * HOUR
    termination_grace_period: Millis = NEVER
    deleting: bool = False
    template_hash: str = ""  # our own digest of everything in the template but its requirements
    stowage_consolidate_after: Millis | None = None  # the annotations, read
    eviction_price: Price | None = None
    evictions_per_hour: int | None = None
    hugepage_percent: dict[str, int] = {}  # such as {"hugepages-2Mi": 50}
    move_jobs: bool = False  # the annotation names.MOVE_JOBS is "true"

    @property
    def opted_in(self) -> bool:
        """Whether Karpenter's consolidation is off here and ours is asked for."""
        return self.consolidate_after == NEVER and self.stowage_consolidate_after is not None

    @property
    def quiet_time(self) -> Millis:
        """How long a node's pods must be left alone before it may be consolidated."""
        ours = self.stowage_consolidate_after
        return ours if self.opted_in and ours is not None else self.consolidate_after


class Reservation(Value, frozen=True):
    id: str
    instance_type: str
    zone: str
    available: int


class NodeClass(Object, frozen=True):
    """A node class of any provider, keyed "Kind/name". Only an EC2NodeClass fills in more than `ready`."""

    ready: bool = True  # False only if its Ready condition says so
    zones: tuple[str, ...] = ()  # of its resolved subnets
    ami_family: str = ""  # AL2023, Bottlerocket and so on, also when given by an alias
    disk: int = 0  # bytes on the volume that backs ephemeral storage; 0: the family's default
    raid0: bool = False  # instanceStorePolicy
    max_pods: int = 0
    pods_per_core: int = 0
    kube_reserved: Resources = {}
    system_reserved: Resources = {}
    eviction_hard: dict[str, str] = {}  # memory.available and nodefs.available: a quantity or a percentage
    reservations: tuple[Reservation, ...] = ()
    spec_hash: str = ""  # our own digest of the fields whose change drifts a node
    architectures: tuple[str, ...] = ()  # that its resolved images can boot; empty: any
    problem: str = ""  # the message on its Ready condition, when that is False


class NodeOverlay(Object, frozen=True):
    requirements: Selector = ()
    weight: int = 0
    price: Price | None = None
    price_change: Price = 0  # priceAdjustment as an amount
    price_change_ppm: int = 0  # priceAdjustment as millionths of the price
    capacity: Resources = {}
