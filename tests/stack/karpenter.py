"""Plays Karpenter's part in a launch and a termination: a NodeClaim becomes a Node, and takes it along when it goes."""

import contextlib

from tests.stack.kubelets import API_FAILURES
from tests.stack.manifests import node, node_claim
from tests.stack.server import Repeating

POOL = "karpenter.sh/nodepool"
HASHES = {"karpenter.sh/nodepool-hash": "1", "karpenter.sh/nodepool-hash-version": "v3"}


class Karpenter(Repeating):
    """`sizes` has the CPU and memory of each instance type. A pool's node that a test made is given a claim."""

    def __init__(self, cluster, sizes):
        self.cluster, self._sizes = cluster, sizes
        self._claimed = set()

    def step(self):
        with contextlib.suppress(*API_FAILURES):
            self._reconcile()

    def _reconcile(self):
        cluster = self.cluster
        for pool in cluster.list("NodePool"):
            cluster.patch("NodePool", pool["metadata"]["name"], {"metadata": {"annotations": HASHES}})
        claims = {claim["metadata"]["name"]: claim for claim in cluster.list("NodeClaim")}
        for each in cluster.list("Node", labelSelector=POOL):
            name = each["metadata"]["name"]
            if name in self._claimed and name not in claims:
                cluster.delete("Node", name)
            elif name not in claims:
                cluster.create(node_claim(each))
            self._claimed.add(name)
        for name in claims.keys() - self._claimed:
            self._launch(claims[name])

    def _launch(self, claim):
        metadata = claim["metadata"]
        wanted = {requirement["key"]: requirement["values"][0] for requirement in claim["spec"]["requirements"]}
        kind, zone = wanted["node.kubernetes.io/instance-type"], wanted["topology.kubernetes.io/zone"]
        machine = node(metadata["name"], *self._sizes[kind], metadata["labels"][POOL], kind, zone, metadata["labels"])
        machine["metadata"]["annotations"] = metadata["annotations"]
        launched = node_claim(machine)
        self.cluster.patch("NodeClaim", metadata["name"], {"metadata": launched["metadata"]})
        self.cluster.patch("NodeClaim", metadata["name"], {"status": launched["status"]}, subresource="status")
        self.cluster.create(machine)
