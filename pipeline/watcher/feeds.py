"""Following one kind: list it, watch it, and start again when the watch cannot go on."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import msgspec

from pipeline.model import names
from pipeline.model.ports import ApiError
from pipeline.watcher.client import KubeClient
from pipeline.watcher.convert import Read, from_json, key_of
from pipeline.watcher.fields import Fields
from pipeline.watcher.kinds import Kind
from pipeline.watcher.mirror import identity

PAGE_SIZE = 2000
# A quiet watch and a dead one look alike, so each is ended early: reaching its end proves that it was alive.
WATCH_SECONDS = 10
_GRACE_SECONDS = 5
_IDLE_SECONDS = 0.25  # a read that waits this long had nothing queued behind it
_BOOKMARK_LEAD_SECONDS = 3  # the server sends a bookmark at most this long before a watch ends
_LONGEST_BACKOFF_SECONDS = 4.0


class Changed(NamedTuple):
    objects: list[Read | str]  # a str is the key of one that was deleted


class Listed(NamedTuple):
    keys: set[str]  # all that there were


class CaughtUp(NamedTuple):
    at: float  # by time.monotonic: every change until then has been reported


class Lost(NamedTuple):
    problem: str  # empty for a relist in the ordinary course of things


News: TypeAlias = Changed | Listed | CaughtUp | Lost


class _ListMetadata(Fields):
    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")


class _Page(Fields):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class _Event(Fields):
    type: str
    object: msgspec.Raw


class _Status(Fields):
    code: int = 0
    message: str = ""


_decode_page = msgspec.json.Decoder(_Page).decode
_decode_events = msgspec.json.Decoder(_Event).decode_lines


def locate(client: KubeClient, kind: Kind) -> str | None:
    """The path of all a kind's objects, or None for a custom kind that is not installed."""
    if kind.model == "Pause":
        return f"/api/v1/namespaces/{names.PAUSE_NAMESPACE}/{kind.plural}"
    if not kind.is_custom:
        return f"/apis/{kind.group}/v1/{kind.plural}" if kind.group else f"/api/v1/{kind.plural}"
    # Discovery lags behind a restart, so it may suggest versions, but only the kind's own path can deny it.
    suggested = [each["version"] for each in _discover(client, f"/apis/{kind.group}", "versions")]
    for version in dict.fromkeys(["v1", *suggested]):
        root = f"/apis/{kind.group}/{version}"
        try:
            client.read("GET", f"{root}/{kind.plural}", query={"limit": "1"})
        except ApiError as error:
            # RBAC refuses before it looks whether there is such a kind.
            is_absent = error.status == 404 or (
                error.status == 403
                and all(each["name"] != kind.plural for each in _discover(client, root, "resources"))
            )
            if not is_absent:
                raise
        else:
            return f"{root}/{kind.plural}"
    return None


def _discover(client: KubeClient, path: str, field: str) -> list[dict[str, str]]:
    try:
        return list(client.call("GET", path).get(field) or ())
    except ApiError as error:
        if error.status != 404:
            raise
        return []


def pages(client: KubeClient, kind: Kind, path: str) -> Iterator[tuple[list[Read], str]]:
    """Each page's objects, and the version that the whole list stands at."""
    query = _scope(kind) | {"limit": str(PAGE_SIZE)}
    while True:
        try:
            page = _decode_page(client.read("GET", path, query=query))
        except msgspec.DecodeError:
            raise ApiError(0, f"{client.server} did not answer with a list of {kind.resource}") from None
        objects = [read for item in page.items or () if (read := from_json(kind, item)) is not None]
        yield objects, page.metadata.resource_version
        if not page.metadata.token:
            return
        query["continue"] = page.metadata.token


def explain(error: Exception, kind: Kind, verb: str) -> str:
    if isinstance(error, ApiError) and error.status == 403:
        which = f" named {names.PAUSE_NAME} in {names.PAUSE_NAMESPACE}" if kind.model == "Pause" else ""
        return f"missing permission: {verb} {kind.resource}{which}"
    if isinstance(error, ApiError) and error.status == 401:
        return "the API server does not accept the credentials"
    return str(error) or type(error).__name__


def _scope(kind: Kind) -> dict[str, str]:
    return {"fieldSelector": f"metadata.name={names.PAUSE_NAME}"} if kind.model == "Pause" else {}


def follow(client: KubeClient, kind: Kind, rest: Callable[[float], object]) -> Iterator[News]:
    """Never ends. What it yields, in order, is enough to keep a copy of the kind."""
    path: str | None = None
    version, failures, seconds = "", 0, 1
    while True:
        verb, began = "list", time.monotonic()
        try:
            if not version:
                path, keys = locate(client, kind), set[str]()
                listed_at = ""
                for objects, listed_at in pages(client, kind, path) if path else ():  # noqa: B007
                    keys.update(identity(each)[1] for each in objects)
                    yield Changed([*objects])
                yield Listed(keys)
                version, seconds = listed_at, 1
            if path is None:
                yield CaughtUp(began)
                rest(WATCH_SECONDS / 2)
            else:
                verb = "watch"
                for news, version in _watch(client, kind, path, version, seconds):  # noqa: B007, B020
                    yield news
                rest(0.5 - (time.monotonic() - began))  # a proxy that ends each watch at once must not make us spin
            failures, seconds = 0, WATCH_SECONDS
        except Exception as error:  # whatever it was, the kind is not whole, and its marks must stop
            status = error.status if isinstance(error, ApiError) else None
            yield Lost("" if status in (404, 410) and verb == "watch" else explain(error, kind, verb))
            if status not in (0, 401, 403, 429, 500, 502, 503):
                version = ""
            failures, seconds = failures + 1, 1
            rest(min(_LONGEST_BACKOFF_SECONDS, 0.1 * 2 ** min(failures, 10)))


def _watch(client: KubeClient, kind: Kind, path: str, version: str, seconds: int) -> Iterator[tuple[News, str]]:
    query = {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
    began = time.monotonic()
    with client.open("GET", path, query=query | _scope(kind), read_seconds=seconds + _GRACE_SECONDS) as response:
        unread, is_first = b"", True
        while True:
            asked = time.monotonic()
            data = response.read1(1 << 18)
            answered = time.monotonic()
            lines, _, unread = (unread + data).rpartition(b"\n")
            changes: list[Read | str] = []
            events = _decode_events(lines)
            for event in events:
                if event.type == "ERROR":
                    status = msgspec.json.decode(event.object, type=_Status)
                    raise ApiError(status.code, status.message)
                if event.type == "DELETED":
                    changes.append(key_of(kind, event.object))
                elif event.type != "BOOKMARK" and (read := from_json(kind, event.object)) is not None:
                    changes.append(read)
            if events:
                version = _decode_page(events[-1].object).metadata.resource_version
                yield Changed(changes), version
            # What is read late may have been sent long ago, but not after the watch's time was up.
            sent = min(answered, began + seconds)
            if any(event.type == "BOOKMARK" for event in events):
                yield CaughtUp(min(sent, began + max(0, seconds - _BOOKMARK_LEAD_SECONDS))), version
            if answered - asked >= _IDLE_SECONDS or (is_first and not data and answered - began >= seconds):
                yield CaughtUp(sent), version
            if not data:
                return
            is_first = False
