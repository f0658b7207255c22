"""Applies a plan move by move under the simulation's own filters, and names every rule that it breaks."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from pipeline.model import names
from pipeline.model.base import Millis
from pipeline.model.decisions import CONSOLIDATION, Decision
from pipeline.model.events import AnyObject
from pipeline.model.nodes import Node, NodeClaim
from pipeline.model.plan import Plan
from pipeline.model.pods import Pod
from pipeline.model.pools import NodePool
from pipeline.model.selectors import matches
from pipeline.simulation.checker import node_budget, over_limits, why_pinned
from pipeline.simulation.cloud import copy_attach_limits, launched_node
from pipeline.simulation.controllers import Controllers
from pipeline.simulation.faults import Faults
from pipeline.simulation.filters import Filters
from pipeline.simulation.world import World, is_tenant


class Referee:
    def __init__(self, objects: Iterable[AnyObject], now: Millis) -> None:
        self.world = World(objects, now)
        self.filters, self.controllers = Filters(self.world), Controllers(self.world, Faults())
        self.moved: set[str] = set()
        self._awaited: Counter[str] = Counter()  # by node: the moves to it that are still to come

    def cost(self) -> int:
        return sum(self.world.price_of(node) or 0 for node in self.world.all(Node).values())

    def faults(self, plan: Plan) -> Iterator[str]:
        """Leaves the world as the plan would."""
        world, first_nodes = self.world, set(self.world.all(Node))
        self._awaited.update(move.to for decision in plan.decisions for move in decision.moves)
        for number, group in groupby(plan.decisions, lambda decision: decision.round):
            sizes, spent = Counter(node.pool for node in world.all(Node).values()), Counter[str]()
            for decision in group:
                spent.update(pools := [world.all(Node)[name].pool for name in decision.remove])
                for pool in pools:
                    if spent[pool] > node_budget(world.all(NodePool)[pool], decision.reason, sizes[pool]):
                        yield f"round {number} is over the budget of {pool}"
                yield from (f"{decision.id}: {fault}" for fault in self._apply(decision))
        if sum(node.price for node in plan.after) != self.cost():
            yield "the cost after the plan is misstated"
        pending = {pod.key for pod in world.pods_on[""].values()}
        if not pending and plan.floor > self.cost():
            yield "the floor is above the cost"
        if pending != {entry.pod for entry in plan.unschedulable}:
            yield "the pods left pending are not those that the plan names"
        if first_nodes & world.all(Node).keys() != {verdict.node for verdict in plan.kept}:
            yield "the nodes that stay are not those with a verdict"

    def _apply(self, decision: Decision) -> Iterator[str]:
        world, pools, before = self.world, self.world.all(NodePool), self.cost()
        for launch in decision.launch:
            node = launched_node(world, launch, launch.choices[0], launch.name)
            real = world.types[node.instance_type]
            if any(node.allocatable[resource] > real.allocatable[resource] for resource in (names.CPU, names.MEMORY)):
                yield f"{launch.name} is larger than its type"
            if world.price_of(node) is None or not matches(pools[launch.pool].requirements, node.labels):
                yield f"{launch.pool} does not offer {launch.name}"
            copy_attach_limits(world, node)
            world.put(node)
            for daemon in list(world.pods_on[node.key].values()):
                world.update(daemon, phase="Running", ready=True)
        homeless = [pod for name in decision.remove for pod in world.pods_on[name].values() if is_tenant(pod)]
        for pod in homeless:
            if pin := why_pinned(world, pod):
                yield f"{pod.key} {pin}"
            if not all(budget.allowed for budget in self.controllers.budgets_of(pod.shape)):
                yield f"a PodDisruptionBudget allows no eviction of {pod.key}"
            if pod.key in self.moved:
                yield f"{pod.key} is moved twice"
        for pod in homeless:
            world.update(pod, node="")
        for claim in [claim for claim in world.all(NodeClaim).values() if claim.node in decision.remove]:
            world.remove(claim)
        for name in decision.remove:
            world.remove(world.all(Node)[name])
        for move in decision.moves:
            pod = world.all(Pod)[move.pod]
            if pod.node:
                yield f"{pod.key} is moved from a node that stays"
            yield from (f"{pod.key} to {move.to}: {rule}" for rule in self.filters.objections(pod, move.to))
            world.update(pod, node=move.to, phase="Running", ready=True, unschedulable=False)
            self.moved.add(pod.key)
            self._awaited[move.to] -= 1
        yield from (f"{pod.key} has no place" for pod in homeless if not world.all(Pod)[pod.key].node)
        for pool in {launch.pool for launch in decision.launch}:
            yield from (f"{pool} is past its limit of {r}" for r in over_limits(pools[pool], world.all(Node).values()))
        # A plan may launch a node ahead of the later decisions that fill it.
        is_ahead = any(self._awaited[launch.name] for launch in decision.launch)
        if decision.reason in CONSOLIDATION and self.cost() >= before and not is_ahead:
            yield "it saves nothing"
