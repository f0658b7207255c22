"""What resources are worth, which is how pods and free room of different shapes are compared."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pipeline.model import names
from pipeline.model.quantity import is_bytes
from pipeline.scheduling.compiled import step
from pipeline.scheduling.labels import Amounts, Indices
from pipeline.scheduling.layout import COMMON, MEMORY_AND_PAGES, Layout
from pipeline.scheduling.rules import Board, World

Floats: TypeAlias = NDArray[Any]  # float64, which NumPy's stubs lose track of

PRICE_UNITS = 1 << 30
NO_POD = -1
CRUMB = 0.28  # of a typical pod
_COMMON = len(COMMON)


class Worth(NamedTuple):
    """Floats here come from integers by +, * and / alone, which give the same bits on every machine."""

    price: Floats  # by resource, for one unit
    typical: Floats  # by resource: the mean request of the movable pods that ask for it
    of_class: Floats
    crumb: float  # free room worth this much is as likely to be lost as to be used

    def of(self, amounts: Amounts | Floats) -> Floats:
        total = np.zeros(len(amounts))
        for resource, price in enumerate(self.price):
            total += price * amounts[:, resource]
        return total

    def hardest_first(self, world: World, pods: Indices) -> Indices:
        classes = world.pod_class[pods]
        return pods[np.lexsort((classes, -self.of_class[classes]))]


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
    worth = Worth(price, typical, np.zeros(0), CRUMB * sum((price * typical)[:_COMMON].tolist()))
    return worth._replace(of_class=worth.of(request))


@step
def _free_after(world: World, board: Board, slot: int, resource: int, plus: int, minus: int) -> int:
    free: int = board.free[slot, resource]
    free -= 0 if plus == NO_POD else world.request[plus, resource]
    free += 0 if minus == NO_POD else world.request[minus, resource]
    return max(0, free)


@step
def waste(world: World, board: Board, worth: Worth, slot: int, plus: int, minus: int) -> float:
    """The worth of a slot's free room that will likely never be used, with a pod of one class more and one less.

    Room is lost by being lopsided against the typical pod, and by being too small for one.
    """
    pods = np.inf
    for resource in range(_COMMON):
        pods = min(pods, _free_after(world, board, slot, resource, plus, minus) / worth.typical[resource])
    total, excess = 1e-9, 0.0
    for resource in range(len(worth.price)):
        free = _free_after(world, board, slot, resource, plus, minus)
        total += worth.price[resource] * free
        excess += worth.price[resource] * max(0.0, free - pods * worth.typical[resource])
    stranded = excess * excess / total
    return float(stranded + (total - stranded) * worth.crumb / (total + worth.crumb))
