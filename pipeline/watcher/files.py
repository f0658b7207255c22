"""Reading a cluster from dumps, manifests and snapshots."""

import contextlib
import gc
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any

import msgspec

from pipeline.model.base import StowageError
from pipeline.model.events import AnyObject
from pipeline.watcher.convert import Json, from_json
from pipeline.watcher.documents import documents
from pipeline.watcher.kinds import Kind, kind_of
from pipeline.watcher.snapshots import SNAPSHOT_KIND, read_snapshot
from pipeline.watcher.sources import Source, sources
from pipeline.watcher.yaml_documents import MOST_DEPTH, OverLimitError, UnreadableTextError

_OPENS_AS_DUMP = re.compile(rb'"kind": ?"\w*List"|^\s*\{\s*"apiVersion"|\A(?:---\s+)?apiVersion:', re.MULTILINE)
# Support bundles save objects with no kind. Each of these fields belongs to one kind alone.
_TELLTALES = (
    ("spec", "containers", "Pod"),
    ("status", "nodeInfo", "Node"),
    ("status", "allocatable", "Node"),
    ("status", "disruptionsAllowed", "PodDisruptionBudget"),
    ("status", "desiredNumberScheduled", "DaemonSet"),
    ("status", "fullyLabeledReplicas", "ReplicaSet"),
    ("spec", "podManagementPolicy", "StatefulSet"),
    ("spec", "persistentVolumeReclaimPolicy", "PersistentVolume"),
    ("spec", "accessModes", "PersistentVolumeClaim"),
    ("spec", "drivers", "CSINode"),
    ("spec", "limits", "LimitRange"),
    ("spec", "finalizers", "Namespace"),
    ("", "provisioner", "StorageClass"),
)


class _Head(msgspec.Struct, rename="camel", gc=False):
    kind: Any = None
    api_version: Any = None
    items: list[msgspec.Raw] | dict[str, Any] | str | float | bool | None = None
    metadata: msgspec.Raw = msgspec.Raw()


class _Paging(msgspec.Struct):
    token: str = msgspec.field(default="", name="continue")


_decode_head = msgspec.json.Decoder(_Head | list[msgspec.Raw] | str | float | bool | None).decode


def read_paths(paths: Iterable[str | Path]) -> list[AnyObject]:
    """Of two objects with one kind and key, the later wins."""
    found: dict[tuple[type, str], AnyObject] = {}
    with gc_paused():
        for path in paths:
            recognized = False
            for source in sources(path):
                reader = _SourceReader(source.name)
                reader.read(source)
                found.update({(type(each), each.key): each for each in reader.objects})
                recognized |= reader.recognized
            if not recognized:
                raise StowageError(f"{'standard input' if str(path) == '-' else path}: it holds no Kubernetes objects")
    return list(found.values())


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Loading makes many objects and no cycles, so collecting meanwhile only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _SourceReader:
    def __init__(self, name: str) -> None:
        self.name = name
        self.objects: list[AnyObject] = []
        self.recognized = False  # as Kubernetes data, if only an empty list or a kind that we pass over

    def read(self, source: Source) -> None:
        if not (source.named or source.is_data or _OPENS_AS_DUMP.search(source.text, 0, 1000)):
            return
        try:
            try:
                head = _decode_head(source.text)  # most input is one JSON document, and this is its only pass
            except (msgspec.DecodeError, UnicodeDecodeError):
                for document in documents(source.text):
                    self._take(document, _decode_head(document))
            else:
                self._take(source.text, head)
        except RecursionError:
            raise StowageError(f"{self.name}: it is nested more than {MOST_DEPTH} levels deep") from None
        except (UnreadableTextError, msgspec.DecodeError, UnicodeDecodeError) as error:
            # A bundle's other files may be anything. A broken file of objects would leave its nodes looking empty.
            if source.named or isinstance(error, OverLimitError) or b"metadata" in source.text:
                raise StowageError(f"{self.name}: {error}") from None
        if (not source.text or source.text.isspace()) and "pods" in re.split(
            r"\W", " ".join(PurePath(self.name).parts[-2:])
        ):
            raise StowageError(f"{self.name}: it is empty, so its pods are missing")

    def _take(self, document: Json, head: object, listed_kind: str = "", listed_version: str = "") -> None:
        if isinstance(head, list):
            for item in head:
                self._take(item, _decode_head(item))
        if not isinstance(head, _Head):
            return
        name = head.kind if head.kind and isinstance(head.kind, str) else listed_kind
        version = head.api_version if isinstance(head.api_version, str) else listed_version
        if head.items is not None and (not name or name.endswith("List")):
            self._take_items(head, name.removesuffix("List"), version)
        elif name == SNAPSHOT_KIND:
            self.objects += read_snapshot(document, self.name)
        elif kind := kind_of(name, version) if name else _guess_kind(document):
            self.recognized = True
            if (read := from_json(kind, document, self.name)) is not None:
                self.objects.append(read)
        if name:
            self.recognized = True

    def _take_items(self, head: _Head, listed_kind: str, version: str) -> None:
        if not isinstance(head.items, list):
            if listed_kind or version:
                raise UnreadableTextError("items: it is not a list")
            return
        with contextlib.suppress(msgspec.DecodeError):
            if msgspec.json.decode(head.metadata, type=_Paging).token:
                raise UnreadableTextError("it is one page of a longer list; kubectl get fetches all of them")
        for item in head.items:
            self._take(item, _decode_head(item), listed_kind, version if listed_kind else "")


def _guess_kind(document: Json) -> Kind | None:
    whole = msgspec.json.decode(bytes(document).decode(errors="replace"))
    if isinstance(whole.get("metadata"), dict):
        for section, field, name in _TELLTALES:
            part = whole.get(section) if section else whole
            if isinstance(part, dict) and field in part:
                return kind_of(name, version if isinstance(version := whole.get("apiVersion"), str) else "")
    return None
