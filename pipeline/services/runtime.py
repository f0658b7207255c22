"""What a process's roles share, and the threads that they run on."""

import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import structlog

from pipeline.log.base import Log, LogReplacedError
from pipeline.log.settings import KafkaSettings
from pipeline.model.base import Millis, StowageError
from pipeline.model.control import Settings
from pipeline.services import metrics
from pipeline.services.view import View
from pipeline.store.database import Database
from pipeline.store.status import RoundReport

logger = structlog.get_logger()

_RETRY_SECONDS = 1
# The least time between a role's log lines while it keeps failing.
_NEW_ERROR_SECONDS = 5
_SAME_ERROR_SECONDS = 60


class FatalError(StowageError):
    """Trying again cannot help, so the process ends."""


@dataclass(frozen=True)
class Config:
    settings: Settings
    roles: frozenset[str]
    catalog: Path | None
    kafka: KafkaSettings | None
    lease: Millis
    round_deadline: Millis
    checkpoint_interval: Millis
    log_retention: Millis
    history_retention: Millis


class Runtime:
    def __init__(self, config: Config, database: Database, log: Log) -> None:
        self.config = config
        self.database = database
        self.log = log
        self.view = View(log, serves_shards="processor" in config.roles)
        self.name = f"{socket.gethostname()}/{os.getpid()}/{secrets.token_hex(3)}"
        self.stopping = threading.Event()
        self.is_warm = threading.Event()  # the kernels are compiled
        self.fatal: StowageError | None = None
        # For the status:
        self.leading: set[str] = set()
        self.partitions: frozenset[int] = frozenset()
        self.last_round: RoundReport | None = None
        self.watch_problems: Callable[[], dict[str, str]] = dict
        self.failures: dict[str, tuple[float, str]] = {}  # by role: when it last failed, and how
        self._threads: list[threading.Thread] = []

    def start(self, role: str, work: Callable[[], object], *, is_awaited: bool = True) -> None:
        """Run `work` on a thread until it returns, and again whenever it fails."""
        metrics.FAILURES.labels(role)
        thread = threading.Thread(target=self._supervise, args=(role, work), name=role, daemon=True)
        thread.start()
        if is_awaited:
            self._threads.append(thread)

    def await_warmth(self) -> bool:
        """False if the process stops first."""
        while not self.is_warm.wait(0.25) and not self.stopping.is_set():
            pass
        return not self.stopping.is_set()

    def stop(self, seconds: float) -> None:
        """Threads that are stuck on a server are left behind: all that they do is safe to cut off."""
        self.stopping.set()
        self.view.wake()
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _supervise(self, role: str, work: Callable[[], object]) -> None:
        structlog.contextvars.bind_contextvars(role=role)
        logged, logged_at = "", -math.inf
        while not self.stopping.is_set():
            try:
                work()
                return
            except (FatalError, LogReplacedError) as error:
                self.fatal = self.fatal or error
                self.stopping.set()
            except Exception as error:
                if self.stopping.is_set():
                    return
                metrics.FAILURES.labels(role).inc()
                self.failures[role] = time.monotonic(), str(error)
                if time.monotonic() - logged_at > (_SAME_ERROR_SECONDS if str(error) == logged else _NEW_ERROR_SECONDS):
                    logged, logged_at = str(error), time.monotonic()
                    logger.error("failed; trying again", error=logged, exc_info=not isinstance(error, StowageError))
                self.stopping.wait(_RETRY_SECONDS)
