"""How long the actuator waits for each thing."""

from collections.abc import Hashable
from dataclasses import dataclass

from pipeline.model.base import MINUTE, SECOND, Millis


@dataclass(frozen=True)
class Patience:
    join: Millis = 10 * MINUTE  # for a launched node to be usable
    stall: Millis = 2 * MINUTE  # for a drain's next step, beyond its pods' grace periods
    successor: Millis = MINUTE  # for an evicted pod's successor to be bound
    unschedulable: Millis = 1500  # for a successor that the scheduler has refused
    room: Millis = 3 * SECOND  # for room to appear for a pod that is still to be evicted
    turn: Millis = 2500  # how long a pod that is held back, or not yet rebound, stalls the pods behind it
    marks: Millis = 15 * SECOND  # how long a taint that does not show stalls all evictions
    bind: Millis = 30 * SECOND  # for pending pods to be bound once their nodes are up
    blind: Millis = 2 * MINUTE  # for an incomplete view, before the nodes are given back
    rest: Millis = 3 * MINUTE  # how long an offering rests after a failed launch
    pace: Millis = 30 * SECOND  # how long a launch that the provider refused holds its place before the next try
    slow_start: Millis = MINUTE  # successors that are not Ready after this long are late
    no_start: Millis = 10 * MINUTE  # and after this long they count as not coming
    sweep: Millis = MINUTE  # between searches for orphaned machines


class Timers:
    """Measures how long conditions have held without a break. A condition holds while it is asked about each tick."""

    def __init__(self) -> None:
        self._now: Millis = 0
        self._before: dict[Hashable, Millis] = {}
        self._held: dict[Hashable, Millis] = {}

    def advance(self, now: Millis) -> None:
        self._now, self._before, self._held = now, self._held, {}

    def age(self, *condition: Hashable) -> Millis:
        return self._now - self._held.setdefault(condition, self._before.get(condition, self._now))
