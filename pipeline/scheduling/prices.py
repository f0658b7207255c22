"""What an instance type or a node costs, and how a missing price is estimated."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import Price, Resources
from pipeline.model.catalog import Catalog, InstanceType, Offering
from pipeline.model.nodes import Node
from pipeline.model.pools import NodeOverlay
from pipeline.model.selectors import Requirement
from pipeline.scheduling.labels import Amounts, LabelTable, Mask

ESTIMATE_RULE = (
    "$0.033/h for each CPU, $0.0037/h for each GiB of memory and $1/h for each GPU or accelerator, "
    "with spot at 40% of on-demand"
)
_ACCELERATORS = ("nvidia.com/gpu", "amd.com/gpu", "habana.ai/gaudi", "aws.amazon.com/neuron", "google.com/tpu")
_TYPE_LABELS = (names.INSTANCE_TYPE, names.ARCH, names.OS)
_TYPE_LABEL_MARKS = ("/instance-", "/sku-")


class Quote(NamedTuple):
    price: Price
    estimated: bool


def quote(kind: InstanceType | None, capacity: Resources, capacity_type: str, zone: str) -> Quote:
    if capacity_type == names.RESERVED:
        return Quote(0, False)
    for offering in kind.offerings if kind else ():
        if offering.capacity_type == capacity_type and offering.zone in ("", zone) and offering.price is not None:
            return Quote(offering.price, False)
    if capacity_type == names.SPOT:
        return Quote(quote(kind, capacity, names.ON_DEMAND, zone).price * 2 // 5, True)
    accelerators = sum(capacity.get(name, 0) for name in _ACCELERATORS)
    price = 33 * capacity.get(names.CPU, 0) + (3700 * capacity.get(names.MEMORY, 0) >> 30) + 1_000_000 * accelerators
    return Quote(min(price, 1 << 40), True)


def by_precedence(overlays: Iterable[NodeOverlay]) -> list[NodeOverlay]:
    return sorted(overlays, key=lambda overlay: (overlay.weight, overlay.key), reverse=True)


def overlay_prices(overlays: Iterable[NodeOverlay], table: LabelTable, price: Amounts, estimated: Mask) -> Mask:
    """Change prices in place, each by the first overlay that reaches it. Returns which were changed."""
    changed, reserved = ~table.everywhere, table.passing(Requirement(names.CAPACITY_TYPE, "In", (names.RESERVED,)))
    for overlay in by_precedence(overlays):
        if overlay.price is not None or overlay.price_change or overlay.price_change_ppm:
            rows = table.matching(overlay.requirements) & ~changed & ~reserved
            if overlay.price is not None:
                price[rows], estimated[rows] = min(overlay.price, 1 << 40), False
            else:
                change = overlay.price_change + price[rows] * overlay.price_change_ppm // 1_000_000
                price[rows] = np.maximum(0, price[rows] + change)
            changed |= rows
    return changed


def node_prices(state: State, nodes: Sequence[Node]) -> tuple[Amounts, Mask]:
    """Each node's price, overlays included, and whether it is an estimate."""
    types = {kind.name: kind for kind in state.catalog.types}
    kinds = [types.get(node.instance_type) for node in nodes]
    quotes = [
        quote(kind, kind.capacity if kind else node.capacity or node.allocatable, node.capacity_type, node.zone)
        for node, kind in zip(nodes, kinds, strict=True)
    ]
    price = np.array([each.price for each in quotes], np.int64)
    estimated = np.array([each.estimated for each in quotes], np.bool_)
    if overlays := state.all(NodeOverlay).values():
        sets = [(kind.labels if kind else {}) | node.labels for node, kind in zip(nodes, kinds, strict=True)]
        rows = np.arange(len(nodes), dtype=np.int32)
        overlay_prices(overlays, LabelTable(sets, rows, rows, 0), price, estimated)
    return price, estimated


def catalog_of(nodes: Iterable[Node]) -> Catalog:
    """The instance types that nodes show, for when there is no catalog."""
    types: dict[str, InstanceType] = {}
    for node in sorted(nodes, key=lambda node: node.key):
        if node.instance_type and node.allocatable and node.instance_type not in types:
            labels = {
                key: value
                for key, value in node.labels.items()
                if key in _TYPE_LABELS or any(mark in key for mark in _TYPE_LABEL_MARKS)
            }
            # What one node reserves as hugepages says nothing of the type; its pool learns them from the node.
            pages = {name for name in node.allocatable if name.startswith(names.HUGEPAGES_PREFIX)}
            allocatable = {name: size for name, size in node.allocatable.items() if name not in pages}
            allocatable[names.MEMORY] = allocatable.get(names.MEMORY, 0) + sum(node.allocatable[n] for n in pages)
            capacity = allocatable | {name: size for name, size in node.capacity.items() if name not in pages}
            types[node.instance_type] = InstanceType(
                node.instance_type,
                labels | {names.INSTANCE_TYPE: node.instance_type},
                capacity,
                allocatable,
                (Offering(names.ON_DEMAND, None),),
            )
    keys = sorted({key for kind in types.values() for key in kind.labels})
    return Catalog("catalog", tuple(types[name] for name in sorted(types)), tuple(keys))
