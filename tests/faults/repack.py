"""A small repack on a real control plane, judged only by what the API server shows.

Four replicas sit alone on large nodes, so each node should be replaced by a small one, one replica at a time.
"""

import collections
import threading
import time

from tests.stack import is_ready, wait_until
from tests.stack.kubelets import follow
from tests.stack.manifests import deployment, node, node_pool

REPLICAS = 4
CATALOG = """\
name,arch,vcpu,memory_mib,alloc_cpu_milli,alloc_memory_mib,alloc_ephemeral_gib,max_pods,on_demand_usd_per_hour
small,amd64,2,8192,2000,8192,100,110,0.1
large,amd64,16,65536,16000,65536,100,110,0.8
"""
POOL = "karpenter.sh/nodepool"


class Repack:
    """Each has a pool and a namespace of its own name, so that several can follow each other on one cluster."""

    def __init__(self, cluster, name="repack", may_move_twice=False):
        self.cluster, self.name, self._may_move_twice = cluster, name, may_move_twice
        self.launches = []  # the launch that each new node said it fulfils
        self.removals, self.evictions = {}, {}  # when each node and pod was seen to leave
        self._nodes, self._pods, self._first_pods = {}, {}, {}
        self._pinned, self._breaches = None, []
        self._stopped = threading.Event()

    def __enter__(self):
        selector = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
        affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [selector]}}
        web = deployment("web", REPLICAS, "1", namespace=self.name, affinity=affinity, nodeSelector={POOL: self.name})
        nodes = [self._large_node(f"{self.name}-{number}", self.name) for number in range(REPLICAS)]
        self.cluster.load([node_pool(self.name, budget="0"), node_pool(f"{self.name}-spare")])
        self.cluster.load(nodes)
        self.cluster.create(web)
        for kind, on_change in (("Node", self._on_node), ("Pod", self._on_pod)):
            threading.Thread(target=follow, args=(self.cluster, kind, on_change, self._stopped), daemon=True).start()
        wait_until(lambda: self._ready_replicas() == REPLICAS, "the replicas to start")
        self._first_pods = dict(self._pods)
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self.let_go()

    def begin(self, hold_at=None):
        """Opens the pool's budget. With `hold_at`, returns once the repack is stuck "launching" or "draining"."""
        kubelets = self.cluster.kubelets
        kubelets.joins = lambda node: hold_at != "launching"
        kubelets.starts = lambda pod: hold_at != "draining"
        self.cluster.patch("NodePool", self.name, {"spec": {"disruption": {"budgets": [{"nodes": "100%"}]}}})
        if hold_at:
            reached = self.launches if hold_at == "launching" else self.evictions
            wait_until(lambda: reached, f"the repack to be {hold_at}", timeout=180)

    def let_go(self):
        self.cluster.kubelets.joins = self.cluster.kubelets.starts = lambda _: True

    def pin_a_pod(self):
        """A change after the decision: whoever acts on the view from before it evicts this pod."""
        self._pinned = next(uid for uid in self._first_pods if uid not in self.evictions)
        pin = {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}
        self.cluster.patch("Pod", self._first_pods[self._pinned]["metadata"]["name"], pin, self.name)

    def seconds_to_resume(self, timeout=120):
        """Until the repack evicts again and a new, empty node is gone, which takes every role."""
        start, evicted, spare = time.monotonic(), len(self.evictions), f"{self.name}-spare"
        self.cluster.create(self._large_node(spare, spare))
        wait_until(lambda: self.cluster.get("Node", spare) is None, "a new empty node to be removed", timeout, 0.1)
        wait_until(lambda: len(self.evictions) >= min(evicted + 1, self._movable), "the next eviction", timeout)
        return time.monotonic() - start

    def finish(self, timeout=180):
        """Waits for the cluster to come to rest, and fails if anything went wrong on the way."""
        try:
            wait_until(lambda: self._breaches or not self._unfinished(), "the repack to finish", timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}: {self._unfinished()}") from None
        repeated = [launch for launch, count in collections.Counter(self.launches).items() if count > 1]
        assert not repeated, f"launched twice: {repeated}"
        assert not self._breaches, self._breaches

    @property
    def _movable(self):
        return REPLICAS - bool(self._pinned)

    def _unfinished(self):
        nodes = list(self._nodes.values())
        types = collections.Counter(each["metadata"]["labels"]["node.kubernetes.io/instance-type"] for each in nodes)
        if types != collections.Counter(small=self._movable, large=REPLICAS - self._movable):
            return f"the nodes are {dict(types)}"
        taints = {taint["key"] for each in nodes for taint in each["spec"].get("taints", [])}
        if taints:
            return f"these taints are left: {taints}"
        return "" if self._ready_replicas() == REPLICAS else "a replica is not Ready"

    def _ready_replicas(self):
        return sum(is_ready(pod) and "deletionTimestamp" not in pod["metadata"] for pod in list(self._pods.values()))

    def _on_node(self, uid, obj):
        if obj is None:
            if gone := self._nodes.pop(uid, None):
                self.removals[gone["metadata"]["name"]] = time.monotonic()
        elif obj["metadata"].get("labels", {}).get(POOL) == self.name:
            launch = obj["metadata"].get("annotations", {}).get("stowage.sh/launch")
            if launch and uid not in self._nodes:
                self.launches.append(launch)
            self._nodes[uid] = obj

    def _on_pod(self, uid, obj):
        if obj is None:
            if (gone := self._pods.pop(uid, None)) and uid not in self.evictions:
                self._breaches.append(f"{gone['metadata']['name']} went with its node, without an eviction")
        elif obj["metadata"]["namespace"] == self.name:
            self._pods[uid] = obj
            reasons = [condition.get("reason") for condition in obj["status"].get("conditions", [])]
            if "EvictionByEvictionAPI" in reasons and uid not in self.evictions:
                self.evictions[uid] = time.monotonic()
                if uid == self._pinned:
                    self._breaches.append("a pod marked do-not-disrupt was evicted")
                if uid not in self._first_pods and not self._may_move_twice:
                    self._breaches.append("a replica was moved twice")
        if self._first_pods and self._ready_replicas() < REPLICAS - 1:
            self._breaches.append("more than a quarter of the replicas were down")

    @staticmethod
    def _large_node(name, pool):
        return node(name, "16", "64Gi", pool, "large", providerID=f"kwok://{name}")
