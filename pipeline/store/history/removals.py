"""Each node's life, and who ended it. Others do not announce a removal, so it is read from the traces they leave."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from pipeline.cluster.state import State
from pipeline.model.base import MINUTE, Millis, Price
from pipeline.model.control import Notice
from pipeline.model.nodes import Node, NodeClaim
from pipeline.store.history.changes import Changes
from pipeline.store.history.decisions import Followed
from pipeline.store.history.mirror import Interval
from pipeline.store.history.prices import quotes

LINGER: Millis = 15 * MINUTE  # for evidence that comes late, and for pods that outlive their node
QUICKEST_REPAIR: Millis = 10 * MINUTE  # Karpenter bears with a bad node for at least this long
TELLING_TAINTS = {
    "aws-node-termination-handler/spot-itn": ("cloud", "Interrupted"),
    "aws-node-termination-handler/scheduled-maintenance": ("cloud", "Interrupted"),
    "cloud.google.com/impending-node-termination": ("cloud", "Interrupted"),
    "node.cloudprovider.kubernetes.io/shutdown": ("cloud", "Lost"),
    "ToBeDeletedByClusterAutoscaler": ("cluster-autoscaler", "ScaleDown"),
}


class Blame(NamedTuple):
    certainty: int  # evidence that comes later replaces it only if it is more certain
    actor: str
    cause: str


class Life(msgspec.Struct):
    node: str
    uid: str
    pool: str
    instance_type: str
    zone: str
    capacity_type: str
    price: Price
    estimated: int
    created_at: Millis | None
    removed_at: Millis | None = None
    actor: str | None = None
    cause: str | None = None
    decision: str | None = None
    certainty: int = -1

    def blame(self, blame: Blame) -> None:
        if blame.certainty > self.certainty:
            self.certainty, self.actor, self.cause = blame


class Removals(msgspec.Struct):
    leaving: dict[str, Life] = {}  # by name: nodes that are being deleted, or went lately

    def advance(
        self,
        interval: Interval,
        state: State,
        followed: dict[str, Followed],
        changes: Changes,
    ) -> None:
        nodes = state.all(Node)
        removing = {name: one for _, one in sorted(followed.items()) for name in _doomed(one)}
        seen = sorted(nodes if interval.repriced else interval.touched & nodes.keys())
        before = {name: msgspec.structs.astuple(life) for name, life in self.leaving.items()}

        def life_of(node: Node) -> Life:
            if (known := self.leaving.get(node.key)) and known.uid == node.uid:
                return known
            kind = node.pool, node.instance_type, node.zone, node.capacity_type
            price, is_estimated = prices[node.key]
            return Life(node.key, node.uid, *kind, price, int(is_estimated), node.created or None)

        def note_leaving(node: Node, life: Life, time: Millis) -> None:
            self.leaving[node.key] = life
            life.blame(max(_evidence(node, interval.claim_of(node), interval.latest(Notice, node.provider_id), time)))

        prices = quotes(state, [node for _, node in interval.removed])
        for time, node in interval.removed:
            life = life_of(node)
            life.removed_at = time
            note_leaving(node, life, time)
            changes.put("nodes", (node.key, node.uid), life)
        prices = quotes(state, [nodes[name] for name in seen])
        for name in seen:
            node, claim = nodes[name], interval.claim_of(nodes[name])
            life = life_of(node)
            if node.deleted or (claim and claim.deleted):
                note_leaving(node, life, changes.time)
            elif self.leaving.get(name, life).removed_at:
                del self.leaving[name]  # a new node has the name
            changes.put("nodes", (name, node.uid), life)
        for name, life in self.leaving.items():
            if one := removing.get(name):
                _credit(life, one)
            if msgspec.structs.astuple(life) != before.get(name):
                changes.put("nodes", (name, life.uid), life)
        self.leaving = {
            name: life
            for name, life in self.leaving.items()
            if (life.removed_at + LINGER > changes.time if life.removed_at else name in nodes)
        }


def _doomed(one: Followed) -> Iterator[str]:
    """The nodes whose going is this decision's doing."""
    is_committed = one.decision.forced or one.outcome in ("terminating", "done")
    yield from (
        name for name in one.decision.remove if name in one.terminated or (is_committed and name not in one.spared)
    )
    if one.outcome in ("rolling-back", "failed", "cancelled"):
        yield from one.nodes.values()


def _credit(life: Life, one: Followed) -> None:
    reason = one.decision.reason if life.node in one.decision.remove else "RolledBack"
    if reason != "Deleted":  # there, Stowage only drains a node that someone else has deleted
        life.blame(Blame(3, "cloud" if reason == "Interrupted" else "stowage", reason))
    if life.actor == "stowage" or one.decision.forced:
        life.decision = one.decision.id


def _evidence(node: Node, claim: NodeClaim | None, notice: Notice | None, now: Millis) -> Iterator[Blame]:
    yield Blame(0, "other", "Deleted")
    if notice and notice.reason == "Interrupted":
        yield Blame(4, "cloud", "Interrupted")
    yield from (Blame(4, *TELLING_TAINTS[taint.key]) for taint in node.taints if taint.key in TELLING_TAINTS)
    if claim and claim.disruption_reason:
        yield Blame(4, "karpenter", claim.disruption_reason)
    # Deleting either of a node and its claim deletes the other. The one that went first shows whose act it was.
    if claim and claim.deleted and not 0 < node.deleted < claim.deleted:
        if claim.deleted >= claim.created + claim.expire_after:
            yield Blame(2, "karpenter", "Expired")
        elif any(problem.since + QUICKEST_REPAIR <= now for problem in node.problems):
            yield Blame(2, "karpenter", "Unhealthy")
        elif node.ready:
            yield Blame(1, "karpenter", "ClaimDeleted")
        else:
            yield Blame(1, "cloud", "Lost")
    elif not node.ready:
        yield Blame(1, "cloud", "Lost")
