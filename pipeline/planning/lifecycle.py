"""Which nodes must go for a reason other than cost, and how hard that may be pressed."""

from collections import Counter
from collections.abc import Iterator

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import MINUTE, NEVER, Millis, Value
from pipeline.model.control import Notice, Unreadable
from pipeline.model.decisions import Reason
from pipeline.model.nodes import Condition, Node, NodeClaim
from pipeline.model.pools import NodeClass, NodePool
from pipeline.model.quantity import show_duration

# How long a condition may stay bad before the node is replaced.
TOLERATED: dict[str, Millis] = {
    "AcceleratedHardwareReady": 10 * MINUTE,
    **dict.fromkeys(("Ready", "StorageReady", "NetworkingReady", "KernelReady", "ContainerRuntimeReady"), 30 * MINUTE),
}
MOST_UNHEALTHY_PERCENT = 20  # beyond this the fault is probably not the nodes', and new ones would share it
HEAD_START: Millis = 5 * MINUTE  # a node with a fixed end is forced out this much earlier, to be replaced in time


class Retirement(Value, frozen=True):
    """A node that must go.

    One that is neither forced nor has a deadline is voluntary, under every guarantee. A deadline alone comes from
    a terminationGracePeriod: the node waits for its budget and its replacement, but no pod or PDB can hold it.
    """

    node: str
    reason: Reason
    message: str
    forced: bool = False
    deadline: Millis = NEVER  # when it goes, whatever is still on it


def is_ours(node: Node) -> bool:
    """Whether the ec2 provider launched this node or was told to adopt it."""
    return names.LAUNCH in node.marks or names.ADOPTED in node.marks


def retirements(state: State, now: Millis) -> list[Retirement]:
    """The most pressing reason of each node that has one, whether or not a decision is already removing it."""
    provider = state.settings.provider
    if provider == "karpenter":
        return []
    nodes = [node for node in state.all(Node).values() if node.pool and (provider == "simulated" or is_ours(node))]
    claims = {claim.provider_id: claim for claim in state.all(NodeClaim).values() if claim.provider_id}
    repairable, notices = _repairable_pools(nodes), state.all(Notice)
    unreadable = {key.removeprefix("NodePool/") for key in state.all(Unreadable)}
    drift, found = _Drift(state), []
    for node in nodes:
        claim = claims.get(node.provider_id)
        is_asked = node.deleted or node.provider_id in notices or (claim and claim.deleted)
        reasons = list(_asked_to_go(state, node, claim, now)) if is_asked else []
        if provider == "ec2" and (pool := node.pool) not in unreadable:
            reasons += _worn_out(state, node, claim, pool in repairable, now)
            if cause := drift.of(node):
                deadline = _after(now, _grace_period(state, node, claim))
                reasons.append(Retirement(node.key, "Drifted", cause, deadline=deadline))
        if reasons:
            found.append(min(reasons, key=lambda reason: (not reason.forced, reason.deadline if reason.forced else 0)))
    return sorted(found, key=lambda retirement: retirement.node)


def drift_of(pool: NodePool, node: Node) -> str:
    """Why this pool's requirements, labels or taints would not give this node, or the empty string."""
    if unmet := _unmet_requirement(pool, node):
        return unmet
    for key, value in sorted(pool.labels.items()):
        if node.labels.get(key) != value:
            return f"NodePool {pool.key} sets {key}={value}, and the node has {_shown_label(node, key)}"
    lacking = (
        f"NodePool {pool.key} sets the taint {t}, which the node lacks" for t in pool.taints if t not in node.taints
    )
    return next(lacking, "")


def _asked_to_go(state: State, node: Node, claim: NodeClaim | None, now: Millis) -> Iterator[Retirement]:
    if notice := state.all(Notice).get(node.provider_id):
        if notice.deadline and notice.deadline - now <= HEAD_START:
            yield Retirement(node.key, notice.reason, notice.message, True, notice.deadline)
        else:
            deadline = _after(now, _grace_period(state, node, claim))
            yield Retirement(node.key, notice.reason, notice.message, deadline=deadline)
    for machine in (node, claim):
        if machine and machine.deleted:
            deadline = _after(machine.deleted, _grace_period(state, node, claim))
            yield Retirement(node.key, "Deleted", f"{type(machine).__name__} {machine.key} was deleted", True, deadline)


def _worn_out(state: State, node: Node, claim: NodeClaim | None, repair: bool, now: Millis) -> Iterator[Retirement]:
    pool = state.all(NodePool).get(node.pool)
    if repair and node.problems and (fault := _lasting_fault(node, now)):
        message = f"{fault.type} has been {fault.status} for {show_duration(now - fault.since)}"
        yield Retirement(node.key, "Unhealthy", message, deadline=_after(now, _grace_period(state, node, claim)))

    born = claim.created if claim else node.created
    lifetime = claim.expire_after if claim else _marked(node, names.EXPIRE_AFTER, pool.expire_after if pool else NEVER)
    if born and (expiry := born + lifetime) <= now:
        deadline = _after(expiry, _grace_period(state, node, claim))
        message = f"it expired {show_duration(now - expiry)} ago, at the age of {show_duration(lifetime)}"
        yield Retirement(node.key, "Expired", message, deadline - now <= HEAD_START, deadline)


class _Drift:
    """Thousands of nodes differ in only a few ways that their pool cares about, so each way is judged once."""

    def __init__(self, state: State) -> None:
        self._state, self._pools = state, state.all(NodePool)
        named = {name: [each.key for each in pool.requirements] for name, pool in self._pools.items()}
        aliases = names.LABEL_ALIASES
        self._keys = {name: keys + [aliases[key] for key in keys if key in aliases] for name, keys in named.items()}
        self._causes: dict[tuple[str | None, ...], str] = {}

    def of(self, node: Node) -> str:
        pool, mark = node.pool, node.marks.get
        way = pool, mark(names.POOL_HASH), mark(names.CLASS_HASH), *map(node.labels.get, self._keys.get(pool, ()))
        if (cause := self._causes.get(way)) is None:
            cause = self._causes[way] = _drift(self._state, self._pools.get(pool), node)
        return cause


def _drift(state: State, pool: NodePool | None, node: Node) -> str:
    if pool is None or pool.deleting:
        return f"NodePool {node.pool} was deleted"
    if _differs(node, names.POOL_HASH, pool.template_hash):
        return f"the template of NodePool {pool.key} has changed"
    node_class = state.all(NodeClass).get(pool.node_class)
    if node_class and _differs(node, names.CLASS_HASH, node_class.spec_hash):
        return f"{node_class.key.replace('/', ' ')} has changed"
    # Labels and taints are covered by the hash. Editing them on one node by hand is no reason to replace it.
    return _unmet_requirement(pool, node)


def _differs(node: Node, mark: str, digest: str) -> bool:
    return bool(digest) and node.marks.get(mark, "") not in ("", digest)


def _unmet_requirement(pool: NodePool, node: Node) -> str:
    for requirement in pool.requirements:
        key = names.LABEL_ALIASES.get(requirement.key, requirement.key)
        if not requirement.accepts(node.labels.get(key) or node.labels.get(requirement.key)):
            return f"NodePool {pool.key} requires {requirement}, and the node has {_shown_label(node, key)}"
    return ""


def _shown_label(node: Node, key: str) -> str:
    return f"{key}={node.labels[key]}" if key in node.labels else "no such label"


def _repairable_pools(nodes: list[Node]) -> set[str]:
    sick = Counter(node.pool for node in nodes if node.problems and any(p.type in TOLERATED for p in node.problems))
    sizes = Counter(node.pool for node in nodes) if sick else Counter()
    return {pool for pool, count in sick.items() if count <= -(-sizes[pool] * MOST_UNHEALTHY_PERCENT // 100)}


def _lasting_fault(node: Node, now: Millis) -> Condition | None:
    return next((p for p in node.problems if p.since and now - p.since >= TOLERATED.get(p.type, NEVER)), None)


def _grace_period(state: State, node: Node, claim: NodeClaim | None) -> Millis:
    if claim:
        return claim.termination_grace_period
    pool = state.all(NodePool).get(node.pool)
    return _marked(node, names.GRACE_PERIOD, pool.termination_grace_period if pool else NEVER)


def _marked(node: Node, mark: str, default: Millis) -> Millis:
    """A node keeps the durations that it was launched with, so that editing a pool cannot end all its nodes at once."""
    written = node.marks.get(mark)
    if written is None:
        return default
    return int(written) if written.isascii() and written.isdigit() and len(written) < 19 else NEVER


def _after(start: Millis, duration: Millis) -> Millis:
    return min(NEVER, start + duration)
