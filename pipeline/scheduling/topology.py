"""The rules between pods (spread, affinity, anti-affinity and host ports), as counts of groups of pods by domain."""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from pipeline.model import names
from pipeline.model.pods import HostPort, Namespace, PodTerm, Spread
from pipeline.model.selectors import Selector, matches
from pipeline.scheduling.classes import ALL_PREFERENCES, Classes, PodClass
from pipeline.scheduling.reach import Reach, ports_clash
from pipeline.scheduling.rules import APART, NO_SCOPE, SPREAD, TOGETHER


class Shunned(NamedTuple):
    """Another pod's anti-affinity, as it binds the pods that it matches."""

    term: PodTerm
    by: str


Source: TypeAlias = Spread | PodTerm | Shunned | HostPort


class Rule(NamedTuple):
    kind: int
    group: int
    max_skew: int = 0
    min_domains: int = 0
    counts_itself: bool = False


class Topology:
    """A group is a set of classes counted under one topology key. A scope is the machines that a spread looks at."""

    def __init__(self, classes: Classes, reach: Reach, namespaces: Mapping[str, Namespace]) -> None:
        self._classes, self._reach, self._namespaces = classes, reach, namespaces
        self.keys = {names.HOSTNAME: 0}
        self.scopes: dict[tuple[int, int, bool], int] = {}  # reach row, key, and whether a taint takes a node out
        self.groups: list[tuple[int, int]] = []  # key and scope
        self.rules: list[list[tuple[Rule, Source]]] = [[] for _ in classes.all]
        self.memberships: list[list[int]] = [[] for _ in classes.all]
        self._group_numbers: dict[Hashable, int] = {}
        self._members: list[set[int]] = []
        self._selected: dict[Hashable, set[int]] = {}

        shunning: dict[PodTerm, list[int]] = {}
        port_users: dict[HostPort, list[int]] = {}
        for number, each in enumerate(classes.all):
            placement = each.shape.placement
            for term in placement.anti_affinity:
                if not term.weight:
                    shunning.setdefault(term, []).append(number)
            for port in placement.host_ports:
                port_users.setdefault(port, []).append(number)
            if placement.spreads:
                self._add_spreads(number, each)
            if placement.affinity or placement.anti_affinity:
                self._add_affinities(number, each)
        for term, owners in shunning.items():
            self._add_inverse(term, owners)
        self._add_ports(port_users)
        self.sources = [source for each in self.rules for _, source in each]  # by the kernels' rule number

    def _group(self, identity: Hashable, key: str, members: Iterable[int], scope: int = NO_SCOPE) -> int:
        identity = identity, key, scope
        if (group := self._group_numbers.get(identity)) is None:
            group = self._group_numbers[identity] = len(self.groups)
            self.groups.append((self.keys.setdefault(key, len(self.keys)), scope))
            self._members.append(set(members))
            for member in self._members[group]:
                self.memberships[member].append(group)
        return group

    def _select(self, namespaces: tuple[str, ...], selector: Selector, by_label: Selector | None = None) -> set[int]:
        identity = namespaces, selector, by_label
        if (found := self._selected.get(identity)) is None:
            if by_label is not None:
                namespaces += tuple(n for n in self._classes.index.namespaces if matches(by_label, self._labels_of(n)))
            label_sets = self._classes.index.select(namespaces, selector)
            found = {number for each in label_sets for number in self._classes.with_label_set[each]}
            self._selected[identity] = found
        return found

    def _labels_of(self, namespace: str) -> dict[str, str]:
        known = self._namespaces.get(namespace)
        return (known.labels if known else {}) | {names.NAMESPACE_NAME: namespace}

    def _matched(self, term: PodTerm) -> set[int]:
        return self._select(term.namespaces, term.selector, term.namespace_selector)

    def _add_spreads(self, number: int, each: PodClass) -> None:
        placement, namespace = each.shape.placement, each.shape.namespace
        for spread in placement.spreads:
            if not spread.required and not _is_wanted(each, spread.topology_key):
                continue
            keys = tuple(other.topology_key for other in placement.spreads if other.required == spread.required)
            eligible = self._reach.of_spread(placement, keys, spread.honor_affinity, spread.honor_taints)
            key = self.keys.setdefault(spread.topology_key, len(self.keys))
            scope = self.scopes.setdefault((eligible, key, spread.honor_taints), len(self.scopes))
            matched = self._select((namespace,), spread.selector)
            # The scheduler counts nothing for an empty selector, though the pod itself matches it.
            counted = (other for other in matched if spread.selector and not self._classes.all[other].terminating)
            group = self._group((namespace, spread.selector), spread.topology_key, counted, scope)
            rule = Rule(SPREAD, group, spread.max_skew, spread.min_domains, number in matched)
            self.rules[number].append((rule, spread))

    def _add_affinities(self, number: int, each: PodClass) -> None:
        placement = each.shape.placement
        required = tuple(term for term in placement.affinity if not term.weight)
        for term in placement.affinity:
            if not term.weight or _is_wanted(each, term.topology_key):
                # A pod counts towards a required term only if it matches all of them.
                terms = (term,) if term.weight else required
                group = self._group(terms, term.topology_key, set.intersection(*map(self._matched, terms)))
                self.rules[number].append((Rule(TOGETHER, group, counts_itself=number in self._members[group]), term))
        for term in placement.anti_affinity:
            if not term.weight or _is_wanted(each, term.topology_key):
                shunned = _as_scheduler_reads(term)
                group = self._group((shunned,), term.topology_key, self._matched(shunned))
                self.rules[number].append((Rule(APART, group), term))

    def _add_inverse(self, term: PodTerm, owners: list[int]) -> None:
        # A class that has the term and matches it is already kept from all that the term matches.
        bound = (
            self._matched(term).difference(owners) if self._matched(term).issuperset(owners) else self._matched(term)
        )
        if bound:
            group = self._group(term, term.topology_key, owners)
            source = Shunned(term, self._classes.all[owners[0]].shape.workload)
            for number in bound:
                self.rules[number].append((Rule(APART, group), source))

    def _add_ports(self, users: dict[HostPort, list[int]]) -> None:
        by_number: dict[int, list[HostPort]] = {}
        for port in users:
            by_number.setdefault(port.port, []).append(port)
        for port, numbers in users.items():
            rivals = (each for other in by_number[port.port] if ports_clash(port, other) for each in users[other])
            group = self._group(port, names.HOSTNAME, rivals)
            for number in numbers:
                self.rules[number].append((Rule(APART, group), port))


def _as_scheduler_reads(term: PodTerm) -> PodTerm:
    """kube-scheduler also tries a pod's own namespace selector on no labels at all, which NotIn lets pass."""
    is_negative = term.namespace_selector and matches(term.namespace_selector, {})
    return replace(term, namespace_selector=()) if is_negative else term


def _is_wanted(each: PodClass, topology_key: str) -> bool:
    """Whether this class treats a preference on this key as a rule."""
    return each.strictness == ALL_PREFERENCES or (bool(each.strictness) and topology_key != names.HOSTNAME)
