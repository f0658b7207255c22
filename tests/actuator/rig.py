"""The real actuator on a real control plane, carrying out decisions that a test writes by hand."""

import threading
import time
from contextlib import ExitStack

from pipeline.actuator.patience import Patience
from pipeline.cluster.state import State
from pipeline.model.control import Settings
from pipeline.model.decisions import Choice, Decision, Launch, Move, RoundClosed
from pipeline.model.outcomes import ENDED, Progress
from pipeline.model.pods import Pod
from pipeline.services.acting import acting
from pipeline.watcher.client import connect
from pipeline.watcher.live import Watcher
from tests.stack import manifests, wait_until


def now():
    return int(time.time() * 1000)


def kwok_node(name, cpu="4", **options):
    return manifests.node(name, cpu, providerID=f"kwok://{name}", **options)


def launch(name="new", **changes):
    room = {"cpu": 4000, "memory": 16 << 30, "pods": 110}
    labels = kwok_node(name)["metadata"]["labels"]
    fields = {"choices": (Choice("m.4", "a", "on-demand", 100_000),), "labels": labels, "requests": {"cpu": 100}}
    return Launch(name, "general", capacity=room, allocatable=room, **(fields | changes))


def our_taints(cluster):
    taints = ((node["metadata"]["name"], t) for node in cluster.list("Node") for t in node["spec"].get("taints", []))
    return {(name, taint["key"]) for name, taint in taints if taint["key"].startswith("stowage.sh/")}


class Rig(ExitStack):
    """It ticks only while a test waits, so that the test can change the cluster between two steps."""

    def __init__(self, cluster, provider="simulated", **patience):
        super().__init__()
        self.cluster, self.said, self._lock = cluster, [], threading.Lock()
        self.state = State.of([Settings(mode="act", provider=provider)])
        self.client, stop = connect(cluster.kubeconfig), threading.Event()
        self.actuator = self.enter_context(acting(self.client, provider, patience=Patience(**patience)))
        self.hears = threading.Event()  # while it is clear, the watcher's reports are held back
        self.hears.set()
        watcher = Watcher(self.client, self._publish, known=[], sync_interval=1.0)
        threading.Thread(target=watcher.run, args=(stop,), daemon=True).start()
        self.callback(self.hears.set)
        self.callback(stop.set)
        wait_until(lambda: not self.state.incompleteness(now()), "the cluster to be listed")

    def _publish(self, events):
        self.hears.wait()
        with self._lock:
            self.state.fold(events, now())

    def pods(self, node=None):
        with self._lock:
            return [pod for pod in self.state.all(Pod).values() if node in (None, pod.node) and not pod.terminating]

    def until_ready(self, count):
        wait_until(lambda: sum(pod.ready for pod in self.pods()) == count, f"{count} pods to be Ready")

    def decide(self, *remove, launches=(), reason="Underutilized"):
        to = launches[0].name if launches else ""
        moves = tuple(Move(p.key, p.uid, p.shape.workload, node, to) for node in remove for p in self.pods(node))
        pools = ("general",) * len(remove)
        decision = Decision("d-1", 1, reason, "it costs too much", remove, launches, moves, decided=now(), pools=pools)
        self._publish([RoundClosed(1, 0, now(), "", decisions=(decision,))])

    def until(self, check, what=""):
        def tick():
            with self._lock:
                events = self.actuator.tick(self.state, now())
                self.state.fold(events, now())
            self.said += events
            return check()

        return wait_until(tick, what, interval=0.02)

    def of(self, kind):
        return [event for event in self.said if isinstance(event, kind)]

    def until_phase(self, *phases):
        return self.until(lambda: [p for p in self.of(Progress) if p.phase in phases], f"the phase {phases}")[0]

    def end(self):
        return self.until_phase(*ENDED)
