"""Decides when the arbiter's state is saved to the log, and saves it without holding up the next round."""

from concurrent.futures import Future, ThreadPoolExecutor

import structlog

from pipeline.cluster.state import State
from pipeline.model.base import SECOND
from pipeline.services import clock
from pipeline.services.follower import reaches
from pipeline.services.leadership import Term
from pipeline.services.view import Barrier

logger = structlog.get_logger()

# Whichever comes first, so that a restart never has much to fold.
_ROUNDS_BETWEEN = 300
_CHANGES_BETWEEN = 300_000
_CHECK_INTERVAL = 10 * SECOND


class Checkpoints:
    def __init__(self, term: Term) -> None:
        self._term = term
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="checkpoints")
        self._task: Future[None] | None = None
        self._is_requested = False
        self._saved_at = 0  # so each term begins with one, for any follower that has come to differ
        self._checked_at = 0
        self._rounds = 0
        self._changes = 0
        self._was_complete = False
        self._offsets: list[int] = []

    def request(self) -> None:
        self._is_requested = True

    def is_due(self, state: State) -> bool:
        """Asked once for each round."""
        now, self._rounds = clock.now(), self._rounds + 1
        if self._task and not self._task.done():
            return False
        is_complete, age = not state.incompleteness(now), now - self._saved_at
        is_due = (
            age >= self._term.runtime.config.checkpoint_interval
            or (self._is_requested and age >= _CHECK_INTERVAL)
            or self._rounds > _ROUNDS_BETWEEN
            or state.changes - self._changes > _CHANGES_BETWEEN
            or (is_complete and not self._was_complete)
        )
        if is_due:
            self._saved_at, self._rounds, self._changes, self._was_complete = now, 0, state.changes, is_complete
            self._is_requested = False
        return is_due

    def offer(self, barrier: Barrier) -> None:
        """Called after each round. A failure is raised here a round later, and ends the term."""
        if self._task and self._task.done():
            self._task.result()
        if barrier.checkpoint is not None:
            self._offsets = barrier.offsets
            self._task = self._thread.submit(self._save, barrier.opened.time, barrier.offsets, barrier.checkpoint)
        elif clock.now() - self._checked_at >= _CHECK_INTERVAL and (not self._task or self._task.done()):
            self._checked_at = clock.now()
            self._task = self._thread.submit(self._check)

    def close(self) -> None:
        self._thread.shutdown()

    def _save(self, time: int, offsets: list[int], data: bytes) -> None:
        self._term.runtime.log.save_checkpoint(time, offsets, data)
        logger.debug("saved a checkpoint", bytes=len(data))

    def _check(self) -> None:
        """If Kafka's own retention has passed the last checkpoint, a restart would lose what lies between."""
        if not reaches(self._offsets, self._term.runtime.log.bounds().starts):
            self.request()
