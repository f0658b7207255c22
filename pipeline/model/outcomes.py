"""What the actuator reports back, on the control partition."""

from typing import Literal, TypeAlias

from pipeline.model.base import Millis, Value

Phase: TypeAlias = Literal[
    "decided", "tainting", "launching", "draining", "terminating", "rolling-back", "done", "failed", "cancelled"
]
ENDED: tuple[Phase, ...] = ("done", "failed", "cancelled")


class Progress(Value, frozen=True, tag=True):
    """A decision reached a phase. Only this ends a decision that has started, and frees its budget and room."""

    decision: str
    phase: Phase
    message: str = ""
    fault: bool = False  # of a rollback: it will end as failed rather than cancelled


class Requested(Value, frozen=True, tag=True):
    """A launch's request, stored before it is sent so that whoever sends it again sends the same."""

    decision: str
    launch: str
    request: str


class Launched(Value, frozen=True, tag=True):
    decision: str
    launch: str
    provider_id: str  # empty until the provider knows it; a later Launched for the same launch replaces this one
    instance_type: str
    zone: str
    capacity_type: str


class Evicting(Value, frozen=True, tag=True):
    """A wave of evictions, stored before it is tried. An actuator that has been superseded cannot store one."""

    decision: str
    uids: tuple[str, ...]
    time: Millis


class Evicted(Value, frozen=True, tag=True):
    decision: str
    pod: str
    uid: str
    node: str


class Spared(Value, frozen=True, tag=True):
    """A decision gives one of its nodes back, and goes on with the rest."""

    decision: str
    node: str
    message: str
    fault: bool = True  # the decision will end as failed rather than cancelled


class Terminated(Value, frozen=True, tag=True):
    decision: str
    node: str


Outcome: TypeAlias = Progress | Requested | Launched | Evicting | Evicted | Spared | Terminated
