"""The truth of a simulated cluster: its objects, and a clock that only timers move."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

from msgspec.structs import replace

from pipeline.model.base import NEVER, Millis, Object
from pipeline.model.catalog import Catalog
from pipeline.model.events import AnyObject
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod

Kind = TypeVar("Kind", bound=Object)
Observer: TypeAlias = Callable[[Any, Any], None]  # an object before and after a change; None where it does not exist


class World:
    def __init__(self, objects: Iterable[AnyObject], now: Millis) -> None:
        self.now = now
        self.pods_on: defaultdict[str, dict[str, Pod]] = defaultdict(dict)  # by node
        self.pods_of: defaultdict[str, dict[str, Pod]] = defaultdict(dict)  # by workload
        self._tables: defaultdict[type, dict[str, Any]] = defaultdict(dict)
        self._observers: list[tuple[type, Observer]] = [(Pod, self._index)]
        self._timers: list[tuple[Millis, int, Callable[..., object], tuple[object, ...]]] = []
        self._serials = itertools.count(1)
        for item in objects:
            self.put(item)
        self.types = {kind.name: kind for catalog in self.all(Catalog).values() for kind in catalog.types}

    def all(self, kind: type[Kind]) -> dict[str, Kind]:
        return self._tables[kind]

    def objects(self) -> Iterator[AnyObject]:
        return (item for table in self._tables.values() for item in table.values())

    def observe(self, kind: type, observer: Observer) -> None:
        self._observers.append((kind, observer))

    def put(self, item: Object) -> None:
        table = self._tables[type(item)]
        old, table[item.key] = table.get(item.key), item
        if old != item:
            self._notify(item, old, item)

    def update(self, item: Object, **changes: object) -> None:
        """Change the latest version of an object, if there still is one."""
        if (latest := self.latest(item)) is not None:
            self.put(replace(latest, **changes))

    def remove(self, item: Object) -> None:
        if self.latest(item) is not None:
            self._notify(item, self._tables[type(item)].pop(item.key), None)

    def latest(self, item: Kind) -> Kind | None:
        found = self.all(type(item)).get(item.key)
        return found if getattr(found, "uid", None) == getattr(item, "uid", None) else None

    def price(self, instance_type: str, zone: str, capacity_type: str) -> int | None:
        offerings = self.types[instance_type].offerings if instance_type in self.types else ()
        return next((o.price for o in offerings if o.capacity_type == capacity_type and o.zone in ("", zone)), None)

    def price_of(self, node: Node) -> int | None:
        return self.price(node.instance_type, node.zone, node.capacity_type)

    def serial(self) -> int:
        return next(self._serials)

    def after(self, delay: Millis, action: Callable[..., object], *arguments: object) -> None:
        heapq.heappush(self._timers, (self.now + delay, self.serial(), action, arguments))

    @property
    def next_timer(self) -> Millis:
        return self._timers[0][0] if self._timers else NEVER

    def run_until(self, time: Millis) -> None:
        while self.next_timer <= time:
            self.now, _, action, arguments = heapq.heappop(self._timers)
            action(*arguments)
        self.now = time

    def _notify(self, item: Object, old: Object | None, new: Object | None) -> None:
        for kind, observer in self._observers:
            if isinstance(item, kind):
                observer(old, new)

    def _index(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            del self.pods_on[old.node][old.key], self.pods_of[old.shape.workload][old.key]
        if new:
            self.pods_on[new.node][new.key] = self.pods_of[new.shape.workload][new.key] = new


def is_live(pod: Pod) -> bool:
    return not pod.terminating and pod.phase != "Finished"


def is_healthy(pod: Pod) -> bool:
    return is_live(pod) and pod.ready and bool(pod.node)


def is_tenant(pod: Pod) -> bool:
    """Whether a node must be rid of this pod before it is terminated."""
    return pod.phase != "Finished" and not pod.shape.stays_with_node
