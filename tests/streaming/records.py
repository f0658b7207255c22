"""Small events and records."""

from pipeline.log.base import pack
from pipeline.model.events import FORMAT_VERSION, Record
from pipeline.model.pods import Pod, Shape

SHAPE = Shape("shop", "ReplicaSet/web", (("cpu", 250), ("memory", 1 << 30), ("pods", 1)))


def pod(name, node="a"):
    return Pod(f"shop/{name}", f"uid-{name}", SHAPE, node)


def record(*events, writer="watcher", epoch=1):
    return Record(FORMAT_VERSION, writer, epoch, 1000, events)


def publish(log, *events, writer="watcher", epoch=1):
    return log.append(pack(events, writer, epoch, 1000, log.partitions))
