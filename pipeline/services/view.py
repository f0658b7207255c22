"""The one fold that a process's roles share, with a snapshot of it at the open round's barrier."""

from typing import NamedTuple

import structlog

from pipeline.cluster.alignment import Entry
from pipeline.log.base import Log
from pipeline.model.decisions import PoolOutlook, RoundOpened
from pipeline.planning.snapshot import Snapshot
from pipeline.services import metrics
from pipeline.services.follower import Follower, round_closed_by

logger = structlog.get_logger()


class Barrier(NamedTuple):
    opened: RoundOpened
    snapshot: Snapshot
    digest: str
    shards: int
    offsets: list[int]
    checkpoint: bytes | None


class View(Follower):
    def __init__(self, log: Log, *, serves_shards: bool) -> None:
        super().__init__(log)
        self.barrier: Barrier | None = None  # until its round closes
        self.outlook: tuple[PoolOutlook, ...] = ()
        self.last_closed_at = 0
        self.judged = (0, 0)  # in the last full round, and out of how many nodes
        self._serves_shards = serves_shards
        self._expected = (0, False)
        self._last_full = 0
        self._offsets = self.state.offsets

    def expect(self, number: int, *, with_checkpoint: bool) -> None:
        """This process's arbiter is about to open the round."""
        self._expected = number, with_checkpoint

    def on_load(self) -> None:
        self.barrier, self._offsets = None, self.state.offsets

    def on_fold(self, item: Entry | RoundOpened) -> None:
        if isinstance(item, RoundOpened):
            self._reach(item)
        elif item.record is None:
            metrics.RECORDS_LOST.inc(max(1, item.offset + 1 - self._offsets[item.partition]))
            logger.error("records are gone or cannot be decoded", partition=item.partition, up_to=item.offset)
        elif closed := round_closed_by(item):
            self.barrier, self.last_closed_at = None, closed.time
            if closed.number == self._last_full:
                self.judged = closed.judged, closed.nodes

    def on_batch(self) -> None:
        self._offsets = self.state.offsets

    def _reach(self, opened: RoundOpened) -> None:
        self.barrier, state = None, self.state
        if not opened.urgent:
            self._last_full, self.outlook = opened.number, opened.outlook
        is_ours, is_current = opened.number == self._expected[0], self.is_live and opened.number == self.last_opened
        if is_ours or (is_current and self._serves_shards and not opened.urgent):
            checkpoint = state.checkpoint() if is_ours and self._expected[1] else None
            digest = state.digest()
            try:
                snapshot = Snapshot(state, opened.time, digest)
            except Exception:
                # The round is lost, but the fold must go on: the next event may be the one that mends it.
                logger.exception("no snapshot could be made", round=opened.number)
                return
            self.barrier = Barrier(opened, snapshot, digest, state.settings.shards, state.offsets, checkpoint)
