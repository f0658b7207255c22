"""The result of planning round after round, as the commands and reports show it."""

from pipeline.model.base import Price, Resources, Value
from pipeline.model.decisions import Decision, Unplaced, Verdict


class NodeLoad(Value, frozen=True):
    name: str
    pool: str  # empty for a node in no NodePool
    instance_type: str
    price: Price
    estimated: bool
    allocatable: Resources  # cpu and memory
    requested: Resources


class Blocker(Value, frozen=True):
    name: str  # Verdict.blocker
    reason: str
    nodes: int
    held: Price  # an estimate: the price of the unused room on the nodes that it keeps


class Plan(Value, frozen=True):
    pods: int
    before: tuple[NodeLoad, ...]
    after: tuple[NodeLoad, ...]
    floor: Price
    decisions: tuple[Decision, ...]
    verdicts: tuple[Verdict, ...]  # for every node as it was read, each judged alone
    kept: tuple[Verdict, ...]  # for every node that was read and stays
    unschedulable: tuple[Unplaced, ...]
    blockers: tuple[Blocker, ...]  # the dearest first
    notes: tuple[str, ...]  # what was assumed or estimated, what could not be read, and whether the input looks partial
    clashes: int
    seconds: dict[str, float]  # sweep, shards and arbiter, by the caller's clock


class Explanation(Value, frozen=True):
    subject: str  # "node/NAME" or "pod/NAMESPACE/NAME"
    summary: str
    details: tuple[str, ...] = ()
    missing_hugepages: Resources = {}  # set when they are all that a pod lacks
    hugepages_pool: str = ""  # the pool and the cheapest type that would then hold it
    hugepages_instance_type: str = ""


class Changes(Value, frozen=True):
    """What changed NodePools, node classes or overlays would do, against the same cluster without them."""

    cost_without: Price  # at the end of the plan
    cost_with: Price  # the same, once the drifted nodes are replaced
    drifted: dict[str, str]  # why, by node
    unplaced: tuple[Unplaced, ...]  # pods that have or would get a place only without the change
    newly_placed: tuple[str, ...]
