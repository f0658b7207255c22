"""Each pool's cost against its floor, and now and then how full each node is. Both are stored only on a change."""

import zlib
from collections import Counter, defaultdict

import msgspec

from pipeline.cluster.state import State
from pipeline.model.base import HOUR, MINUTE, Millis, Price
from pipeline.model.decisions import PoolOutlook, RoundOpened
from pipeline.model.events import encode
from pipeline.model.names import CPU, MEMORY
from pipeline.model.nodes import Node
from pipeline.model.plan import NodeLoad
from pipeline.model.pods import Pod
from pipeline.store.history.changes import Changes
from pipeline.store.history.prices import quotes

ESTIMATES_EVERY: Millis = MINUTE  # the floor moves with every pod, so by itself it earns a row only this often
PICTURE_EVERY: Millis = HOUR
OUTAGE: Millis = 10 * MINUTE  # with no round for this long, nothing is known of the time between


class Costs(msgspec.Struct):
    outlook: tuple[PoolOutlook, ...] = ()
    since: Millis = 0
    pictured: Millis = 0
    picture_sum: int = 0

    def advance(self, opened: RoundOpened, previous: Millis, state: State, changes: Changes) -> None:
        if opened.time - previous > OUTAGE:
            changes.end("costs", (pool.pool for pool in self.outlook), previous)
            self.outlook = ()
        if opened.urgent or state.incompleteness(opened.time):
            return
        is_due = opened.time - self.since >= ESTIMATES_EVERY
        if _bill(opened.outlook) != _bill(self.outlook) or (is_due and opened.outlook != self.outlook):
            # All pools change together, so that a sum over one `since` is the whole cluster.
            changes.end("costs", (pool.pool for pool in self.outlook))
            for pool in opened.outlook:
                changes.put("costs", pool.pool, msgspec.structs.asdict(pool) | {"since": opened.time, "until": None})
            self.outlook, self.since = opened.outlook, opened.time
        if opened.time - self.pictured >= PICTURE_EVERY:
            picture = encode(_loads(state))
            if zlib.crc32(picture) != self.picture_sum:
                changes.put("pictures", 0, {"taken_at": opened.time, "loads": zlib.compress(picture)})
            self.pictured, self.picture_sum = opened.time, zlib.crc32(picture)


def read_picture(data: bytes) -> tuple[NodeLoad, ...]:
    return msgspec.msgpack.decode(zlib.decompress(data), type=tuple[NodeLoad, ...])


def _bill(outlook: tuple[PoolOutlook, ...]) -> list[tuple[str, int, Price]]:
    return [(pool.pool, pool.nodes, pool.cost) for pool in outlook]


def _loads(state: State) -> list[NodeLoad]:
    requested: dict[str, Counter[str]] = defaultdict(Counter)
    for pod in state.all(Pod).values():
        if pod.phase != "Finished":
            for resource, amount in pod.shape.requests:
                requested[pod.node][resource] += amount
    prices = quotes(state, list(state.all(Node).values()))
    return [
        NodeLoad(
            name,
            node.pool,
            node.instance_type,
            *prices[name],
            {resource: node.allocatable.get(resource, 0) for resource in (CPU, MEMORY)},
            {resource: requested[name][resource] for resource in (CPU, MEMORY)},
        )
        for name, node in sorted(state.all(Node).items())
    ]
