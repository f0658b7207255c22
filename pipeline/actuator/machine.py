"""The actuator: a state machine for each decision in flight, all stepped by one `tick`.

    decided -> tainting -> launching -> draining -> terminating -> done
                  `------------`-----------`-> rolling-back -> failed or cancelled

Its durable state is the ledger. It asks for a phase, a request or a wave to be stored, and acts only once it sees that
in the fold, which is the fence: the records of a superseded actuator never show. All else that it remembers can be
lost. Every call is idempotent, so after a crash the current phase is simply done again.
"""

from collections import Counter
from concurrent.futures import Executor

from pipeline.actuator import steps
from pipeline.actuator.breaker import Breaker
from pipeline.actuator.context import Context
from pipeline.actuator.drains import Drains
from pipeline.actuator.launches import Launches
from pipeline.actuator.marks import Marks, disrupted
from pipeline.actuator.orphans import Orphans
from pipeline.actuator.patience import Patience
from pipeline.cluster.ledger import Flight
from pipeline.cluster.state import State
from pipeline.model.base import SECOND, Millis
from pipeline.model.control import Notice, Pause, Shortage
from pipeline.model.decisions import CONSOLIDATION, Decision
from pipeline.model.nodes import Node, NodeClaim
from pipeline.model.outcomes import Outcome, Phase, Terminated
from pipeline.model.pods import Pod
from pipeline.model.pools import NodePool
from pipeline.model.ports import Cluster, Provider
from pipeline.planning.authority import why_not_acted_on
from pipeline.planning.budgets import allowed_disruptions
from pipeline.planning.lifecycle import retirements

HEAD_START: Millis = 60 * SECOND  # a forced drain begins this long before its deadline, replaced or not


class Actuator:
    def __init__(
        self, cluster: Cluster, provider: Provider, executor: Executor, patience: Patience | None = None
    ) -> None:
        self._context = context = Context(cluster, provider, executor, patience or Patience())
        self._marks, self._launches, self._orphans = Marks(context), Launches(context), Orphans(context)
        self._drains = Drains(context, self._launches)
        self._breaker = Breaker(context, self._drains.evictions.successors)
        self._is_opening = False  # pods planned for a node that has just opened are about to be evicted

    def tick(self, state: State, now: Millis) -> list[Outcome | Shortage]:
        """Take every step that can be taken now, and return what must be stored. The fold must stand still."""
        if state.settings.mode != "act" or self._context.is_unchanged(state, now):
            return []
        context, evictions = self._context, self._drains.evictions
        context.begin(state, now)
        flights = list(state.ledger.flights.values())
        if flights or evictions.successors.tracks:
            context.view.refresh(state)
        self._launches.forget_ended()
        blindness = state.incompleteness(now)
        pause = next((f"paused: {p.reason}" if p.reason else "paused" for p in state.all(Pause).values()), "")
        is_lost = bool(blindness) and context.timers.age("blind") > context.patience.blind
        self._stop_where_told(flights, pause or (blindness if is_lost else ""))

        draining = [flight for flight in flights if self._is_draining(flight) and not blindness]
        evictions.follow({(flight.decision.id, node) for flight in draining for node in context.leavers(flight)})
        alarm = "" if blindness else self._breaker.check()
        leaving = self._leaving(flights)
        steered = {key for key, pool in state.all(NodePool).items() if not why_not_acted_on(state.settings, pool)}
        is_marked = self._marks.reconcile(
            leaving, set() if pause else steered, evictions.funnel.inlets, may_add=not blindness
        )

        self._is_opening = False
        if not blindness:
            self._start_what_may(flights, leaving, alarm)
        for flight in flights:
            if not context.is_moving(flight) and (not blindness or flight.phase == "rolling-back"):
                self._step(flight)
        if draining := [flight for flight in draining if not context.is_moving(flight)]:
            may_evict = is_marked and not alarm and not self._is_opening and not self._is_any_joining(flights)
            clear = self._drains.advance(draining, set(leaving), may_evict, alarm)
            for flight in draining:
                if flight.phase == "draining" and flight.decision.id in clear and not context.is_sparing(flight):
                    context.move(flight, "terminating")
        if not blindness and not pause:
            self._orphans.collect()
        return context.said

    def _is_draining(self, flight: Flight) -> bool:
        # A node that must go is drained again if a pod lands on it at the last moment.
        is_last_call = flight.phase == "terminating" and flight.decision.forced
        return (flight.phase == "draining" or is_last_call) and not self._context.is_moving(flight)

    def _is_any_joining(self, flights: list[Flight]) -> bool:
        """Whether more nodes are about to be tainted, or to have their pods join the waves."""
        context = self._context
        return any(
            context.timers.age("joining", flight.decision.id, flight.phase) < context.patience.turn
            for flight in flights
            if flight.decision.remove
            and (flight.phase == "tainting" or (flight.phase in ("decided", "launching") and context.is_moving(flight)))
        )

    def _leaving(self, flights: list[Flight]) -> dict[str, str]:
        """The nodes that should have our taint, and for which decision."""
        context = self._context
        leaving: dict[str, str] = {}
        for flight in flights:
            if flight.phase == "rolling-back":
                leaving |= dict.fromkeys(self._launches.duds(flight), flight.decision.id)
            elif flight.phase != "decided":
                leaving |= dict.fromkeys(context.leavers(flight), flight.decision.id)
        return leaving

    def _stop_where_told(self, flights: list[Flight], reason: str) -> None:
        context, state = self._context, self._context.state
        # The arbiter decides nothing more about a node in flight, so a voluntary decision must let go of it.
        urgent = self._must_go() if flights else {}
        for flight in flights:
            decision = flight.decision
            if decision.forced or flight.phase in ("terminating", "rolling-back") or context.is_moving(flight):
                continue
            why = (reason if decision.remove else "") or self._lost_authority(decision)
            why = why or next(
                (f"node {node} must go: {urgent[node]}" for node in decision.remove if node in urgent), ""
            )
            if flight.phase == "decided":
                ends = [state.ledger.ended.get(other, ("", 0))[0] for other in decision.after]
                if {"failed", "cancelled"} & set(ends):
                    why = why or "a decision that it depends on did not succeed"
                if context.now > decision.expires:
                    why = why or "it expired before it could start"
            if why:
                context.move(flight, "cancelled" if flight.phase == "decided" else "rolling-back", why)

    def _must_go(self) -> dict[str, str]:
        state = self._context.state
        if not state.all(Notice) and not any(m.deleted for kind in (Node, NodeClaim) for m in state.all(kind).values()):
            return {}
        return {each.node: each.message for each in retirements(state, self._context.now) if each.forced}

    def _lost_authority(self, decision: Decision) -> str:
        state = self._context.state
        for name in sorted({*decision.pools, *(launch.pool for launch in decision.launch)}):
            if (pool := state.all(NodePool).get(name)) and (why := why_not_acted_on(state.settings, pool)):
                return why
            if pool is None and decision.reason in CONSOLIDATION:
                return f"NodePool {name} is gone"
        return ""

    def _start_what_may(self, flights: list[Flight], leaving: dict[str, str], alarm: str) -> None:
        context, state = self._context, self._context.state
        waiting = [
            flight
            for flight in flights
            if flight.phase == "decided"
            and not context.is_moving(flight)
            and (flight.decision.forced or all(self._is_done(other) for other in flight.decision.after))
        ]
        if not waiting:
            return
        nodes = state.all(Node)
        starting = {
            node for f in flights if f.phase == "decided" and context.is_moving(f) for node in f.decision.remove
        }
        sizes = Counter(node.pool for node in nodes.values())
        spent = Counter(n.pool for name, n in nodes.items() if name in leaving or name in starting or n.deleted)
        for flight in waiting:
            decision, leavers = flight.decision, context.leavers(flight)
            wanted = Counter(node.pool for node in leavers.values())
            if not decision.remove:
                context.move(flight, "launching")
            elif not decision.forced and len(leavers) < len(decision.remove):
                context.move(flight, "cancelled", "one of its nodes is gone, or is being deleted")
            elif objection := self._drains.first_objection(flight):
                context.move(flight, "cancelled", objection)
            elif decision.forced or (not alarm and self._is_within_budgets(decision, spent + wanted, wanted, sizes)):
                spent += wanted
                context.move(flight, "tainting")
                for name in leavers:
                    context.tell(name, "Disrupting", f"{decision.reason}: {decision.message} ({decision.id})")

    def _is_done(self, decision: str) -> bool:
        end = self._context.state.ledger.ended.get(decision)
        return end is not None and end[0] == "done"

    def _is_within_budgets(
        self, decision: Decision, spent: Counter[str], wanted: Counter[str], sizes: Counter[str]
    ) -> bool:
        """The arbiter saw to this, but a pool may have shrunk since, or a budget's schedule begun."""
        pools, now = self._context.state.all(NodePool), self._context.now
        return decision.reason not in (*CONSOLIDATION, "Drifted") or all(
            spent[name] <= allowed_disruptions(pools[name], decision.reason, sizes[name], now)
            for name in wanted
            if name in pools
        )

    def _step(self, flight: Flight) -> None:
        match flight.phase:
            case "tainting":
                self._taint(flight)
            case "launching":
                self._launch(flight)
            case "draining" if flight.decision.forced:
                self._launches.advance(flight)
            case "terminating":
                self._terminate(flight)
            case "rolling-back":
                self._roll_back(flight)

    def _taint(self, flight: Flight) -> None:
        context, decision = self._context, flight.decision
        leavers, objection = context.leavers(flight), self._drains.first_objection(flight)
        bare = [name for name, node in leavers.items() if disrupted(decision.id) not in node.taints]
        call = context.calls.find(("", "mark", bare[0])) if bare else None
        is_ready = decision.forced or not bare
        if decision.launch and not bare and not decision.forced:
            call = context.calls.run((decision.id, "inspect", "nodes"), steps.inspect, context.cluster, list(leavers))
            live = (self._drains.objection(decision, node, pods) for node, pods in call.value or ())
            objection, is_ready = objection or next(filter(None, live), ""), call.value is not None
        if objection:
            context.move(flight, "rolling-back", objection)
        elif is_ready:
            context.move(flight, "launching" if decision.launch else "draining")
        elif context.timers.age("tainting", decision.id) > context.patience.stall:
            message = f"its nodes could not be tainted: {call.trouble if call else ''}".removesuffix(": ")
            context.move(flight, "rolling-back", message, fault=True)

    def _launch(self, flight: Flight) -> None:
        context, decision = self._context, flight.decision
        standing = self._launches.advance(flight)
        failure = standing.failure
        if decision.forced and decision.remove:
            if not standing.waiting or context.now >= decision.deadline - HEAD_START:
                context.move(flight, "draining", failure)
        elif failure and (decision.remove or not standing.waiting):
            context.move(flight, "rolling-back", failure, fault=True)
            if decision.remove and not standing.is_shortage:
                self._breaker.replacement_failed(decision, failure)
        elif objection := self._drains.first_objection(flight):
            objections = {key: self._drains.objection(decision, node) for key, node in context.leavers(flight).items()}
            if all(objections.values()):
                context.move(flight, "rolling-back", objection, fault=True)
            else:  # the new nodes are on their way, and the other leavers can still use them
                for name in filter(objections.get, objections):
                    context.spare(flight, name, objections[name])
        elif standing.waiting:
            if decision.remove and standing.has_open_node:
                self._is_opening |= context.timers.age("opening", decision.id) < context.patience.turn
        elif decision.remove:
            self._breaker.replacement_came()
            self._hand_over(flight, "draining")
        elif self._are_bound(decision) or context.timers.age("binding", decision.id) > context.patience.bind:
            self._hand_over(flight, "done")

    def _hand_over(self, flight: Flight, phase: Phase) -> None:
        context, decision = self._context, flight.decision
        context.move(flight, phase)
        for launch in decision.launch:
            if node := self._launches.node_of(flight, launch.name):
                context.tell(node.key, "Launched", f"{decision.reason}: {decision.message} ({decision.id})")

    def _are_bound(self, decision: Decision) -> bool:
        pods, flights = self._context.state.all(Pod), self._context.state.ledger.flights.values()
        if decision.spare and any(f.decision.round == decision.round and not f.decision.spare for f in flights):
            return False
        return all(move.pod not in pods or pods[move.pod].node for move in decision.moves)

    def _terminate(self, flight: Flight) -> None:
        context, decision = self._context, flight.decision
        leavers = context.leavers(flight)
        is_over = not decision.forced or not self._launches.advance(flight).waiting
        for name in decision.remove:
            key = decision.id, "terminate", name
            if name in flight.terminated:
                # Its budget is free once it has left. A node that lingers still counts, as one being deleted.
                is_over &= name not in leavers or context.timers.age("lingering", name) > context.patience.join
            elif name in leavers:
                is_over = False
                self._end_node(flight, leavers[name])
            elif name not in flight.spared and name not in context.state.all(Node):
                is_over = False
                if not context.calls.is_running(key):
                    context.say(Terminated(decision.id, name))
        if is_over and not context.is_sparing(flight) and not self._is_any_tainted(flight, list(flight.spared)):
            message = "; ".join(f"kept {node}: {spared.message}" for node, spared in sorted(flight.spared.items()))
            is_fault = any(spared.fault for spared in flight.spared.values())
            context.move(flight, "failed" if is_fault else "cancelled" if flight.spared else "done", message)

    def _end_node(self, flight: Flight, node: Node) -> None:
        context, decision = self._context, flight.decision
        key, claim = (decision.id, "terminate", node.key), context.view.claim_of(node)
        arguments = decision, node, claim.key if claim else "", self._drains.left_behind(decision, node)
        call = context.calls.run(key, steps.terminate, context.cluster, context.provider, *arguments)
        if call.value == "":
            context.say(Terminated(decision.id, node.key))
        elif call.value and decision.forced:
            context.calls.forget(key, after=SECOND)
        elif call.value or (call.refusal and context.timers.age("refused", node.key) >= context.patience.pace):
            context.spare(flight, node.key, call.value or f"it could not be terminated: {call.refusal}")

    def _roll_back(self, flight: Flight) -> None:
        is_clear = self._launches.clear_away(flight)
        is_still = flight.decision.id not in self._drains.evictions.busy()
        if is_clear and is_still and not self._is_any_tainted(flight, list(flight.decision.remove)):
            self._context.move(flight, "failed" if flight.fault else "cancelled", flight.message)

    def _is_any_tainted(self, flight: Flight, names: list[str]) -> bool:
        """A decision holds its budget until its taints are off."""
        nodes, taint = self._context.state.all(Node), disrupted(flight.decision.id)
        kept = [nodes[name] for name in names if name in nodes and not nodes[name].deleted]
        return any(taint in node.taints or self._marks.is_tainting(node.key, taint) for node in kept)
