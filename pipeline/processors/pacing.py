"""When the arbiter opens a round, and when it stops waiting for shards. It reads no clock."""

from typing import Literal

from pipeline.model.base import MINUTE, SECOND, Millis

Kind = Literal["urgent", "full"]

BATCH_QUIET: Millis = 300  # urgent work waits this long for more of its kind
BATCH_LONGEST: Millis = SECOND
SHORTEST_REST: Millis = SECOND
REST_PER_FLIGHT: Millis = 200  # while many drains hold the budgets, a round decides little and slows the actuator
LONGEST_REST: Millis = MINUTE  # timers and budget schedules run out with no event to say so
STARVED_AFTER: Millis = MINUTE


class Pacer:
    """Call `see` as the state changes, `open` when `due` names a kind, and `close` once `may_close`."""

    def __init__(self, deadline: Millis = 15 * SECOND) -> None:
        self._deadline = deadline
        self._changes = -1
        self._flights = 0
        self._is_complete = False
        self._has_changed = False  # since the last full round opened
        self._changed_at = 0
        self._urgent: frozenset[str] = frozenset()
        self._batch: tuple[Millis, Millis] | None = None  # when it gained its first member, and its last
        self._kind: Kind = "full"
        self._opened_at = 0
        self._unseen_since: Millis | None = None  # when a round opened, if nothing has been seen since
        self._full_closed_at = 0
        self._full_took = 0
        self._cut_since: Millis | None = None  # every full round since then has lacked a shard

    def see(self, now: Millis, changes: int, urgent: frozenset[str], is_complete: bool, flights: int = 0) -> None:
        """Takes State.changes, urgent_work, whether the view can be trusted, and the number of decisions in flight."""
        self._flights = flights
        if (changes, is_complete) != (self._changes, self._is_complete):
            self._has_changed, self._changed_at = True, now
        self._changes, self._is_complete = changes, is_complete
        # What came while a round kept us from looking may have waited for all of that round already.
        earliest, self._unseen_since = now if self._unseen_since is None else self._unseen_since, None
        if not is_complete:
            self._urgent, self._batch = frozenset(), None
            return
        if urgent - self._urgent:
            self._batch = self._batch[0] if self._batch else earliest, now
        self._urgent = urgent

    def due(self, now: Millis) -> Kind | None:
        if self._batch and self._is_batch_ready(now):
            # A full round serves urgent work too, so a steady trickle of it cannot keep consolidation out.
            return "full" if now - self._full_closed_at >= STARVED_AFTER + LONGEST_REST else "urgent"
        if self._batch:
            return None
        return "full" if now - self._full_closed_at >= self._rest() else None

    def open(self, now: Millis, kind: Kind) -> None:
        self._kind, self._opened_at, self._unseen_since, self._batch = kind, now, now, None
        self._has_changed &= kind == "urgent"

    def may_close(self, now: Millis, missing_shards: int) -> bool:
        if not missing_shards or now - self._opened_at >= self._deadline:
            return True
        is_starved = self._cut_since is not None and now - self._cut_since >= STARVED_AFTER
        return self._is_batch_ready(now) and not is_starved

    def close(self, now: Millis, missing_shards: int) -> None:
        if self._kind == "full":
            self._full_closed_at, self._full_took = now, now - self._opened_at
            self._has_changed |= missing_shards > 0
            if not missing_shards or self._full_took >= self._deadline:
                self._cut_since = None
            elif self._cut_since is None:
                self._cut_since = now

    def _is_batch_ready(self, now: Millis) -> bool:
        return self._batch is not None and (
            now - self._batch[0] >= BATCH_LONGEST or now - self._batch[1] >= BATCH_QUIET
        )

    def _rest(self) -> Millis:
        if not self._is_complete:
            return LONGEST_REST
        # Resting for as long as a round takes leaves half the time to everything else, at any size of cluster.
        least = max(SHORTEST_REST, min(self._full_took, 5 * SECOND), min(self._flights * REST_PER_FLIGHT, 10 * SECOND))
        if self._has_changed:
            return least
        return min(max(least, self._full_closed_at - self._changed_at), LONGEST_REST)
