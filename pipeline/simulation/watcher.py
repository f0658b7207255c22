"""Stands in for the watcher: puts the world's changes and sync marks on the log."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from pipeline.model.base import SECOND, Millis, Object
from pipeline.model.events import WATCHED_KINDS, AnyObject, Event, Gone, Listing, Synced, partition_of
from pipeline.model.nodes import Node
from pipeline.simulation.checker import Barrier, Checker
from pipeline.simulation.transport import Log
from pipeline.simulation.world import World

SYNC_INTERVAL: Millis = 5 * SECOND


class Watcher:
    def __init__(self, world: World, log: Log, checker: Checker) -> None:
        self.world, self.log, self.checker = world, log, checker
        self.epoch = 0
        self.silent_until: Millis = 0
        self.loses_next_record = False
        self._published: defaultdict[str, dict[str, AnyObject]] = defaultdict(dict)  # by kind and key
        self._changes: dict[tuple[str, str], AnyObject | Gone] = {}
        self._listed_at: Millis | None = None  # when the listing that is under way will end
        self._is_damaged = False
        world.observe(Object, self._changed)
        self.relist(0)

    def relist(self, duration: Millis) -> None:
        self._broadcast(Listing(WATCHED_KINDS))
        self._listed_at, self._is_damaged = self.world.now + duration, False
        self.world.after(duration, self.step)

    def restart(self, duration: Millis) -> None:
        self.epoch += 1
        self._changes.clear()
        self.relist(duration)

    def barrier(self) -> Barrier:
        is_fresh = self.world.now - self.checker.last_sync <= self.checker.settings.stale_after
        sizes = Counter(node.pool for node in self._published["Node"].values() if isinstance(node, Node))
        return Barrier(sizes, is_fresh and self._listed_at is None and not self._is_damaged)

    def step(self) -> None:
        now = self.world.now
        if now < max(self.silent_until, self._listed_at or 0):
            return
        was_listing, self._listed_at = self._listed_at is not None, None
        if was_listing:
            self._changes = {(kind, key): Gone(kind, key) for kind, table in self._published.items() for key in table}
            self._changes |= {(type(item).__name__, item.key): item for item in self.world.objects()}
        self._publish(self._changes.values())
        self._changes.clear()
        if was_listing or now - self.checker.last_sync >= SYNC_INTERVAL:
            self._broadcast(Synced(WATCHED_KINDS))
            self.checker.last_sync = now

    def _changed(self, old: AnyObject | None, new: AnyObject | None) -> None:
        if item := new or old:
            kind = type(item).__name__
            self._changes[kind, item.key] = new or Gone(kind, item.key)

    def _publish(self, events: Iterable[AnyObject | Gone]) -> None:
        batches = defaultdict(list)
        for event in events:
            batches[partition_of(event, len(self.log.partitions))].append(event)
        for partition, batch in batches.items():
            if self.loses_next_record:
                self.loses_next_record, self._is_damaged = False, True
                self.log.append_garbage(partition)
                self.world.after(SYNC_INTERVAL, self.relist, SECOND)
                continue
            self.log.append(partition, "watcher", self.epoch, batch)
            for event in batch:
                if isinstance(event, Gone):
                    self._published[event.kind].pop(event.key, None)
                else:
                    self._published[type(event).__name__][event.key] = event

    def _broadcast(self, event: Event) -> None:
        for partition in range(len(self.log.partitions)):
            self.log.append(partition, "watcher", self.epoch, [event])
