"""Brings a decision's new nodes up, and clears away those that never come."""

from dataclasses import dataclass

from msgspec.structs import replace

from pipeline.actuator import steps
from pipeline.actuator.context import Context
from pipeline.actuator.marks import disrupted
from pipeline.actuator.room import would_run_on
from pipeline.cluster.ledger import Flight
from pipeline.model import names
from pipeline.model.base import SECOND, Millis
from pipeline.model.control import Shortage
from pipeline.model.decisions import Choice, Launch
from pipeline.model.nodes import Node
from pipeline.model.outcomes import Launched, Requested
from pipeline.model.pods import DaemonSet
from pipeline.model.pools import NodePool
from pipeline.model.ports import Instance, PermanentError, ShortageError
from pipeline.model.quantity import show_duration

CHECK_EVERY: Millis = 2 * SECOND

# Taints that a node has only while it starts.
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "readiness.k8s.io/", "karpenter.sh/")


@dataclass
class Standing:
    """How a decision's launches stand."""

    waiting: bool = False
    has_open_node: bool = False  # one is taking pods already
    failure: str = ""
    is_shortage: bool = False  # the failure is only that, which is routine


class Launches:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._failures: dict[tuple[str, str], tuple[str, bool]] = {}  # by decision and launch
        self._refused: set[str] = set()  # decisions that failed at once, and for no shortage

    def forget_ended(self) -> None:
        flights = self._context.state.ledger.flights
        self._failures = {key: failure for key, failure in self._failures.items() if key[0] in flights}
        self._refused &= flights.keys()

    def node_of(self, flight: Flight, launch: str) -> Node | None:
        launched = flight.launched.get(launch)
        return self._context.view.node_of(launch, launched.provider_id if launched else "")

    def advance(self, flight: Flight) -> Standing:
        standing = Standing()
        for launch in flight.decision.launch:
            key = flight.decision.id, launch.name
            if key not in self._failures and (lacking := self._bring_up(flight, launch)):
                node = self.node_of(flight, launch.name)
                standing.has_open_node |= bool(node and node.ready)
                if key not in self._failures:
                    self._give_up_in_time(flight, launch, lacking)
                standing.waiting |= key not in self._failures
            elif key not in self._failures:
                standing.has_open_node = True
            if key in self._failures:
                standing.failure, standing.is_shortage = self._failures[key]
        return standing

    def _bring_up(self, flight: Flight, launch: Launch) -> str:
        """Take the next step, and say what is still lacking."""
        context, decision = self._context, flight.decision.id
        calls, provider = context.calls, context.provider
        if launch.name not in flight.requests:
            prepared = calls.run((decision, "prepare", launch.name), provider.prepare, decision, launch)
            if prepared.value is not None:
                context.say(Requested(decision, launch.name, prepared.value))
            return self._after(flight, launch, prepared.refusal, prepared.trouble or "it was not launched")
        if (launched := flight.launched.get(launch.name)) is None:
            key = decision, "launch", launch.name
            sent = calls.run(key, provider.launch, decision, launch, flight.requests[launch.name])
            if sent.value:
                context.say(sent.value)
            return self._after(flight, launch, sent.refusal, sent.trouble or "it was not launched")
        node = self.node_of(flight, launch.name)
        if node and not launched.provider_id and node.provider_id:
            real = node.provider_id, node.instance_type, node.zone, node.capacity_type
            context.say(Launched(decision, launch.name, *real))
        if not (lacking := self._lack(flight, launch, node)):
            return ""
        calls.forget(key := (decision, "check", launch.name), after=CHECK_EVERY)
        checked = calls.run(key, provider.check, launch, launched)
        if checked.value and checked.value.provider_id and not launched.provider_id:
            context.say(checked.value)
        return self._after(flight, launch, checked.refusal, lacking)

    def _after(self, flight: Flight, launch: Launch, refusal: PermanentError | None, lacking: str) -> str:
        if isinstance(refusal, ShortageError):
            self._fail(flight, launch, str(refusal), refusal.choices or launch.choices, is_shortage=True)
        elif refusal:
            self._refused.add(flight.decision.id)
            self._fail(flight, launch, str(refusal), launch.choices[:1])
        return lacking

    def _give_up_in_time(self, flight: Flight, launch: Launch, lacking: str) -> None:
        context, patience = self._context, self._context.patience
        # A new actuator has a look of its own before it gives up, since it may have been the one that was away.
        has_looked = context.timers.age("booting", launch.name) >= min(patience.join, 5 * CHECK_EVERY)
        if has_looked and context.now - flight.since > patience.join:
            real = flight.launched.get(launch.name)
            choices = (Choice(real.instance_type, real.zone, real.capacity_type, 0),) if real else launch.choices[:1]
            message = f"after {show_duration(context.now - flight.since)}, {lacking}"
            self._fail(flight, launch, message, choices, longer=patience.join)

    def _fail(
        self,
        flight: Flight,
        launch: Launch,
        message: str,
        resting: tuple[Choice, ...],
        is_shortage: bool = False,
        longer: Millis = 0,
    ) -> None:
        self._failures[flight.decision.id, launch.name] = f"launch {launch.name} failed: {message}", is_shortage
        until = self._context.now + self._context.patience.rest + longer
        for choice in resting:
            offering = f"{choice.instance_type}/{choice.zone}/{choice.capacity_type}"
            self._context.say(Shortage(offering, until, message))

    def _lack(self, flight: Flight, launch: Launch, node: Node | None) -> str:
        state = self._context.state
        if node is None or node.deleted:
            return "no node has joined"
        if not node.ready:
            return f"node {node.key} is not Ready"
        pool = state.all(NodePool).get(launch.pool) or NodePool(launch.pool)
        startup = {(taint.key, taint.effect) for taint in pool.startup_taints}
        for taint in node.taints:
            is_passing = taint.key.startswith(_PASSING_TAINTS) or (taint.key, taint.effect) in startup
            if is_passing and taint not in pool.taints:
                return f"node {node.key} still has the taint {taint}"
        for resource, amount in launch.requests.items():
            if amount and not node.allocatable.get(resource) and not resource.startswith(names.ATTACHMENTS_PREFIX):
                return f"node {node.key} reports no {resource}"
        if state.settings.provider == "karpenter" and node.labels.get(names.INITIALIZED) != "true":
            return f"Karpenter has not initialized node {node.key}"
        return self._lacking_daemon(node) if flight.decision.remove else ""

    def _lacking_daemon(self, node: Node) -> str:
        view = self._context.view
        running = {pod.shape.workload for pod in view.pods_on(node.key) if pod.ready and pod.shape.stays_with_node}
        for key, daemons in sorted(self._context.state.all(DaemonSet).items()):
            workload = key.replace("/", "/DaemonSet/")
            # One that is Ready nowhere says nothing about this node.
            is_missed = workload not in running and would_run_on(daemons.template, node)
            if is_missed and any(pod.ready for pod in view.members(workload)):
                return f"DaemonSet {key} is not Ready on node {node.key}"
        return ""

    def duds(self, flight: Flight) -> list[str]:
        """The nodes that a rollback will end although they take pods, and so must be tainted first."""
        nodes = ((launch, self.node_of(flight, launch.name)) for launch in flight.decision.launch)
        return [
            node.key
            for launch, node in nodes
            if node and node.ready and self._lack(flight, launch, node) and not self._is_spared(flight, launch)
        ]

    def _is_spared(self, flight: Flight, launch: Launch) -> bool:
        call = self._context.calls.find((flight.decision.id, "discard", launch.name))
        return call is not None and call.value is False

    def clear_away(self, flight: Flight) -> bool:
        """End the launches that are not up, and say whether that is done. One that is up is left to consolidation."""
        context, decision = self._context, flight.decision.id
        is_done = decision not in self._refused or context.now - flight.since >= context.patience.pace
        for launch in flight.decision.launch:
            node, key = self.node_of(flight, launch.name), (decision, "discard", launch.name)
            if launch.name not in flight.requests or not self._lack(flight, launch, node):
                continue
            is_open = node and node.ready and not node.deleted and disrupted(decision) not in node.taints
            if context.calls.is_running((decision, "launch", launch.name)):
                is_done = False
            elif is_open and not self._is_spared(flight, launch):
                is_done &= context.now - flight.since > context.patience.stall
            else:
                call = context.calls.run(key, self._discard, launch.name, flight.launched.get(launch.name), node)
                # What cannot be ended now is found again as an orphan.
                is_done &= call.ended is not None or call.tries > 3
        return is_done

    def _discard(self, launch: str, launched: Launched | None, node: Node | None) -> bool:
        context = self._context
        found = [instance for instance in context.provider.instances() if instance.launch == launch]
        if not found and launched and launched.provider_id:
            found = [Instance(launched.provider_id, launch=launch)]
        named = [replace(instance, node=node.key) if node else instance for instance in found]
        return all([steps.discard(context.cluster, context.provider, instance) for instance in named])  # noqa: C419
