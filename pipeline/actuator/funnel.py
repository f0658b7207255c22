"""Sends evicted pods where they were planned to go.

kube-scheduler prefers the emptiest node, unless that has a soft taint. In a large repack every node with room has one,
but for the inlets: the targets of the wave at hand. With few targets, each gets a wave of its own. With many that would
take too long, so a wave's pods are so alike, and so is the room on their targets, that it matters little which of them
lands on which.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from math import log2
from operator import attrgetter

from pipeline.actuator.view import View
from pipeline.actuator.waves import SMALL, SPREAD, Candidate, Passage
from pipeline.model import names
from pipeline.model.nodes import Node

FEW_TARGETS = 48
SNUG = 3  # targets with room for fewer such pods than this get waves of their own, or emptier ones would take all


class Funnel:
    def __init__(self, view: View) -> None:
        self._view = view
        self.inlets: set[str] = set()
        self._staged: set[str] = set()  # the uids of the pods that the inlets were opened for

    def next_wave(self, free: list[Candidate], with_room: Callable[[list[Candidate]], list[Passage]]) -> list[Passage]:
        """Call only while the scheduler sees all our taints and the last wave has landed."""
        if wave := with_room([each for each in free if each.pod.uid in self._staged]):
            self._staged = set()
            return wave
        by_pool = defaultdict(list)  # pools seldom share pods, so each has its part in every wave
        for each in free:
            by_pool[self._view.state.all(Node)[each.pod.node].pool].append(each)
        flights = self._view.state.ledger.flights.values()
        is_exact = len({move.to for flight in flights for move in flight.decision.moves}) <= FEW_TARGETS
        for candidates in by_pool.values():
            placed = next(filter(None, map(with_room, (_by_target if is_exact else _alike)(candidates))), [])
            kind = attrgetter("target") if is_exact else self._is_snug
            wave += [each for each in placed if kind(each) == kind(placed[0])]
        inlets = {target for _, target in wave}
        if not wave or inlets == self.inlets:
            return wave
        self.inlets, self._staged = inlets, {each.pod.uid for each, _ in wave}
        return []

    def _is_snug(self, passage: Passage) -> bool:
        room, used = self._view.state.all(Node)[passage.target].allocatable, self._view.used(passage.target)
        requests = passage.candidate.pod.shape.requests
        holds = min(((room.get(name, 0) - used[name]) // amount for name, amount in requests if amount), default=0)
        return holds < SNUG


def _by_target(candidates: list[Candidate]) -> Iterable[list[Candidate]]:
    by_target = defaultdict(list)
    for each in sorted(candidates, key=_precedence):
        by_target[each.target].append(each)
    return by_target.values()


def _precedence(candidate: Candidate) -> tuple[int, float]:
    return candidate.flight.decision.round, -candidate.size


def _alike(candidates: list[Candidate]) -> Iterator[list[Candidate]]:
    """Sets of pods of about one size and proportion, led by the oldest round's largest."""
    rest = [(_proportion(each), each) for each in sorted(candidates, key=_precedence)]
    while rest:
        proportion, size = rest[0][0], rest[0][1].size
        least, most = (size / SPREAD, size) if size > SMALL else (0, SMALL)
        is_alike = [own == proportion and least <= each.size <= most for own, each in rest]
        yield [each for (_, each), is_in in zip(rest, is_alike, strict=True) if is_in]
        rest = [entry for entry, is_in in zip(rest, is_alike, strict=True) if not is_in]


def _proportion(candidate: Candidate) -> int:
    """Memory against cpu, in powers of two. Finer classes pack a little better, in many more waves."""
    requests = dict(candidate.pod.shape.requests)
    return round(log2((requests.get(names.MEMORY, 0) + 1) / (requests.get(names.CPU, 0) + 1) / 1e6))
