"""Writes history from a fold of its own, so that a slow database holds up no round, and applies retention."""

import time

import structlog

from pipeline.cluster.alignment import Entry
from pipeline.log.base import Log, Mark
from pipeline.model.base import SECOND, Millis
from pipeline.model.decisions import RoundOpened
from pipeline.services import clock
from pipeline.services.follower import Follower, reaches, round_closed_by
from pipeline.services.leadership import Term
from pipeline.store import positions
from pipeline.store.database import Database
from pipeline.store.history.recorder import Recorder
from pipeline.store.history.retention import prune
from pipeline.store.positions import HISTORY, MATERIALIZER, Position
from pipeline.store.tables import set_aside

logger = structlog.get_logger()

_RETAIN_SECONDS = 600


def record_history(term: Term) -> None:
    _HistoryFollower(term).run(term.ended)


class _HistoryFollower(Follower):
    def __init__(self, term: Term) -> None:
        super().__init__(term.runtime.log)
        self._term = term
        self._database, self._config = term.runtime.database, term.runtime.config
        self._has_news = False
        self._retain_at = 0.0

    def preferred(self, marks: list[Mark]) -> list[Mark]:
        """As late as leaves no hole in history, or else as early as the log allows."""
        with self._database.connect() as connection:
            stored = positions.read(connection, HISTORY, self.log.identity, self.log.partitions)
        starts = self.log.bounds().starts
        whole = [mark for mark in marks if reaches(mark.offsets, starts)]
        passed = [mark for mark in whole if reaches(stored, mark.offsets)]
        return list(dict.fromkeys([*passed[::-1], *whole, *marks[::-1]]))

    def on_load(self) -> None:
        with self._database.connect() as connection:
            self._recorder = Recorder(self.state, connection)

    def on_fold(self, item: Entry | RoundOpened) -> None:
        self._recorder.observe(item)
        self._has_news = self._has_news or isinstance(item, RoundOpened) or round_closed_by(item) is not None

    def on_batch(self) -> None:
        if self._has_news:
            self._term.confirm()  # a database that was replaced needs its history from the start
            with self._database.begin() as connection:
                self._recorder.flush(connection)
                reached = {part: Position(offset, {}) for part, offset in enumerate(self._recorder.offsets)}
                positions.write(connection, HISTORY, self.log.identity, reached)
            self._has_news = False
        if self.is_live and time.monotonic() >= self._retain_at:
            config, now = self._config, clock.now()
            self._retain_at = time.monotonic() + min(_RETAIN_SECONDS, config.log_retention / SECOND / 4)
            trim_log(self._database, self.log, now - config.log_retention)
            with self._database.begin() as connection:
                prune(connection, now - config.history_retention)
                connection.execute(set_aside.delete().where(set_aside.c.time < now - config.history_retention))


def trim_log(database: Database, log: Log, before: Millis) -> None:
    """Drop the log up to the last checkpoint from before that time which every consumer has passed."""
    with database.connect() as connection:
        written = [positions.read(connection, name, log.identity, log.partitions) for name in (MATERIALIZER, HISTORY)]
    old = [m for m in log.checkpoints() if m.time <= before and all(reaches(at, m.offsets) for at in written)]
    if old and not reaches(log.bounds().starts, old[-1].offsets):
        log.load_checkpoint(old[-1])  # raises unless it can stand in for what goes
        log.trim(old[-1])
        logger.info("trimmed the log", offsets=old[-1].offsets)
