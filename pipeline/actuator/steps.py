"""The calls that cannot be undone. Each runs in the executor, and looks at the live API once more before it acts."""

from typing import Literal, NamedTuple

from pipeline.actuator.marks import disrupted
from pipeline.actuator.view import is_live, is_tenant
from pipeline.model.base import NEVER, Millis
from pipeline.model.decisions import Decision
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from pipeline.model.ports import Cluster, Instance, Provider


class Order(NamedTuple):
    pod: Pod  # as it was when it was judged
    grace: Millis | None = None  # set: delete it rather than evict it


class Answer(NamedTuple):
    result: Literal["evicted", "gone", "refused", "changed", "unknown"]
    message: str = ""


def inspect(cluster: Cluster, nodes: list[str]) -> list[tuple[Node, list[Pod]]]:
    """The nodes that a launch is to replace, as they are now."""
    return [(node, cluster.pods_on(name)) for name in nodes if (node := cluster.node(name))]


def evict(cluster: Cluster, decision: Decision, node: str, orders: list[Order]) -> dict[str, Answer]:
    """Evict one node's part of a wave, and answer for each pod by uid."""
    answers: dict[str, Answer] = {}
    for pod, grace in orders:
        try:
            if not answers and not decision.forced and cluster.is_paused():
                return {order.pod.uid: Answer("changed", "Stowage is paused") for order in orders}
            answers[pod.uid] = _evict_one(cluster, decision, node, pod, grace)
        except Exception as error:  # the pods before it are gone, and must be accounted for
            untried = {order.pod.uid: Answer("changed") for order in orders}
            return untried | answers | {pod.uid: Answer("unknown", f"evicting pod {pod.key} failed: {error}")}
    return answers


def _evict_one(cluster: Cluster, decision: Decision, node: str, pod: Pod, grace: Millis | None) -> Answer:
    # For each pod, since `stowage pause` untaints, and so does an actuator that took over while this one was frozen.
    if not decision.forced and (objection := _objection(decision, cluster.node(node))):
        return Answer("changed", objection)
    live = cluster.pod(pod.key)
    if live is None or live.uid != pod.uid or not is_live(live):
        return Answer("gone")
    if grace is not None:
        cluster.delete(pod, grace)
        return Answer("evicted")
    if live.shape != pod.shape or live.ready != pod.ready:
        return Answer("changed", f"pod {pod.key} has changed")
    result = cluster.evict(pod)
    return Answer(result, f"the API server refuses to evict pod {pod.key}" if result == "refused" else "")


def _objection(decision: Decision, node: Node | None) -> str:
    if node is None or disrupted(decision.id) not in node.taints:
        return "the node has lost its taint"
    if node.do_not_disrupt and decision.deadline == NEVER:
        return "the node is marked do-not-disrupt"
    return ""


def terminate(
    cluster: Cluster, provider: Provider, decision: Decision, node: Node, claim: str, ignored: frozenset[str] | None
) -> str:
    """End a node, or say why not. `ignored` are the uids of the pods that may go down with it; None: all may."""
    live = cluster.node(node.key)
    if live is not None and live.uid != node.uid:
        return "another node has taken its name"
    if live is not None and ignored is not None:
        if not decision.forced and not live.deleted and (objection := _objection(decision, live)):
            return objection
        for pod in cluster.pods_on(node.key):
            if is_tenant(pod) and pod.uid not in ignored:
                return f"pod {pod.key} has landed on it"
    provider.terminate(Instance(node.provider_id, node.key, claim))
    return ""


def discard(cluster: Cluster, provider: Provider, instance: Instance) -> bool:
    """End a machine that never became usable, unless pods have come to run on it after all."""
    if instance.node and any(map(is_tenant, cluster.pods_on(instance.node))):
        return False
    provider.terminate(instance)
    return True
