"""The state of the cluster and of our own work on it, as a fold over the log.

Partitions are not ordered against each other, so whatever two partitions may both touch is updated in a way that
commutes. What cannot commute waits for `settle`, which runs at a round's barrier, where all followers agree.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, TypeVar, cast

import msgspec

from pipeline.cluster.ledger import Ledger
from pipeline.model import names
from pipeline.model.base import Millis, Object, Resources, StowageError
from pipeline.model.catalog import Catalog
from pipeline.model.control import Settings, Shortage
from pipeline.model.decisions import RoundClosed, RoundOpened
from pipeline.model.events import (
    FORMAT_VERSION,
    KINDS,
    WATCHED_KINDS,
    AnyObject,
    Event,
    Gone,
    Listing,
    Record,
    Synced,
    encode,
)
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod, Shape
from pipeline.model.volumes import AttachLimits

Kind = TypeVar("Kind", bound=Object)
_NO_CATALOG = Catalog("catalog")


class Partition(msgspec.Struct):
    next_offset: int = 0
    epochs: dict[str, int] = {}  # by writer
    synced: dict[str, Millis] = {}  # by kind; absent while the kind is being listed
    damaged: bool = False  # records were lost here, and no full relist has begun since


class Memory(msgspec.Struct):
    """Everything in the state besides its objects."""

    partitions: list[Partition]
    ledger: Ledger = msgspec.field(default_factory=Ledger)
    pod_events: dict[str, Millis] = {}  # by node: when a pod last came or went
    learned: dict[str, Resources] = {}  # by "pool/instance type": the allocatable that real nodes showed
    learned_from: dict[str, Millis] = {}  # by the same: when the newest of those nodes was made


class Checkpoint(msgspec.Struct):
    version: int
    memory: Memory
    objects: list[AnyObject]


class State:
    def __init__(self, partitions: int = 1) -> None:
        self.memory = Memory([Partition() for _ in range(partitions)])
        self.changes = 0  # grows with each event that could change a decision; not part of the state proper
        self._tables: dict[type, dict[str, Any]] = {kind: {} for kind in KINDS.values()}
        self._shapes: dict[Shape, Shape] = {}
        # The digest is a sum of one hash for each object, brought up to date only when someone asks for it.
        self._hashes: dict[type, dict[str, int]] = {kind: {} for kind in KINDS.values()}
        self._unhashed: dict[type, set[str]] = {kind: set() for kind in KINDS.values()}
        self._hash_sum = 0

    @classmethod
    def of(cls, objects: Iterable[Event]) -> "State":
        """The state of objects that came with no log, so that nothing is known of when they changed."""
        state = cls()
        state.fold(objects, 0)
        return state

    def all(self, kind: type[Kind]) -> dict[str, Kind]:
        """The objects of one kind, by key and in no dependable order. Only the fold may change it."""
        return self._tables[kind]

    def objects(self) -> list[AnyObject]:
        return [table[key] for table in self._tables.values() for key in sorted(table)]

    @property
    def ledger(self) -> Ledger:
        return self.memory.ledger

    @property
    def settings(self) -> Settings:
        return self.all(Settings).get("settings") or Settings()

    @property
    def catalog(self) -> Catalog:
        return self.all(Catalog).get("catalog", _NO_CATALOG)

    @property
    def offsets(self) -> list[int]:
        return [partition.next_offset for partition in self.memory.partitions]

    def accepts(self, partition: int, offset: int, record: Record) -> bool:
        """False for a duplicate, and for the record of a superseded writer."""
        place = self.memory.partitions[partition]
        return offset >= place.next_offset and record.epoch >= place.epochs.get(record.writer, 0)

    def apply(self, partition: int, offset: int, record: Record) -> bool:
        """Fold one record in, and say whether it counted."""
        place, accepted = self.memory.partitions[partition], self.accepts(partition, offset, record)
        place.next_offset = max(place.next_offset, offset + 1)
        if accepted:
            place.epochs[record.writer] = record.epoch
            self.fold(record.events, record.time, partition)
        return accepted

    def lose(self, partition: int, next_offset: int) -> None:
        """Pass over records that are gone or cannot be decoded. The view is incomplete until a full relist."""
        place = self.memory.partitions[partition]
        if next_offset > place.next_offset:
            place.next_offset, place.damaged = next_offset, True
            place.synced.clear()
            self.changes += 1

    def fold(self, events: Iterable[Event], time: Millis, partition: int = 0) -> None:
        tables, unhashed, place = self._tables, self._unhashed, self.memory.partitions[partition]
        for event in events:
            if type(event) is Pod:
                self._put_pod(event, time)
            elif isinstance(event, Object):
                tables[type(event)][event.key] = event
                unhashed[type(event)].add(event.key)
            elif isinstance(event, Gone):
                self._remove(KINDS[event.kind], event.key, time)
            elif isinstance(event, Listing):
                place.damaged &= not event.is_full
                place.synced = {kind: at for kind, at in place.synced.items() if kind not in event.kinds}
            elif isinstance(event, Synced):
                if not place.damaged:
                    self.changes += not place.synced.keys() >= set(event.kinds)
                    place.synced.update(dict.fromkeys(event.kinds, time))
                continue
            elif isinstance(event, RoundOpened):
                continue
            elif isinstance(event, RoundClosed):
                if not self.ledger.close_round(event) or not event.decisions:
                    continue
            else:
                self.ledger.record(event, time)
            self.changes += 1

    def _put_pod(self, pod: Pod, time: Millis) -> None:
        shape = self._shapes.setdefault(pod.shape, pod.shape)
        if shape is not pod.shape:
            pod = msgspec.structs.replace(pod, shape=shape)
        pods = self._tables[Pod]
        if time and pod.node:
            old = pods.get(pod.key)
            if old is None or _tenancy(old) != _tenancy(pod):
                self._note_pod_event(pod, time)
        pods[pod.key] = pod
        self._unhashed[Pod].add(pod.key)

    def _remove(self, kind: type, key: str, time: Millis) -> None:
        old = self._tables[kind].pop(key, None)
        if key in self._hashes[kind]:
            self._unhashed[kind].add(key)
        else:
            self._unhashed[kind].discard(key)
        if time and isinstance(old, Pod) and old.node and not old.terminating and old.phase != "Finished":
            self._note_pod_event(old, time)

    def _note_pod_event(self, pod: Pod, time: Millis) -> None:
        if time > self.memory.pod_events.get(pod.node, 0) and not pod.shape.stays_with_node:
            self.memory.pod_events[pod.node] = time

    def settle(self, now: Millis) -> None:
        """Learn from the nodes, and drop what has lapsed. Every follower calls this at each aligned barrier."""
        nodes, memory = self.all(Node), self.memory
        memory.ledger.expire(now, self.settings)
        memory.pod_events = {node: at for node, at in memory.pod_events.items() if node in nodes}
        shown, newest = self._shown_allocatable()
        # What a new node showed outlives it, or the older and roomier nodes of its type would have it launched again.
        for key in [key for key, made in newest.items() if made >= memory.learned_from.get(key, 0)]:
            memory.learned[key], memory.learned_from[key] = shown[key], newest[key]
        for key in [key for key, shortage in self.all(Shortage).items() if shortage.until <= now]:
            self._remove(Shortage, key, now)
        if len(self._shapes) > 2 * len(self.all(Pod)):
            self._shapes = {pod.shape: pod.shape for pod in self.all(Pod).values()}

    def _shown_allocatable(self) -> tuple[dict[str, Resources], dict[str, Millis]]:
        """For each pool and type, the least that its working nodes have of each resource, and when the last came."""
        shown: dict[str, Resources] = {}
        newest: dict[str, Millis] = {}
        limits = self.all(AttachLimits)
        for node in self.all(Node).values():
            if node.ready and node.allocatable and not node.deleted:
                least = shown.setdefault(key := f"{node.pool}/{node.instance_type}", {})
                room, newest[key] = node.allocatable, max(node.created, newest.get(key, 0))
                if node.key in limits:
                    by_driver = limits[node.key].by_driver
                    room = room | {names.ATTACHMENTS_PREFIX + driver: most for driver, most in by_driver.items()}
                if names.HUGEPAGES in node.marks:
                    # These pages were sized for this node's pods, and say nothing of the next node.
                    pages = {name: size for name, size in room.items() if name.startswith(names.HUGEPAGES_PREFIX)}
                    room = {name: size for name, size in room.items() if name not in pages}
                    room[names.MEMORY] = room.get(names.MEMORY, 0) + sum(pages.values())
                if room != least:
                    # A zero is a device plugin that has not reported yet.
                    least |= {name: min(size, least.get(name, size)) for name, size in room.items() if size}
        return shown, newest

    def oldest_sync(self) -> Millis | None:
        """The time of the oldest sync mark, or None while some kind is not whole."""
        marks = [place.synced.get(kind) for place in self.memory.partitions for kind in WATCHED_KINDS]
        return None if None in marks else min(cast(list[Millis], marks))

    def incompleteness(self, now: Millis) -> str:
        """Why the view cannot be trusted, or the empty string."""
        if self.settings.mode == "plan" and "settings" in self.all(Settings):
            return ""
        if any(place.damaged for place in self.memory.partitions):
            return "records of the log were lost, and the cluster has not been listed again"
        if "settings" not in self.all(Settings):
            return "the settings have not reached the log"
        if (oldest := self.oldest_sync()) is None:
            return "the cluster is still being listed"
        return "the watcher has not been heard from lately" if now - oldest > self.settings.stale_after else ""

    def digest(self) -> str:
        """Equal for two states exactly when they would decide alike."""
        for kind, keys in self._unhashed.items():
            table, hashes = self._tables[kind], self._hashes[kind]
            for key in keys:
                self._hash_sum -= hashes.pop(key, 0)
                if key in table:
                    hashes[key] = int.from_bytes(hashlib.blake2b(encode(table[key]), digest_size=7).digest())
                    self._hash_sum += hashes[key]
            keys.clear()
        return hashlib.blake2b(b"%d" % self._hash_sum + encode(self.memory), digest_size=12).hexdigest()

    def checkpoint(self) -> bytes:
        return encode(Checkpoint(FORMAT_VERSION, self.memory, self.objects()))

    @classmethod
    def restore(cls, data: bytes) -> "State":
        try:
            checkpoint = msgspec.msgpack.decode(data, type=Checkpoint)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise StowageError(f"the checkpoint cannot be decoded: {error}") from error
        if checkpoint.version > FORMAT_VERSION:
            raise StowageError(f"the checkpoint has format {checkpoint.version}; this release reads {FORMAT_VERSION}")
        state = cls.of(checkpoint.objects)
        state.memory = checkpoint.memory
        return state


def _tenancy(pod: Pod) -> tuple[str, str, bool]:
    return pod.uid, pod.node, pod.terminating or pod.phase == "Finished"
