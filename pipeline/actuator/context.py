"""What the parts of the actuator share during a tick."""

from collections.abc import Hashable
from concurrent.futures import Executor

from pipeline.actuator.calls import Calls
from pipeline.actuator.patience import Patience, Timers
from pipeline.actuator.view import View
from pipeline.cluster.ledger import Flight
from pipeline.cluster.state import State
from pipeline.model.base import SECOND, Millis
from pipeline.model.control import Shortage
from pipeline.model.nodes import Node
from pipeline.model.outcomes import Outcome, Phase, Progress, Spared
from pipeline.model.ports import Announcement, Cluster, Provider

IDLE_TICK: Millis = 200  # how often timers are looked at while nothing else happens
REPEAT_AFTER: Millis = 5 * SECOND  # an event that has not shown in the fold by then is said again


class Context:
    def __init__(self, cluster: Cluster, provider: Provider, executor: Executor, patience: Patience) -> None:
        self.cluster, self.provider, self.patience = cluster, provider, patience
        self.calls, self.timers, self.view = Calls(executor), Timers(), View()
        self.state = State()
        self.now: Millis = 0
        self.said: list[Outcome | Shortage] = []
        self._seen = -1, -1
        self._said_at: dict[Hashable, Millis] = {}
        self._next_phase: dict[str, Progress] = {}
        self._sparing: dict[tuple[str, str], Spared] = {}

    def is_unchanged(self, state: State, now: Millis) -> bool:
        """Whether a tick would only repeat the last one."""
        is_same = state is self.state and self._seen == (state.changes, state.ledger.last_round)
        return is_same and now - self.now < IDLE_TICK and not self.calls.has_news()

    def begin(self, state: State, now: Millis) -> None:
        self._seen = state.changes, state.ledger.last_round
        self.state, self.now, self.said = state, now, []
        flights = state.ledger.flights
        self.timers.advance(now)
        self.calls.advance(now, lambda key: not key[0] or key[0] in flights)
        self._said_at = {event: at for event, at in self._said_at.items() if now - at < REPEAT_AFTER}
        self._next_phase = {k: p for k, p in self._next_phase.items() if k in flights and flights[k].phase != p.phase}
        self._sparing = {
            (decision, node): spared
            for (decision, node), spared in self._sparing.items()
            if decision in flights and node not in flights[decision].spared
        }
        unstored: list[Outcome] = [*self._sparing.values(), *self._next_phase.values()]
        for event in unstored:
            self.say(event)

    def say(self, event: Outcome | Shortage) -> None:
        """Ask for an event to be stored. Callers go on saying it until they see it in the state."""
        if event not in self._said_at:
            self._said_at[event] = self.now
            self.said.append(event)

    def move(self, flight: Flight, phase: Phase, message: str = "", fault: bool = False) -> None:
        self._next_phase[flight.decision.id] = progress = Progress(flight.decision.id, phase, message, fault)
        self.say(progress)
        if phase == "rolling-back":
            for name in self.leavers(flight):
                self.tell(name, "DisruptionAbandoned", f"Kept: {message}", warning=fault)

    def is_moving(self, flight: Flight) -> bool:
        """Whether its next phase has been said and is not yet stored."""
        return flight.decision.id in self._next_phase

    def spare(self, flight: Flight, node: str, message: str, fault: bool = True) -> None:
        self._sparing[flight.decision.id, node] = spared = Spared(flight.decision.id, node, message, fault)
        self.say(spared)
        self.tell(node, "DisruptionAbandoned", f"Kept: {message}", warning=fault)

    def is_sparing(self, flight: Flight) -> bool:
        return any(decision == flight.decision.id for decision, _ in self._sparing)

    def leavers(self, flight: Flight) -> dict[str, Node]:
        """The nodes that a decision has still to get rid of. One that someone else deletes is theirs to drain."""
        decision, nodes = flight.decision, self.state.all(Node)
        return {
            name: nodes[name]
            for name in decision.remove
            if name in nodes
            and name not in flight.spared
            and (decision.id, name) not in self._sparing
            and (decision.forced or flight.phase == "terminating" or not nodes[name].deleted)
        }

    def tell(self, node: str, reason: str, message: str, warning: bool = False) -> None:
        if found := self.state.all(Node).get(node):
            self.cluster.announce(Announcement("Node", node, found.uid, reason, message, warning))
