"""The arbiter's role: publishes the settings, and opens and closes rounds."""

import time
from contextlib import closing

import structlog

from pipeline.log.base import Inbox, Report
from pipeline.model.base import SECOND, StowageError
from pipeline.model.control import Settings
from pipeline.model.decisions import RoundClosed
from pipeline.model.events import Event
from pipeline.planning.arbiter import arbitrate
from pipeline.planning.rounds import open_round, urgent_work
from pipeline.planning.snapshot import Snapshot
from pipeline.processors.pacing import Kind, Pacer
from pipeline.services import clock, metrics
from pipeline.services.checkpoints import Checkpoints
from pipeline.services.leadership import Term
from pipeline.services.prices import CatalogFile
from pipeline.services.view import Barrier
from pipeline.store.status import RoundReport, ShardReport

logger = structlog.get_logger()

_LOOK_SECONDS = 0.05
_FIRST_TICK = 1_767_225_600_000  # the start of 2026
_TICK = 100


def arbitrate_rounds(term: Term) -> None:
    term.announce()
    with closing(term.runtime.log.inbox()) as inbox, closing(Checkpoints(term)) as checkpoints:
        _Arbiter(term, inbox, checkpoints).run()


class _Arbiter:
    def __init__(self, term: Term, inbox: Inbox, checkpoints: Checkpoints) -> None:
        self._term = term
        self._runtime = term.runtime
        self._view = term.runtime.view
        self._inbox = inbox
        self._checkpoints = checkpoints
        self._catalog = CatalogFile(term.runtime.config.catalog)
        self._pacer = Pacer(term.runtime.config.round_deadline)
        self._changes = -1
        self._urgent: frozenset[str] = frozenset()
        with term.view() as state:
            # A term's numbers start from the clock, so that they do not repeat even if the log itself was lost.
            self._number = max(state.ledger.last_round, self._view.last_opened, (clock.now() - _FIRST_TICK) // _TICK)

    def run(self) -> None:
        self._publish_settings()
        # This one needs no shard. It releases any partition that a predecessor left waiting at half a barrier.
        self._round("urgent")
        while True:
            self._publish_settings()
            self._look()
            if kind := self._pacer.due(_elapsed()):
                self._round(kind)
            else:
                self._term.ended.wait(_LOOK_SECONDS)
                if not self._urgent:
                    self._term.wait_for(lambda: self._view.state.changes != self._changes, 0.5)

    def _publish_settings(self) -> None:
        settings, catalog = self._runtime.config.settings, self._catalog.if_changed()
        with self._term.view() as state:
            events: list[Event] = [] if state.all(Settings).get(settings.key) == settings else [settings]
            if catalog and catalog != state.catalog:
                events.append(catalog)
        if events:
            written = self._term.append(events)
            self._term.wait_for(lambda: self._term.has_folded(written), 2)

    def _look(self) -> None:
        with self._term.view() as state:
            now = clock.now()
            is_complete = not state.incompleteness(now)
            if is_complete and state.changes != self._changes:
                self._urgent = urgent_work(state, now)
            self._changes = state.changes if is_complete else -1
            self._pacer.see(_elapsed(), state.changes, self._urgent, is_complete, len(state.ledger.flights))

    def _round(self, kind: Kind) -> None:
        began = _elapsed()
        self._pacer.open(began, kind)
        barrier = self._open(kind)
        wanted = barrier.shards if kind == "full" else 0
        reports = self._gather(barrier, wanted)
        is_late = _elapsed() - began >= self._runtime.config.round_deadline
        closed = arbitrate(barrier.snapshot, barrier.opened, [reports[shard].proposal for shard in sorted(reports)])
        self._term.await_fold(self._term.append([closed]))
        self._pacer.close(_elapsed(), wanted - len(reports))
        self._checkpoints.offer(barrier)
        _announce(closed, kind)
        if is_late and len(reports) < wanted:
            metrics.MISSED_SHARDS.inc(wanted - len(reports))
            logger.warning("shards missed the deadline", round=closed.number, missing=wanted - len(reports))
        if kind == "full":
            shards = [ShardReport(shard, reports[shard].seconds, reports[shard].worker) for shard in sorted(reports)]
            self._runtime.last_round = RoundReport(
                closed.number, closed.time, (_elapsed() - began) / SECOND, wanted, shards, closed.held
            )

    def _open(self, kind: Kind) -> Barrier:
        self._number += 1
        with self._term.view() as state:
            snapshot = Snapshot(state, clock.now())
            self._view.expect(self._number, with_checkpoint=self._checkpoints.is_due(state))
        self._term.await_fold(self._term.append([open_round(snapshot, self._number, urgent=kind == "urgent")]))
        barrier = self._view.barrier
        if barrier is None or barrier.opened.number != self._number:
            raise StowageError(f"round {self._number} did not reach its barrier")
        return barrier

    def _gather(self, barrier: Barrier, wanted: int) -> dict[int, Report]:
        """A shard that answers from another state is not waited for: only a later round's checkpoint can mend it."""
        reports: dict[int, Report] = {}
        answered: set[int] = set()
        looked_at = time.monotonic()
        while not self._pacer.may_close(_elapsed(), wanted - len(answered)):
            for report in self._inbox.poll(_LOOK_SECONDS):
                proposal = report.proposal
                if proposal.round != barrier.opened.number:
                    continue
                answered.add(proposal.shard)
                if proposal.digest == barrier.digest:
                    reports[proposal.shard] = report
                else:
                    self._checkpoints.request()
            if time.monotonic() - looked_at >= _LOOK_SECONDS:
                self._look()
                looked_at = time.monotonic()
        return reports


def _announce(closed: RoundClosed, kind: Kind) -> None:
    metrics.ROUNDS.labels(kind).inc()
    for decision in closed.decisions:
        metrics.DECISIONS.labels(decision.reason).inc()
        logger.info("decided", decision=decision.id, reason=decision.reason, message=decision.message)
    if closed.advice is not None:
        logger.info("the advice changed", round=closed.number, decisions=len(closed.advice))
    logger.debug("closed a round", round=closed.number, kind=kind, judged=closed.judged, held=closed.held)


def _elapsed() -> int:
    """Pacing must not mind the wall clock being set."""
    return time.monotonic_ns() // 1_000_000
