"""Writes Kubernetes Events at a steady rate, from a thread of its own, so that nothing ever waits for one."""

import itertools
import queue
import threading
from datetime import UTC, datetime
from functools import lru_cache

import structlog

from pipeline.model.ports import Announcement, Api, ApiError, Json

PER_SECOND = 10
MOST_WAITING = 5000
_APPS = ("ReplicaSet", "StatefulSet")

_log = structlog.get_logger()


class Announcer:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._waiting: queue.PriorityQueue[tuple[bool, int, str, Announcement]] = queue.PriorityQueue(MOST_WAITING)
        self._serial = itertools.count()
        self._controller_of = lru_cache(maxsize=4096)(self._find_controller)
        self._complaint = ""

    def announce(self, announcement: Announcement) -> None:
        """Those about nodes go first. When too many wait, new ones are dropped: the history has them all."""
        if not self._waiting.full():
            time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            self._waiting.put((announcement.kind != "Node", next(self._serial), time, announcement))

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(1 / PER_SECOND):
            if self._waiting.empty():
                continue
            try:
                self._write(*self._waiting.get()[2:])
            except ApiError as error:
                if self._complaint != (complaint := str(error.status)):
                    _log.warning("an Event could not be written", error=str(error))
                self._complaint = complaint

    def _write(self, time: str, announcement: Announcement) -> None:
        namespace, _, name = announcement.key.rpartition("/")
        version = "apps/v1" if announcement.kind in _APPS else "v1"
        subject = {"apiVersion": version, "kind": announcement.kind, "name": name, "uid": announcement.uid}
        if announcement.kind == "ReplicaSet":
            subject = self._controller_of(namespace, name) or subject  # people describe the Deployment
        event = {
            "metadata": {"generateName": f"{subject['name'][:200].rstrip('.-')}-"},
            "involvedObject": subject | ({"namespace": namespace} if namespace else {}),
            "reason": announcement.reason,
            "message": announcement.message[:1000],
            "type": "Warning" if announcement.warning else "Normal",
            "source": {"component": "stowage"},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        }
        self._api.call("POST", f"/api/v1/namespaces/{namespace or 'default'}/events", event)

    def _find_controller(self, namespace: str, name: str) -> Json | None:
        # A list, since the watcher's permissions allow that.
        query = {"fieldSelector": f"metadata.name={name}", "resourceVersion": "0"}
        found = self._api.call("GET", f"/apis/apps/v1/namespaces/{namespace}/replicasets", query=query)
        owners = (owner for item in found.get("items") or () for owner in item["metadata"].get("ownerReferences", ()))
        owner = next((owner for owner in owners if owner.get("controller")), None)
        return owner and {key: owner[key] for key in ("apiVersion", "kind", "name", "uid")}
