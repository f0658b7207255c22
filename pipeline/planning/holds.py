"""Room that is spoken for by decisions in flight."""

from collections import defaultdict
from collections.abc import Iterable

from pipeline.cluster.state import State
from pipeline.model.decisions import Move
from pipeline.model.pods import Pod


def is_waiting(pod: Pod) -> bool:
    return not (pod.node or pod.gated or pod.terminating or pod.phase == "Finished" or pod.shape.stays_with_node)


def held_moves(state: State, waiting: Iterable[Pod]) -> dict[str, Move]:
    """The move in flight that each pod is still to make, by pod key.

    An evicted pod comes back under a new name, so its move passes to a waiting pod of the same workload.
    """
    pods = state.all(Pod)
    held: dict[str, Move] = {}
    orphaned: dict[str, list[Move]] = defaultdict(list)
    for _, flight in sorted(state.ledger.flights.items()):
        for move in flight.decision.moves:
            pod = pods.get(move.pod)
            if pod and pod.uid == move.uid and pod.node == move.source and not is_replaced(pod):
                if flight.phase != "rolling-back":
                    held[pod.key] = move
                if move.uid in flight.evicted or move.uid in flight.evicting:
                    orphaned[move.workload].append(move)  # its successor may show before its own end does
            elif move.source:
                orphaned[move.workload].append(move)
    for pod in waiting:
        if pod.key not in held and orphaned.get(pod.shape.workload):
            held[pod.key] = orphaned[pod.shape.workload].pop()
    return held


def is_replaced(pod: Pod) -> bool:
    """Whether its controller has already made its successor. A StatefulSet waits until the pod is gone."""
    return pod.phase == "Finished" or (pod.terminating and pod.shape.owner_kind != "StatefulSet")
