"""The machines that count: nodes, and the launches and claims that will soon be nodes."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import MINUTE, Millis
from pipeline.model.decisions import Launch
from pipeline.model.nodes import Node, NodeClaim
from pipeline.model.pools import NodePool

BOOT_TIME: Millis = 15 * MINUTE  # after this, a machine that has not come up no longer counts as room
_BOOT_TAINTS = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "karpenter.sh/unregistered",
    "readiness.k8s.io/",
)


class Host(NamedTuple):
    node: Node  # while it boots, as it is expected to become
    status: Literal["ready", "booting", "down", "leaving"]
    claim: NodeClaim | None = None
    launch: str = ""
    exists: bool = True  # as a Node object


def hosts_of(state: State, now: Millis) -> list[Host]:
    nodes, flights = state.all(Node), state.ledger.flights.values()
    claims = dict(sorted(state.all(NodeClaim).items()))
    claim_of = {claim.provider_id: claim for claim in claims.values() if claim.provider_id}
    launches = {
        launch.name: launch for flight in flights if flight.phase != "rolling-back" for launch in flight.decision.launch
    }
    launch_of = {each.provider_id: name for f in flights for name, each in f.launched.items() if each.provider_id}
    leaving = {name for flight in flights for name in flight.decision.remove}

    hosts = []
    for _, node in sorted(nodes.items()):
        claim = claim_of.get(node.provider_id)
        name = node.marks.get(names.LAUNCH) or launch_of.get(node.provider_id, "")
        if claim:
            claims.pop(claim.key, None)
            name = name or claim.marks.get(names.LAUNCH, "")
        launch, pool = launches.pop(name, None), state.all(NodePool).get(node.pool)
        if node.key in leaving or _is_going(node, claim):
            hosts.append(Host(node, "leaving", claim, name))
        elif launch and not _has_joined(node, launch, pool):
            expected = expected_node(state, launch, node.key)
            hosts.append(Host(replace(expected, labels=expected.labels | node.labels), "booting", claim, name))
        elif claim and not claim.initialized and not launch and now - claim.created < BOOT_TIME:
            hosts.append(Host(_claimed_node(claim, node.key), "booting", claim, name))
        else:
            hosts.append(Host(node, "ready" if node.ready else "down", claim, name))
    for claim in claims.values():
        is_coming = not claim.deleted and not claim.initialized and now - claim.created < BOOT_TIME
        if is_coming and claim.marks.get(names.LAUNCH) not in launches:
            hosts.append(Host(_claimed_node(claim, f"NodeClaim {claim.key}"), "booting", claim, exists=False))
    for name, launch in sorted(launches.items()):
        hosts.append(Host(expected_node(state, launch, name), "booting", launch=name, exists=False))
    return hosts


def expected_node(state: State, launch: Launch, name: str) -> Node:
    pool = state.all(NodePool).get(launch.pool)
    marks = {names.LAUNCH: launch.name} | ({names.HUGEPAGES: "true"} if launch.hugepages else {})
    labels = launch.labels | {names.HOSTNAME: name}
    return Node(
        name, "", labels, launch.allocatable, launch.capacity, pool.taints if pool else (), marks=marks, ready=False
    )


def _claimed_node(claim: NodeClaim, name: str) -> Node:
    labels = claim.labels | {names.REGISTERED: "true", names.INITIALIZED: "true"}
    return Node(name, "", labels, claim.allocatable, claim.capacity, claim.taints, ready=False)


def _is_going(node: Node, claim: NodeClaim | None) -> bool:
    if node.deleted or (claim and (claim.deleted or claim.disruption_reason)):
        return True
    return any(taint.key in (names.KARPENTER_DISRUPTED, names.DISRUPTED) for taint in node.taints)


def _has_joined(node: Node, launch: Launch, pool: NodePool | None) -> bool:
    startup = {taint.key for taint in pool.startup_taints} if pool else set()
    is_tainted = any(taint.key.startswith(_BOOT_TAINTS) or taint.key in startup for taint in node.taints)
    return node.ready and not is_tainted and all(node.allocatable.get(name) for name in launch.requests)
