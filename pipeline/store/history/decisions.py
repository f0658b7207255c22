"""Follows each decision to its end, and each piece of advice for as long as it stands."""

from typing import Any

import msgspec

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import MINUTE, Millis, Price
from pipeline.model.decisions import Decision, Launch
from pipeline.model.nodes import Node
from pipeline.model.outcomes import ENDED, Evicted, Evicting, Launched, Progress, Spared, Terminated
from pipeline.store.history.changes import Changes
from pipeline.store.history.mirror import Interval
from pipeline.store.history.prices import quotes

LINGER: Millis = 2 * MINUTE  # the watcher's news of a decision's nodes may come after the actuator's of its end


class Followed(msgspec.Struct):
    decision: Decision
    offsets: str
    outcome: str = "decided"  # a phase, "advised" or "withdrawn"
    detail: str = ""
    ended: Millis | None = None
    realised: Price | None = None
    evicting: set[str] = set()  # pod uids
    evicted: set[str] = set()
    terminated: set[str] = set()
    spared: set[str] = set()
    launched: dict[str, Launched] = {}  # by launch name
    nodes: dict[str, str] = {}  # by launch name: the node that it became
    prices: dict[str, Price] = {}  # by the name of a leaving node or of a launch

    def row(self) -> dict[str, Any]:
        decision = self.decision
        return {
            "id": decision.id,
            "round": decision.round,
            "decided_at": decision.decided,
            "reason": decision.reason,
            "message": decision.message,
            "nodes_removed": ",".join(decision.remove),
            "nodes_launched": ",".join(self.nodes.get(launch.name, launch.name) for launch in decision.launch),
            "instance_types": ",".join(map(self._instance_type, decision.launch)),
            "moves": len(decision.moves),
            "evictions": len(self.evicted),
            "expected_saving": decision.saving,
            "realised_saving": self.realised,
            "outcome": self.outcome,
            "outcome_message": self.detail,
            "ended_at": self.ended,
            "offsets": self.offsets,
        }

    def store(self, changes: Changes) -> None:
        decision = self.decision
        changes.put("decisions", decision.id, self.row())
        pools = dict(zip(decision.remove, decision.pools, strict=False))
        parts = [("remove", node, node, pools.get(node, "")) for node in decision.remove]
        parts += [("launch", new.name, self.nodes.get(new.name, new.name), new.pool) for new in decision.launch]
        for change, name, node, pool in parts:
            row = {"decision": decision.id, "name": name, "change": change, "node": node, "pool": pool}
            changes.put("decision_nodes", (decision.id, name), row)

    def _instance_type(self, launch: Launch) -> str:
        launched = self.launched.get(launch.name)
        return (launched and launched.instance_type) or launch.choices[0].instance_type


class Decisions(msgspec.Struct):
    followed: dict[str, Followed] = {}  # by id
    advice: dict[str, Followed] = {}  # by what it says, since each round gives the same advice a new id

    def add(self, decision: Decision, offsets: str, changes: Changes, phase: str = "decided") -> None:
        self.followed[decision.id] = Followed(decision, offsets, phase)
        self.followed[decision.id].store(changes)

    def advise(self, advice: tuple[Decision, ...], offsets: str, changes: Changes) -> None:
        standing = {_gist(decision): decision for decision in advice}
        for gist in sorted(self.advice.keys() - standing.keys()):
            old = self.advice.pop(gist)
            old.outcome, old.ended = "withdrawn", changes.time
            changes.put("decisions", old.decision.id, old.row())
        for gist, decision in standing.items():
            if gist not in self.advice:
                self.advice[gist] = Followed(decision, offsets, "advised")
                self.advice[gist].store(changes)

    def advance(self, interval: Interval, state: State, changes: Changes) -> None:
        self.followed = {
            key: one for key, one in self.followed.items() if not one.ended or one.ended + LINGER > changes.time
        }
        before = {key: one.row() for key, one in self.followed.items()}
        for time, outcome in interval.outcomes:
            if (one := self.followed.get(outcome.decision)) is None:
                continue
            match outcome:
                case Launched():
                    one.launched[outcome.launch] = outcome
                case Evicting():
                    one.evicting.update(outcome.uids)
                case Evicted():
                    one.evicted.add(outcome.uid)
                case Spared():
                    one.spared.add(outcome.node)
                case Terminated():
                    one.terminated.add(outcome.node)
                case Progress() if not one.ended:
                    one.outcome, one.detail = outcome.phase, outcome.message
                    one.ended = time if outcome.phase in ENDED else None
        self._find_launched_nodes(state)
        for key, one in self.followed.items():
            unpriced = [interval.latest(Node, name) for name in one.decision.remove if name not in one.prices]
            if nodes := [node for node in unpriced if node]:
                one.prices |= {name: quote.price for name, quote in quotes(state, nodes).items()}
            if not one.ended and key not in state.ledger.flights:
                one.outcome, one.detail, one.ended = "cancelled", "it was not started in time", changes.time
            if one.ended:
                one.realised = _realised(one, state)
            if one.row() != before[key]:
                one.store(changes)

    def _find_launched_nodes(self, state: State) -> None:
        missing = [(one, new.name) for one in self.followed.values() for new in one.decision.launch]
        if not (missing := [(one, name) for one, name in missing if name not in one.nodes]):
            return
        nodes = [node for _, node in sorted(state.all(Node).items())]
        by_launch = {node.marks.get(names.LAUNCH): node for node in nodes}
        by_provider_id = {node.provider_id: node for node in nodes if node.provider_id}
        for one, name in missing:
            launched = one.launched.get(name)
            if node := by_launch.get(name) or by_provider_id.get(launched.provider_id if launched else ""):
                one.nodes[name], one.prices[name] = node.key, quotes(state, [node])[node.key].price


def _gist(decision: Decision) -> str:
    launches = [(launch.pool, launch.choices[0]) for launch in decision.launch]
    return msgspec.json.encode([decision.reason, decision.remove, launches, decision.saving]).decode()


def _realised(one: Followed, state: State) -> Price:
    """The price of the nodes that really went, less that of those that really came and were not rolled back."""
    is_done = one.outcome == "done"
    saved = sum(one.prices.get(name, 0) for name in one.decision.remove if is_done or name in one.terminated)
    for launch in one.decision.launch:
        node = state.all(Node).get(one.nodes.get(launch.name, ""))
        if is_done or (node and not node.deleted):
            saved -= one.prices.get(launch.name, launch.choices[0].price)
    return saved
