"""The order of evictions.

kube-scheduler places each successor where there is most room, with no thought for the pods still to come. So the
pods with the fewest places to go leave first, and the rest wait until those are bound.
"""

from collections.abc import Iterable
from typing import NamedTuple

from pipeline.cluster.ledger import Flight
from pipeline.model.base import Millis
from pipeline.model.pods import Pod

SPREAD = 2.0  # a wave takes pods down to this fraction of its largest
SMALL = 0.03  # pods under this share of a usual node fit anywhere, and all go together


class Rank(NamedTuple):
    for_launch: bool
    size: float


class Candidate(NamedTuple):
    flight: Flight
    pod: Pod
    size: float  # its largest share of any resource of a usual node
    target: str = ""  # the node planned for it, if any
    for_launch: bool = False  # planned for a new node, whose room any other pod would take
    grace: Millis | None = None  # set: its node's deadline has come, and it is deleted

    @property
    def rank(self) -> Rank:
        return Rank(self.for_launch, self.size)


class Passage(NamedTuple):
    candidate: Candidate
    target: str  # a node that has room for it now


def next_wave(free: list[Candidate], awaited: Iterable[Rank]) -> list[Candidate]:
    """Which of the pods that could go now should, hardest first.

    `awaited` are the pods worth a moment's wait: those just evicted and not yet rebound, and those just held back.
    """
    first = max((*(each.rank for each in free), *awaited), default=Rank(False, 0))
    least = Rank(first.for_launch, first.size / SPREAD if first.size > SMALL else 0)
    return sorted((each for each in free if each.rank >= least), key=lambda each: each.rank, reverse=True)
