"""Kubernetes' own controllers and the kubelets: successors, DaemonSet pods, PDB status, and pods' starts and stops."""

from msgspec.structs import replace

from pipeline.model import names
from pipeline.model.base import SECOND, Millis
from pipeline.model.nodes import Node
from pipeline.model.pods import DaemonSet, DisruptionBudget, Pod, Shape, Workload
from pipeline.model.selectors import matches
from pipeline.simulation.faults import Faults
from pipeline.simulation.filters import intolerable, selects
from pipeline.simulation.world import World, is_healthy, is_live

START: Millis = SECOND
STOP: Millis = SECOND
REACTION: Millis = 50


class Controllers:
    def __init__(self, world: World, faults: Faults) -> None:
        self.world, self.faults = world, faults
        self._ancestors: dict[str, str] = {}  # by uid: that of the first pod in its line of successors
        self._budgets: dict[Shape, list[str]] = {}
        self._unwanted: set[str] = set()  # uids that get no successor
        self._count_healthy()
        for pod in world.all(Pod).values():
            if pod.terminating:
                world.after(STOP, world.remove, pod)
            elif pod.node and pod.phase == "Pending":
                world.after(START, self._start, pod)
        world.observe(Pod, self._pod_changed)
        world.observe(Node, self._node_changed)

    def line_of(self, pod: Pod) -> str:
        """Shared by a pod and all its successors."""
        return self._ancestors.get(pod.uid, pod.uid)

    def budgets_of(self, shape: Shape) -> list[DisruptionBudget]:
        budgets = self.world.all(DisruptionBudget)
        if shape not in self._budgets:
            ours, labels = f"{shape.namespace}/", dict(shape.labels)
            self._budgets[shape] = [k for k, b in budgets.items() if k.startswith(ours) and matches(b.selector, labels)]
        return [budgets[key] for key in self._budgets[shape]]

    def delete(self, pod: Pod, disruption: str = "") -> None:
        if pod.node in self.world.all(Node) and pod.phase != "Finished":
            self.world.update(pod, terminating=True, disruption=disruption)
        else:
            self.world.remove(pod)

    def add_replica(self, shape: Shape) -> Pod:
        self._resize(shape, 1)
        return self._create(shape)

    def remove_replica(self, pod: Pod) -> None:
        self._unwanted.add(self.line_of(pod))
        self._resize(pod.shape, -1)
        for member in list(self.world.pods_of[pod.shape.workload].values()):
            if self.line_of(member) == self.line_of(pod):
                self.delete(member)

    def _resize(self, shape: Shape, change: int) -> None:
        if workload := self.world.all(Workload).get(shape.workload):
            self.world.update(workload, replicas=workload.replicas + change)
        for budget in self.budgets_of(shape):
            self._set_status(budget, budget.healthy, max(0, budget.desired_healthy + change))

    def _create(self, shape: Shape, node: str = "", predecessor: Pod | None = None) -> Pod:
        uid = f"sim-{self.world.serial()}"
        key = f"{shape.namespace}/{shape.owner.partition('/')[2]}-{uid}"
        if predecessor:
            self._ancestors[uid] = self.line_of(predecessor)
            key = predecessor.key if shape.owner_kind == "StatefulSet" else key
        claims = predecessor.claims if predecessor else ()
        pod = Pod(key, uid, shape, node, "Pending", ready=False, created=self.world.now, claims=claims)
        self.world.put(pod)
        return pod

    def _succeed(self, pod: Pod) -> None:
        if self.line_of(pod) not in self._unwanted:
            self._create(pod.shape, predecessor=pod)

    def _start(self, pod: Pod) -> None:
        node, latest = self.world.all(Node).get(pod.node), self.world.latest(pod)
        if node and node.ready and latest and latest.phase == "Pending" and not latest.terminating:
            self.world.update(pod, phase="Running", ready=True, started=self.world.now)

    def _delay(self, usual: Millis) -> Millis:
        return self.faults.random.randrange(usual, 25 * usual) if self.faults.strikes("slow-pod") else usual

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        world = self.world
        if new and new.node and not (old and old.node):
            world.after(self._delay(START), self._start, new)
        if old and new and new.terminating and not old.terminating:
            world.after(self._delay(STOP), world.remove, new)
        if old and old.shape.owner and not old.shape.stays_with_node:
            # A StatefulSet reuses the name, so it must wait until the pod is gone.
            waits = old.shape.owner_kind == "StatefulSet"
            if not new if waits else is_live(old) and not (new and is_live(new)):
                world.after(REACTION, self._succeed, old)
        change = bool(new and is_healthy(new)) - bool(old and is_healthy(old))
        if change and (pod := new or old):
            for budget in self.budgets_of(pod.shape):
                self._set_status(budget, budget.healthy + change, budget.desired_healthy)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        world = self.world
        if old and not new:
            for pod in list(world.pods_on[old.key].values()):
                world.remove(pod)
        elif new and new.ready and not (old and old.ready):
            owners = {pod.shape.workload for pod in world.pods_on[new.key].values()}
            for daemons in world.all(DaemonSet).values():
                shape = replace(daemons.template, owner=f"DaemonSet/{daemons.key.partition('/')[2]}")
                barred = intolerable(shape.placement, new, names.NO_SCHEDULE, names.NO_EXECUTE)
                if shape.workload not in owners and selects(shape.placement, new) and not barred:
                    self._create(shape, new.key)

    def _set_status(self, budget: DisruptionBudget, healthy: int, desired: int) -> None:
        self.world.update(budget, healthy=healthy, desired_healthy=desired, allowed=max(0, healthy - desired))

    def _count_healthy(self) -> None:
        healthy = dict.fromkeys(self.world.all(DisruptionBudget), 0)
        for pod in filter(is_healthy, self.world.all(Pod).values()):
            for budget in self.budgets_of(pod.shape):
                healthy[budget.key] += 1
        for budget in list(self.world.all(DisruptionBudget).values()):
            has_status = budget.healthy or budget.desired_healthy
            desired = budget.desired_healthy if has_status else max(0, healthy[budget.key] - budget.allowed)
            self._set_status(budget, healthy[budget.key], desired)
