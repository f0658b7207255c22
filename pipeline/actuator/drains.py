"""Empties the leaving nodes, and gives back those that cannot be emptied."""

from pipeline.actuator.context import Context
from pipeline.actuator.evictions import Evictions, Holds
from pipeline.actuator.launches import Launches
from pipeline.actuator.marks import disrupted
from pipeline.actuator.successors import shown
from pipeline.actuator.view import is_live, is_tenant
from pipeline.actuator.waves import Candidate
from pipeline.cluster.ledger import Flight
from pipeline.model.base import HOUR, NEVER, SECOND, Millis
from pipeline.model.control import Unreadable
from pipeline.model.decisions import Decision
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from pipeline.model.quantity import show_duration
from pipeline.model.selectors import tolerates
from pipeline.model.volumes import Volume, VolumeClaim
from pipeline.planning.pins import pin_of


def is_relentless(decision: Decision) -> bool:
    """Whether its nodes go even if a pod stands in the way."""
    return decision.forced or decision.deadline != NEVER


class Drains:
    def __init__(self, context: Context, launches: Launches) -> None:
        self._context, self._launches = context, launches
        self.evictions = Evictions(context)
        self._crowded_out: dict[str, Millis] = {}  # nodes given back for lack of room

    def first_objection(self, flight: Flight) -> str:
        objections = (self.objection(flight.decision, node) for node in self._context.leavers(flight).values())
        return next(filter(None, objections), "")

    def objection(self, decision: Decision, node: Node, live: list[Pod] | None = None) -> str:
        """Why a node may not be disrupted after all, going by the fold or else by its `live` pods."""
        state = self._context.state
        if is_relentless(decision):
            return ""
        if node.do_not_disrupt:
            return "the node is marked do-not-disrupt"
        for unreadable in state.all(Unreadable).values():
            if unreadable.node == node.key:
                return f"{unreadable.key} cannot be read"
        for pod in self._context.view.pods_on(node.key) if live is None else live:
            if not is_live(pod):
                continue
            if pin := pin_of(state, pod, self._context.now):
                return pin.message
            if decision.reason == "Empty" and is_tenant(pod) and all(move.uid != pod.uid for move in decision.moves):
                return f"pod {pod.key} has landed on it"
        return ""

    def left_behind(self, decision: Decision, node: Node) -> frozenset[str] | None:
        """The uids of the pods that a node is not kept for. None: its deadline has come, so all of them."""
        context = self._context
        if context.now >= decision.deadline:
            return None
        uids = set()
        for pod in context.view.pods_on(node.key):
            if pod.terminating:
                # A dead kubelet never confirms that a pod has stopped.
                if not node.ready and context.timers.age("stopping", pod.uid) > pod.shape.grace_period:
                    uids.add(pod.uid)
            elif decision.forced and tolerates(pod.shape.placement.tolerations, disrupted(decision.id)):
                uids.add(pod.uid)  # its successor would come straight back
        return frozenset(uids)

    def advance(self, flights: list[Flight], leaving: set[str], may_evict: bool, alarm: str) -> set[str]:
        """Work on the nodes of these decisions, and return the ids of those whose nodes are all clear."""
        context = self._context
        unbound = self._mind_successors()
        candidates: list[Candidate] = []
        unclear: list[tuple[Flight, Node, str]] = []
        for flight in flights:
            for node in context.leavers(flight).values():
                if objection := self.objection(flight.decision, node):
                    context.spare(flight, node.key, objection)
                elif what := self._awaited(flight, node, unbound):
                    unclear.append((flight, node, what))
                    if flight.decision.forced or disrupted(flight.decision.id) in node.taints:
                        candidates += self._candidates(flight, node, halted=unbound.get(node.key, (False, ""))[0])
        holds = self.evictions.choose(candidates, leaving, may_evict)
        for flight, node, what in unclear:
            self._mind_progress(flight, node, alarm or what, holds)
        busy = {flight.decision.id for flight, node, _ in unclear if node.key in context.leavers(flight)}
        return {flight.decision.id for flight in flights} - busy - self.evictions.busy()

    def _mind_successors(self) -> dict[str, tuple[bool, str]]:
        """For each node whose evicted pods are not all bound again: whether the scheduler refuses one, and whose."""
        context, successors, patience = self._context, self.evictions.successors, self._context.patience
        unbound: dict[str, tuple[bool, str]] = {}
        for family, track in successors.tracks.items():
            census = successors.census(family)
            for departure in successors.unbound(family):
                flight = context.state.ledger.flights.get(departure.decision)
                node = context.leavers(flight).get(departure.node) if flight and flight.phase == "draining" else None
                if not flight or not node or not node.ready or flight.decision.forced:
                    continue
                waited, is_refused = context.now - track.stirred, bool(census.refused) and not census.stopping
                unbound[node.key] = max(unbound.get(node.key, (False, "")), (is_refused, family))
                if is_relentless(flight.decision):
                    continue
                refused_for = max(context.timers.age("refused", p.uid) for p in census.refused) if is_refused else 0
                if is_refused and refused_for >= patience.unschedulable:
                    context.spare(flight, node.key, f"pod {census.refused[0].key} has found no other place")
                elif waited > patience.successor:
                    message = f"{shown(family)} has not replaced an evicted pod within {show_duration(waited)}"
                    context.spare(flight, node.key, message)
        return unbound

    def _awaited(self, flight: Flight, node: Node, unbound: dict[str, tuple[bool, str]]) -> str:
        """What a node is still kept for."""
        context, decision = self._context, flight.decision
        if (left_behind := self.left_behind(decision, node)) is None:
            return ""
        for pod in context.view.pods_on(node.key):
            if is_tenant(pod) and pod.uid not in left_behind:
                return f"pod {pod.key} has not {'stopped' if pod.terminating else 'left'}"
        if node.key in unbound:
            return f"{shown(unbound[node.key][1])} has not replaced an evicted pod"
        if not node.ready or not context.state.all(Volume):
            return ""
        context.calls.forget(
            key := (decision.id, "volumes", node.key), after=SECOND if self._attached(key, node) else NEVER
        )
        context.calls.run(key, context.cluster.attached_volumes, node.key)
        attached = self._attached(key, node)
        return (
            "" if decision.forced and context.timers.age("detaching", node.key) > context.patience.stall else attached
        )

    def _attached(self, key: tuple[str, str, str], node: Node) -> str:
        call, claims = self._context.calls.find(key), self._context.state.all(VolumeClaim)
        if call is None or call.value is None:
            return call.trouble if call and call.trouble else "its volumes have not detached"
        staying = [pod for pod in self._context.view.pods_on(node.key) if pod.phase != "Finished"]
        volumes = call.value - {claims[claim].volume for pod in staying for claim in pod.claims if claim in claims}
        return f"volume {min(volumes)} has not detached" if volumes else ""

    def _candidates(self, flight: Flight, node: Node, halted: bool) -> list[Candidate]:
        context, decision = self._context, flight.decision
        planned = {move.uid: move.to for move in decision.moves if move.source == node.key}
        launches = {launch.name: self._launches.node_of(flight, launch.name) for launch in decision.launch}
        candidates = []
        for pod in sorted(context.view.pods_on(node.key), key=lambda pod: pod.key):
            if not is_live(pod) or not is_tenant(pod) or pod.uid in self.evictions.gone:
                continue
            target, size = planned.get(pod.uid, ""), context.view.size_of(pod.shape)
            launched = launches.get(target)
            time_left = decision.deadline - context.now
            if time_left <= pod.shape.grace_period:
                candidates.append(Candidate(flight, pod, size, grace=max(SECOND, time_left)))
            elif not halted and not self._waits_for_deadline(decision, pod):
                node_name = launched.key if launched else target
                candidates.append(Candidate(flight, pod, size, node_name, target in launches))
        return candidates

    def _waits_for_deadline(self, decision: Decision, pod: Pod) -> bool:
        context = self._context
        if not decision.forced:
            return is_relentless(decision) and pin_of(context.state, pod, context.now) is not None
        protected_for = pod.shape.do_not_disrupt
        is_protected = protected_for > 0 and (not pod.started or context.now < pod.started + protected_for)
        return is_protected or tolerates(pod.shape.placement.tolerations, disrupted(decision.id))

    def _mind_progress(self, flight: Flight, node: Node, what: str, holds: Holds) -> None:
        context, patience, decision = self._context, self._context.patience, flight.decision
        pods = [pod for pod in context.view.pods_on(node.key) if is_tenant(pod)]
        # The clock starts again whenever a pod leaves, here or, under the same budget or workload, anywhere.
        quiet = context.timers.age("draining", decision.id, node.key, len(pods), sum(pod.terminating for pod in pods))
        quiet = min(quiet, context.now - holds.turned.get(node.key, 0))
        crowded = holds.no_room.get(node.key)
        if crowded:
            what = f"no other node has room for pod {crowded.key}"
        cause = what if crowded else holds.reasons.get(node.key) or self.evictions.last_refusal(pods) or what
        limit = patience.stall + max((pod.shape.grace_period for pod in pods if pod.terminating), default=0)
        if is_relentless(decision):
            if quiet > limit and context.timers.age("told", node.key, quiet // (10 * limit)) == 0:
                context.tell(node.key, "DrainBlocked", f"Blocked for {show_duration(quiet)}: {cause}", warning=True)
        elif crowded and context.timers.age("no room", node.key) >= patience.room:
            # The scheduler gave its room away, and the planner may well find another way. Twice is a failure.
            self._crowded_out = {name: at for name, at in self._crowded_out.items() if at + HOUR > context.now}
            context.spare(flight, node.key, cause, fault=node.key in self._crowded_out)
            self._crowded_out[node.key] = context.now
        elif quiet > limit:
            context.spare(flight, node.key, f"no progress for {show_duration(quiet)}: {cause}")
