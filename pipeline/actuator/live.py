"""The cluster port, over the Kubernetes API."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from pipeline.actuator.switch import pause, reason_for_pause, with_taints
from pipeline.model.base import SECOND, Millis, Object
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from pipeline.model.ports import Announcement, Api, ApiError, EvictionResult, Json, TransientError, amend, fetch
from pipeline.model.selectors import Taint

Kind = TypeVar("Kind", bound=Object)

MOST_LISTS = 4  # at once, of those that go through every object of a kind


class LiveCluster:
    def __init__(self, api: Api, read: Callable[[Json], object], announce: Callable[[Announcement], None]) -> None:
        """`read` turns an object into the model, just as the watcher does."""
        self._api, self._read, self._announce = api, read, announce
        self._lists = threading.Semaphore(MOST_LISTS)

    def node(self, name: str) -> Node | None:
        raw = fetch(self._api, f"/api/v1/nodes/{name}")
        return self._as(Node, raw) if raw else None

    def pod(self, key: str) -> Pod | None:
        raw = fetch(self._api, _pod_path(key))
        return self._as(Pod, raw) if raw else None

    def pods_on(self, node: str) -> list[Pod]:
        # With an old etcd a plain list scans every pod. This one is just as current, and uses the API server's index.
        version = self._api.call("GET", "/api/v1/pods", query={"limit": "1"})["metadata"]["resourceVersion"]
        selected = {"fieldSelector": f"spec.nodeName={node}"}
        current = selected | {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
        try:
            pods = self._api.call("GET", "/api/v1/pods", query=current).get("items") or []
        except ApiError as error:
            if error.status != 504:  # the index learns of a version only with the next change to a pod
                raise
            pods = self._list("/api/v1/pods", selected)
        return [self._as(Pod, raw) for raw in pods]

    def attached_volumes(self, node: str) -> set[str]:
        # From the API server's cache, since these cannot be selected by node. An old answer is only more cautious.
        specs = [a["spec"] for a in self._list("/apis/storage.k8s.io/v1/volumeattachments", {"resourceVersion": "0"})]
        return {spec["source"].get("persistentVolumeName", "") for spec in specs if spec["nodeName"] == node} - {""}

    def mark(self, node: str, taints: tuple[Taint, ...]) -> None:
        ours = [{"key": t.key, "effect": t.effect} | ({"value": t.value} if t.value else {}) for t in taints]
        amend(self._api, f"/api/v1/nodes/{node}", lambda raw: with_taints(raw, ours))

    def evict(self, pod: Pod) -> EvictionResult:
        namespace, name = pod.key.split("/")
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            self._api.call("POST", f"{_pod_path(pod.key)}/eviction", eviction)
        except ApiError as error:
            if error.status in (404, 409):
                return "gone"
            if error.status == 429:
                return "refused"
            raise
        return "evicted"

    def delete(self, pod: Pod, grace: Millis) -> None:
        options = {"gracePeriodSeconds": max(1, grace // SECOND), "preconditions": {"uid": pod.uid}}
        self._api.call("DELETE", _pod_path(pod.key), options)

    def is_paused(self) -> bool:
        return reason_for_pause(self._api) is not None

    def pause(self, reason: str) -> None:
        pause(self._api, reason)

    def announce(self, announcement: Announcement) -> None:
        self._announce(announcement)

    def _list(self, path: str, query: dict[str, str]) -> list[Any]:
        with self._lists:
            return self._api.call("GET", path, query=query).get("items") or []

    def _as(self, kind: type[Kind], raw: Json) -> Kind:
        read = self._read(raw | {"apiVersion": "v1", "kind": kind.__name__})
        if not isinstance(read, kind):
            raise TransientError(f"{kind.__name__} {raw['metadata']['name']} cannot be read")
        return read


def _pod_path(key: str) -> str:
    return "/api/v1/namespaces/{}/pods/{}".format(*key.split("/"))
