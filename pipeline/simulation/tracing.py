"""A run told line by line, for finding out why it went as it did."""

from collections.abc import Callable

from pipeline.model.base import SECOND
from pipeline.model.decisions import RoundClosed
from pipeline.model.nodes import Node
from pipeline.model.outcomes import Outcome
from pipeline.model.pods import Pod
from pipeline.simulation.run import Simulation


def trace_to(simulation: Simulation, write: Callable[[str], object]) -> None:
    def say(line: str) -> None:
        write(f"{(simulation.world.now - simulation.started) / SECOND:8.1f} {line}")

    def logged(event: object) -> None:
        if isinstance(event, RoundClosed):
            for decision in event.decisions:
                launches = [f"{launch.name}={launch.choices[0].instance_type}" for launch in decision.launch]
                moves = ", ".join(f"{move.pod} to {move.to}" for move in decision.moves[:12])
                say(f"{decision.id} {decision.reason}: -{list(decision.remove)} +{launches} {moves}")
        elif isinstance(event, Outcome):
            say(repr(event))

    def node_changed(old: Node | None, new: Node | None) -> None:
        if new:
            say(f"node {new.key} ready={new.ready} {' '.join(map(str, new.taints))}")
        elif old:
            say(f"node {old.key} is gone")

    def pod_changed(old: Pod | None, new: Pod | None) -> None:
        if old and new and not old.node:
            say(f"pod {new.key} " + (f"is bound to {new.node}" if new.node else "is unschedulable"))

    simulation.faults.report = lambda name: say(f"fault {name}")
    simulation.log.listeners.append(logged)
    simulation.world.observe(Node, node_changed)
    simulation.world.observe(Pod, pod_changed)
