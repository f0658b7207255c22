"""What one node costs, by the engine's rules. The node need not be in the state any more."""

from collections.abc import Callable

import numpy as np

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.nodes import Node
from pipeline.model.pools import NodeOverlay
from pipeline.scheduling.labels import LabelTable
from pipeline.scheduling.prices import Quote, overlay_prices, quote

Pricer = Callable[[Node], Quote]


def pricer(state: State) -> Pricer:
    types = {kind.name: kind for kind in state.catalog.types}
    overlays = state.all(NodeOverlay).values()

    def price_of(node: Node) -> Quote:
        listed = quote(types.get(node.instance_type), node.capacity or node.allocatable, node.capacity_type, node.zone)
        if not overlays or node.capacity_type == names.RESERVED:
            return listed
        price, estimated, row = np.array([listed.price]), np.array([listed.estimated]), np.zeros(1, np.int32)
        overlay_prices(overlays, LabelTable([node.labels], row, row, 1), price, estimated)
        return Quote(int(price[0]), bool(estimated[0]))

    return price_of
