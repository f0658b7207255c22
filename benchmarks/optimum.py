"""Compare plans for small clusters with the exact optimum, from a mixed-integer program.

Both minimise the nodes' price plus the price of the evictions. Pods move only off nodes that are removed.
"""

import json
from collections import Counter
from statistics import mean

import click
import highspy

from pipeline.model import names
from pipeline.model.base import DOLLAR
from pipeline.model.control import Settings
from pipeline.model.nodes import Node
from pipeline.model.pods import DaemonSet
from pipeline.planning.plan import make_plan
from pipeline.simulation.checker import why_pinned
from pipeline.simulation.generator import generate
from pipeline.simulation.manifests import NOW
from pipeline.simulation.world import World, is_tenant

RESOURCES = names.CPU, names.MEMORY, names.PODS
EVICTION = Settings().eviction_price / DOLLAR


def useful_types(world: World) -> list[tuple[float, dict[str, int]]]:
    """The price and the room beside the DaemonSets of each type that no cheaper one outdoes."""
    daemons = sum((Counter(dict(d.template.requests)) for d in world.all(DaemonSet).values()), Counter())
    kept = []
    for price, name in sorted((world.price(name, "", names.ON_DEMAND), name) for name in world.types):
        room = {resource: world.types[name].allocatable[resource] - daemons[resource] for resource in RESOURCES}
        if not any(all(other[resource] >= room[resource] for resource in RESOURCES) for _, other in kept):
            kept.append((price / DOLLAR, room))
    return kept


def solve(world: World, ceiling: float, seconds: float) -> tuple[float, bool]:
    """A lower bound for one untainted pool, and whether it is proven to be the optimum. `ceiling` is a known result."""
    model, nodes, types = highspy.Highs(), world.all(Node), useful_types(world)
    model.silent()
    model.setOptionValue("time_limit", seconds)
    tenants = {key: Counter(p.shape for p in world.pods_on[key].values() if is_tenant(p)) for key in nodes}
    totals = sum(tenants.values(), Counter())
    bins, objective, stays = [], 0, {}  # a bin: its room by resource, and the pods that it has already
    for key, node in nodes.items():
        pods = world.pods_on[key].values()
        is_pinned = any(is_tenant(pod) and why_pinned(world, pod) for pod in pods)
        stays[key] = model.addIntegral(lb=int(is_pinned), ub=1)
        used = sum((Counter(dict(pod.shape.requests)) for pod in pods), Counter())
        bins.append(({r: (node.allocatable[r] - used[r]) * stays[key] for r in RESOURCES}, tenants[key]))
        objective += world.price_of(node) / DOLLAR * stays[key] + EVICTION * tenants[key].total() * (1 - stays[key])
    last_price = None
    for _ in range(min(totals.total(), int(ceiling / types[0][0]))):
        chosen = [(model.addBinary(), price, room) for price, room in types]
        model.addConstr(sum(bought for bought, _, _ in chosen) <= 1)
        bins.append(({r: sum(room[r] * bought for bought, _, room in chosen) for r in RESOURCES}, Counter()))
        price = sum(price * bought for bought, price, _ in chosen)
        if last_price is not None:  # new nodes are interchangeable, so look at only one order
            model.addConstr(price <= last_price)
        objective, last_price = objective + price, price
    arrivals = [
        {s: model.addIntegral(ub=1 - had[s] if s.placement.anti_affinity else count) for s, count in totals.items()}
        for _, had in bins
    ]
    for shape in totals:
        evicted = sum(tenants[key][shape] * (1 - stays[key]) for key in nodes if tenants[key][shape])
        model.addConstr(sum(arriving[shape] for arriving in arrivals) == evicted)
    for (room, _), arriving in zip(bins, arrivals, strict=True):
        for resource in RESOURCES:
            excess = sum(dict(shape.requests)[resource] * count for shape, count in arriving.items()) - room[resource]
            model.addConstr(excess * (1 / types[0][1][resource]) <= 0)
    model.minimize(objective)
    return model.getInfo().mip_dual_bound, model.getModelStatus() == highspy.HighsModelStatus.kOptimal


def compare(nodes: int, seed: int, seconds: float) -> dict:
    objects = generate("small", nodes, seed).objects()
    plan = make_plan([*objects, Settings()], NOW)
    evictions = sum(len(decision.moves) for decision in plan.decisions)
    planned = sum(node.price for node in plan.after) / DOLLAR + EVICTION * evictions
    bound, is_exact = solve(World(objects, NOW), planned, seconds)
    gap = round(100 * (planned / bound - 1), 2)
    return {
        "seed": seed,
        "plan": planned,
        "optimum": bound,
        "floor": plan.floor / DOLLAR,
        "exact": is_exact,
        "gap_percent": gap,
    }


@click.command(help=__doc__)
@click.option("--nodes", default=6, type=click.IntRange(1, 6), help="Larger clusters have a second pool.")
@click.option("--seeds", default=30)
@click.option("--seconds", default=10.0, help="For each cluster. Past it, the gap is to the solver's lower bound.")
def main(nodes: int, seeds: int, seconds: float) -> None:
    results = []
    for seed in range(seeds):
        results.append(compare(nodes, seed, seconds))
        click.echo(json.dumps(results[-1]), err=True)
    gaps = sorted(result["gap_percent"] for result in results)
    summary = {"clusters": seeds, "solved_exactly": sum(result["exact"] for result in results)}
    click.echo(
        json.dumps(
            summary | {"gap_percent": {"mean": round(mean(gaps), 2), "median": gaps[seeds // 2], "worst": gaps[-1]}}
        )
    )


if __name__ == "__main__":
    main()
