"""One active writer for each role.

The lease in the database picks the writer, and the log fences it. A new holder first writes its epoch to every
partition, after which the fold ignores its predecessors there. So once a writer has seen its own record folded, every
successor will see it too.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import structlog

from pipeline.cluster.state import State
from pipeline.log.base import pack
from pipeline.model.base import SECOND, StowageError
from pipeline.model.events import FORMAT_VERSION, Event, Record
from pipeline.services import clock, metrics
from pipeline.services.runtime import Runtime
from pipeline.store.database import DatabaseError
from pipeline.store.leases import Lease

logger = structlog.get_logger()

_CONTEND_SECONDS = 1
_RENEWALS_PER_LEASE = 4


class TermEndedError(StowageError):
    pass


class Term:
    """One holder's time with a lease."""

    def __init__(self, runtime: Runtime, lease: Lease, acquired_at: float) -> None:
        self.runtime = runtime
        self.ended = threading.Event()
        self.cause = ""
        self._lease = lease
        self._generation = runtime.view.generation
        self._renewed_at = acquired_at

    def end(self, cause: str) -> None:
        self.cause = self.cause or cause
        self.ended.set()
        self.runtime.view.wake()

    def check(self) -> None:
        view = self.runtime.view
        if self.runtime.stopping.is_set():
            self.end("the process is stopping")
        elif time.monotonic() - self._renewed_at > self._lease.duration / SECOND:
            self.end("the lease ran out")
        elif view.epochs.get(self._lease.role, 0) > self._lease.epoch:
            self.end("the log has a later writer")
        elif view.generation != self._generation or not _is_fit(self.runtime, self._lease.role):
            self.end("the state is being loaded again")
        if self.ended.is_set():
            raise TermEndedError(self.cause)

    @contextmanager
    def view(self) -> Iterator[State]:
        with self.runtime.view.view() as state:
            self.check()
            yield state

    def wait_for(self, condition: Callable[[], object], timeout: float) -> bool:
        self.runtime.view.wait_for(lambda: self.ended.is_set() or condition(), timeout)
        with self.view():
            return bool(condition())

    def announce(self) -> dict[int, int]:
        empty = Record(FORMAT_VERSION, self._lease.role, self._lease.epoch, clock.now(), ())
        return self._append([(partition, empty) for partition in range(self.runtime.log.partitions)])

    def append(self, events: Sequence[Event]) -> dict[int, int]:
        """Write durably, and give the offsets to wait for."""
        return self._append(pack(events, self._lease.role, self._lease.epoch, clock.now(), self.runtime.log.partitions))

    def has_folded(self, written: dict[int, int]) -> bool:
        offsets = self.runtime.view.state.offsets
        return all(offsets[partition] >= offset for partition, offset in written.items())

    def await_fold(self, written: dict[int, int]) -> None:
        while not self.wait_for(lambda: self.has_folded(written), 1):
            pass

    def confirm(self) -> None:
        """Like `check`, but asks the database."""
        if not self._lease.is_held():
            self.end("the lease is no longer held")
        self.check()

    def commit(self, events: Sequence[Event]) -> None:
        """Returns only if the lease is still ours in the database, and the fold has taken the events."""
        self.confirm()
        self.await_fold(self.append(events))

    def keep(self) -> None:
        """Renew the lease until the term ends. A database that is away for less than the lease does not end it."""
        with suppress(TermEndedError):
            while not self.ended.wait(0.25):
                self.check()
                asked_at = time.monotonic()
                if asked_at - self._renewed_at >= self._lease.duration / SECOND / _RENEWALS_PER_LEASE:
                    with suppress(DatabaseError):
                        if self._lease.renew():
                            self._renewed_at = asked_at
                        else:
                            self.end("the lease is no longer held")

    def _append(self, records: Sequence[tuple[int, Record]]) -> dict[int, int]:
        self.check()
        try:
            return self.runtime.log.append(records)
        except BaseException:
            # They may yet arrive. Only a new epoch, and folding up to it, settles whether they did.
            self.end("a write to the log failed")
            raise


def lead(runtime: Runtime, role: str, work: Callable[[Term], None]) -> None:
    """Contend for the role's lease, and do the work during each term, until the process stops."""
    lease = Lease(runtime.database, role, runtime.name, runtime.config.lease)
    metrics.LEADER.labels(role).set(0)
    while not runtime.stopping.is_set():
        if not runtime.view.wait_for(lambda: _is_fit(runtime, role), 0.25):
            continue
        asked_at = time.monotonic()
        if lease.acquire(above=runtime.view.epochs.get(role, 0)):
            _serve(Term(runtime, lease, asked_at), lease, work)
        runtime.stopping.wait(_CONTEND_SECONDS)


def _serve(term: Term, lease: Lease, work: Callable[[Term], None]) -> None:
    logger.info("took the lease", epoch=lease.epoch)
    term.runtime.leading.add(lease.role)
    metrics.LEADER.labels(lease.role).set(1)
    keeper = threading.Thread(target=term.keep, name=f"{lease.role}-lease", daemon=True)
    keeper.start()
    try:
        with suppress(TermEndedError):
            work(term)
    finally:
        term.end("the role failed")
        term.runtime.leading.discard(lease.role)
        metrics.LEADER.labels(lease.role).set(0)
        keeper.join()
        with suppress(DatabaseError):  # then it runs out by itself
            lease.release()
        logger.info("gave up the lease", epoch=lease.epoch, cause=term.cause)


def _is_fit(runtime: Runtime, role: str) -> bool:
    # Whatever the arbiter's state is, the others come round to it.
    return runtime.view.is_live and (role == "arbiter" or not runtime.view.is_diverged)
