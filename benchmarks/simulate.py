"""Run Stowage on a cluster in the simulation, where a scheduler places the pods its own way, and print the score."""

import json
import time
from pathlib import Path

import click
import structlog

from pipeline.model.base import MINUTE, SECOND
from pipeline.model.control import Settings
from pipeline.planning.plan import make_plan
from pipeline.planning.rounds import warm_up
from pipeline.simulation.generator import PROFILES, generate
from pipeline.simulation.manifests import NOW
from pipeline.simulation.run import Simulation
from pipeline.simulation.score import score
from pipeline.simulation.tracing import trace_to
from pipeline.watcher.catalog import read_catalog
from pipeline.watcher.files import read_paths


@click.command(help=f"{__doc__} PATH is a dump, a folder with cluster.json and catalog.csv, or a profile.")
@click.argument("path")
@click.option("--catalog", type=click.Path(exists=True, path_type=Path))
@click.option("--nodes", default=100, help="For a profile.")
@click.option("--seed", default=1)
@click.option("--quiet", default=3, help="End after this many virtual minutes without a change.")
@click.option("--limit", default=120, help="Fail after this many virtual minutes.")
@click.option(
    "--interval", default=2, help="The least virtual seconds between full rounds. Rounds take most of the time."
)
@click.option("--trace", is_flag=True, help="Print every decision and outcome to stderr.")
@click.option("--audit", is_flag=True, help="Also check the state at rest, and decide again from the log.")
def main(
    path: str,
    catalog: Path | None,
    nodes: int,
    seed: int,
    quiet: int,
    limit: int,
    trace: bool,
    audit: bool,
    interval: int,
) -> None:
    if path in PROFILES:
        objects = generate(path, nodes, seed).objects()
    else:
        dump = Path(path, "cluster.json") if Path(path, "cluster.json").exists() else Path(path)
        objects = [*read_paths([dump]), read_catalog(catalog or dump.with_name("catalog.csv"))]
    now = max(NOW, *(getattr(item, "created", 0) + 60 * MINUTE for item in objects))
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # the default would write to stdout
    warm_up()
    plan = make_plan([*objects, Settings()], now)
    began = time.perf_counter()
    simulation = Simulation(objects, now, Settings(mode="act"), seed, round_interval=interval * SECOND)
    if trace:
        trace_to(simulation, lambda line: click.echo(line, err=True))
    timeline, due = [], 0
    for elapsed in simulation.steps(quiet * MINUTE, limit * MINUTE):
        if elapsed >= due:
            timeline.append(f"{elapsed // SECOND}s ${simulation.cloud.cost() / 1e6:.1f}")
            due = elapsed + MINUTE
    seconds = round(time.perf_counter() - began, 1)
    click.echo(
        json.dumps(score(simulation, plan) | {"timeline": ", ".join(timeline), "real_seconds": seconds}, indent=1)
    )
    if audit:
        simulation.audit()


if __name__ == "__main__":
    main()
