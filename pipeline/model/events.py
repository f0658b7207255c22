"""The log's records, and how they are encoded and partitioned."""

import zlib
from typing import TypeAlias, get_args

import msgspec

from pipeline.model.base import Millis, Object, StowageError, Value
from pipeline.model.catalog import Catalog
from pipeline.model.control import Notice, Pause, Settings, Shortage, Unreadable
from pipeline.model.decisions import RoundClosed, RoundOpened
from pipeline.model.nodes import Node, NodeClaim
from pipeline.model.outcomes import Outcome
from pipeline.model.pods import DaemonSet, DisruptionBudget, LimitRange, Namespace, Pod, RuntimeClass, Workload
from pipeline.model.pools import NodeClass, NodeOverlay, NodePool
from pipeline.model.volumes import AttachLimits, StorageClass, Volume, VolumeClaim

FORMAT_VERSION = 1
CONTROL_PARTITION = 0

Watched: TypeAlias = (
    Pod | Node | NodeClaim | NodePool | NodeClass | NodeOverlay | Workload | DaemonSet | DisruptionBudget | Namespace
    | LimitRange | RuntimeClass | VolumeClaim | Volume | StorageClass | AttachLimits | Pause
)  # fmt: skip
AnyObject: TypeAlias = Watched | Unreadable | Catalog | Settings | Notice | Shortage

WATCHED_KINDS: tuple[str, ...] = tuple(kind.__name__ for kind in get_args(Watched))
KINDS: dict[str, type[Object]] = {kind.__name__: kind for kind in get_args(AnyObject)}


class Gone(Value, frozen=True, tag=True):
    kind: str  # one of KINDS
    key: str


class Listing(Value, frozen=True, tag=True):
    """On every partition: these kinds are being listed, and are not whole until they are Synced."""

    kinds: tuple[str, ...]

    @property
    def is_full(self) -> bool:
        """One mark for all kinds begins the relist that follows a loss of records."""
        return set(self.kinds).issuperset(WATCHED_KINDS)


class Synced(Value, frozen=True, tag=True):
    """On every partition: all that the watcher knew of these kinds at the record's time is ahead of this mark."""

    kinds: tuple[str, ...]


Event: TypeAlias = AnyObject | Gone | Listing | Synced | RoundOpened | RoundClosed | Outcome


class Record(Value, frozen=True):
    """Events for one partition. A RoundOpened is alone in its record."""

    version: int
    writer: str  # the role; on each partition, a record is ignored once its writer has used a higher epoch there
    epoch: int
    time: Millis
    events: tuple[Event, ...]


class UndecodableRecordError(StowageError):
    pass


def partition_of(event: AnyObject | Gone | RoundClosed | Outcome, partitions: int) -> int:
    if isinstance(event, Object | Gone):
        return zlib.crc32(event.key.encode()) % partitions
    return CONTROL_PARTITION


encode = msgspec.msgpack.Encoder(order="deterministic").encode
_record_decoder = msgspec.msgpack.Decoder(Record)


def decode_record(data: bytes) -> Record:
    try:
        record = _record_decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UndecodableRecordError(f"the record cannot be decoded: {error}") from error
    if record.version > FORMAT_VERSION:
        raise UndecodableRecordError(f"the record has format {record.version}; this release reads {FORMAT_VERSION}")
    return record
