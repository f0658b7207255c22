"""One run: the world, Stowage and the checker, stepped in virtual time until the cluster is at rest."""

from collections.abc import Iterable, Iterator
from random import Random

from pipeline.model.base import HOUR, MINUTE, NEVER, SECOND, Millis, Object
from pipeline.model.control import Pause, Settings
from pipeline.model.events import AnyObject
from pipeline.model.pods import Pod
from pipeline.simulation.api import ApiServer
from pipeline.simulation.audit import audit_log, audit_rest
from pipeline.simulation.checker import Checker, ViolationError
from pipeline.simulation.cloud import Cloud
from pipeline.simulation.controllers import Controllers
from pipeline.simulation.faults import Faults
from pipeline.simulation.incidents import Incidents
from pipeline.simulation.roles import Stowage
from pipeline.simulation.scheduler import Scheduler
from pipeline.simulation.transport import Log
from pipeline.simulation.watcher import Watcher
from pipeline.simulation.world import World

STEP: Millis = 200
# While nothing changes the steps grow, up to these.
LONGEST_STEP_IN_FLIGHT: Millis = 15 * SECOND
LONGEST_STEP: Millis = 20 * MINUTE
LONGEST_FLIGHT: Millis = 30 * MINUTE


class Simulation:
    """With one partition, Stowage is one process. With more, each role has a process and a fold of its own."""

    def __init__(
        self,
        objects: Iterable[AnyObject],
        now: Millis,
        settings: Settings,
        seed: int = 1,
        faults: Faults | None = None,
        partitions: int = 1,
        round_interval: Millis = 0,
    ) -> None:
        self.random = Random(seed)
        self.faults = faults = faults or Faults()
        self.world = world = World([*objects, settings], now)
        self.scheduler = Scheduler(world, self.random)
        self.controllers = Controllers(world, faults)
        self.checker = checker = Checker(world, self.controllers, settings)
        self.api = ApiServer(world, faults, self.controllers, checker)
        self.cloud = Cloud(world, faults, checker)
        self.log = Log(world, partitions)
        self.log.listeners.append(checker.logged)
        self.watcher = Watcher(world, self.log, checker)
        self.stowage = Stowage(self.watcher, self.api, self.cloud, round_interval)
        self.started = self.last_change = now
        self.waits: list[Millis] = []  # of each pod that was pending, until it was bound or deleted
        self.pending = dict.fromkeys((pod.uid for pod in world.pods_on[""].values()), now)  # since when
        world.observe(Object, self._changed)
        world.observe(Pod, self._time_waits)
        incidents = Incidents(self)
        for time, name in faults.incidents:
            world.after(time, incidents.strike, name)
        if faults.duration:
            world.after(faults.duration, faults.stop)

    def steps(self, quiet: Millis, limit: Millis = 4 * HOUR, step: Millis = STEP) -> Iterator[Millis]:
        """Yields the time since the start after each step, until nothing has happened for `quiet`."""
        world, checker = self.world, self.checker
        while True:
            before = len(checker.decisions), len(checker.ends), self.stowage.reports
            self.watcher.step()
            is_waiting = self.stowage.step()
            if checker.violations:
                raise checker.violations[0]
            if before != (len(checker.decisions), len(checker.ends), self.stowage.reports):
                self.last_change = world.now
            yield world.now - self.started
            is_flying = len(checker.decisions) > len(checker.ends)
            if not (is_flying or is_waiting) and world.next_timer == NEVER and world.now - self.last_change >= quiet:
                return
            if is_flying and world.now - (oldest := checker.in_flight()[0]).decided > LONGEST_FLIGHT:
                raise ViolationError(9, f"decision {oldest.id} does not end: {oldest.message}")
            if world.now - self.started > limit:
                raise ViolationError(12, f"there is no rest after {limit // MINUTE} min")
            idle = world.now - self.last_change
            stride = min(max(step, 3 * idle), LONGEST_STEP_IN_FLIGHT if is_flying else LONGEST_STEP)
            until = world.now + (step if is_waiting else stride)
            world.run_until(max(world.now + step, min(until, world.next_timer)))

    def run(self, quiet: Millis, limit: Millis = 4 * HOUR, step: Millis = STEP) -> None:
        for _ in self.steps(quiet, limit, step):
            pass

    def resume(self) -> None:
        for pause in list(self.world.all(Pause).values()):
            self.world.remove(pause)

    def audit(self) -> None:
        """Check the cluster at rest, and the whole log."""
        self.watcher.step()
        self.stowage.step()
        audit_rest(self.checker, self.cloud, self.stowage.state)
        audit_log(self.checker, self.log, self.random)
        if self.checker.violations:
            raise self.checker.violations[0]

    def _changed(self, old: Object | None, new: Object | None) -> None:
        self.last_change = self.world.now

    def _time_waits(self, old: Pod | None, new: Pod | None) -> None:
        if new and not new.node:
            self.pending.setdefault(new.uid, self.world.now)
        elif old and old.uid in self.pending:
            self.waits.append(self.world.now - self.pending.pop(old.uid))
