"""Pool limits and capacity reservations, as counters that nodes and offers draw on."""

from collections.abc import Sequence

import numpy as np

from pipeline.model import names
from pipeline.model.base import Resources
from pipeline.model.nodes import Node
from pipeline.scheduling.offers import Offers

UNLIMITED = 1 << 60


class Limits:
    def __init__(self, offers: Offers, nodes: Sequence[Node]) -> None:
        self.names: list[tuple[str, str]] = [("", "")]  # pool and resource; the first is drawn on by nothing
        ceilings = [UNLIMITED]
        reservations = {site.reservation for site in offers.sites if site.reservation}
        width = max((len(pool.limits) for pool in offers.pools), default=0) + bool(reservations)
        self.limit_of = np.zeros((len(nodes) + len(offers.site), width), np.int32)
        self.usage = np.zeros(self.limit_of.shape, np.int64)
        site_pools = np.array([site.pool.key for site in offers.sites], np.str_)
        for pool in (pool for pool in offers.pools if pool.limits):
            # A node that is being deleted is sure to leave. One that is only being drained may yet be given back.
            slots = [slot for slot, node in enumerate(nodes) if node.pool == pool.key and not node.deleted]
            own = np.flatnonzero((site_pools == pool.key)[offers.site])
            for column, (resource, ceiling) in enumerate(sorted(pool.limits.items())):
                sizes = np.array([_size(machine.capacity, resource) for machine in offers.machines], np.int64)
                self.usage[slots, column] = [_size(nodes[s].allocatable | nodes[s].capacity, resource) for s in slots]
                self.usage[own + len(nodes), column] = sizes[offers.machine[own]]
                self.limit_of[slots, column] = self.limit_of[own + len(nodes), column] = len(ceilings)
                self.names.append((pool.key, resource))
                ceilings.append(min(ceiling, UNLIMITED))
        for reservation in sorted(reservations, key=lambda each: (each.id, each.available)):
            rows = np.flatnonzero(np.array([site.reservation == reservation for site in offers.sites])[offers.site])
            self.limit_of[rows + len(nodes), -1], self.usage[rows + len(nodes), -1] = len(ceilings), 1
            # The cloud's count of what is left lags behind our own launches.
            booting = sum(
                not node.ready
                and (node.capacity_type, node.instance_type, node.zone)
                == (names.RESERVED, reservation.instance_type, reservation.zone)
                for node in nodes
            )
            self.names.append(("", f"reservation {reservation.id}"))
            ceilings.append(reservation.available - booting)
        self.ceilings = np.array(ceilings, np.int64)


def _size(capacity: Resources, resource: str) -> int:
    return 1 if resource == names.NODES else min(capacity.get(resource, 0), 1 << 48)
