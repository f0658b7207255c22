"""Time `stowage plan` from outside, as ratios to json.loads of the same dump.

With no FOLDER it generates its own clusters: the plain one at three sizes, and each heavy profile at the middle size.
A FOLDER holds cluster.json and catalog.csv.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

STOWAGE = Path(sys.executable).with_name("stowage")
ROUND_PARTS = "sweep", "shards", "arbiter", "state"
HEAVY = "anti-affinity", "hostname-spread", "volumes", "shapes", "types"


def run_plan(folder: Path, *options: str) -> dict:
    command = [STOWAGE, "plan", folder / "cluster.json", "--catalog", folder / "catalog.csv", "-o", "json", *options]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - began
    if status:
        raise click.ClickException(f"stowage plan failed on {folder}")
    return json.loads(output) | {"wall": wall, "peak_mib": usage.ru_maxrss // 1024}


def best(repeats: int, folder: Path, *options: str) -> dict:
    runs = [run_plan(folder, *options) for _ in range(repeats)]
    return min(runs, key=lambda run: run["wall"]) | {"sweep": min(run["seconds"]["sweep"] for run in runs)}


def time_loads(path: Path) -> float:
    text = path.read_text()
    # timeit turns garbage collection off, which makes this up to three times quicker and the ratios stricter.
    return min(timeit.repeat(lambda: json.loads(text), number=1, repeat=3))


def measure(folder: Path, repeats: int) -> dict:
    # Big things happen in another process, since a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as other:
        loads = other.submit(time_loads, folder / "cluster.json").result()
    one, two = (best(repeats, folder, "--rounds", "1", "--workers", workers) for workers in "12")
    whole, whole_two = (best(1, folder, "--workers", workers) for workers in "12")
    cost = whole["costPerHour"]
    figures = whole["cluster"] | {
        "json_loads_seconds": loads,
        "sweep_seconds": one["sweep"],
        "sweep_to_loads": one["sweep"] / loads,
        "one_round_seconds": one["wall"],
        "one_round_to_loads": one["wall"] / loads,
        "all_rounds_seconds": whole["wall"],
        "second_worker_sweep_gain": one["sweep"] / two["sweep"],
        "second_worker_all_rounds_gain": whole["wall"] / whole_two["wall"],
        "same_decisions_with_two_workers": whole["decisions"] == whole_two["decisions"],
        "first_round_arbiter_seconds": one["seconds"]["arbiter"],
        "arbiter_share": whole["seconds"]["arbiter"] / sum(whole["seconds"][part] for part in ROUND_PARTS),
        "peak_mib": whole["peak_mib"],
        "over_floor_percent": 100 * (cost["after"] / cost["floor"] - 1),
        "moves": sum(len(decision["moves"]) for decision in whole["decisions"]),
    }
    return {name: round(value, 3) if isinstance(value, float) else value for name, value in figures.items()}


def ratios(figures: dict, base: dict) -> dict:
    return {
        name: round(figures[f"{name}_seconds"] / base[f"{name}_seconds"], 2)
        for name in ("sweep", "one_round", "all_rounds")
    }


def measure_generated(profile: str, nodes: int, repeats: int) -> dict:
    click.echo(f"{profile} {nodes}", err=True)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "benchmarks.generate", profile, str(nodes), folder], check=True)
        return measure(Path(folder), repeats)


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--nodes", default=700, help="The size at which profiles are compared.")
@click.option("--largest", default=5000, help="Scaling is from a tenth of this to all of it; 0 leaves it out.")
@click.option("--repeats", default=3)
def main(folders: tuple[Path, ...], nodes: int, largest: int, repeats: int) -> None:
    results = {str(folder): measure(folder, repeats) for folder in folders}
    if not folders:
        results = {
            profile: measure_generated(profile, nodes, repeats) for profile in ("slack", "full", "burst", *HEAVY)
        }
        for profile in HEAVY:
            results[profile]["against_plain"] = ratios(results[profile], results["slack"])
        if largest:
            small, large = (measure_generated("slack", size, repeats) for size in (largest // 10, largest))
            results["largest"] = large | {"against_a_tenth": ratios(large, small)}
    click.echo(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
