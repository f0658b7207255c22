"""The checks that wait for the end of a run: what is left at rest, and whether the log gives the same decisions."""

from random import Random

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.control import Pause, Shortage
from pipeline.model.decisions import RoundClosed, RoundOpened
from pipeline.model.events import encode
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from pipeline.planning.arbiter import arbitrate
from pipeline.planning.shard import evaluate_shard
from pipeline.planning.snapshot import Snapshot
from pipeline.simulation.checker import Checker
from pipeline.simulation.cloud import Cloud
from pipeline.simulation.transport import Log
from pipeline.simulation.world import is_live


def audit_rest(checker: Checker, cloud: Cloud, state: State) -> None:
    world, require = checker.world, checker.require
    folded = {(type(item), item.key): item for item in state.objects() if not isinstance(item, Shortage)}
    require(
        folded == {(type(item), item.key): item for item in world.objects()}, 8, "the fold differs from the cluster"
    )
    for machine in cloud.machines.values():
        node = world.all(Node).get(machine.key)
        require(names.LAUNCH not in machine.marks or (node and node.ready), 8, f"{machine.key} is an orphan")
        stranded = [str(taint) for taint in node.taints if taint.key.startswith("stowage.sh/")] if node else []
        require(not stranded, 12, f"{machine.key} is left with {', '.join(stranded)}")
    if checker.settings.mode == "act" and not world.all(Pause):
        explained = {entry.pod for entry in state.ledger.unplaced}
        for pod in world.all(Pod).values():
            require(
                pod.node or not is_live(pod) or pod.key in explained, 9, f"{pod.key} is pending, with no reason given"
            )


def audit_log(checker: Checker, log: Log, random: Random, idle_share: float = 0.1) -> None:
    """Decide again every round that decided something, and this share of the others."""
    recorded = {
        event.number: event
        for entry in log.read(0, 0)
        if entry.record
        for event in entry.record.events
        if isinstance(event, RoundClosed) and checker.rounds.get(event.number) == event.digest
    }
    for state, opened in log.fold_again(random):
        if not isinstance(opened, RoundOpened) or (closed := recorded.pop(opened.number, None)) is None:
            continue
        checker.require(state.digest() == closed.digest, 10, f"round {closed.number} folds to another state")
        if closed.decisions or closed.advice or random.random() < idle_share:
            snapshot = Snapshot(state, opened.time, closed.digest)
            again = arbitrate(snapshot, opened, [evaluate_shard(snapshot, opened, s) for s in reversed(closed.shards)])
            checker.require(encode(again) == encode(closed), 10, f"round {closed.number} is decided differently")
    checker.require(not recorded, 10, f"rounds {sorted(recorded)} have no barrier in the log")
