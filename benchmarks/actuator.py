"""Time the actuator's ticks while many nodes drain at once, in virtual time and with no servers."""

import json
import statistics
import time
from concurrent.futures import Executor, Future

import click

from pipeline.actuator.machine import Actuator
from pipeline.model.base import SECOND
from tests.actuator.bench import Bench


class Later(Executor):
    """Keeps the calls until the tick is over, so that they are not timed with it."""

    def __init__(self):
        self.waiting = []

    def submit(self, function, /, *arguments):
        self.waiting.append((future := Future(), function, arguments))
        return future

    def work(self):
        waiting, self.waiting = self.waiting, []
        for future, function, arguments in waiting:
            if future.set_running_or_notify_cancel():
                future.set_result(function(*arguments))


@click.command(help=__doc__)
@click.option("--nodes", default=5000)
@click.option("--draining", default=500)
@click.option("--pods-per-node", default=12)
def main(nodes, draining, pods_per_node):
    names = [f"node-{number}" for number in range(nodes)]
    bench, executor = Bench("spare", *names), Later()
    for number in range(nodes * pods_per_node // 10):
        hosts = [names[(number * 10 + replica) * 7919 % nodes] for replica in range(10)]
        bench.workload(f"app-{number}", hosts, cpu=50 << number % 5)
    for number, name in enumerate(names[:draining]):
        bench.decide(name, to=names[-1 - number])
    actuator = bench.actuator = Actuator(bench, bench, executor)
    tick, began, costs = actuator.tick, bench.now, []

    def timed(state, now):
        start = time.process_time()
        events = tick(state, now)
        costs.append(1000 * (time.process_time() - start))
        executor.work()
        return events

    actuator.tick = timed
    while bench.state.ledger.flights:
        bench.run(0.1, step=100)
    figures = {
        "terminated": len(bench.terminated),
        "evicted": len(bench.evicted),
        "virtual_seconds": (bench.now - began) / SECOND,
        "first_tick_cpu_ms": round(costs[0], 1),
        "median_tick_cpu_ms": round(statistics.median(costs), 1),
        "longest_later_tick_cpu_ms": round(max(costs[1:]), 1),
    }
    click.echo(json.dumps(figures))


if __name__ == "__main__":
    main()
