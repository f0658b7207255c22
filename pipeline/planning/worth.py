"""What resources are worth, which is how pods and free room of different shapes are compared."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pipeline.model import names
from pipeline.model.quantity import is_bytes
from pipeline.scheduling.compiled import step
from pipeline.scheduling.labels import Amounts, Indices
from pipeline.scheduling.layout import COMMON, MEMORY_AND_PAGES, Layout
from pipeline.scheduling.rules import Board, World

Floats: TypeAlias = NDArray[np.float64]

PRICE_UNITS = 1 << 30
NO_POD = -1
# A mix of pods can use this many times as much of a resource as pods of the average shape would.
STRETCH = 1.6
_COMMON = len(COMMON)


class Worth(NamedTuple):
    """Floats here come from integers by +, * and / alone, which give the same bits on every machine."""

    price: Floats  # by resource, for one unit
    typical: Floats  # by resource: the mean request of the movable pods that ask for it
    of_class: Floats

    def of(self, amounts: Amounts | Floats) -> Floats:
        total = np.zeros(len(amounts))
        for resource, price in enumerate(self.price):
            total += price * amounts[:, resource]
        return total

    def hardest_first(self, world: World, pods: Indices) -> Indices:
        classes = world.pod_class[pods]
        return pods[np.lexsort((classes, -self.of_class[classes]))]

    def usable(self, room: Amounts) -> Floats:
        """The part of each row of free room that pods could fill, were they a fluid."""
        pods = np.maximum(0, room[:, :_COMMON] / self.typical[:_COMMON]).min(axis=1, initial=np.inf, keepdims=True)
        usable = np.maximum(0, room).astype(np.float64)
        usable[:, :_COMMON] = np.minimum(usable[:, :_COMMON], STRETCH * pods * self.typical[:_COMMON])
        return usable


def rough_price(resource: str) -> int:
    """For when no round has priced the resources yet. Only the proportions matter."""
    if resource in (names.PODS, MEMORY_AND_PAGES) or resource.startswith(names.ATTACHMENTS_PREFIX):
        return 100 * PRICE_UNITS * (resource != MEMORY_AND_PAGES)
    if is_bytes(resource):
        return 10 if resource == names.STORAGE else 3700
    return (33 if resource == names.CPU else 100_000) * PRICE_UNITS


def worth_at(layout: Layout, prices: Mapping[str, int]) -> Worth:
    request = layout.world.request
    price = np.array([prices.get(name, rough_price(name)) / PRICE_UNITS for name in layout.resource_names])
    pods = np.bincount(layout.classes.of_pod[~layout.stays], minlength=len(request))[:, None]
    typical = np.maximum(1, (request * pods).sum(axis=0)) / np.maximum(1, ((request > 0) * pods).sum(axis=0))
    worth = Worth(price, typical, np.zeros(0))
    return worth._replace(of_class=worth.of(request))


@step
def left_over(world: World, board: Board, worth: Worth, slot: int, pod_class: int) -> tuple[float, float]:
    """The worth of a slot's free room once it takes one more pod or NO_POD, and of the part that is stranded."""
    pods = np.inf
    for resource in range(_COMMON):
        free = board.free[slot, resource] - (world.request[pod_class, resource] if pod_class != NO_POD else 0)
        pods = min(pods, max(0, free) / worth.typical[resource])
    total = stranded = 0.0
    for resource in range(len(worth.price)):
        free = board.free[slot, resource] - (world.request[pod_class, resource] if pod_class != NO_POD else 0)
        total += worth.price[resource] * free
        stranded += worth.price[resource] * max(0.0, free - STRETCH * pods * worth.typical[resource])
    return total, stranded
