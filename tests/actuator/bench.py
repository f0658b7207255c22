"""The actuator in virtual time, on a cluster that does only what a test tells it to."""

from concurrent.futures import Executor, Future

from msgspec.structs import replace

from pipeline.actuator.machine import Actuator
from pipeline.cluster.state import State
from pipeline.model.base import HOUR, SECOND
from pipeline.model.control import Pause, Settings
from pipeline.model.decisions import Choice, Decision, Launch, Move, RoundClosed
from pipeline.model.events import WATCHED_KINDS, Gone, Synced
from pipeline.model.nodes import Node
from pipeline.model.outcomes import ENDED, Launched, Progress
from pipeline.model.pods import Pod, Shape, Workload
from pipeline.model.pools import Budget, NodePool

ROOM = {"cpu": 16_000, "pods": 110}
LAUNCH = Launch("new", "general", (Choice("m", "a", "spot", 1), Choice("c", "a", "spot", 2)), {}, ROOM, ROOM, {})


class Inline(Executor):
    def submit(self, function, /, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


class Bench:
    """Both ports, over the state itself. An evicted pod goes at once, and its successor is pending."""

    def __init__(self, *nodes, budget="100%", provider="simulated"):
        self.now, self.state = HOUR, State.of([Settings(mode="act", provider=provider)])
        self.put(NodePool("general", budgets=(Budget(budget),), consolidate_after=0), *map(machine, nodes))
        self.said, self.evicted, self.deleted, self.launched, self.terminated = [], [], [], [], []
        self.is_stored = self.is_watched = self.starts_pods = True
        self.refusal, self.machines, self.volumes = None, [], set()
        self.restart()

    def restart(self):
        self.actuator = Actuator(self, self, Inline())

    def put(self, *events):
        self.state.fold(events, self.now)

    def workload(self, name, nodes, cpu=100, kind="ReplicaSet", **shape):
        shape = Shape("ns", f"{kind}/{name}", (("cpu", cpu), ("pods", 1)), (("app", name),), **shape)
        self.put(Workload(shape.workload, name, len(nodes)))
        self.put(*(Pod(f"ns/{name}-{n}", f"{name}-{n}", shape, node) for n, node in enumerate(nodes)))

    def decide(self, *remove, to="spare", reason="Underutilized", steering=None, **fields):
        number = self.state.ledger.last_round + 1
        moves = tuple(Move(p.key, p.uid, p.shape.workload, n, to) for n in remove for p in self.pods_on(n))
        pools = ("general",) * len(remove)
        decision = Decision(f"d{number}", number, reason, "", remove, moves=moves, pools=pools, **fields)
        self.put(RoundClosed(number, number - 1, self.now, "", decisions=(decision,), steering=steering))
        return decision.id

    def run(self, seconds, step=250):
        for _ in range(int(seconds * SECOND) // step):
            self.now += step
            if self.is_watched:
                self.put(Synced(WATCHED_KINDS))
            self.said += (events := self.actuator.tick(self.state, self.now))
            if self.is_stored:
                self.put(*events)
            if self.starts_pods:
                self.bind(ready=True)

    def bind(self, ready):
        pods = self.state.all(Pod).values()
        self.put(*(replace(p, node=p.node or "spare", ready=ready) for p in pods if p.uid[-1] == "+" and not p.ready))

    def ends(self):
        return {e.decision: (e.phase, e.message) for e in self.said if isinstance(e, Progress) and e.phase in ENDED}

    def taints(self):
        return {key: [taint.key for taint in node.taints] for key, node in self.state.all(Node).items() if node.taints}

    def node(self, name):
        return self.state.all(Node).get(name)

    def pod(self, key):
        return self.state.all(Pod).get(key)

    def pods_on(self, node):
        return [pod for pod in self.state.all(Pod).values() if pod.node == node]

    def attached_volumes(self, node):
        return set(self.volumes)

    def mark(self, node, taints):
        self.put(replace(self.node(node), taints=taints))

    def evict(self, pod):
        self.evicted.append(pod.uid)
        self.put(Gone("Pod", pod.key), Pod(f"{pod.key}+", f"{pod.uid}+", pod.shape, ready=False, created=self.now))
        return "evicted"

    def delete(self, pod, grace):
        self.deleted.append(pod.uid)
        self.put(Gone("Pod", pod.key))

    def is_paused(self):
        return bool(self.state.all(Pause))

    def pause(self, reason):
        self.put(Pause("pause", reason))

    def announce(self, announcement):
        pass

    def prepare(self, decision, launch):
        return f"token-{self.now}"

    def launch(self, decision, launch, request):
        if self.refusal:
            raise self.refusal
        self.launched.append(request)
        return Launched(decision, launch.name, f"id-{launch.name}", "m", "a", "spot")

    def check(self, launch, launched):
        return launched

    def terminate(self, instance):
        self.terminated.append(instance.provider_id)
        self.machines = [each for each in self.machines if each != instance]
        self.put(Gone("Node", instance.node))

    def instances(self):
        return self.machines


def machine(name, **fields):
    return Node(name, name, {"karpenter.sh/nodepool": "general"}, ROOM, provider_id=f"id-{name}", **fields)
