"""The offers worth considering: those that no other offer beats on both price and room."""

from typing import NamedTuple

import numpy as np

from pipeline.scheduling.compiled import kernel
from pipeline.scheduling.labels import Amounts, Indices, Mask
from pipeline.scheduling.layout import Layout

PROHIBITIVE = 1 << 44  # the price of an offer that must not be bought, yet still outranks pools of lower weight


class Market(NamedTuple):
    """Offers by falling pool weight and then rising price. Those of one segment differ only in size and price."""

    row: Indices
    price: Amounts
    weight: Indices
    segment: Indices

    def only(self, kept: Mask) -> "Market":
        return Market._make(column[kept] for column in self)


NO_MARKET = Market(np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, np.int32))


def number_alike(*blocks: np.ndarray) -> Indices:
    """Number the columns of these stacked blocks so that equal columns, and only those, share a number."""
    numbers = np.zeros(blocks[0].shape[1], np.int64)
    for block in blocks:
        for line in np.packbits(block, axis=0) if block.dtype == np.bool_ else block:
            if len(line) and (line != line[0]).any():
                numbers = np.unique(numbers * (int(line.max()) + 2) + line + 1, return_inverse=True)[1]
    return numbers.astype(np.int32)


def market_of(layout: Layout, allowed: Mask, price: Amounts) -> Market:
    offers, world = layout.offers, layout.world
    chosen = np.flatnonzero(allowed)
    weight = np.array([site.pool.weight for site in offers.sites], np.int32)[offers.site[chosen]]
    order = np.lexsort((price[chosen], -weight))
    chosen, weight = chosen[order], weight[order]
    rows = (chosen + len(layout.nodes)).astype(np.int32)
    segment = number_alike(offers.site[None, chosen], world.reach[:, rows], world.domain[:, rows])
    merit = np.ascontiguousarray(np.hstack([world.room[rows], -world.usage[rows]]))
    market = Market(rows, price[chosen], weight, segment).only(_unbeaten(segment, merit))
    return market.only(_has_variety(layout, market.row))


def _has_variety(layout: Layout, rows: Indices) -> Mask:
    """Whether a full node of each offer would still leave its pool as many choices as its minValues ask."""
    kept, room = np.ones(len(rows), np.bool_), layout.world.room
    for requirement, pool in layout.reach.varieties:
        own = np.flatnonzero(pool).astype(np.int32)
        for index in np.flatnonzero(pool[rows]):
            as_large = own[(room[own, :2] >= room[rows[index], :2]).all(axis=1)]
            kept[index] &= layout.reach.table.variety(requirement.key, as_large) >= requirement.min_values
    return kept


@kernel
def _unbeaten(segment: Indices, merit: Amounts) -> Mask:
    kept = np.zeros(len(segment), np.bool_)
    last, previous = np.full(len(segment), -1), np.full(len(segment), -1)  # each segment's kept offers, as a chain
    for offer in range(len(segment)):
        rival = last[segment[offer]]
        while rival >= 0:
            column = 0
            while column < merit.shape[1] and merit[rival, column] >= merit[offer, column]:
                column += 1
            if column == merit.shape[1]:
                break
            rival = previous[rival]
        if rival < 0:
            kept[offer], previous[offer], last[segment[offer]] = True, last[segment[offer]], offer
    return kept
