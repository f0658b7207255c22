"""What a round asks, what shards propose, and what the arbiter decides."""

from typing import Literal, TypeAlias

from pipeline.model.base import NEVER, Millis, Price, Resources, Value

Reason: TypeAlias = Literal[
    "Empty", "Underutilized", "Pending", "Replicas", "Drifted", "Expired", "Unhealthy", "Interrupted", "Deleted"
]
CONSOLIDATION: tuple[Reason, ...] = ("Empty", "Underutilized")


class Choice(Value, frozen=True):
    instance_type: str
    zone: str
    capacity_type: str
    price: Price


class Launch(Value, frozen=True):
    name: str  # a DNS label, unique for good. The Node or NodeClaim carries it in the annotation names.LAUNCH
    pool: str
    choices: tuple[Choice, ...]  # the planned offering first; each of the others would also hold the pods
    labels: dict[str, str]  # all that the planned offering is expected to carry, but for its hostname
    capacity: Resources  # expected of the planned offering
    allocatable: Resources
    requests: Resources  # the planned pods and the DaemonSets
    hugepages: Resources = {}  # bytes to reserve at boot, in a pool that sizes them on demand
    relaxed_min_values: dict[str, int] = {}
    overlaid_price: bool = False


class Move(Value, frozen=True):
    pod: str
    uid: str
    workload: str  # Shape.workload, by which its successor is known
    source: str  # empty for a pending pod
    to: str  # a node, or a launch's name


class Decision(Value, frozen=True):
    """Removes N nodes and launches M."""

    id: str  # valid as a label value, and unique for good
    round: int
    reason: Reason
    message: str
    remove: tuple[str, ...] = ()
    launch: tuple[Launch, ...] = ()
    moves: tuple[Move, ...] = ()  # in an order that the scheduler's filters accept, hardest first
    saving: Price = 0
    after: tuple[str, ...] = ()  # decisions that must succeed first; it is cancelled with any of them
    decided: Millis = 0
    expires: Millis = NEVER  # if it has not started by then
    forced: bool = False  # the nodes go whatever happens: it waits for no budget and is never rolled back
    deadline: Millis = NEVER  # from when pods are deleted rather than evicted
    pools: tuple[str, ...] = ()  # of each node in `remove`
    spare: bool = False  # its launch is to take only the pending pods that fit on no other node


class Verdict(Value, frozen=True):
    node: str
    action: Literal["empty", "delete", "replace", "keep"]  # what could be done with this node by itself
    reason: str  # one word, such as DoNotDisrupt or NoCheaperNode
    message: str
    blocker: str = ""  # the object in the way, such as "PodDisruptionBudget shop/web"
    saving: Price = 0  # what the action saves; for keep, the price of the room that goes unused


class Unplaced(Value, frozen=True):
    pod: str
    message: str


class PoolOutlook(Value, frozen=True):
    pool: str  # empty for nodes in no NodePool
    nodes: int
    cost: Price
    floor: Price  # its part of the cluster's lower bound
    target: Price  # what the linear program expects a repack to reach
    evictions: int  # that it expects the repack to take


class Share(Value, frozen=True):
    """One shard's part of a round's packing. Share n of k also owns every kth node's free room and 1/k of limits."""

    leaving: tuple[str, ...]  # in the order to try them
    budgets: dict[str, int]  # by pool


class RoundOpened(Value, frozen=True, tag=True):
    """The barrier, written to every partition. It holds all that a round takes from a clock or from floating point."""

    number: int
    time: Millis
    engine: int
    urgent: bool = False  # only pending pods and nodes that must go: the arbiter needs no shard
    prices: dict[str, int] = {}  # of each resource, in Price for 2**30 of its units
    shares: tuple[Share, ...] = ()
    outlook: tuple[PoolOutlook, ...] = ()


class Draft(Value, frozen=True):
    """A shard's proposed decision, in the row numbers of the snapshot that the proposal's digest names."""

    remove: tuple[int, ...]
    offers: tuple[int, ...]
    pods: tuple[int, ...]
    targets: tuple[int, ...]  # for each pod a node, or -1 - n for the nth offer
    fallback: bool = False  # found by judging one node alone; taken only when the repack has nothing left


class Proposal(Value, frozen=True):
    round: int
    shard: int
    digest: str
    verdicts: tuple[Verdict, ...] = ()
    drafts: tuple[Draft, ...] = ()


class Steering(Value, frozen=True):
    """The soft taints that should be on nodes now. A node that is draining soon also gets names.FILL_LAST."""

    draining_soon: tuple[str, ...] = ()
    fill_last: tuple[str, ...] = ()  # nodes and launches; the actuator lifts this taint where it wants pods to land
    until: Millis = 0

    def funnels(self, now: Millis) -> bool:
        return bool(self.fill_last) and now < self.until


class RoundClosed(Value, frozen=True, tag=True):
    """A round's result, written to the control partition. The fold takes it only as the successor of `previous`."""

    number: int
    previous: int
    time: Millis  # the round's own
    digest: str
    shards: tuple[int, ...] = ()  # whose proposals it took
    decisions: tuple[Decision, ...] = ()  # to carry out
    advice: tuple[Decision, ...] | None = None  # what it would do where it may not act; None: as before
    verdicts: tuple[Verdict, ...] = ()  # those whose action, reason or blocker changed
    unplaced: tuple[Unplaced, ...] | None = None  # None: as before
    steering: Steering | None = None  # None: as before
    judged: int = 0
    nodes: int = 0
    clashes: int = 0  # proposals that did not hold as drafted, repaired or not
    held: str = ""  # why nothing may be disrupted: an incomplete view, or a pause
    departed: tuple[str, ...] = ()  # nodes that had a verdict and are gone
