"""The log in three Kafka topics: events, checkpoints and proposals."""

import functools
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import msgspec
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import KafkaError, OffsetOutOfRangeError

from pipeline.log import topics
from pipeline.log.base import Bounds, LogReplacedError, Mark, Report, Stored
from pipeline.log.connecting import KafkaUnavailableError, client_options, connect_admin
from pipeline.log.settings import KafkaSettings
from pipeline.model.base import SECOND, Millis, StowageError, Value
from pipeline.model.events import Record, encode

_CHUNK_BYTES = 4 << 20
_TIMEOUT: Millis = 10 * SECOND


class _Manifest(Value, frozen=True):
    """Written once all the chunks of a checkpoint are durable, so a checkpoint that has one is whole."""

    identity: str
    time: Millis
    offsets: tuple[int, ...]
    chunks: tuple[int, ...]  # their offsets


class KafkaLog:
    def __init__(self, settings: KafkaSettings, *, create: bool = False) -> None:
        self.settings = settings
        self._options = client_options(settings)
        self._lock = threading.Lock()
        self._manifests_lock = threading.Lock()
        self._manifests: dict[int, _Manifest] = {}
        self._manifests_read = 0
        # Listing the checkpoints must not mean reading them, so manifests have a partition of their own.
        self._chunks, self._index = (TopicPartition(settings.checkpoints_topic, part) for part in (0, 1))
        with self.explaining():
            self._admin = connect_admin(settings)
            try:
                if create:
                    topics.create_topics(self._admin, settings)
                self.identity, self.partitions = topics.describe(self._admin, settings.events_topic)
                if not self.partitions:
                    raise KafkaUnavailableError(f"Kafka at {settings.servers} has no topic {settings.events_topic}")
                if create:
                    topics.check_topics(self._admin, settings)
            except BaseException:
                self._admin.close()
                raise
        self._events = [TopicPartition(settings.events_topic, part) for part in range(self.partitions)]

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except KafkaError as error:
            raise KafkaUnavailableError(f"Kafka at {self.settings.servers}: {error}") from error

    def append(self, records: Sequence[tuple[int, Record]]) -> dict[int, int]:
        offsets = self._send([(self._events[part], encode(record)) for part, record in records])
        return {part: offset + 1 for (part, _), offset in zip(records, offsets, strict=True)}

    def reader(self, offsets: Sequence[int]) -> "_Reader":
        return _Reader(self, dict(zip(self._events, offsets, strict=True)))

    def bounds(self) -> Bounds:
        with self.explaining():
            identity, partitions = topics.describe(self._admin, self.settings.events_topic)
            # A broker that is starting may not know the topic yet, so its absence alone proves nothing.
            if partitions and (identity, partitions) != (self.identity, self.partitions):
                raise LogReplacedError(f"the topic {self.settings.events_topic} was made again or repartitioned")
        return self._bounds(self._events)

    def save_checkpoint(self, time: Millis, offsets: Sequence[int], data: bytes) -> None:
        data = zlib.compress(data, 1)
        chunks = self._send([(self._chunks, data[at : at + _CHUNK_BYTES]) for at in range(0, len(data), _CHUNK_BYTES)])
        self._send([(self._index, encode(_Manifest(self.identity, time, tuple(offsets), tuple(chunks))))])

    def checkpoints(self) -> list[Mark]:
        with self._manifests_lock:
            [start], [end] = self._bounds([self._index])
            for offset, data in self._read(self._index, max(start, self._manifests_read), end).items():
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    self._manifests[offset] = msgspec.msgpack.decode(data, type=_Manifest)
            self._manifests_read = end
            self._manifests = {
                at: m for at, m in self._manifests.items() if at >= start and m.identity == self.identity
            }
            marks = [Mark(at, manifest.time, manifest.offsets) for at, manifest in sorted(self._manifests.items())]
        if any(len(mark.offsets) != self.partitions for mark in marks):
            raise LogReplacedError(f"{self.settings.events_topic} was repartitioned; delete it, or use a new prefix")
        return marks

    def load_checkpoint(self, mark: Mark) -> bytes:
        try:
            wanted = self._manifests[mark.id].chunks
            found = self._read(self._chunks, wanted[0], wanted[-1] + 1)
            return zlib.decompress(b"".join(found[offset] for offset in wanted))
        except (KeyError, zlib.error) as error:
            raise StowageError(f"checkpoint {mark.id} is damaged or gone") from error

    def trim(self, mark: Mark) -> None:
        # The manifests go first, so that none is ever listed without its chunks and records.
        rest = {**dict(zip(self._events, mark.offsets, strict=True)), self._chunks: self._manifests[mark.id].chunks[0]}
        with self.explaining():
            self._admin.delete_records({self._index: mark.id})
            self._admin.delete_records(rest)

    def propose(self, report: Report) -> None:
        self._send([(TopicPartition(self.settings.proposals_topic, 0), encode(report))])

    def inbox(self) -> "_Inbox":
        place = TopicPartition(self.settings.proposals_topic, 0)
        return _Inbox(_Reader(self, {place: self._bounds([place]).ends[0]}))

    def close(self) -> None:
        if "_producer" in vars(self):
            self._producer.close(timeout=2)
        self._admin.close()

    @functools.cached_property
    def _producer(self) -> KafkaProducer:
        return KafkaProducer(
            **self._options,
            enable_idempotence=True,
            allow_auto_create_topics=False,
            batch_size=512 << 10,
            max_request_size=topics.LARGEST_RECORD,
            max_block_ms=_TIMEOUT,
            delivery_timeout_ms=_TIMEOUT,
            metrics_enabled=False,
        )

    def _send(self, messages: Sequence[tuple[TopicPartition, bytes]]) -> list[int]:
        """Waiting for each message bounds the send buffer, and is the only way to hear of a failure."""
        with self.explaining():
            with self._lock:
                sent = [self._producer.send(place.topic, data, partition=place.partition) for place, data in messages]
            return [future.get(2 * _TIMEOUT / SECOND).offset for future in sent]

    def _bounds(self, places: Sequence[TopicPartition]) -> Bounds:
        with self.explaining():
            starts, ends = (
                self._admin.list_partition_offsets(dict.fromkeys(places, spec), timeout_ms=5000)
                for spec in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
            )
        return Bounds([starts[place].offset for place in places], [ends[place].offset for place in places])

    def _read(self, place: TopicPartition, start: int, end: int) -> dict[int, bytes]:
        found: dict[int, bytes] = {}
        if start < end:
            with closing(_Reader(self, {place: start})) as reader:
                while reader.offsets[place] < end:
                    if not (batch := reader.poll(1)):
                        self._bounds([place])  # raises if Kafka is away
                    found |= {offset: data for _, offset, data in batch if data is not None and offset < end}
        return found


class _Reader:
    """Reads the given partitions outside any group, and never passes a hole in silence."""

    def __init__(self, log: KafkaLog, offsets: dict[TopicPartition, int]) -> None:
        self._log = log
        self.offsets = offsets
        with log.explaining():
            self._consumer = KafkaConsumer(
                **log._options,
                enable_auto_commit=False,
                allow_auto_create_topics=False,
                auto_offset_reset="none",
                fetch_max_wait_ms=3000,
                fetch_max_bytes=topics.LARGEST_RECORD,
                max_poll_records=200,
                metrics_enabled=False,
            )
            self._consumer.assign(list(offsets))
            for place, offset in offsets.items():
                self._consumer.seek(place, offset)

    def poll(self, timeout: float) -> list[Stored]:
        with self._log.explaining():
            try:
                fetched = self._consumer.poll(timeout_ms=int(timeout * SECOND))
            except OffsetOutOfRangeError:
                return self._pass_deleted()
        batch = []
        for place, messages in fetched.items():
            for message in messages:
                if message.offset > self.offsets[place]:
                    batch.append(Stored(place.partition, message.offset - 1, None))
                batch.append(Stored(place.partition, message.offset, message.value or b""))
                self.offsets[place] = message.offset + 1
        return batch

    def _pass_deleted(self) -> list[Stored]:
        holes = []
        for place, start, end in zip(self.offsets, *self._log._bounds(list(self.offsets)), strict=True):
            if self.offsets[place] > end:
                raise LogReplacedError(f"the topic {place.topic} has lost its newest records, or was made again")
            if self.offsets[place] < start:
                holes.append(Stored(place.partition, start - 1, None))
                self.offsets[place] = start
            self._consumer.seek(place, self.offsets[place])
        return holes

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=500)


class _Inbox:
    def __init__(self, reader: _Reader) -> None:
        self._reader = reader
        self.close = reader.close

    def poll(self, timeout: float) -> list[Report]:
        reports = []
        for stored in self._reader.poll(timeout):
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # it counts as a shard that missed the round
                reports.append(msgspec.msgpack.decode(stored.data or b"", type=Report))
        return reports
