"""The order of evictions.

kube-scheduler places each successor where there is most room, with no thought for the pods still to come. So the
pods with the fewest places to go leave first, and the rest wait until those are bound.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")

SPREAD = 2.0  # a wave takes pods down to this fraction of its largest
SMALL = 0.03  # pods under this share of a usual node fit anywhere, and all go together


class Rank(NamedTuple):
    for_launch: bool  # planned for a new node, whose room any other pod would take
    size: float  # its largest share of any resource of a usual node


def next_wave(free: list[tuple[Rank, Item]], awaited: Iterable[Rank]) -> list[Item]:
    """Which of the pods that could go now should, hardest first.

    `awaited` are the pods worth a moment's wait: those just evicted and not yet rebound, and those just held back.
    """
    first = max((*(rank for rank, _ in free), *awaited), default=Rank(False, 0))
    least = first.size / SPREAD if first.size > SMALL else 0
    wave = [(rank, item) for rank, item in free if rank >= Rank(first.for_launch, least)]
    return [item for _, item in sorted(wave, key=lambda entry: entry[0], reverse=True)]
