"""Measures the process every few seconds, for /metrics, /healthz, /readyz and `stowage status`."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress

from prometheus_client import Gauge

from pipeline.log.base import LogReplacedError
from pipeline.model.base import DOLLAR, SECOND, StowageError
from pipeline.model.control import Pause, Unreadable
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from pipeline.model.pools import NodePool
from pipeline.planning.authority import why_not_acted_on
from pipeline.services import clock, metrics
from pipeline.services.runtime import Runtime
from pipeline.store import positions
from pipeline.store.database import DatabaseError
from pipeline.store.schema import migrate
from pipeline.store.status import ProcessReport, ViewReport, withdraw_report, write_report

_INTERVAL_SECONDS = 3
_STALLED_SECONDS = 120
_RECENT_SECONDS = 10  # for how long a role's failure counts as a problem
_UNREADABLE_SHOWN = 20


class Stalls:
    """Finds partitions whose offsets stand still although there is more to read."""

    def __init__(self) -> None:
        self._since: dict[tuple[str, int], tuple[int, float]] = {}

    def see(self, now: float, behind: dict[tuple[str, int], int]) -> list[str]:
        """Takes the offset of each consumer and partition that lags, and names those that are stuck."""
        kept = {place: seen for place, seen in self._since.items() if behind.get(place) == seen[0]}
        self._since = {place: (offset, now) for place, offset in behind.items()} | kept
        return [
            f"the {consumer} is stuck at offset {offset} of partition {partition}"
            for (consumer, partition), (offset, since) in self._since.items()
            if now - since > _STALLED_SECONDS
        ]


class Monitor:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._stalls = Stalls()
        self._stuck: list[str] = []
        self._problems = ["starting"]
        self._measured_at = time.monotonic()
        metrics.ROUND_DEADLINE.set(runtime.config.round_deadline / SECOND)

    def why_dead(self) -> list[str]:
        """A server that is away is no reason: restarting us would not bring it back."""
        is_silent = time.monotonic() - self._measured_at > _STALLED_SECONDS
        return ["the fold has been held for too long"] if is_silent else self._stuck

    def why_unready(self) -> list[str]:
        return self.why_dead() + self._problems

    def run(self) -> None:
        runtime = self._runtime
        while not runtime.stopping.is_set():
            self._measure()
            runtime.stopping.wait(0.5 if self._problems else _INTERVAL_SECONDS)
        with suppress(DatabaseError):
            withdraw_report(runtime.database, runtime.name)

    def _measure(self) -> None:
        runtime = self._runtime
        view = self._view()
        _show_view(view, runtime)
        self._measured_at = time.monotonic()
        lag, problems = {}, self._find_problems(view)
        try:
            lag = self._lag()
        except LogReplacedError:
            raise
        except StowageError as error:
            self._stuck, self._stalls = [], Stalls()
            problems.append(str(error))
        self._problems = problems
        last_round = runtime.last_round if "arbiter" in runtime.leading else None
        roles, deadline = sorted(runtime.config.roles), runtime.config.round_deadline / SECOND
        report = ProcessReport(
            runtime.name, roles, sorted(runtime.partitions), lag, self._stuck + problems, view, deadline, last_round
        )
        try:
            write_report(runtime.database, report)
        except DatabaseError:
            migrate(runtime.database)  # it may have been replaced by an empty one
            raise

    def _lag(self) -> dict[str, int]:
        runtime, log = self._runtime, self._runtime.log
        ends, offsets = log.bounds().ends, {"fold": runtime.view.state.offsets}
        with runtime.database.connect() as connection:
            for consumer in (positions.MATERIALIZER, positions.HISTORY):
                offsets[consumer] = positions.read(connection, consumer, log.identity, log.partitions)
        # A fold that waits at half a barrier waits for an arbiter, so it is its reading that must move.
        behind = {("fold", part): at for part, at in enumerate(runtime.view.read) if at < ends[part]}
        written = offsets[positions.MATERIALIZER]
        behind |= {(positions.MATERIALIZER, p): written[p] for p in runtime.partitions if written[p] < ends[p]}
        self._stuck = self._stalls.see(time.monotonic(), behind)
        lag = {name: sum(max(0, end - at) for at, end in zip(ats, ends, strict=True)) for name, ats in offsets.items()}
        _show(metrics.LAG, lag)
        return lag

    def _find_problems(self, view: ViewReport) -> list[str]:
        runtime, recently = self._runtime, time.monotonic() - _RECENT_SECONDS
        checks = {
            "catching up with the log": not runtime.view.is_live,
            "the state differs from the arbiter's": runtime.view.is_diverged,
            "compiling the planner": not runtime.is_warm.is_set(),
            # Only the active watcher can mend it. For the others to wait on it would block a rolling update.
            view.incomplete: bool(view.incomplete) and "watcher" in runtime.leading,
        }
        return [
            *(problem for problem, applies in checks.items() if applies),
            *dict.fromkeys(runtime.watch_problems().values()),
            *(f"{role}: {error}" for role, (at, error) in list(runtime.failures.items()) if at > recently),
        ]

    def _view(self) -> ViewReport:
        judged, nodes = self._runtime.view.judged
        with self._runtime.view.view() as state:
            now, settings, pods, synced = clock.now(), state.settings, state.all(Pod), state.oldest_sync()
            unreadable = state.all(Unreadable)
            return ViewReport(
                mode=settings.mode,
                provider=settings.provider,
                incomplete=state.incompleteness(now),
                age_seconds=None if synced is None else (now - synced) / SECOND,
                nodes=len(state.all(Node)),
                pods=len(pods),
                unschedulable=sum(1 for pod in pods.values() if pod.unschedulable and not pod.node),
                nodes_judged_ratio=judged / nodes if nodes else None,
                in_flight=len(state.ledger.flights),
                paused=next((pause.reason for pause in state.all(Pause).values()), None),
                pools={name: why_not_acted_on(settings, pool) for name, pool in sorted(state.all(NodePool).items())},
                unreadable={key: unreadable[key].message for key in sorted(unreadable)[:_UNREADABLE_SHOWN]},
            )


def _show_view(view: ViewReport, runtime: Runtime) -> None:
    metrics.VIEW_AGE.set(math.nan if view.age_seconds is None else view.age_seconds)
    metrics.VIEW_COMPLETE.set(not view.incomplete)
    metrics.NODES.set(view.nodes)
    metrics.PODS.set(view.pods)
    metrics.UNSCHEDULABLE.set(view.unschedulable)
    metrics.IN_FLIGHT.set(view.in_flight)
    metrics.PAUSED.set(view.paused is not None)
    metrics.JUDGED.set(math.nan if view.nodes_judged_ratio is None else view.nodes_judged_ratio)
    metrics.LAST_ROUND.set(runtime.view.last_closed_at / SECOND)
    _show(metrics.POOL_ACTED_ON, {pool: not why for pool, why in view.pools.items()})
    _show(metrics.COST, {outlook.pool: outlook.cost / DOLLAR for outlook in runtime.view.outlook})
    _show(metrics.FLOOR, {outlook.pool: outlook.floor / DOLLAR for outlook in runtime.view.outlook})
    last = runtime.last_round if "arbiter" in runtime.leading else None
    metrics.ROUND_SECONDS.set(last.seconds if last else 0)
    _show(metrics.SHARD_SECONDS, {str(shard.shard): shard.seconds for shard in last.shards} if last else {})


def _show(gauge: Gauge, values: Mapping[str, float]) -> None:
    """Leaves the gauge with exactly these labels, without a moment in which a scrape finds none."""
    for label, value in values.items():
        gauge.labels(label).set(value)
    for metric in gauge.collect():
        for [label] in [list(sample.labels.values()) for sample in metric.samples]:
            if label not in values:
                gauge.remove(label)
