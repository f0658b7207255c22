"""`stowage demo`: a built-in cluster goes through the whole flow, against a simulated cloud."""

import click

from pipeline.cli.options import option
from pipeline.cli.progress import compile_kernels
from pipeline.model.base import MINUTE, SECOND, Millis
from pipeline.model.control import Settings
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from pipeline.model.quantity import show_monthly, show_price
from pipeline.planning.plan import make_plan
from pipeline.simulation.generator import generate
from pipeline.simulation.machines import GPU, HUGEPAGES
from pipeline.simulation.manifests import NOW
from pipeline.simulation.run import Simulation
from pipeline.simulation.world import is_tenant

_ROW = "{:>6} {:>6} {:>8} {:>8} {:>11}  {}"
_ROW_INTERVAL: Millis = 15 * SECOND
_BAR = 30


@click.command()
@option("--nodes", type=click.IntRange(10, 5000), default=40, help="The cluster's size.")
@option("--seed", default=1, help="Each seed gives another cluster.")
def demo(nodes: int, seed: int) -> None:
    """Repack a built-in cluster against a simulated cloud, in virtual time. It needs no cluster and no credentials."""
    compile_kernels()
    objects = generate("demo", nodes, seed).objects()
    plan = make_plan([*objects, Settings()], NOW)
    simulation = Simulation(objects, NOW, Settings(mode="act"), seed, round_interval=10 * SECOND)
    world, cloud = simulation.world, simulation.cloud
    before, waiting = cloud.cost(), list(world.pods_on[""].values())
    pods = sum(map(is_tenant, world.all(Pod).values()))
    click.echo(f"A simulated cluster: {nodes} nodes and {pods:,} pods, for {show_monthly(before)} a month.")
    click.echo(f"{len(waiting)} of the pods are pending, for want of GPUs or hugepages. The times are virtual.\n")
    click.secho(_ROW.format("TIME", "NODES", "PENDING", "EVICTED", "COST", "").rstrip(), bold=True)

    shown, due = None, 0
    for elapsed in simulation.steps(quiet=3 * MINUTE):
        figures = len(cloud.machines), len(simulation.pending), simulation.checker.evictions.total(), cloud.cost()
        if elapsed >= due and figures != shown:
            _show_row(elapsed, *figures, before)
            shown, due = figures, elapsed + _ROW_INTERVAL
    simulation.audit()

    click.echo()
    for pod in waiting:
        needs = "GPUs" if GPU in dict(pod.shape.requests) else HUGEPAGES
        node = world.all(Node).get(next(iter(world.pods_of[pod.shape.workload].values())).node)
        click.echo(
            f"{pod.key} needed {needs}: " + (f"it runs on a {node.instance_type}." if node else "it is pending.")
        )
    after, evictions = cloud.cost(), simulation.checker.evictions.total()
    summary = f"The cost went from {show_monthly(before)} to {show_monthly(after)} a month ({after / before - 1:+.0%})."
    click.secho(f"\n{summary}", bold=True)
    click.echo(f"No packing can cost less than {show_monthly(plan.floor)}. It took {evictions:,} evictions.")
    click.echo("Every step was checked against the guarantees. For your own cluster, run: stowage plan")


def _show_row(elapsed: Millis, nodes: int, pending: int, evicted: int, cost: int, first_cost: int) -> None:
    time = f"{elapsed // MINUTE}:{elapsed % MINUTE // SECOND:02}"
    bar = click.style("#" * round(_BAR * cost / first_cost), fg="green")
    click.echo(_ROW.format(time, nodes, pending, evicted, show_price(cost), bar))
