"""What holds up the savings that a plan leaves, dearest first."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.model import names
from pipeline.model.base import Price
from pipeline.model.decisions import Verdict
from pipeline.model.plan import Blocker
from pipeline.model.selectors import Requirement
from pipeline.planning.snapshot import Snapshot
from pipeline.scheduling.labels import LabelTable
from pipeline.scheduling.prices import quote


def blockers_of(snapshot: Snapshot, kept: Sequence[Verdict]) -> tuple[Blocker, ...]:
    nodes: Counter[tuple[str, str]] = Counter()
    held: Counter[tuple[str, str]] = Counter()
    by_verdict = ((each.blocker, each.reason, each.saving) for each in kept if each.blocker)
    for name, reason, price in (*by_verdict, *_by_requirements(snapshot)):
        nodes[name, reason] += 1
        held[name, reason] += price
    return tuple(Blocker(*key, nodes[key], held[key]) for key in sorted(held, key=lambda key: (-held[key], key)))


def _by_requirements(snapshot: Snapshot) -> Iterator[tuple[str, str, Price]]:
    """For each node, what a type of its own architecture would save if just one requirement did not shut it out."""
    layout, types = snapshot.layout, snapshot.layout.offers.catalog.types
    rows = np.arange(len(types), dtype=np.int32)
    table = LabelTable([kind.labels for kind in types], rows, rows, 0)
    room = layout.matrix([kind.capacity | kind.allocatable for kind in types], 1 << 16)
    quotes = [
        quote(kind, kind.capacity, names.ON_DEMAND, kind.offerings[0].zone if kind.offerings else "") for kind in types
    ]
    price = np.array([1 << 60 if each.estimated else each.price for each in quotes], np.int64)
    used = layout.sum_by_node(layout.homes >= 0, layout.homes)
    for pool in layout.offers.pools:
        rules = [each for each in pool.requirements if len(table.column(each.key)[1]) > 1]
        rules = [each for each in rules if each.key not in (names.ARCH, names.OS)]
        if not rules:
            continue
        failing = np.array([~table.passing(each) for each in rules])
        for slot in (slot for slot, name in enumerate(snapshot.pool_of) if name == pool.key):
            node = snapshot.nodes[slot]
            if slot in snapshot.pins or snapshot.estimated[slot] or node.capacity_type != names.ON_DEMAND:
                continue
            holds = table.passing(Requirement(names.ARCH, "In", (node.labels.get(names.ARCH, ""),)))
            holds = holds & (room >= used[slot]).all(axis=1)
            allowed = price[holds & ~failing.any(axis=0)].min(initial=snapshot.price[slot])
            barred = np.where(holds & (failing.sum(axis=0) == 1), price, 1 << 60)
            if (saving := int(allowed - barred.min())) > snapshot.toll[slot]:
                rule = rules[np.argmax(failing[:, np.argmin(barred)])]
                yield f"the requirement on {rule.key} of NodePool {pool.key}", "Requirement", saving
