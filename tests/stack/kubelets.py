"""Plays every node's kubelet: nodes become Ready, bound pods start, and terminating pods go."""

import contextlib
import datetime
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import urllib3

from tests.stack.cluster import NOT_READY, ApiError, is_ready

API_FAILURES = (ApiError, urllib3.exceptions.HTTPError)


def follow(cluster, kind, on_change, stopped):
    """Calls `on_change(uid, object or None)` for every change until `stopped` is set, through API server restarts."""
    known, version = set(), None
    while not stopped.is_set():
        try:
            if version is None:
                listing = cluster.request("GET", cluster.path(kind))
                version = listing["metadata"]["resourceVersion"]
                listed = {obj["metadata"]["uid"]: obj for obj in listing["items"]}
                for uid in known | listed.keys():
                    on_change(uid, listed.get(uid))
                known = set(listed)
            for change, obj in cluster.watch(kind, version):
                if stopped.is_set():
                    return
                uid, version = obj["metadata"]["uid"], obj["metadata"]["resourceVersion"]
                known.discard(uid) if change == "DELETED" else known.add(uid)
                on_change(uid, None if change == "DELETED" else obj)
        except (*API_FAILURES, ValueError):  # a watch cut mid-line is not JSON
            version = None
            stopped.wait(0.2)


class Kubelets:
    """The delays, and the `joins` and `starts` predicates, may be changed while it runs.

    A node boots only once, so one that a test later marks not Ready stays so.
    """

    def __init__(
        self,
        cluster,
        boot_seconds=0.2,
        pod_start_seconds=0.0,
        pod_stop_seconds=0.0,
        joins=lambda node: True,
        starts=lambda pod: True,
    ):
        self.cluster, self.joins, self.starts = cluster, joins, starts
        self.boot_seconds, self.pod_start_seconds, self.pod_stop_seconds = (
            boot_seconds,
            pod_start_seconds,
            pod_stop_seconds,
        )
        self._node_names, self._booted, self._gone = {}, set(), set()
        self._pod_nodes = {}
        self._waiting = {}  # by uid: the step that the object waits for, since when, and the object
        self._lock, self._stopped = threading.Lock(), threading.Event()

    def __enter__(self):
        for kind, on_change in (("Node", self._on_node), ("Pod", self._on_pod)):
            threading.Thread(target=follow, args=(self.cluster, kind, on_change, self._stopped), daemon=True).start()
        self._worker = threading.Thread(target=self._work, daemon=True)
        self._worker.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._worker.join()

    def _on_node(self, uid, node):
        with self._lock:
            if node is None:
                name = self._node_names.pop(uid)
                self._booted.discard(name)
                self._gone.add(name)
                for pod_uid, (node_name, metadata) in self._pod_nodes.items():
                    if node_name == name:
                        self._await(pod_uid, self._remove, {"metadata": metadata})
                return self._await(uid, None, None)
            name = self._node_names[uid] = node["metadata"]["name"]
            self._gone.discard(name)
            if is_ready(node) and all(taint["key"] != NOT_READY for taint in node["spec"].get("taints", [])):
                self._booted.add(name)
            return self._await(uid, None if name in self._booted else self._boot, node)

    def _on_pod(self, uid, pod):
        with self._lock:
            step = None
            if pod is None:
                self._pod_nodes.pop(uid, None)
            elif node_name := pod["spec"].get("nodeName"):
                self._pod_nodes[uid] = (node_name, {key: pod["metadata"][key] for key in ("name", "namespace", "uid")})
                if node_name in self._gone or "deletionTimestamp" in pod["metadata"]:
                    step = self._remove
                elif pod["status"].get("phase") == "Pending":
                    step = self._start
            self._await(uid, step, pod)

    def _await(self, uid, step, obj):
        earlier_step, since, _ = self._waiting.pop(uid, (None, 0, None))
        if step:
            self._waiting[uid] = (step, since if step == earlier_step else time.monotonic(), obj)

    def _work(self):
        def attempt(item):
            uid, (step, since, obj) = item
            with contextlib.suppress(*API_FAILURES):  # it stays waiting, and is tried again
                if step(obj, time.monotonic() - since):
                    with self._lock:
                        if self._waiting.get(uid, (None,))[-1] is obj:
                            del self._waiting[uid]

        with ThreadPoolExecutor(4) as pool:
            while not self._stopped.wait(0.05):
                with self._lock:
                    waiting = list(self._waiting.items())
                list(pool.map(attempt, waiting))

    def _boot(self, node, waited):
        if waited < self.boot_seconds or not self.joins(node):
            return False
        name = node["metadata"]["name"]
        if not is_ready(node):
            node = self.cluster.patch("Node", name, {"status": {"conditions": _true("Ready")}}, subresource="status")
        taints = [taint for taint in node["spec"].get("taints", []) if taint["key"] != NOT_READY]
        unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
        return self.cluster.patch("Node", name, {"metadata": unchanged, "spec": {"taints": taints}})

    def _start(self, pod, waited):
        if waited < self.pod_start_seconds or pod["spec"]["nodeName"] not in self._booted or not self.starts(pod):
            return False
        conditions = _true("PodScheduled", "Initialized", "ContainersReady", "Ready")
        status = {"phase": "Running", "conditions": conditions, "startTime": conditions[0]["lastTransitionTime"]}
        metadata = pod["metadata"]
        change = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
        return self.cluster.patch("Pod", metadata["name"], change, metadata["namespace"], "status")

    def _remove(self, pod, waited):
        metadata = pod["metadata"]
        if "deletionTimestamp" in metadata and waited < self.pod_stop_seconds:
            return False
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        return self.cluster.request(
            "DELETE", self.cluster.path("Pod", metadata["name"], metadata["namespace"]), options
        )


def _true(*types):
    now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return [{"type": each, "status": "True", "lastTransitionTime": now} for each in types]
