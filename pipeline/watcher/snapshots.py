"""The snapshot file: the model's objects as JSON, and so nothing that the model leaves out."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from pipeline.model.base import StowageError
from pipeline.model.events import AnyObject
from pipeline.model.pods import Pod, Shape

SNAPSHOT_KIND = "StowageSnapshot"
SNAPSHOT_VERSION = 1


class _Version(msgspec.Struct):
    version: int


class _Snapshot(msgspec.Struct):
    objects: list[AnyObject]


def write_snapshot(objects: Iterable[AnyObject], taken: datetime) -> bytes:
    """One object to a line, in a fixed order, so that it can be searched and compared."""
    encode = msgspec.json.Encoder(order="deterministic").encode
    head = encode({"kind": SNAPSHOT_KIND, "taken": taken, "version": SNAPSHOT_VERSION})
    lines = map(encode, sorted(objects, key=lambda each: (type(each).__name__, each.key)))
    return b'%s,"objects":[\n%s\n]}\n' % (head.removesuffix(b"}"), b",\n".join(lines))


def read_snapshot(data: bytes | msgspec.Raw, source: str) -> list[AnyObject]:
    try:
        version = msgspec.json.decode(data, type=_Version).version
        if version > SNAPSHOT_VERSION:
            raise StowageError(f"{source}: the snapshot has format {version}; this release reads {SNAPSHOT_VERSION}")
        objects = msgspec.json.decode(data, type=_Snapshot).objects
    except msgspec.DecodeError as error:
        raise StowageError(f"{source}: the snapshot is damaged: {error}") from None
    shapes: dict[Shape, Shape] = {}
    return [
        msgspec.structs.replace(each, shape=shapes.setdefault(each.shape, each.shape)) if type(each) is Pod else each
        for each in objects
    ]
