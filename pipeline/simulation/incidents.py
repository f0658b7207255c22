"""The faults that strike at a moment of their own, and the things that users do meanwhile."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pipeline.model import names
from pipeline.model.base import NEVER, SECOND, Millis
from pipeline.model.control import Notice, Pause
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from pipeline.simulation.world import is_live

if TYPE_CHECKING:
    from pipeline.simulation.run import Simulation


class Incidents:
    def __init__(self, simulation: "Simulation") -> None:
        self.simulation, self.world, self.random = simulation, simulation.world, simulation.faults.random
        self.handlers: dict[str, Callable[[], object]] = {
            "delayed-partition": self._delay_partition,
            "relist": lambda: simulation.watcher.relist(self._seconds(20)),
            "lost-records": lambda: setattr(simulation.watcher, "loses_next_record", True),
            "watcher-stall": lambda: self._silence_watcher(simulation.watcher.step),
            "watcher-crash": lambda: self._silence_watcher(lambda: simulation.watcher.restart(self._seconds(10))),
            "processor-crash": lambda: simulation.stowage.crash("processor", self._seconds(30)),
            "arbiter-crash": lambda: simulation.stowage.crash("arbiter", self._seconds(15)),
            "actuator-crash": lambda: simulation.stowage.crash("actuator", self._seconds(15)),
            "stale-arbiter": lambda: simulation.stowage.freeze_arbiter(self._seconds(20)),
            "spot-reclaim": self._reclaim,
            "scale": self._scale,
            "pin": self._pin,
            "pause": self._pause,
        }

    def strike(self, name: str) -> None:
        self.simulation.faults.note(name)
        self.handlers[name]()

    def _seconds(self, most: int) -> Millis:
        return self.random.randrange(most * SECOND)

    def _delay_partition(self) -> None:
        partition, delay = self.random.randrange(len(self.simulation.log.partitions)), self._seconds(45)
        if processes := self.simulation.stowage.processes:
            self.random.choice(processes).follower.delayed[partition] = self.world.now + delay
        self.world.after(delay, lambda: None)  # so that the run does not skip past its end

    def _silence_watcher(self, then: Callable[[], None]) -> None:
        watcher, delay = self.simulation.watcher, self._seconds(90)
        watcher.silent_until = max(watcher.silent_until, self.world.now + delay)
        self.world.after(delay, then)

    def _reclaim(self) -> None:
        nodes = [node for node in self.world.all(Node).values() if node.provider_id not in self.world.all(Notice)]
        if spot := [node for node in nodes if node.capacity_type == names.SPOT]:
            self.simulation.cloud.reclaim(self.random.choice(spot))

    def _replicas(self) -> list[Pod]:
        return [pod for pod in self.world.all(Pod).values() if pod.shape.owner_kind == "ReplicaSet" and is_live(pod)]

    def _scale(self) -> None:
        controllers, pods = self.simulation.controllers, self._replicas()
        if pods and self.random.random() < 0.5:
            shape = self.random.choice(pods).shape
            for _ in range(self.random.randint(1, 8)):
                controllers.add_replica(shape)
        else:
            for pod in self.random.sample(pods, len(pods) // 3):
                controllers.remove_replica(pod)

    def _pin(self) -> None:
        """Mark a pod do-not-disrupt, by preference one that a decision is about to move."""
        leaving = {node for decision in self.simulation.checker.in_flight() for node in decision.remove}
        if pods := [pod for pod in self._replicas() if pod.node in leaving] or self._replicas():
            pod = self.random.choice(pods)
            self.world.update(pod, shape=replace(pod.shape, do_not_disrupt=NEVER))

    def _pause(self) -> None:
        self.world.put(pause := Pause("pause", "an operator said so"))
        self.world.after(self._seconds(60), self.world.remove, pause)
