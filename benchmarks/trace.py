"""Replay a production trace through the simulation, as arrivals and departures on the types of a catalog.

TRACE is openb_pod_list_default.csv from Alibaba's cluster-trace-gpu-v2023 (github.com/alibaba/clusterdata), which is
for research and study, and is not part of this project. Pods that share a GPU are left out. Each of the others runs as
the only replica of a ReplicaSet, so that it may be moved.
"""

import csv
import json
import time
from collections import Counter
from pathlib import Path

import click
import highspy
import structlog

from pipeline.model import names
from pipeline.model.base import DOLLAR, HOUR, MINUTE, NEVER, SECOND
from pipeline.model.catalog import Catalog, InstanceType
from pipeline.model.control import Settings
from pipeline.model.pods import Pod, Shape, Workload
from pipeline.model.pools import NodePool
from pipeline.model.selectors import Requirement
from pipeline.planning.rounds import warm_up
from pipeline.simulation.machines import GPU
from pipeline.simulation.manifests import NOW
from pipeline.simulation.run import Simulation
from pipeline.simulation.world import is_live
from pipeline.watcher.catalog import read_catalog

RESOURCES = names.CPU, names.MEMORY, names.PODS, GPU


def on_demand(kind: InstanceType) -> int | None:
    return next((offer.price for offer in kind.offerings if offer.capacity_type == names.ON_DEMAND), None)


def shape_of(row: dict[str, str]) -> Shape:
    amounts = int(row["cpu_milli"]), int(row["memory_mib"]) << 20, 1, int(row["num_gpu"])
    requests = sorted((resource, amount) for resource, amount in zip(RESOURCES, amounts, strict=True) if amount)
    return Shape("trace", f"ReplicaSet/{row['name']}", tuple(requests))


class Floor:
    """The cheapest fractional fleet with room for the pods' total requests."""

    def __init__(self, types: tuple[InstanceType, ...]) -> None:
        self.model = highspy.Highs()
        self.model.silent()
        counts = [self.model.addVariable(obj=on_demand(kind) / DOLLAR) for kind in types]
        self.units = [max(1, *(kind.allocatable.get(resource, 0) for kind in types)) for resource in RESOURCES]
        for resource, unit in zip(RESOURCES, self.units, strict=True):
            room = (kind.allocatable.get(resource, 0) / unit * n for kind, n in zip(types, counts, strict=True))
            self.model.addConstr(self.model.qsum(room) >= 0)

    def of(self, pods: list[Pod]) -> float:
        demand = sum((Counter(dict(pod.shape.requests)) for pod in pods), Counter())
        for row, (resource, unit) in enumerate(zip(RESOURCES, self.units, strict=True)):
            self.model.changeRowBounds(row, demand[resource] / unit, highspy.kHighsInf)
        self.model.run()
        return self.model.getObjectiveValue()


def schedule(simulation: Simulation, rows: list[dict[str, str]], start: int, end: int) -> None:
    world, controllers = simulation.world, simulation.controllers

    def arrive(shape: Shape, stay: int | None) -> None:
        world.put(workload := Workload(shape.workload, shape.owner, 0))
        pod = controllers.add_replica(shape)
        if stay is not None:
            world.after(stay, controllers.remove_replica, pod)
            world.after(stay, world.remove, workload)

    for row in rows:
        born, ended = max(start, int(row["creation_time"])), int(row["deletion_time"])
        world.after((born - start) * SECOND, arrive, shape_of(row), (ended - born) * SECOND if ended < end else None)


@click.command(help=__doc__)
@click.argument("trace", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--catalog", required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--day", default=130.0, help="The day of the trace to start on.")
@click.option("--hours", default=48.0)
@click.option("--consolidate-after", default=60, help="The pool's consolidateAfter, in seconds.")
def main(trace: Path, catalog: Path, day: float, hours: float, consolidate_after: int) -> None:
    start, end = int(day * 86400), int(day * 86400 + hours * 3600)
    with trace.open(newline="") as file:
        whole = [row for row in csv.DictReader(file) if row["num_gpu"] == "0" or row["gpu_milli"] == "1000"]
    rows = [row for row in whole if int(row["creation_time"]) < end and int(row["deletion_time"]) > start]
    offered = read_catalog(catalog)
    types = tuple(kind for kind in offered.types if kind.labels.get(names.ARCH) == "amd64" and on_demand(kind))
    requirements = (Requirement(names.CAPACITY_TYPE, "In", (names.ON_DEMAND,)),)
    pool = NodePool(
        "trace", requirements=requirements, consolidate_after=consolidate_after * SECOND, expire_after=NEVER
    )
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # the default would write to stdout
    warm_up()
    began, floor = time.perf_counter(), Floor(types)
    simulation = Simulation(
        [pool, Catalog(offered.key, types, offered.label_keys)], NOW, Settings(mode="act"), round_interval=MINUTE
    )
    schedule(simulation, rows, start, end)

    totals, rates, last = Counter(), {}, 0  # each rate holds until the next step
    for elapsed in simulation.steps(quiet=NEVER, limit=NEVER, step=SECOND):
        totals.update({name: rate * (min(elapsed, hours * HOUR) - last) / HOUR for name, rate in rates.items()})
        if elapsed >= hours * HOUR:
            break
        pods = [pod for pod in simulation.world.all(Pod).values() if is_live(pod)]
        rates, last = {"cost": simulation.cloud.cost() / DOLLAR, "floor": floor.of(pods), "pods": len(pods)}, elapsed
    evictions = simulation.checker.evictions.total()
    figures = {
        "pods": len(rows),
        "pod_hours": round(totals["pods"]),
        "dollars": round(totals["cost"]),
        "floor_dollars": round(totals["floor"]),
        "over_floor_percent": round(100 * (totals["cost"] / totals["floor"] - 1), 1),
        "evictions": evictions,
        "evictions_per_pod_hour": round(evictions / totals["pods"], 4),
        "nodes_launched": simulation.cloud.launched,
        "pods_pending_over_a_minute": sum(wait > MINUTE for wait in simulation.waits),
        "pods_pending_at_end": len(simulation.pending),
        "real_seconds": round(time.perf_counter() - began),
    }
    click.echo(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
