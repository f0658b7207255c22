"""Label requirements and taints, evaluated for many machines at once."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pipeline.model import names
from pipeline.model.selectors import Requirement, Selector

Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.int32]
Amounts: TypeAlias = NDArray[np.int64]

_AUTO_MODE_PREFIX = "eks.amazonaws.com/instance-"


def stable_key(key: str) -> str:
    """The key under which a catalog holds a label that goes by several names."""
    if key.startswith(_AUTO_MODE_PREFIX):
        return "karpenter.k8s.aws/instance-" + key.removeprefix(_AUTO_MODE_PREFIX)
    return names.LABEL_ALIASES.get(key, key)


class LabelTable:
    """Rows of labels. Each row is one label set laid over another, so that offers can share theirs.

    Only the sets from `first_planned` on belong to machines that do not exist yet, and answer to a key's aliases.
    """

    def __init__(self, sets: Sequence[Mapping[str, str]], upper: Indices, lower: Indices, first_planned: int) -> None:
        self._sets, self._upper, self._lower, self._first_planned = sets, upper, lower, first_planned
        self._columns: dict[str, tuple[Indices, list[str | None]]] = {}
        self._masks: dict[Requirement, Mask] = {}
        self.everywhere: Mask = np.ones(len(upper), np.bool_)

    def column(self, key: str) -> tuple[Indices, list[str | None]]:
        """Each row's value as an index into a list of values, whose first is None."""
        if key not in self._columns:
            alias, split = stable_key(key), self._first_planned
            values = [labels.get(key) for labels in self._sets[:split]]
            values += [labels.get(key, labels.get(alias)) for labels in self._sets[split:]]
            code_of: dict[str | None, int] = {None: 0}
            codes = np.array([code_of.setdefault(value, len(code_of)) for value in values], np.int32)
            upper = codes[self._upper]
            self._columns[key] = np.where(upper > 0, upper, codes[self._lower]), list(code_of)
        return self._columns[key]

    def variety(self, key: str, rows: Mask | Indices) -> int:
        """How many different values these rows have."""
        return int(np.count_nonzero(np.unique(self.column(key)[0][rows])))

    def passing(self, requirement: Requirement) -> Mask:
        if requirement not in self._masks:
            codes, values = self.column(requirement.key)
            self._masks[requirement] = np.array([requirement.accepts(value) for value in values])[codes]
        return self._masks[requirement]

    def matching(self, selector: Selector) -> Mask:
        mask = self.everywhere
        for requirement in selector:
            mask = mask & self.passing(requirement)
        return mask

    def matching_any(self, terms: Sequence[Selector]) -> Mask:
        mask = ~self.everywhere if terms else self.everywhere
        for term in terms:
            mask = mask | self.matching(term)
        return mask


class LabelIndex:
    """Finds the pod label sets that a selector matches, without trying them all."""

    def __init__(self, sets: Sequence[tuple[str, tuple[tuple[str, str], ...]]]) -> None:
        self._namespaces = [namespace for namespace, _ in sets]
        self._labels = [dict(labels) for _, labels in sets]
        self._by_label: dict[tuple[str, str], list[int]] = {}
        self._by_namespace: dict[str, list[int]] = {}
        for index, (namespace, labels) in enumerate(sets):
            self._by_namespace.setdefault(namespace, []).append(index)
            for label in labels:
                self._by_label.setdefault(label, []).append(index)

    @property
    def namespaces(self) -> list[str]:
        return list(self._by_namespace)

    def select(self, namespaces: Sequence[str], selector: Selector) -> list[int]:
        options = [[self._by_namespace.get(namespace, ()) for namespace in set(namespaces)]]
        options += [
            [self._by_label.get((requirement.key, value), ()) for value in set(requirement.values)]
            for requirement in selector
            if requirement.operator == "In"
        ]
        fewest = min(options, key=lambda lists: sum(map(len, lists)))
        found = [index for indices in fewest for index in indices if self._namespaces[index] in namespaces]
        for requirement in selector:
            found = [index for index in found if requirement.accepts(self._labels[index].get(requirement.key))]
        return sorted(found)
