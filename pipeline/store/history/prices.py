"""What nodes cost, by the engine's rules. They need not be in the state any more."""

from collections.abc import Sequence

from pipeline.cluster.state import State
from pipeline.model.nodes import Node
from pipeline.scheduling.prices import Quote, node_prices


def quotes(state: State, nodes: Sequence[Node]) -> dict[str, Quote]:
    prices, estimated = node_prices(state, nodes)
    return dict(zip((node.key for node in nodes), map(Quote, prices.tolist(), estimated.tolist()), strict=True))
