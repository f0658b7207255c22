"""Pauses Stowage when what it does keeps going wrong."""

import structlog

from pipeline.actuator.context import Context
from pipeline.actuator.successors import Successors, shown
from pipeline.model.base import HOUR, Millis
from pipeline.model.decisions import Decision
from pipeline.model.quantity import show_duration

FAILED_ROUNDS = 5  # within an hour, with no replacement coming up in between
LATE_WORKLOADS = 3

_PAUSE = "", "pause", "cluster"
_log = structlog.get_logger()


class Breaker:
    def __init__(self, context: Context, successors: Successors) -> None:
        self._context, self._successors = context, successors
        self._failed: dict[int, Millis] = {}  # by round, since all of a round's decisions may fail for one cause
        self._reason = ""

    def replacement_failed(self, decision: Decision, message: str) -> None:
        now = self._context.now
        self._failed = {number: at for number, at in self._failed.items() if at + HOUR > now} | {decision.round: now}
        if len(self._failed) >= FAILED_ROUNDS:
            self._reason = f"replacements have failed {len(self._failed)} times in a row; {message}"

    def replacement_came(self) -> None:
        self._failed.clear()

    def check(self) -> str:
        """Why nothing should be disrupted for now. Late successors hold things up; those that never come trip it."""
        context, patience = self._context, self._context.patience
        late = self._successors.late(patience.no_start)
        if len(late) >= LATE_WORKLOADS and not self._reason:
            self._reason = _not_ready(late, patience.no_start)
        if reason := self._reason:
            call = context.calls.run(_PAUSE, context.cluster.pause, f"the circuit breaker tripped: {reason}")
            if call.ended is not None:
                _log.error("the circuit breaker has paused Stowage; `stowage resume` lifts it", reason=reason)
                context.calls.drop(_PAUSE)
                self._reason, self._failed = "", {}
                for family in late:
                    del self._successors.tracks[family]
            return reason
        late = self._successors.late(patience.slow_start)
        return _not_ready(late, patience.slow_start) if len(late) >= LATE_WORKLOADS else ""


def _not_ready(families: list[str], waited: Millis) -> str:
    some = ", ".join(map(shown, families[:LATE_WORKLOADS]))
    return f"evicted pods of {len(families)} workloads have no Ready successor after {show_duration(waited)}: {some}"
