"""Churn under `stowage run --act`, with memory and storage sampled over time.

    python -m benchmarks.soak --mode streaming --nodes 700 --minutes 30

Log and history are kept for a sixth of the run, so that storage has time to level off. Kafka frees its disk only a
segment at a time, so the figure for the log is the size of the records that it still holds.
"""

import itertools
import json
import random
import statistics
import sys
import time

import click
import psutil

from pipeline.planning.rounds import warm_up
from pipeline.simulation.generator import generate
from tests.faults.site import MODES, Site, own_servers
from tests.stack import isolate, wait_until

MIB = 2**20


@click.command()
@click.option("--mode", type=click.Choice(MODES), default="embedded", show_default=True)
@click.option("--nodes", default=700, show_default=True)
@click.option("--minutes", default=30.0, show_default=True)
@click.option("--rate", default=2.0, show_default=True, help="The most changes to make each second.")
@click.option("--seed", default=1, show_default=True)
def main(mode, nodes, minutes, rate, seed):
    isolate()
    warm_up()
    scenario, seconds = generate("slack", nodes, seed), minutes * 60
    kept = max(60, round(seconds / 6))
    flags = [f"--log-retention={kept}s", f"--history-retention={kept}s", f"--checkpoint-interval={kept // 4}s"]
    with (
        own_servers(mode, scenario.manifests) as servers,
        Site(catalog=scenario.catalog, flags=flags, processors=2, **servers) as site,
    ):
        wait_until(lambda: "took the lease" in site.running("watcher")[0].log_text(), "the watcher", timeout=300)
        churn, samples, start = changes(site.cluster, random.Random(seed)), [], time.monotonic()
        while len(samples) < 30:
            made = next(churn)
            time.sleep(1 / rate)
            if (elapsed := time.monotonic() - start) >= seconds * (len(samples) + 1) / 30:
                samples.append({"seconds": round(elapsed), **sample(site)})
                print(samples[-1], file=sys.stderr)
        decisions = site.running("arbiter")[0].log_text().count('"event": "decided"')  # history has dropped the older
        summary = {"mode": mode, "nodes": nodes, "minutes": minutes, "changes": made, "decisions": decisions}
        summary |= {"processes_that_exited": site.exits, "last_third_over_middle_third": growth(samples)}
        print(json.dumps(summary | {"samples": samples}, indent=2))
        if site.exits:
            sys.exit(site.logs())


def changes(cluster, draw):
    """Each step scales a workload to between half and one and a half times its first size, and deletes a pod."""
    workloads = cluster.list("ReplicaSet")
    for made in itertools.count(1):
        chosen = draw.choice(workloads)
        name, namespace = chosen["metadata"]["name"], chosen["metadata"]["namespace"]
        for pod in cluster.list("Pod", namespace, labelSelector=f"app={name}")[:1]:
            cluster.delete("Pod", pod["metadata"]["name"], namespace)
        replicas = max(1, round(chosen["spec"]["replicas"] * draw.uniform(0.5, 1.5)))
        cluster.patch("ReplicaSet", name, {"spec": {"replicas": replicas}}, namespace)
        yield made


def sample(site):
    sizes = {}
    for number, (process, roles) in enumerate(site.processes.items()):
        name = f"{roles}_{number}" if site.kafka else "process"
        sizes[f"{name}_memory"] = psutil.Process(process.process.pid).memory_info().rss if process.running else 0
    sizes["log"] = sum(len(data or b"") for data in site.records().values())
    if site.kafka:
        sizes["database"] = site.sql("SELECT pg_database_size(current_database())")[0][0]
        sizes["kafka_disk"] = sum(file.stat().st_size for file in site.kafka.folder.glob("data/stowage-*/*.log"))
    else:
        sizes["database"] = sum(file.stat().st_size for file in site.folder.glob("state.db*"))
    figures = {f"{name}_mib": round(size / MIB, 1) for name, size in sizes.items()}
    return {"nodes": len(site.cluster.list("Node")), **figures}


def growth(samples):
    def mean(name, part):
        return statistics.mean(each[name] for each in part)

    names = [name for name in samples[0] if name.endswith("_mib")]
    return {name: round(mean(name, samples[20:]) / (mean(name, samples[10:20]) or 1), 3) for name in names}


if __name__ == "__main__":
    main()
