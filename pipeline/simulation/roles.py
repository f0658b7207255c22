"""Hosts the production pacer, shards, arbiter and actuator, in processes that can crash and freeze."""

from collections import defaultdict
from collections.abc import Iterable

from pipeline.actuator.machine import Actuator
from pipeline.cluster.state import State
from pipeline.model.base import SECOND, Millis
from pipeline.model.decisions import Proposal, RoundOpened
from pipeline.model.events import CONTROL_PARTITION, Event, partition_of
from pipeline.planning.arbiter import arbitrate
from pipeline.planning.rounds import open_round, urgent_work
from pipeline.planning.shard import evaluate_shard
from pipeline.planning.snapshot import Snapshot
from pipeline.processors.pacing import Kind, Pacer
from pipeline.simulation.api import ApiServer, Calls
from pipeline.simulation.cloud import Cloud
from pipeline.simulation.transport import Follower
from pipeline.simulation.watcher import Watcher

ROLES = "processor", "arbiter", "actuator"
_ROUNDS_PER_EPOCH = 1_000_000
_CHECKPOINT_EVERY = 7  # rounds, in a run where something may crash


class Stowage:
    """The processes, and what they share."""

    def __init__(self, watcher: Watcher, api: ApiServer, cloud: Cloud, round_interval: Millis) -> None:
        self.round_interval = round_interval  # the least between full rounds, on top of what the pacer asks
        self.watcher, self.api, self.cloud = watcher, api, cloud
        self.world, self.log, self.faults, self.checker = api.world, watcher.log, api.faults, api.checker
        self.calls = Calls(self.world, self.faults)
        self.proposals: defaultdict[int, dict[int, Proposal]] = defaultdict(dict)  # by round and shard
        self.epochs = dict.fromkeys(ROLES, -1)
        self.snapshots: dict[tuple[str, Millis], Snapshot] = {}  # the latest, by digest and time
        self.reports = 0  # of the actuators
        groups = [ROLES] if len(self.log.partitions) == 1 else [(role,) for role in ROLES]
        self.processes = [Process(self, roles) for roles in groups]

    @property
    def state(self) -> State:
        follower = Follower(self.log, self.faults)
        for _ in follower.advance():
            pass
        return follower.state

    def step(self) -> bool:
        """Let each process work. True if one of them has something under way that should not be kept waiting."""
        calls = self.calls.made
        for process in self.processes:
            process.begin()
        for process in self.processes:
            process.fold()
        for process in self.processes:
            process.finish()
        return calls != self.calls.made or any(p.arbiter and p.arbiter.opened for p in self.processes)

    def crash(self, role: str, outage: Millis) -> None:
        if process := self._holder(role):
            self.stop(process, outage)

    def stop(self, process: "Process", outage: Millis) -> None:
        process.is_running = False
        self.processes = [other for other in self.processes if other is not process]
        if not process.is_stale:
            self.world.after(outage, lambda: self.processes.append(Process(self, process.roles)))

    def freeze_arbiter(self, pause: Millis) -> None:
        """Freeze it in its next round, past its lease. It wakes beside its successor, and goes on for a while."""
        if (process := self._holder("arbiter")) and process.arbiter:
            process.arbiter.freezes_for = pause

    def thaw(self, process: "Process") -> None:
        process.is_running, process.is_stale, process.actuator = True, True, None
        self.processes.append(process)
        self.world.after(10 * SECOND, self.stop, process, 0)

    def _holder(self, role: str) -> "Process | None":
        return next((process for process in self.processes if role in process.roles and not process.is_stale), None)


class Process:
    def __init__(self, stowage: Stowage, roles: tuple[str, ...]) -> None:
        self.stowage, self.roles = stowage, roles
        self.is_running, self.is_stale = True, False
        self.follower = Follower(stowage.log, stowage.faults)
        self.epochs = {role: stowage.epochs[role] + 1 for role in roles}
        stowage.epochs |= self.epochs
        for role in roles:
            if role != "processor":
                self.append(role, range(len(stowage.log.partitions)), [])
        # Until it has folded its own announcement, an actuator may not have seen all that its predecessor did.
        self._announced = [len(stored) for stored in stowage.log.partitions]
        self.arbiter = Arbiter(self) if "arbiter" in roles else None
        self.actuator = Actuator(stowage.api, stowage.cloud, stowage.calls) if "actuator" in roles else None

    def append(self, role: str, partitions: Iterable[int], events: list[Event]) -> None:
        for partition in partitions:
            self.stowage.log.append(partition, role, self.epochs[role], events)

    def begin(self) -> None:
        self.fold()
        if self.arbiter and self.is_running:
            self.arbiter.open()

    def fold(self) -> None:
        stowage, state = self.stowage, self.follower.state
        for opened in self.follower.advance() if self.is_running else ():
            if not isinstance(opened, RoundOpened):
                continue
            is_ours = self.arbiter is not None and self.arbiter.opened == opened
            is_work = "processor" in self.roles and not opened.urgent and opened.number in stowage.proposals
            if is_ours or is_work:
                key = state.digest(), opened.time
                if key not in stowage.snapshots:
                    stowage.snapshots = {key: Snapshot(state, opened.time, key[0])}
                snapshot = stowage.snapshots[key]
                if self.arbiter and is_ours:
                    self.arbiter.reach_barrier(snapshot)
                for shard in range(state.settings.shards if is_work else 0):
                    if not stowage.faults.strikes("lost-shard"):
                        stowage.proposals[opened.number][shard] = evaluate_shard(snapshot, opened, shard)

    def finish(self) -> None:
        if self.arbiter and self.is_running:
            self.arbiter.close()
            self.fold()
        if self.actuator and self._may_act():
            stowage, batches = self.stowage, defaultdict[int, list[Event]](list)
            for event in self.actuator.tick(self.follower.state, stowage.world.now):
                batches[partition_of(event, len(stowage.log.partitions))].append(event)
                stowage.reports += 1
            for partition, events in batches.items():
                if not stowage.faults.strikes("lost-append"):
                    self.append("actuator", [partition], events)

    def _may_act(self) -> bool:
        offsets = self.follower.state.offsets
        return self.is_running and all(offset >= end for offset, end in zip(offsets, self._announced, strict=True))


class Arbiter:
    def __init__(self, process: Process) -> None:
        self.process, self.stowage, self.pacer = process, process.stowage, Pacer()
        self.opened: RoundOpened | None = None
        self.freezes_for: Millis | None = None
        self._barrier: Snapshot | None = None
        self._first = self._number = process.epochs["arbiter"] * _ROUNDS_PER_EPOCH
        self._rested_at: Millis = 0
        self._closed_at = 0  # the offset on the control partition that must be folded before the next round
        self._urgent: tuple[int, frozenset[str]] = -1, frozenset()

    def open(self) -> None:
        stowage, state, now = self.stowage, self.process.follower.state, self.stowage.world.now
        is_complete = not state.incompleteness(now)
        if is_complete and state.changes != self._urgent[0]:
            self._urgent = state.changes, urgent_work(state, now)
        self.pacer.see(now, state.changes, self._urgent[1], is_complete, len(state.ledger.flights))
        # A term's first round needs no shard, and releases whatever waits at a predecessor's torn barrier.
        kind: Kind | None = "urgent" if self._number == self._first else self.pacer.due(now)
        if self.opened or not kind or state.offsets[CONTROL_PARTITION] < self._closed_at:
            return
        if kind == "full":
            if now < self._rested_at:
                return
            self._rested_at = now + stowage.round_interval
        self._number += 1
        self.pacer.open(now, kind)
        self.opened = open_round(Snapshot(state, now), self._number, kind == "urgent", with_outlook=False)
        stowage.proposals[self._number] = {}
        stowage.checker.barriers[self._number] = stowage.watcher.barrier()
        partitions = len(stowage.log.partitions)
        if stowage.faults.strikes("torn-barrier"):
            partitions = stowage.faults.random.randint(1, partitions)
            stowage.stop(self.process, 2 * SECOND)
        self.process.append("arbiter", range(partitions), [self.opened])

    def reach_barrier(self, snapshot: Snapshot) -> None:
        self._barrier = snapshot
        if self.stowage.faults.duration and self._number % _CHECKPOINT_EVERY == 0:
            self.stowage.log.checkpoint = self.process.follower.state.checkpoint()

    def close(self) -> None:
        stowage, state, now = self.stowage, self.process.follower.state, self.stowage.world.now
        if self.opened is None or self._barrier is None:
            return
        if self.freezes_for is not None:
            stowage.stop(self.process, 10 * SECOND)
            stowage.world.after(5 * SECOND + self.freezes_for, stowage.thaw, self.process)
            self.freezes_for = None
            return
        snapshot, proposals = self._barrier, list(stowage.proposals[self._number].values())
        missing = 0 if self.opened.urgent else state.settings.shards - len(proposals)
        if self.pacer.may_close(now, missing):
            is_agreed = all(proposal.digest == snapshot.digest for proposal in proposals)
            stowage.checker.require(is_agreed, 10, f"two folds differ at the barrier of round {self._number}")
            self.process.append("arbiter", [CONTROL_PARTITION], [arbitrate(snapshot, self.opened, proposals)])
            self.pacer.close(now, missing)
            del stowage.proposals[self._number]
            self.opened, self._barrier, self._closed_at = None, None, len(stowage.log.partitions[CONTROL_PARTITION])
