"""Judges all that Stowage does against the design's guarantees, from the world's truth and not from Stowage's view."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from pipeline.model import names
from pipeline.model.base import NEVER, SECOND, Millis, StowageError
from pipeline.model.control import Pause, Settings
from pipeline.model.decisions import CONSOLIDATION, Decision, RoundClosed
from pipeline.model.nodes import Node
from pipeline.model.outcomes import ENDED, Phase, Progress
from pipeline.model.pods import Pod, Workload
from pipeline.model.pools import NodePool
from pipeline.model.selectors import Taint, tolerates
from pipeline.model.volumes import Volume, VolumeClaim
from pipeline.simulation.controllers import Controllers
from pipeline.simulation.world import World, is_healthy, is_live, is_tenant

GRACE: Millis = 5 * SECOND  # a call that is already on its way cannot heed what happened this recently


class ViolationError(StowageError):
    def __init__(self, guarantee: int, message: str) -> None:
        super().__init__(f"guarantee {guarantee} is broken: {message}")
        self.guarantee = guarantee


@dataclass(frozen=True)
class Barrier:
    """What the log held when a round was opened."""

    pool_sizes: Counter[str]
    is_whole: bool


def why_pinned(world: World, pod: Pod) -> str:
    """Why a pod may not be moved voluntarily, or the empty string."""
    shape, claims, volumes = pod.shape, world.all(VolumeClaim), world.all(Volume)
    bound = [volumes.get(claims[key].volume) for key in pod.claims if key in claims]
    pool = world.all(NodePool).get(world.all(Node)[pod.node].pool)
    reasons = {
        "is do-not-disrupt": shape.do_not_disrupt and world.now < pod.started + shape.do_not_disrupt,
        "has no controller": not shape.owner,
        "is a running Job": shape.owner_kind == "Job" and not (pool and pool.move_jobs),
        "is not safe to evict": not shape.safe_to_evict,
        "has a local volume": any(volume and volume.local for volume in bound),
        "tolerates our taint": tolerates(shape.placement.tolerations, Taint(names.DISRUPTED, names.NO_SCHEDULE)),
        "cannot be modelled": shape.has_resource_claims or shape.scheduler != names.DEFAULT_SCHEDULER,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def node_budget(pool: NodePool, reason: str, size: int) -> int:
    """By the budgets that have no schedule."""
    written = [b.nodes for b in pool.budgets if not b.schedule and reason in (b.reasons or (reason,))]
    return min((-(-size * int(n[:-1]) // 100) if n.endswith("%") else int(n) for n in written), default=NEVER)


def over_limits(pool: NodePool, nodes: Iterable[Node]) -> list[str]:
    total: Counter[str] = Counter()
    for node in nodes:
        if node.pool == pool.key:
            total.update(node.capacity | {names.NODES: 1})
    return [resource for resource, most in pool.limits.items() if total[resource] > most]


class Checker:
    def __init__(self, world: World, controllers: Controllers, settings: Settings) -> None:
        self.world, self.controllers, self.settings = world, controllers, settings
        self.violations: list[ViolationError] = []
        self.decisions: dict[str, Decision] = {}  # all that the log has taken
        self.ends: dict[str, Progress] = {}
        self.barriers: dict[int, Barrier] = {}
        self.last_sync: Millis = world.now
        self.evictions: Counter[str] = Counter()  # by line of successors
        self.rounds: dict[int, str] = {}  # the digest of each round that the log has taken
        self._last_round = 0
        self._machines: dict[str, Node] = {}  # by launch name
        self._joined: set[str] = set()  # launches that have been Ready
        self._away: defaultdict[str, set[str]] = defaultdict(set)  # by workload: lines that we have taken down
        self._most_replicas: Counter[str] = Counter({key: w.replicas for key, w in world.all(Workload).items()})
        self._since: dict[str, Millis] = {}  # of pauses and do-not-disrupt marks that came during the run
        self._emptying: dict[str, tuple[str, Decision]] = {}  # by node with our taint: its pool, and why
        world.observe(Node, self._node_changed)
        world.observe(Pod, self._pod_changed)
        world.observe(Workload, self._workload_changed)
        world.observe(Pause, lambda old, new: self._since.update(pause=world.now))

    def require(self, holds: object, guarantee: int, message: str) -> None:
        # Collected rather than raised, since the actuator would take an exception for a failed call.
        if not holds:
            self.violations.append(ViolationError(guarantee, message))

    def in_flight(self) -> list[Decision]:
        return [decision for decision in self.decisions.values() if decision.id not in self.ends]

    def ended(self, phase: Phase) -> list[Progress]:
        return [end for end in self.ends.values() if end.phase == phase]

    def logged(self, event: object) -> None:
        """Hear of an event on the control partition from a writer that has not been superseded."""
        if isinstance(event, Progress) and event.phase in ENDED:
            self.ends.setdefault(event.decision, event)
        elif isinstance(event, RoundClosed) and event.previous == self._last_round:
            self._last_round, self.rounds[event.number] = event.number, event.digest
            for decision in event.decisions:
                self._decided(decision)

    def writing(self) -> None:
        self.require(self.settings.mode == "act", 1, "something was written without --act")

    def launching(self, decision: str, launch: str, node: Node) -> None:
        self.require(launch not in self._machines, 8, f"{launch} was launched twice")
        self.require(decision in self.decisions, 8, f"{launch} was launched for {decision}, which the log never took")
        self._machines[launch] = node
        if (pool := self.world.all(NodePool).get(node.pool)) and pool.limits:
            flights = self.in_flight()
            leaving = {name for flight in flights for name in flight.remove}
            coming = [self._machines.get(launch.name) for flight in flights for launch in flight.launch]
            nodes = {n.key: n for n in coming if n} | {k: n for k, n in self.world.all(Node).items() if n.ready}
            over = over_limits(pool, (n for key, n in nodes.items() if key not in leaving))
            self.require(not over, 4, f"{launch} takes {pool.key} past its limit of {', '.join(over)}")

    def evicting(self, pod: Pod) -> None:
        if not is_live(pod):
            return
        line, world = self.controllers.line_of(pod), self.world
        self.evictions[line] += 1
        decision = self._remover(pod.node)
        if decision is None or decision.forced:
            return
        self._check_disruption(decision, f"{pod.key} was evicted")
        waiting = [launch.name for launch in decision.launch if launch.name not in self._joined]
        self.require(not waiting, 3, f"{pod.key} was evicted before {', '.join(waiting)} was Ready")
        if (pin := why_pinned(world, pod)) and not self._is_recent(pod.uid) and decision.deadline == NEVER:
            self.require(False, 4 if pod.shape.do_not_disrupt else 5, f"{pod.key} was evicted, and it {pin}")
        workload = pod.shape.workload
        if is_healthy(pod) and not self.controllers.budgets_of(pod.shape):
            (away := self._away[workload]).add(line)
            away &= {self.controllers.line_of(other) for other in world.pods_of[workload].values()}
            replicas = self._most_replicas[workload] or len(world.pods_of[workload])
            most = 1 if pod.shape.owner_kind == "StatefulSet" else -(-replicas // 4)
            self.require(len(away) <= most, 6, f"{len(away)} of the {replicas} replicas of {workload} are down")

    def deleting(self, pod: Pod) -> None:
        decision = self._remover(pod.node)
        is_due = decision and self.world.now >= decision.deadline - pod.shape.grace_period
        self.require(is_due, 3, f"{pod.key} was deleted, not evicted")

    def terminating(self, node: Node) -> None:
        pods = [pod.key for pod in self.world.pods_on[node.key].values() if is_tenant(pod)]
        decision = next((d for d in self.in_flight() if node.key in d.remove), None)
        if decision is None:
            self.require(names.LAUNCH in node.marks, 8, f"{node.key} was terminated with no decision to remove it")
        elif not decision.forced:
            self._check_disruption(decision, f"{node.key} was terminated", heeds_pause=False)
        is_due = decision is not None and self.world.now >= decision.deadline
        self.require(is_due or not pods, 3, f"{node.key} was terminated with {', '.join(pods[:3])} on it")

    def _decided(self, decision: Decision) -> None:
        nodes, name = self.world.all(Node), decision.id
        self.require(name not in self.decisions, 8, f"{name} was decided twice")
        self.decisions[name] = decision
        if decision.remove and not decision.forced:
            self.require(self.barriers[decision.round].is_whole, 2, f"{name} was decided from an incomplete view")
        if decision.reason in CONSOLIDATION and decision.launch and all(key in nodes for key in decision.remove):
            prices = [self.world.price_of(nodes[key]) for key in decision.remove]
            self.require(None not in prices, 7, f"{name} replaces a node whose price is not known")

    def _remover(self, node: str) -> Decision | None:
        decisions = [decision for decision in self.in_flight() if node in decision.remove]
        recent = self._emptying[node][1] if node in self._emptying else None
        self.require(decisions or recent, 8, f"a pod was taken off {node} with no decision to remove it")
        return max(decisions, key=lambda decision: decision.forced, default=recent)

    def _check_disruption(self, decision: Decision, what: str, heeds_pause: bool = True) -> None:
        age = self.world.now - self.last_sync
        self.require(age <= self.settings.stale_after + GRACE, 2, f"{what} when the view was {age // SECOND} s old")
        if heeds_pause and self.world.all(Pause) and not self._is_recent("pause"):
            self.require(False, 4, f"{what} during a pause")

    def _is_recent(self, mark: str) -> bool:
        return mark in self._since and self.world.now - self._since[mark] <= GRACE

    def _workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        if new:
            self._most_replicas[new.key] = max(self._most_replicas[new.key], new.replicas)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and is_healthy(new):
            self._away[new.shape.workload].discard(self.controllers.line_of(new))
        if old and new and old.shape.do_not_disrupt != new.shape.do_not_disrupt:
            self._since[new.uid] = self.world.now

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and new.ready and names.LAUNCH in new.marks:
            self._joined.add(new.marks[names.LAUNCH])
        taint = next((taint for taint in new.taints if taint.key == names.DISRUPTED), None) if new else None
        if new and taint and (decision := self.decisions.get(taint.value)):
            is_new = new.key not in self._emptying
            self._emptying[new.key] = new.pool, decision
            if is_new and new.key in decision.remove and not decision.forced:
                self._check_budget(new, decision)
        elif old:
            self._emptying.pop(old.key, None)

    def _check_budget(self, node: Node, decision: Decision) -> None:
        if (pool := self.world.all(NodePool).get(node.pool)) is None:
            return
        # A pool may have shrunk since the budget was spent, so the most generous of the rounds concerned counts.
        causes = [d for key, (of, d) in self._emptying.items() if of == pool.key and key in d.remove and not d.forced]
        allowed = max(node_budget(pool, d.reason, self.barriers[d.round].pool_sizes[pool.key]) for d in causes)
        message = f"{len(causes)} nodes of {pool.key} are being emptied, and its budget is {allowed}"
        self.require(len(causes) <= allowed, 4, message)
        self.require(not node.do_not_disrupt, 4, f"{node.key} is being emptied, and it is do-not-disrupt")
