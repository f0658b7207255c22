"""Chooses each wave of evictions across all draining nodes, stores it, and carries it out."""

from collections import Counter
from dataclasses import dataclass, field

from pipeline.actuator import steps
from pipeline.actuator.context import Context
from pipeline.actuator.funnel import Funnel
from pipeline.actuator.room import Room
from pipeline.actuator.successors import Departure, Successors
from pipeline.actuator.waves import Candidate, Passage, Rank, next_wave
from pipeline.cluster.ledger import Flight
from pipeline.model.base import SECOND, Millis
from pipeline.model.outcomes import Evicted, Evicting
from pipeline.model.pods import Pod, Workload
from pipeline.model.ports import Announcement

MOST_PER_CALL = 8  # one node's evictions follow each other, and the first is not reported before the last
LONGEST_BACKOFF: Millis = 8 * SECOND
UNSURE_FOR: Millis = 5 * SECOND  # an eviction that got no answer counts as made until the fold would have shown it


@dataclass
class Wave:
    """One node's part of a wave."""

    intent: Evicting
    orders: list[steps.Order]


@dataclass
class Setback:
    message: str
    until: Millis
    count: int
    is_unsure: bool


@dataclass
class Holds:
    """What kept pods from leaving in this tick, by node."""

    no_room: dict[str, Pod] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    turned: dict[str, Millis] = field(default_factory=dict)  # when what holds a pod there last let another one go


class Evictions:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.successors, self.funnel = Successors(context), Funnel(context.view)
        self.gone: set[str] = set()  # uids that we have evicted or are evicting
        self._waves: dict[tuple[str, str], Wave] = {}  # by decision and node
        self._evicted: dict[str, Evicted] = {}  # by uid, until the fold has them
        self._setbacks: dict[str, Setback] = {}  # by uid
        self._turns: dict[str, Millis] = {}  # by gate
        self._resumed: set[str] = set()
        self._standing_back: dict[str, Pod] = {}  # by uid, until a sibling has gone

    def busy(self) -> set[str]:
        """The decisions with an eviction that is under way or not yet stored."""
        return {decision for decision, _ in self._waves} | {evicted.decision for evicted in self._evicted.values()}

    def last_refusal(self, pods: list[Pod]) -> str:
        return next(filter(None, (self._setbacks[pod.uid].message for pod in pods if pod.uid in self._setbacks)), "")

    def follow(self, draining: set[tuple[str, str]]) -> None:
        """Carry out the waves that are stored, if their decision and node are still draining, and take the answers."""
        context, flights = self._context, self._context.state.ledger.flights
        for key, wave in list(self._waves.items()):
            self._follow(key, wave, key in draining)
        for uid, evicted in list(self._evicted.items()):
            if evicted.decision in flights and uid not in flights[evicted.decision].evicted:
                context.say(evicted)
            else:
                del self._evicted[uid]
        self._setbacks = {uid: s for uid, s in self._setbacks.items() if s.until + context.patience.stall > context.now}
        self._turns = {gate: at for gate, at in self._turns.items() if at + context.patience.stall > context.now}
        sending = {order.pod.uid for wave in self._waves.values() for order in wave.orders}
        self.gone = sending.union(
            self._evicted,
            (uid for uid, setback in self._setbacks.items() if setback.is_unsure and setback.until > context.now),
            *(flight.evicted for flight in flights.values()),
        )
        self.successors.begin(self.gone)
        self._resumed &= flights.keys()
        for flight in flights.values():
            self._resume(flight, sending)

    def _follow(self, key: tuple[str, str], wave: Wave, may_start: bool) -> None:
        context, (decision, node) = self._context, key
        flight, call_key = context.state.ledger.flights.get(decision), (decision, "evict", node)
        call = context.calls.find(call_key)
        if call is None and flight and may_start:
            if any(flight.evicting.get(uid) != wave.intent.time for uid in wave.intent.uids):
                context.say(wave.intent)
                if context.now - wave.intent.time < context.patience.marks:
                    return
            elif context.now - wave.intent.time < context.patience.marks:  # else it was judged too long ago
                call = context.calls.run(call_key, steps.evict, context.cluster, flight.decision, node, wave.orders)
        if call and call.future:
            return
        for order in wave.orders:
            unsent = steps.Answer("changed", "its eviction could not be stored")
            self._take(flight, order.pod, call.value[order.pod.uid] if call and call.value else unsent)
        context.calls.drop(call_key)
        del self._waves[key]

    def _take(self, flight: Flight | None, pod: Pod, answer: steps.Answer) -> None:
        context, before = self._context, self._setbacks.get(pod.uid)
        if flight and answer.result == "evicted":
            self._evicted[pod.uid] = Evicted(flight.decision.id, pod.key, pod.uid, pod.node)
            self._turns[self.successors.gate_of(pod)] = context.now
            self._standing_back = {uid: each for uid, each in self._standing_back.items() if each.shape != pod.shape}
            self._announce(flight, pod)
            return
        count, is_unsure = before.count + 1 if before else 0, answer.result in ("unknown", "gone")
        longest = SECOND if flight and flight.decision.forced else LONGEST_BACKOFF  # its machine will not wait
        wait = UNSURE_FOR if is_unsure else min(longest, 250 << min(count, 8))
        self._setbacks[pod.uid] = Setback(answer.message, context.now + wait, count, is_unsure)
        if not is_unsure:
            self.successors.retract(context.view.family_of(pod.shape.workload), pod.uid)

    def _announce(self, flight: Flight, pod: Pod) -> None:
        cluster, decision = self._context.cluster, flight.decision
        why = f"from node {pod.node} ({decision.reason}): {decision.message}"
        cluster.announce(Announcement("Pod", pod.key, pod.uid, "Evicted", f"Evicted {why}"))
        if owner := self._context.state.all(Workload).get(pod.shape.workload):
            namespace, kind, name = owner.key.split("/", 2)
            message = f"Evicted pod {pod.key} {why}"
            cluster.announce(Announcement(kind, f"{namespace}/{name}", owner.uid, "PodEvicted", message))

    def _resume(self, flight: Flight, sending: set[str]) -> None:
        """Pick up the evictions that an earlier actuator made, or that got no answer, and were never recorded."""
        context, decision = self._context, flight.decision
        is_new = decision.id not in self._resumed
        self._resumed.add(decision.id)
        if not is_new and flight.evicting.keys() <= flight.evicted.keys():
            return
        for move in decision.moves:
            if move.uid not in flight.evicting or move.uid in sending:
                continue
            pod = context.state.all(Pod).get(move.pod)
            has_left = move.uid in flight.evicted or pod is None or pod.uid != move.uid or pod.terminating
            if has_left and move.uid not in flight.evicted:
                self._evicted[move.uid] = Evicted(decision.id, move.pod, move.uid, move.source)
            family = context.view.family_of(move.workload)
            track = self.successors.tracks.get(family)
            if has_left and (is_new or move.uid not in flight.evicted) and not (track and move.uid in track.departures):
                self.successors.note(family, move.uid, Departure(decision.id, move.source, flight.evicting[move.uid]))

    def choose(self, candidates: list[Candidate], leaving: set[str], may_evict: bool) -> Holds:
        """Start the next wave. Without `may_evict`, only pods whose nodes go whatever happens are taken."""
        context, holds = self._context, Holds()
        room = Room(context.view, leaving, self.gone, candidates)
        landing, held_back = self._hold_room(room), []
        present = {each.pod.uid for each in candidates if each.grace is None}
        self._standing_back = {uid: pod for uid, pod in self._standing_back.items() if uid in present}
        candidates = [each for each in candidates if each.pod.uid not in self._standing_back]
        under_way = Counter(self.successors.gate_of(o.pod) for wave in self._waves.values() for o in wave.orders)
        free: list[Candidate] = []
        wave: list[Passage] = []
        # Pods of a stored wave keep their turn, so that a successor of this actuator picks the same ones.
        for candidate in sorted(candidates, key=lambda c: (c.pod.uid not in c.flight.evicting, not c.for_launch)):
            pod, is_forced = candidate.pod, candidate.flight.decision.forced or candidate.grace is not None
            setback = self._setbacks.get(pod.uid)
            is_resting = setback is not None and setback.until > context.now
            reason = "" if is_resting or is_forced else self.successors.take_turn(pod, under_way)
            is_fresh = not setback and context.timers.age("candidate", pod.uid) < context.patience.turn
            if is_resting or reason:
                if reason:
                    holds.reasons[pod.node] = reason
                turned = self._turns.get(self.successors.gate_of(pod), 0)
                holds.turned[pod.node] = max(turned, holds.turned.get(pod.node, 0))
                held_back += [candidate.rank] if is_fresh else []
            elif is_forced:
                wave.append(Passage(candidate, ""))
            else:
                free.append(candidate)
        if context.state.ledger.steering.funnels(context.now):
            if may_evict and not landing:
                wave += self.funnel.next_wave(free, lambda some: _with_room(some, room, holds))
            for each in free:  # to wait for its wave while others go is not to be stuck
                holds.turned[each.pod.node] = max(self._turns.values(), default=0)
        elif may_evict:
            wave += _hardest_with_room(free, landing + held_back, room, holds)
        self._let_siblings_try(holds, candidates)
        self._start(wave)
        return holds

    def _let_siblings_try(self, holds: Holds, candidates: list[Candidate]) -> None:
        """Under an uneven spread, a replica may have a place only once another has moved."""
        for node, pod in list(holds.no_room.items()):
            siblings = (each for each in candidates if each.pod.node == node and each.pod.shape == pod.shape)
            if pod.shape.placement.spreads and any(each.pod != pod for each in siblings):
                self._standing_back[pod.uid] = pod
                del holds.no_room[node]

    def _hold_room(self, room: Room) -> list[Rank]:
        """Returns the pods that were just evicted, and whose successors are not bound yet."""
        context, landing = self._context, []
        for family in self.successors.tracks:
            for departure in self.successors.unbound(family):
                if departure.pod and departure.rank and context.now - departure.time < context.patience.successor:
                    room.hold(departure.target, departure.pod.shape)
                    if context.now - departure.time < context.patience.turn:
                        landing.append(departure.rank)
        return landing

    def _start(self, wave: list[Passage]) -> None:
        context = self._context
        orders: dict[tuple[str, str], list[steps.Order]] = {}
        for candidate, target in wave:
            pod = candidate.pod
            key = candidate.flight.decision.id, pod.node
            if key not in self._waves and len(orders.setdefault(key, [])) < MOST_PER_CALL:
                orders[key].append(steps.Order(pod, candidate.grace))
                departure = Departure(*key, context.now, pod, candidate.rank, target)
                self.successors.note(context.view.family_of(pod.shape.workload), pod.uid, departure)
        for key, each in orders.items():
            intent = Evicting(key[0], tuple(order.pod.uid for order in each), context.now)
            self._waves[key] = Wave(intent, each)
            context.say(intent)


def _hardest_with_room(free: list[Candidate], awaited: list[Rank], room: Room, holds: Holds) -> list[Passage]:
    while wave := next_wave(free, awaited):
        if placed := _with_room(wave, room, holds):
            return placed
        free = [each for each in free if each.pod.node not in holds.no_room]
    return []


def _with_room(candidates: list[Candidate], room: Room, holds: Holds) -> list[Passage]:
    """A node with a pod that has nowhere to go loses no more pods, and stalls no other node."""
    placed = []
    for candidate in candidates:
        pod = candidate.pod
        if pod.node in holds.no_room:
            continue
        if target := room.find(pod, candidate.target):
            room.hold(target, pod.shape)
            placed.append(Passage(candidate, target))
        else:
            holds.no_room[pod.node] = pod
    return [each for each in placed if each.candidate.pod.node not in holds.no_room]
