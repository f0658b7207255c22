"""The rules that depend on a machine alone, not on the pods that it holds: selectors, taints and volumes."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.model import names
from pipeline.model.pods import HostPort, Placement, Shape
from pipeline.model.selectors import Requirement, Selector, Taint, Toleration, tolerates
from pipeline.scheduling.labels import Indices, LabelTable, Mask
from pipeline.scheduling.volumes import Mount

_OUR_SOFT_TAINTS = (names.DRAINING_SOON, names.FILL_LAST)


class TooFewValues(NamedTuple):
    """A pool's minValues, which the offers that a pod can use do not reach."""

    requirement: Requirement
    found: int


class Demand(NamedTuple):
    """One rule and the rows that pass it. Both the fast path and the explanations are made of these."""

    rule: Requirement | Taint | Mount | tuple[Selector, ...] | tuple[HostPort, Shape] | TooFewValues
    passing: Mask


def ports_clash(one: HostPort, other: HostPort) -> bool:
    shares_address = one.ip == other.ip or bool({one.ip, other.ip} & {"", "0.0.0.0", "::"})
    return one.port == other.port and one.protocol == other.protocol and shares_address


class Reach:
    """Collects one row of a matrix for each distinct set of machines that some pod may use."""

    def __init__(self, table: LabelTable, taint_sets: Sequence[tuple[Taint, ...]], taint_set: Indices) -> None:
        self.table = table
        self.rows: list[Mask] = []
        self.daemon_ports: list[tuple[HostPort, Shape, Mask]] = []  # where each will be taken on a new node
        self.varieties: list[tuple[Requirement, Mask]] = []  # each minValues, with its pool's offers
        self._numbers: dict[Hashable, int] = {}
        self._free_of = {
            taint: np.array([taint not in each for each in taint_sets])[taint_set]
            for taint in dict.fromkeys(taint for each in taint_sets for taint in each)
            if taint.key not in _OUR_SOFT_TAINTS
        }

    def demands(self, placement: Placement, mounts: Sequence[Mount] = (), prefer: bool = False) -> list[Demand]:
        demands = list(self._own_demands(placement, mounts, prefer))
        for requirement, pool in self.varieties:
            found = self.table.variety(requirement.key, self.passing(demands) & pool)
            if found < requirement.min_values:
                demands.append(Demand(TooFewValues(requirement, found), ~pool))
        return demands

    def _own_demands(self, placement: Placement, mounts: Sequence[Mount], prefer: bool) -> Iterator[Demand]:
        yield from self._selected(placement)
        yield from self._tolerated(placement.tolerations, prefer)
        for mount in mounts:
            passing = ~self.table.everywhere if mount.problem else self.table.matching_any(mount.node_terms)
            yield Demand(mount, passing)
        for port in placement.host_ports:
            for taken, daemon, where in self.daemon_ports:
                if ports_clash(port, taken):
                    yield Demand((port, daemon), ~where)
        if prefer:
            for preferred in sorted(placement.preferred_nodes, key=lambda each: -each.weight):
                if (passing := self.table.matching(preferred.selector)).any():
                    yield Demand((preferred.selector,), passing)
                    break

    def passing(self, demands: Iterable[Demand]) -> Mask:
        mask = self.table.everywhere
        for demand in demands:
            mask = mask & demand.passing
        return mask

    def of_pod(self, placement: Placement, mounts: tuple[Mount, ...], prefer: bool) -> int:
        key = (
            placement.node_selector,
            placement.node_terms,
            placement.tolerations,
            placement.host_ports,
            placement.preferred_nodes if prefer else None,
            mounts,
        )
        if (number := self._numbers.get(key)) is None:
            number = self._add(key, self.passing(self.demands(placement, mounts, prefer)))
        return number

    def of_spread(self, placement: Placement, keys: tuple[str, ...], by_affinity: bool, by_taints: bool) -> int:
        """The machines that count towards a spread: those with all its pod's topology keys that pass its policies."""
        selected = (placement.node_selector, placement.node_terms) if by_affinity else None
        key = keys, selected, placement.tolerations if by_taints else None
        if (number := self._numbers.get(key)) is None:
            mask = self.table.matching(tuple(Requirement(each, "Exists") for each in keys if each != names.HOSTNAME))
            if by_affinity:
                mask = mask & self.passing(self._selected(placement))
            if by_taints:
                mask = mask & self.passing(self._tolerated(placement.tolerations, prefer=False))
            number = self._add(key, mask)
        return number

    def _add(self, key: Hashable, mask: Mask) -> int:
        self._numbers[key] = len(self.rows)
        self.rows.append(mask)
        return len(self.rows) - 1

    def _selected(self, placement: Placement) -> Iterator[Demand]:
        only_term = placement.node_terms[0] if len(placement.node_terms) == 1 else ()
        for requirement in placement.node_selector + only_term:
            yield Demand(requirement, self.table.passing(requirement))
        if len(placement.node_terms) > 1:
            yield Demand(placement.node_terms, self.table.matching_any(placement.node_terms))

    def _tolerated(self, tolerations: tuple[Toleration, ...], prefer: bool) -> Iterator[Demand]:
        for taint, free_of in self._free_of.items():
            if (prefer or taint.effect != names.PREFER_NO_SCHEDULE) and not tolerates(tolerations, taint):
                yield Demand(taint, free_of)
