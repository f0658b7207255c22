"""The parts that Kubernetes' kinds share, as the API writes them, and how each is read.

Only declared fields are ever decoded. That is what keeps loading quick, and environments and user data out of the log.
"""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Literal, TypeAlias

import msgspec

from pipeline.model import names
from pipeline.model.base import NEVER, Millis, Resources
from pipeline.model.quantity import parse_duration, parse_quantity
from pipeline.model.selectors import NOTHING, Operator, Requirement, Selector, Taint

Time: TypeAlias = Annotated[datetime, msgspec.Meta(tz=True)] | None
Int64: TypeAlias = Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
Quantity: TypeAlias = str | Int64 | float
Quantities: TypeAlias = dict[str, Quantity]
Int32: TypeAlias = Annotated[int, msgspec.Meta(ge=-(1 << 31), lt=1 << 31)]
Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]
Name: TypeAlias = Annotated[str, msgspec.Meta(min_length=1, max_length=253)]


class FieldError(ValueError):
    def __init__(self, field: str, problem: object) -> None:
        super().__init__(f"{field}: {problem}")


class Fields(msgspec.Struct, rename="camel", kw_only=True, omit_defaults=True, gc=False):
    pass


class Owner(Fields):
    kind: str
    name: str
    controller: bool = False


class Identity(Fields):
    name: Name
    namespace: str = "default"
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: Time = None
    deletion_timestamp: Time = None
    labels: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()

    @property
    def key(self) -> str:
        """For a kind that has namespaces."""
        return f"{self.namespace or 'default'}/{self.name}"

    @property
    def controller(self) -> str:
        for owner in self.owner_references:
            if owner.controller or owner.kind == "Node":
                return f"{owner.kind}/{owner.name}"
        return ""


class Metadata(Identity):
    generation: int = 0
    annotations: dict[str, str] = {}


class Condition(Fields):
    type: str
    status: str = ""
    reason: str = ""


class TimedCondition(Condition):
    last_transition_time: Time = None


class Expression(Fields):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()
    min_values: Count = 0


class LabelSelector(Fields):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeTerm(Fields):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Fields):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class RawTaint(Fields):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""


def millis(time: datetime | None) -> Millis:
    return int(time.timestamp() * 1000) if time else 0


def amount(resource: str, written: Quantity, field: str) -> int:
    try:
        return parse_quantity(resource, written)
    except ValueError as error:
        raise FieldError(field, error) from None


def amounts(written: Quantities, field: str) -> Resources:
    return {name: amount(name, quantity, f"{field}.{name}") for name, quantity in written.items()}


def duration(written: str, field: str) -> Millis:
    try:
        return NEVER if written == "Never" else min(NEVER, parse_duration(written))
    except ValueError as error:
        raise FieldError(field, error) from None


def requirements(expressions: Iterable[Expression]) -> Selector:
    return tuple([Requirement(each.key, each.operator, each.values, each.min_values) for each in expressions])


def equalities(labels: Mapping[str, str]) -> Selector:
    return tuple([Requirement(key, "In", (value,)) for key, value in sorted(labels.items())])


def label_selector(selector: LabelSelector | None) -> Selector:
    return NOTHING if selector is None else equalities(selector.match_labels) + requirements(selector.match_expressions)


def node_term(term: NodeTerm) -> Selector:
    if any(field.key != names.NODE_NAME for field in term.match_fields):
        return NOTHING
    return requirements(term.match_expressions + term.match_fields) or NOTHING


def node_terms(selector: NodeSelector | None) -> tuple[Selector, ...]:
    return () if selector is None else tuple(map(node_term, selector.node_selector_terms)) or (NOTHING,)


def taints(written: Iterable[RawTaint]) -> tuple[Taint, ...]:
    return tuple([Taint(taint.key, taint.effect, taint.value) for taint in written])


def digest(value: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(value, order="deterministic"), digest_size=8).hexdigest()
