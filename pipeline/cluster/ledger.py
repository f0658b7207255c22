"""The part of the state that records our own decisions. Only the control partition writes to it."""

from collections.abc import Iterable

import msgspec

from pipeline.model.base import HOUR, MINUTE, Millis
from pipeline.model.control import Settings
from pipeline.model.decisions import CONSOLIDATION, Decision, RoundClosed, Steering, Unplaced
from pipeline.model.outcomes import (
    ENDED,
    Evicted,
    Evicting,
    Launched,
    Outcome,
    Phase,
    Progress,
    Requested,
    Spared,
    Terminated,
)

REPACK_GAP: Millis = 2 * MINUTE  # a repack is over once it has had no decision in flight for this long
RETRY_AFTER: Millis = 5 * MINUTE  # how long a node is left alone after its removal failed; doubled each time
MOST_DOUBLINGS = 8


class Flight(msgspec.Struct):
    """A decision that has not ended."""

    decision: Decision
    phase: Phase = "decided"
    since: Millis = 0  # when it reached that phase
    launched: dict[str, Launched] = {}  # by launch name
    evicted: dict[str, Millis] = {}  # by pod uid
    terminated: list[str] = []
    requests: dict[str, str] = {}  # by launch name
    evicting: dict[str, Millis] = {}  # by pod uid: the time of the last wave that held it
    message: str = ""  # why it reached that phase
    fault: bool = False  # whether its rollback is a failure
    spared: dict[str, Spared] = {}  # by node


class Ledger(msgspec.Struct):
    last_round: int = 0
    flights: dict[str, Flight] = {}  # by decision id
    ended: dict[str, tuple[Phase, Millis]] = {}  # decisions of the last hour, for those that wait on them
    steering: Steering = Steering()
    advice: tuple[Decision, ...] = ()
    unplaced: tuple[Unplaced, ...] = ()
    verdicts: dict[str, tuple[str, str, str]] = {}  # by node: the action, reason and blocker last published
    repack_active: Millis = 0  # when the current repack last decided or ended something; 0: there is none
    moving: set[str] = set()  # workloads that the current repack has moved
    resting_workloads: dict[str, Millis] = {}  # when the repack that moved each one ended
    filled_nodes: dict[str, Millis] = {}  # when a decision last sent pods to each node or launch
    failed_nodes: dict[str, tuple[Millis, str]] = {}  # when and why each node's removal last failed
    launches: list[tuple[Millis, int]] = []  # by consolidation, in the last hour
    evictions: list[tuple[Millis, str]] = []  # the time and node of each eviction of the last hour
    node_pools: dict[str, str] = {}  # the pool of each node in `evictions`, which may be gone by now
    # By node whose removal failed, and by workload that was evicted in vain: how often, and when last. Each time
    # doubles its wait, or a cause that the planner cannot see would cost a launch and evictions again and again.
    setbacks: dict[str, tuple[int, Millis]] = {}

    def close_round(self, result: RoundClosed) -> bool:
        """Take a round's result, unless another arbiter's has taken its place."""
        if result.previous != self.last_round:
            return False
        self.last_round = result.number
        for decision in result.decisions:
            self.flights[decision.id] = Flight(decision, since=result.time)
            self.node_pools.update(zip(decision.remove, decision.pools, strict=False))
            if decision.reason in CONSOLIDATION:
                self.repack_active = result.time
                self.launches.append((result.time, len(decision.launch)))
        self.verdicts.update((v.node, (v.action, v.reason, v.blocker)) for v in result.verdicts)
        for node in result.departed:
            self.verdicts.pop(node, None)
        self.advice = self.advice if result.advice is None else result.advice
        self.unplaced = self.unplaced if result.unplaced is None else result.unplaced
        self.steering = self.steering if result.steering is None else result.steering
        return True

    def record(self, outcome: Outcome, time: Millis) -> None:
        if (flight := self.flights.get(outcome.decision)) is None:
            return
        match outcome:
            case Requested():
                flight.requests.setdefault(outcome.launch, outcome.request)
            case Evicting():
                flight.evicting.update(dict.fromkeys(outcome.uids, outcome.time))
            case Spared():
                flight.spared.setdefault(outcome.node, outcome)
            case Launched():
                flight.launched[outcome.launch] = outcome
            case Evicted() if outcome.uid not in flight.evicted:
                flight.evicted[outcome.uid] = time
                self.evictions.append((time, outcome.node))
            case Terminated() if outcome.node not in flight.terminated:
                flight.terminated.append(outcome.node)
            case Progress() if outcome.phase in ENDED:
                self._end(flight, outcome, time)
            case Progress() if outcome.phase != flight.phase:
                flight.phase, flight.since = outcome.phase, time
                flight.message, flight.fault = outcome.message, outcome.fault

    def _end(self, flight: Flight, end: Progress, time: Millis) -> None:
        decision = flight.decision
        del self.flights[decision.id]
        self.ended[decision.id] = end.phase, time
        if end.phase == "failed":
            self.failed_nodes.update((node, (time, end.message)) for node in decision.remove)
            self._set_back(decision.remove, time)
        if end.phase == "done":
            self.filled_nodes.update((move.to, time) for move in decision.moves)
            self.filled_nodes.update((launch.name, time) for launch in decision.launch if decision.remove)
        if decision.reason in CONSOLIDATION:
            self.repack_active = max(self.repack_active, time)
            self.moving |= (moved := {move.workload for move in decision.moves if move.uid in flight.evicted})
            if end.phase != "done":
                self._set_back(moved, time)

    def _set_back(self, keys: Iterable[str], time: Millis) -> None:
        self.setbacks.update([(key, (self.setbacks.get(key, (0, 0))[0] + 1, time)) for key in keys])

    def wait_of(self, key: str, first: Millis) -> Millis:
        return first << min(self.setbacks.get(key, (1, 0))[0] - 1, MOST_DOUBLINGS)

    def expire(self, now: Millis, settings: Settings) -> None:
        # The actuator reports an expiry itself. This is for when there is no actuator, long after one could start.
        for flight in list(self.flights.values()):
            if flight.phase == "decided" and flight.decision.expires + MINUTE < now:
                self._end(flight, Progress(flight.decision.id, "cancelled"), now)
        is_busy = any(flight.decision.reason in CONSOLIDATION for flight in self.flights.values())
        if self.repack_active and not is_busy and now - self.repack_active > REPACK_GAP:
            self.resting_workloads.update(dict.fromkeys(self.moving, self.repack_active))
            self.repack_active, self.moving = 0, set()
        resting = self.resting_workloads.items()
        self.resting_workloads = {key: at for key, at in resting if at + self.wait_of(key, settings.rest) > now}
        self.filled_nodes = {node: at for node, at in self.filled_nodes.items() if at + settings.rest > now}
        self.failed_nodes = {
            n: end for n, end in self.failed_nodes.items() if end[0] + self.wait_of(n, RETRY_AFTER) > now
        }
        longest, setbacks = max(settings.rest, RETRY_AFTER), self.setbacks.items()
        self.setbacks = {key: each for key, each in setbacks if each[1] + self.wait_of(key, longest) + HOUR > now}
        self.ended = {key: end for key, end in self.ended.items() if end[1] + HOUR > now}
        self.launches = [entry for entry in self.launches if entry[0] + HOUR > now]
        self.evictions = [entry for entry in self.evictions if entry[0] + HOUR > now]
        wanted = {node for _, node in self.evictions}.union(*(f.decision.remove for f in self.flights.values()))
        self.node_pools = {node: pool for node, pool in self.node_pools.items() if node in wanted}
