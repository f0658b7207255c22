"""One Kubernetes object into one model object, or into an Unreadable that says why not."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import msgspec

from pipeline.model.control import Unreadable
from pipeline.model.events import Watched
from pipeline.watcher.fields import Fields
from pipeline.watcher.kinds import PAUSE_KEY, Kind, kind_of

Read: TypeAlias = Watched | Unreadable
Json: TypeAlias = bytes | msgspec.Raw

_AT_PATH = re.compile(r"(.*) - at `(?:key` in `)?\$\.?(.*)`", re.DOTALL)


class _Names(Fields):
    name: Any = None
    namespace: Any = None


class _Named(Fields):
    metadata: _Names


def from_json(kind: Kind, data: Json, source: str = "") -> Read | None:
    """None only for a ConfigMap other than the pause."""
    if kind.model == "Pause" and key_of(kind, data) != PAUSE_KEY:
        return None
    try:
        return kind.read(kind.decode(data))
    except (ValueError, msgspec.DecodeError):
        pass
    # To Kubernetes a null is an absent field. Allowing for that in every type would slow the usual case.
    whole = None
    try:
        whole = _without_nulls(msgspec.json.decode(bytes(data).decode(errors="replace")))
        return kind.read(kind.decode(msgspec.json.encode(whole)))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        return _unreadable(kind, whole, error, source)


def from_dict(raw: Mapping[str, Any]) -> Read | None:
    """None for a kind that we do not read."""
    kind = kind_of(raw["kind"], raw.get("apiVersion") or "")
    return from_json(kind, msgspec.json.encode(raw)) if kind else None


def from_dicts(raws: Iterable[Mapping[str, Any]]) -> list[Read]:
    return [read for read in map(from_dict, raws) if read is not None]


def key_of(kind: Kind, data: Json) -> str:
    """The key that an object has in the model, even if no more of it can be read."""
    try:
        metadata = msgspec.json.decode(data, type=_Named).metadata
    except (ValueError, msgspec.DecodeError):
        return ""
    return kind.key(str(metadata.namespace or ""), str(metadata.name))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value if each is not None]
    return value


def _unreadable(kind: Kind, whole: Any, error: Exception, source: str) -> Unreadable:
    def text(*path: str) -> str:
        value = whole
        for step in path:
            value = value.get(step) if isinstance(value, dict) else None
        return str(value)[:253] if isinstance(value, str | int | float) else ""

    node = {
        "Pod": text("spec", "nodeName"),
        "Node": text("metadata", "name"),
        "AttachLimits": text("metadata", "name"),
        "NodeClaim": text("status", "nodeName"),
    }.get(kind.model, "")
    # Nameless objects on different nodes must not replace each other.
    name = text("metadata", "name") or (f"(unnamed, on {node})" if node else "(unnamed)")
    problem = str(error)[:400]
    if found := _AT_PATH.fullmatch(problem):
        problem = f"{found[2]}: {found[1]}" if found[2] else found[1]
    key = kind.key(text("metadata", "namespace"), name)
    subject = f"{kind.name} {key.replace(f'{kind.name}/', '')}" + (f" in {source}" if source else "")
    return Unreadable(f"{kind.model}/{key}", f"{subject} cannot be read: {problem}", node)
