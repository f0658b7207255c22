"""Writes a log by hand, as the watcher, the arbiter and the actuator would."""

from datetime import UTC, datetime

from click.testing import CliRunner
from msgspec.structs import replace

from pipeline.cli.main import main
from pipeline.cluster.state import State
from pipeline.log.base import Stored, pack
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.export import Export, write_export
from pipeline.model import names
from pipeline.model.base import SECOND
from pipeline.model.catalog import Catalog, InstanceType, Offering
from pipeline.model.control import Settings
from pipeline.model.decisions import Choice, Launch, RoundClosed, RoundOpened
from pipeline.model.events import WATCHED_KINDS, Gone, Synced, encode
from pipeline.model.nodes import Node, NodeClaim
from pipeline.model.pods import Pod, Shape
from pipeline.store.database import Database
from pipeline.store.schema import migrate

GIB = 1 << 30
SIZES = {"small": (2, 100_000), "medium": (4, 200_000), "large": (16, 800_000)}


def at(clock):
    return int(datetime.fromisoformat(f"2026-03-02T{clock}").replace(tzinfo=UTC).timestamp()) * SECOND


def room(kind):
    return {"cpu": SIZES[kind][0] * 1000, "memory": SIZES[kind][0] * 4 * GIB, "pods": 110}


def type_labels(kind):
    return {names.INSTANCE_TYPE: kind, names.ARCH: "amd64", names.OS: "linux"}


CATALOG = Catalog(
    "catalog",
    tuple(
        InstanceType(
            kind,
            type_labels(kind),
            room(kind),
            room(kind),
            (Offering("on-demand", price), Offering("spot", price // 4)),
        )
        for kind, (_, price) in SIZES.items()
    ),
    tuple(type_labels("small")),
)


def node(name, kind="large", pool="general", capacity_type="on-demand", **fields):
    labels = type_labels(kind) | {names.POOL: pool, names.CAPACITY_TYPE: capacity_type, names.ZONE: "a"}
    labels |= {names.HOSTNAME: name, names.REGISTERED: "true", names.INITIALIZED: "true"}
    fields = {"uid": f"uid-{name}", "provider_id": f"test://{name}", "created": at("00:00")} | fields
    return Node(name, labels=labels, allocatable=room(kind), capacity=room(kind), **fields)


def claim(of, **fields):
    machine = {name: getattr(of, name) for name in ("labels", "allocatable", "capacity", "provider_id", "created")}
    return NodeClaim(f"claim-{of.key}", node=of.key, initialized=True, **machine, **fields)


def pod(key, owner, on="", cpu=500, **fields):
    shape = Shape(key.partition("/")[0], owner, (("cpu", cpu), ("memory", GIB), ("pods", 1)))
    return Pod(key, fields.pop("uid", f"uid-{key}"), shape, on, **fields)


def launch(name, *kinds):
    choices = tuple(Choice(kind, "a", "on-demand", SIZES[kind][1]) for kind in kinds)
    return Launch(name, "general", choices, {}, room(kinds[0]), room(kinds[0]), {})


def gone(*objects):
    return [Gone(type(each).__name__, each.key) for each in objects]


def evicted(pod, reason="EvictionByEvictionAPI"):
    return replace(pod, terminating=True, disruption=reason)


class Script:
    def __init__(self, *objects, partitions=3, mode="act"):
        self.state, self.now = State(partitions), at("02:00")
        self.stored, self.checkpoints, self.outlook = [], [], ()
        self.watch(CATALOG, Settings(mode=mode), *objects)

    def write(self, writer, *events, epoch=1):
        self.now += SECOND
        for partition, record in pack(events, writer, epoch, self.now, len(self.state.offsets)):
            self.stored.append(Stored(partition, self.state.offsets[partition], encode(record)))
            self.state.apply(partition, self.stored[-1].offset, record)

    def watch(self, *events):
        self.write("watcher", *events)

    def report(self, *outcomes):
        self.write("actuator", *outcomes)

    @property
    def next_round(self):
        return self.state.ledger.last_round + 1

    def open(self, make=None):
        self.watch(Synced(WATCHED_KINDS))
        time = self.now + SECOND
        opened = make(time) if make else RoundOpened(self.next_round, time, 0, outlook=self.outlook)
        self.write("arbiter", opened)
        self.state.settle(time)
        self.checkpoints.append((time, self.state.offsets, self.state.checkpoint()))
        return opened

    def round(self, *decisions, **result):
        opened = self.open()
        dated = [
            tuple(replace(one, round=opened.number, decided=opened.time) for one in group)
            for group in (decisions, result.get("advice") or ())
        ]
        result |= {"decisions": dated[0]} | ({"advice": dated[1]} if "advice" in result else {})
        self.write("arbiter", RoundClosed(opened.number, opened.number - 1, opened.time, self.state.digest(), **result))

    def idle_until(self, clock):
        while self.now + 300 * SECOND < at(clock):
            self.now += 290 * SECOND
            self.round()
        self.now = at(clock)

    def export(self, path):
        with path.open("wb") as file:
            write_export(file, 0, State(len(self.state.offsets)).checkpoint(), self.stored)
        return path

    def fill(self, log):
        log.append([(stored.partition, stored.entry().record) for stored in self.stored])
        for time, offsets, data in self.checkpoints[::20]:
            log.save_checkpoint(time, offsets, data)

    def embed(self, url):
        with Database(url, create=True) as database:
            migrate(database)
            self.fill(EmbeddedLog(database, create=True, partitions=len(self.state.offsets)))
        return url


def stowage(*arguments, status=0, input=None):
    result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def altered(path, change):
    """A well-formed copy of an export, in which the first event that `change` returns something for is replaced."""
    with path.open("rb") as file:
        export = Export(file, path.name)
        stored = list(export.records(len(State.restore(export.checkpoint).offsets)))
    for index, one in enumerate(stored):
        record = one.entry().record
        for position, event in enumerate(record.events):
            if new := change(event):
                events = (*record.events[:position], new, *record.events[position + 1 :])
                stored[index] = one._replace(data=encode(replace(record, events=events)))
                with (copy := path.with_suffix(".altered")).open("wb") as file:
                    write_export(file, export.time, export.checkpoint, stored)
                return copy
    raise AssertionError("there is no such event")
