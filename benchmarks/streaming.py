"""`stowage run` on a real API server, Kafka and PostgreSQL, all on this machine. Prints JSON.

python -m benchmarks.streaming [backlog] [large] [quiet] [latency]
"""

import argparse
import contextlib
import json
import random
import statistics
import sys
import threading
import time
from pathlib import Path

import psutil
import urllib3

from pipeline.log.base import pack
from pipeline.log.settings import KafkaSettings
from pipeline.model.base import SECOND
from pipeline.model.decisions import CONSOLIDATION, RoundClosed
from pipeline.model.events import FORMAT_VERSION, Record
from pipeline.model.names import POOL
from pipeline.model.pods import Pod
from pipeline.planning.rounds import warm_up
from pipeline.services.transport import open_log
from pipeline.simulation.generator import generate
from pipeline.store import positions
from pipeline.store.database import Database
from pipeline.store.schema import migrate
from pipeline.store.tables import metadata
from tests.stack import ControlPlane, Kafka, Kubelets, Postgres, Stowage, free_port, isolate, manifests, wait_until
from tests.stack.kubelets import API_FAILURES
from tests.stack.server import scratch_folder


class Site(contextlib.ExitStack):
    """An empty log and database, the processes on them, and every round's result as it is written."""

    def __init__(self, servers, catalog="", cluster=None, embedded=False):
        super().__init__()
        kafka, postgres = servers
        folder = scratch_folder("site")
        self.url = f"sqlite:///{folder}/state.db" if embedded else postgres.create_database()
        settings = None if embedded else KafkaSettings(kafka.address, folder.name.replace("_", "-"))
        self.database = self.enter_context(Database(self.url, create=True))
        migrate(self.database)
        self.log = self.enter_context(open_log(self.database, settings, create=True))
        self.flags = ["--provider", "simulated", "--database", self.url]
        self.flags += ["--kafka", kafka.address, "--kafka-prefix", settings.prefix] if settings else []
        if catalog:
            (folder / "catalog.csv").write_text(catalog)
            self.flags += ["--catalog", folder / "catalog.csv"]
        self.environment = {"KUBECONFIG": cluster.kubeconfig} if cluster else {}
        self.rounds = []  # when each was closed, and its result

    def start(self, *flags):
        process = self.enter_context(Stowage("run", *self.flags, *flags, env=self.environment))
        self.callback(lambda: sys.stderr.writelines(errors_of(process)))
        return process

    def follow_rounds(self):
        def follow():
            with contextlib.closing(self.log.reader([0] * self.log.partitions)) as reader:
                while not stop.is_set():
                    for record in (stored.entry().record for stored in reader.poll(0.2) if stored.partition == 0):
                        self.rounds += [(record.time, e) for e in record.events if isinstance(e, RoundClosed)]

        stop = threading.Event()
        (thread := threading.Thread(target=follow)).start()
        self.callback(thread.join)
        self.callback(stop.set)

    def complete_round(self, after=0):
        """The first that opened after that time, and judged every node of a complete view."""

        def find():
            whole = ((at, r) for at, r in self.rounds if r.time >= after and r.nodes and r.judged == r.nodes)
            return next(((at, closed) for at, closed in whole if not closed.held), None)

        return wait_until(find, "a complete round", timeout=300)

    def materialized(self):
        with self.database.connect() as connection:
            return positions.read(connection, positions.MATERIALIZER, self.log.identity, self.log.partitions)

    def owners(self):
        with self.database.connect() as connection:
            reports = connection.exec_driver_sql("SELECT report FROM processes").scalars().all()
        return sum(0 < len(json.loads(report)["partitions"]) < self.log.partitions for report in reports)

    def history_rows(self):
        tables = [name for name in metadata.tables if name.startswith("history_")]
        with self.database.connect() as connection:
            return sum(connection.exec_driver_sql(f"SELECT count(*) FROM {name}").scalar() for name in tables)


def errors_of(process):
    return [line + "\n" for line in process.log_text().splitlines() if '"level": "error"' in line][:5]


def now():
    return time.time() * SECOND


@contextlib.contextmanager
def loaded_cluster(nodes):
    scenario = generate("slack", nodes=nodes, seed=1)
    with ControlPlane() as plane:
        plane.cluster.create(manifests.node_class())
        plane.preload(scenario.manifests)
        pods = sum(each["kind"] == "Pod" for each in scenario.manifests)
        yield plane, scenario.catalog, {"nodes": nodes, "pods": pods}


def backlog(servers, arguments):
    """Pods are created and then updated over and over, in records as the watcher packs them."""
    pods = [each for each in generate("slack", nodes=200, seed=1).objects() if isinstance(each, Pod)]
    with Site(servers) as site:
        for first in range(0, arguments.events, 2000):
            numbers = range(first, min(first + 2000, arguments.events))
            like = [(pods[n % len(pods)], n % 80_000) for n in numbers]
            events = [Pod(f"bench/pod-{n}", f"uid-{first}-{n}", pod.shape, pod.node) for pod, n in like]
            site.log.append(pack(events, "watcher", 1, int(now()), site.log.partitions))
        ends, port, launched = site.log.bounds().ends, free_port(), time.monotonic()
        site.start("--roles", "processor", "--metrics-port", port)
        wait_until(lambda: answer(port, "/healthz"), "the processor to start", interval=0.02)
        began = time.monotonic()
        wait_until(lambda: site.materialized() == ends, "the backlog to reach PostgreSQL", timeout=600, interval=0.1)
        wait_until(lambda: answer(port, "/readyz") == "ok\n", "the backlog to be folded", timeout=600)
        ended = time.monotonic()
    return {
        "events": arguments.events,
        "events_per_second": round(arguments.events / (ended - began)),
        "events_per_second_from_launch": round(arguments.events / (ended - launched)),
    }


def answer(port, path):
    with contextlib.suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", f"http://127.0.0.1:{port}{path}", retries=False).data.decode()


def large(servers, arguments):
    with loaded_cluster(arguments.large) as (plane, catalog, result), Site(servers, catalog, plane.cluster) as site:
        site.follow_rounds()
        began = now()
        site.start("--roles", "watcher,arbiter")
        first = site.start("--roles", "processor")
        result["cold_start_seconds"] = round((site.complete_round()[0] - began) / SECOND, 1)
        result["round_seconds_one_processor"] = round_seconds(site, plane.cluster)
        result["processor_peak_mib"] = peak_mib(first)
        second = site.start("--roles", "processor")
        wait_until(lambda: site.owners() == 2, "two processors to share the partitions", timeout=120)
        site.complete_round(poke(plane.cluster))
        result["round_seconds_two_processors"] = round_seconds(site, plane.cluster)
        second.kill()
        began, empty = now(), Record(FORMAT_VERSION, "benchmark", 1, int(now()), ())
        written = site.log.append([(partition, empty) for partition in range(site.log.partitions)])
        wait_until(lambda: all(at >= written[p] for p, at in enumerate(site.materialized())), "the takeover")
        result["takeover_seconds"] = round((now() - began) / SECOND, 1)
    return result


def poke(cluster):
    began = now()
    node = cluster.list("Node", limit=1)[0]["metadata"]["name"]
    cluster.patch("Node", node, {"metadata": {"labels": {"poked": str(int(began))}}})
    return began


def round_seconds(site, cluster):
    """From the arbiter's first look at the state to the result's being written; the median of three."""
    rounds = [site.complete_round(poke(cluster)) for _ in range(3)]
    return statistics.median((closed_at - closed.time) / SECOND for closed_at, closed in rounds)


def peak_mib(process):
    lines = Path(f"/proc/{process.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) // 1024 for line in lines if line.startswith("VmHWM"))


def quiet(servers, arguments):
    """Both modes observe one unchanging cluster. The minute measured holds one of the idle rounds."""
    with (
        loaded_cluster(arguments.nodes) as (plane, catalog, result),
        Site(servers, catalog, plane.cluster) as streaming,
        Site(servers, catalog, plane.cluster, embedded=True) as embedded,
    ):
        sites = {"embedded": embedded, "streaming": streaming}
        processes = {name: psutil.Process(site.start().process.pid) for name, site in sites.items()}
        for site in sites.values():
            site.follow_rounds()
        for site in sites.values():
            site.complete_round()
        time.sleep(arguments.quiet_seconds * 2 / 3)

        def measure(name):
            return sum(processes[name].cpu_times()[:2]), sites[name].history_rows(), len(sites[name].rounds)

        before = {name: measure(name) for name in sites}
        time.sleep(arguments.quiet_seconds)
        for name in sites:
            cpu, rows, rounds = (after - earlier for after, earlier in zip(measure(name), before[name], strict=True))
            percent = round(100 * cpu / arguments.quiet_seconds, 2)
            result[name] = {"percent_of_a_core": percent, "history_rows_added": rows, "rounds": rounds}
    return result


def latency(servers, arguments):
    """Each pod needs a node of its own. Those nodes never join, or one pod would take the node decided for another."""
    with loaded_cluster(arguments.nodes) as (plane, catalog, result), Site(servers, catalog, plane.cluster) as site:
        cluster, asked, draw = plane.cluster, {}, random.Random(1)
        pool = manifests.node_pool("alone", consolidate_after="1h")
        pool["spec"]["template"]["spec"]["taints"] = [{"key": "alone", "effect": "NoSchedule"}]
        cluster.create(pool)
        plane.run(scheduler=True, controllers=True)
        site.enter_context(Kubelets(cluster, joins=lambda node: node["metadata"]["labels"].get(POOL) != "alone"))
        site.follow_rounds()
        refused = follow_refusals(cluster, "urgent")
        site.start("--act")
        wait_until(lambda: any(closed.decisions for _, closed in site.rounds), "consolidation to begin", timeout=180)
        for number in range(arguments.pods):
            placement = {"nodeSelector": {POOL: "alone"}, "tolerations": [{"key": "alone"}]}
            pod = manifests.pod(f"urgent-{number}", labels={"urgent": "true"}, **placement)
            pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8080}]
            asked[f"default/urgent-{number}"] = now()
            cluster.create(pod)
            time.sleep(draw.expovariate(2))

        def decided():
            moves = ((m.pod, at) for at, r in site.rounds[::-1] for decision in r.decisions for m in decision.moves)
            return {pod: at for pod, at in moves if pod in asked}

        wait_until(lambda: decided().keys() == refused.keys() == asked.keys(), "a decision for every pod")
        meanwhile = [d for at, r in site.rounds if at > min(asked.values()) for d in r.decisions]
        return result | {
            "asked": len(asked),
            "seconds_from_unschedulable": spread((at - refused[pod]) / SECOND for pod, at in decided().items()),
            "seconds_from_creation": spread((at - asked[pod]) / SECOND for pod, at in decided().items()),
            "consolidations_before": sum(len(r.decisions) for at, r in site.rounds if at <= min(asked.values())),
            "consolidations_meanwhile": sum(decision.reason in CONSOLIDATION for decision in meanwhile),
        }


def follow_refusals(cluster, label):
    """Fills in when each pod with the label is first seen to be Unschedulable."""

    def follow():
        with contextlib.suppress(*API_FAILURES, ValueError):  # it ends with the API server
            for _, pod in cluster.watch("Pod", "0", seconds=3600, labelSelector=label):
                if any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ())):
                    refused.setdefault("{namespace}/{name}".format(**pod["metadata"]), now())

    refused = {}
    threading.Thread(target=follow, daemon=True).start()
    return refused


def spread(seconds):
    waits = sorted(seconds)
    p99 = statistics.quantiles(waits, n=100, method="inclusive")[98]
    return {"median": round(statistics.median(waits), 2), "p99": round(p99, 2), "longest": round(waits[-1], 2)}


PARTS = {part.__name__: part for part in (backlog, large, quiet, latency)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS))
    parser.add_argument("--events", type=int, default=600_000)
    parser.add_argument("--large", type=int, default=5000, help="nodes for the cold start, memory and takeover")
    parser.add_argument("--nodes", type=int, default=700, help="nodes for the quiet cluster and the latency")
    parser.add_argument("--pods", type=int, default=100, help="pending pods to time")
    parser.add_argument("--quiet-seconds", type=float, default=60)
    arguments = parser.parse_args()
    isolate()
    warm_up()
    results = {}
    with Kafka() as kafka, Postgres(fsync=True) as postgres:
        for name in arguments.parts:
            began = time.monotonic()
            results[name] = PARTS[name]((kafka, postgres), arguments)
            print(f"{name} took {time.monotonic() - began:.0f} s: {results[name]}", file=sys.stderr)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
