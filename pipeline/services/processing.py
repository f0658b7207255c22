"""The processor's role: materializes its partitions, and evaluates the shards that go with them."""

import queue
import time
from contextlib import closing, suppress

from pipeline.log.base import Report, Stored
from pipeline.model.base import StowageError
from pipeline.model.events import AnyObject, partition_of
from pipeline.planning.shard import evaluate_shard
from pipeline.services.runtime import FatalError, Runtime
from pipeline.store.materializer import Materializer
from pipeline.store.positions import Position

_BATCH_RECORDS = 24
_BATCH_SECONDS = 0.2  # between transactions while there is no backlog
_REFILL_SECONDS = 5


class Processor:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._materializer = Materializer(runtime.database, runtime.log.identity, runtime.log.partitions, self._refill)
        self._records: queue.Queue[Stored] = queue.Queue(12 * _BATCH_RECORDS)
        self._batch: list[Stored] = []
        self._answered: set[tuple[int, int]] = set()  # rounds and shards

    def start(self) -> None:
        runtime = self._runtime
        runtime.start("shards", self._evaluate_shards)
        if runtime.config.kafka:
            runtime.start("group", self._join_group)
            runtime.start("materializer", self._materialize_assigned)
        else:
            self._own(frozenset(range(runtime.log.partitions)))
            runtime.start("materializer", self._materialize_all)

    def _own(self, partitions: frozenset[int]) -> None:
        self._runtime.partitions = partitions
        if partitions:
            self._runtime.view.wake()

    def _evaluate_shards(self) -> None:
        runtime, view = self._runtime, self._runtime.view
        while runtime.await_warmth():
            view.wait_for(lambda: runtime.stopping.is_set() or self._unanswered(), 1)
            with view.view():
                barrier, shards = view.barrier, self._unanswered()
            if barrier and shards:
                number = barrier.opened.number
                # Marked first, so that a shard that fails does not keep the others from their turn.
                self._answered = {answer for answer in self._answered if answer[0] == number} | {(number, shards[0])}
                began = time.perf_counter()
                proposal = evaluate_shard(barrier.snapshot, barrier.opened, shards[0])
                runtime.log.propose(Report(proposal, time.perf_counter() - began, runtime.name))
            del barrier  # or the snapshot would live until the next round

    def _unanswered(self) -> list[int]:
        runtime, barrier = self._runtime, self._runtime.view.barrier
        if barrier is None or barrier.opened.urgent:
            return []
        ours = [shard for shard in range(barrier.shards) if shard % runtime.log.partitions in runtime.partitions]
        return [shard for shard in ours if (barrier.opened.number, shard) not in self._answered]

    def _materialize_all(self) -> None:
        runtime = self._runtime
        with closing(runtime.log.reader(self._materializer.offsets())) as reader:
            while not runtime.stopping.wait(_BATCH_SECONDS):
                self._materializer.write(reader.poll(1))

    def _join_group(self) -> None:
        from pipeline.processors.group import GroupCrashedError, Member

        if kafka := self._runtime.config.kafka:
            try:
                Member(kafka, self._own, self._resume_at, self._take).run(self._runtime.stopping)
            except GroupCrashedError as error:
                raise FatalError(str(error)) from error

    def _resume_at(self) -> list[int] | None:
        """None if a server is away. Any place will then do, since the materializer fills holes and drops repeats."""
        try:
            stored, (starts, ends) = self._materializer.offsets(), self._runtime.log.bounds()
        except StowageError:
            return None
        return [min(max(offset, start), end) for offset, start, end in zip(stored, starts, ends, strict=True)]

    def _take(self, partition: int, offset: int, data: bytes) -> None:
        # Waiting out a database outage here would stall the group. A dropped record is a hole like any other.
        with suppress(queue.Full):
            self._records.put(Stored(partition, offset, data), timeout=5)

    def _materialize_assigned(self) -> None:
        stopping = self._runtime.stopping
        while not stopping.is_set():
            with suppress(queue.Empty):
                while len(self._batch) < _BATCH_RECORDS:
                    self._batch.append(self._records.get(block=not self._batch, timeout=1))
            self._materializer.write(self._batch)
            self._batch = []  # not if the write failed
            if self._records.qsize() < _BATCH_RECORDS // 4:
                stopping.wait(_BATCH_SECONDS)

    def _refill(self, partition: int, offset: int) -> tuple[Position, list[AnyObject]]:
        """A fold that differs from the arbiter's is put right by a checkpoint, of which the rows would never hear."""
        view, partitions = self._runtime.view, self._runtime.log.partitions
        with view.view():
            if not view.wait_for(lambda: view.agreed[partition] >= offset, _REFILL_SECONDS):
                raise StowageError(f"partition {partition} is to be written again once the next round has closed")
            place, objects = view.state.memory.partitions[partition], view.state.objects()
            position = Position(place.next_offset, dict(place.epochs))
        return position, [value for value in objects if partition_of(value, partitions) == partition]
