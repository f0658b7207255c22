"""A live cluster as events: once, or for as long as it is followed."""

import queue
import re
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import structlog

from pipeline.model.base import StowageError
from pipeline.model.control import Unreadable
from pipeline.model.events import WATCHED_KINDS, AnyObject, Event, Listing, Synced
from pipeline.model.pools import NodePool
from pipeline.model.ports import ApiError
from pipeline.watcher import feeds
from pipeline.watcher.client import KubeClient
from pipeline.watcher.convert import Read
from pipeline.watcher.kinds import FIXED_KINDS, Kind, node_class_kind
from pipeline.watcher.mirror import Mirror

log = structlog.get_logger()

BATCH_SIZE = 2000
_FRESH_SECONDS = feeds.WATCH_SECONDS + 5  # a feed that has not shown itself caught up for longer gets no mark
_POLL_SECONDS = 0.25
_USUAL_CLASSES = {"EC2NodeClass": "karpenter.k8s.aws", "AKSNodeClass": "karpenter.azure.com"}
_CLASS_RESOURCE = re.compile(r"[A-Za-z0-9]*NodeClass\.[a-z0-9][a-z0-9.-]*")


def class_kinds(pool: NodePool) -> list[Kind]:
    """Each provider has its own kind of node class, so the pools say which to read. v1beta1 may leave it out."""
    name = pool.node_class.partition("/")[0]
    named = {name: pool.node_class_group or _USUAL_CLASSES.get(name, "")} if name else _USUAL_CLASSES
    return [node_class_kind(*each) for each in named.items() if _CLASS_RESOURCE.fullmatch(".".join(each))]


def list_cluster(client: KubeClient) -> list[Read]:
    """Everything that a plan needs, or StowageError with every missing permission. A pause does not bear on a plan."""
    refused: list[str] = []

    def list_kind(kind: Kind, attempts: int = 3) -> list[Read]:
        try:
            path = feeds.locate(client, kind)
            return [each for objects, _ in feeds.pages(client, kind, path) for each in objects] if path else []
        except ApiError as error:
            if error.status in (410, 429) and attempts > 1:
                time.sleep(1)
                return list_kind(kind, attempts - 1)
            if error.status != 403:
                raise StowageError(f"cannot list {kind.resource}: {feeds.explain(error, kind, 'list')}") from None
            refused.append(kind.resource)
            return []

    with ThreadPoolExecutor(4) as pool:
        lists = list(pool.map(list_kind, [kind for kind in FIXED_KINDS if kind.model != "Pause"]))
        objects = [each for listed in lists for each in listed]
        classes = dict.fromkeys(kind for each in objects if isinstance(each, NodePool) for kind in class_kinds(each))
        objects += [each for listed in pool.map(list_kind, classes) for each in listed]
    if refused:
        raise StowageError(f"missing permission, over the whole cluster: list {', '.join(sorted(refused))}")
    return objects


@dataclass
class _Feed:
    caught_up: float | None = None  # None while it is listing or has lost its watch
    problem: str = ""


class Watcher:
    """Each kind is followed by a thread of its own. `run` alone compares and publishes, in the order it is told.

    `publish` must raise unless it took the events durably; that ends the run. Listing and Synced go to every partition.
    """

    def __init__(
        self,
        client: KubeClient,
        publish: Callable[[list[Event]], object],
        known: Iterable[AnyObject] = (),
        sync_interval: float = 5.0,
    ) -> None:
        self._client, self._publish, self._sync_interval = client, publish, sync_interval
        self._mirror = Mirror(known)
        self._feeds: dict[Kind, _Feed] = {}
        self._news: queue.Queue[tuple[Kind, feeds.News]] = queue.Queue(maxsize=256)
        self._ended = threading.Event()
        self._marked: tuple[str, ...] = ()  # the kinds whose last mark was Synced
        self._marked_at = 0.0

    def problems(self) -> dict[str, str]:
        return {kind.name: feed.problem for kind, feed in self._feeds.copy().items() if feed.problem}

    def run(self, stop: threading.Event, *, after_loss: bool = False) -> None:
        """Publishes how the cluster differs from `known`. After a loss `known` goes first: others may lack more."""
        try:
            if after_loss:
                self._publish_in_batches([Listing(WATCHED_KINDS), *self._mirror.objects()])
            else:
                # All kinds in one mark would promise that everything follows, and we publish only differences.
                self._publish([Listing(WATCHED_KINDS[:1]), Listing(WATCHED_KINDS[1:])])
            for kind in FIXED_KINDS:
                self._follow(kind)
            while not stop.is_set():
                self._publish_in_batches(self._gathered() + self._marks())
        finally:
            self._ended.set()  # the threads notice when their watches next end

    def _publish_in_batches(self, events: list[Event]) -> None:
        for start in range(0, len(events), BATCH_SIZE):
            self._publish(events[start : start + BATCH_SIZE])

    def _follow(self, kind: Kind) -> None:
        def report() -> None:
            for news in feeds.follow(self._client, kind, self._ended.wait):
                while not self._ended.is_set():
                    try:
                        self._news.put((kind, news), timeout=_POLL_SECONDS)
                        break
                    except queue.Full:
                        continue
                else:
                    return

        self._feeds[kind] = _Feed()
        threading.Thread(target=report, name=f"watch {kind.resource}", daemon=True).start()

    def _gathered(self) -> list[Event]:
        events: list[Event] = []
        try:
            kind, news = self._news.get(timeout=_POLL_SECONDS)
            events += self._take(kind, news)
            for _ in range(self._news.qsize()):
                if len(events) < BATCH_SIZE:
                    events += self._take(*self._news.get())
        except queue.Empty:
            pass
        return events

    def _take(self, kind: Kind, news: feeds.News) -> list[Event]:
        feed, events = self._feeds[kind], list[Event]()
        match news:
            case feeds.Changed(objects):
                for each in objects:
                    events += self._mirror.remove(kind.model, each) if isinstance(each, str) else self._put(each)
            case feeds.Listed(keys):
                events += self._mirror.remove_where(kind.model, lambda key: key not in keys and kind.owns(key))
                if kind.model == "NodePool":
                    events += self._mirror.remove_where("NodeClass", partial(_is_unfollowed, self._feeds))
            case feeds.CaughtUp(at):
                if feed.problem:
                    log.info("watching again", resource=kind.resource)
                feed.caught_up, feed.problem = max(at, feed.caught_up or at), ""
            case feeds.Lost(problem):
                if problem and not feed.problem:
                    log.warning("cannot watch", resource=kind.resource, problem=problem)
                feed.caught_up, feed.problem = None, problem
                events += self._unmark(kind.model)
        return events

    def _put(self, read: Read) -> list[Event]:
        events: list[Event] = []
        for kind in class_kinds(read) if isinstance(read, NodePool) else ():
            if kind not in self._feeds:
                self._follow(kind)
                events += self._unmark("NodeClass")
        changes = self._mirror.put(read)
        if changes and isinstance(read, Unreadable):
            log.warning("an object cannot be read", problem=read.message)
        return [*events, *changes]

    def _unmark(self, model: str) -> list[Event]:
        """Withdraw a kind's mark at once, rather than leave it to grow stale."""
        was_marked = model in self._marked
        self._marked = tuple(each for each in self._marked if each != model)
        return [Listing((model,))] if was_marked else []

    def _marks(self) -> list[Event]:
        now = time.monotonic()
        behind = {
            kind.model
            for kind, feed in self._feeds.items()
            if feed.caught_up is None or now - feed.caught_up > _FRESH_SECONDS
        }
        if "NodePool" in behind:
            behind.add("NodeClass")  # a pool that we have not seen may name another kind of class
        whole = tuple(model for model in WATCHED_KINDS if model not in behind)
        events = [event for model in sorted(behind) for event in self._unmark(model)]
        if whole and (whole != self._marked or now - self._marked_at >= self._sync_interval):
            self._marked, self._marked_at = whole, now
            events.append(Synced(whole))
        return events


def _is_unfollowed(followed: Iterable[Kind], key: str) -> bool:
    return not any(kind.model == "NodeClass" and kind.owns(key) for kind in followed)
