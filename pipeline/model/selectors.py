"""Label requirements, taints and tolerations."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

from pipeline.model.base import Value

Operator: TypeAlias = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Value, frozen=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()
    min_values: int = 0

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value passes. None is a missing label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, *self.values))):
            return False
        excess = int(value) - int(self.values[0])
        return {"Gt": excess > 0, "Lt": excess < 0, "Gte": excess >= 0, "Lte": excess <= 0}[self.operator]

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return f"{self.key} {self.operator}" + (f" [{', '.join(self.values)}]" if self.values else "")


# All must hold, so the empty selector matches everything. matchLabels are written as In requirements.
Selector: TypeAlias = tuple[Requirement, ...]
NOTHING: Selector = (Requirement("", "In"),)  # an absent label selector, or an empty node selector term


def matches(selector: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in selector)


class Taint(Value, frozen=True):
    key: str
    effect: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(Value, frozen=True):
    key: str = ""  # empty: any key
    effect: str = ""  # empty: any effect
    value: str | None = None  # None: the operator Exists


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    return any(
        toleration.key in ("", taint.key)
        and toleration.effect in ("", taint.effect)
        and toleration.value in (None, taint.value)
        for toleration in tolerations
    )
