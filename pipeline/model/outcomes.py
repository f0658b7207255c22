"""What the actuator reports back, on the control partition."""

from typing import Literal, TypeAlias

from pipeline.model.base import Value

Phase: TypeAlias = Literal[
    "decided", "tainting", "launching", "draining", "terminating", "rolling-back", "done", "failed", "cancelled"
]
ENDED: tuple[Phase, ...] = ("done", "failed", "cancelled")


class Progress(Value, frozen=True, tag=True):
    """A decision reached a phase. Only this ends a decision that has started, and frees its budget and room."""

    decision: str
    phase: Phase
    message: str = ""


class Launched(Value, frozen=True, tag=True):
    decision: str
    launch: str
    provider_id: str
    instance_type: str
    zone: str
    capacity_type: str


class Evicted(Value, frozen=True, tag=True):
    decision: str
    pod: str
    uid: str
    node: str


class Terminated(Value, frozen=True, tag=True):
    decision: str
    node: str


Outcome: TypeAlias = Progress | Launched | Evicted | Terminated
