"""Run the simulation under faults, on seed after seed. Exits 1 if any breaks a guarantee."""

import json
import time
from collections import Counter

import click
import structlog

from pipeline.planning.rounds import warm_up
from pipeline.simulation.seeds import SeedError, check, simulation_of
from pipeline.simulation.tracing import trace_to


@click.command(help=__doc__)
@click.option("--first", default=0)
@click.option("--count", default=10_000)
@click.option("--trace", is_flag=True, help="Print every fault, decision and outcome, and stop at a failure.")
def main(first: int, count: int, trace: bool) -> None:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # the default would write to stdout
    warm_up()
    began, failed, faults, work = time.perf_counter(), [], Counter(), Counter()
    for seed in range(first, first + count):
        simulation = simulation_of(seed)
        if trace:
            trace_to(simulation, lambda line: click.echo(line, err=True))
        try:
            check(simulation, seed)
        except SeedError as error:
            if trace:
                raise
            click.echo(error, err=True)
            failed.append(seed)
        checker = simulation.checker
        faults += simulation.faults.struck
        work.update(end.phase for end in checker.ends.values())
        work.update(rounds=len(checker.rounds), evictions=checker.evictions.total(), launches=simulation.cloud.launched)
        if (seed - first) % 500 == 499:
            click.echo(f"{seed - first + 1} seeds, {len(failed)} failed", err=True)
    seconds = round(time.perf_counter() - began, 1)
    click.echo(json.dumps({"seeds": count, "failed": failed, "seconds": seconds, "work": work, "faults": faults}))
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
