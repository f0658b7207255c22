"""How long a spot notice takes to be replaced and drained, on moto and a real control plane.

    python -m benchmarks.ec2 --pods 20 --boot-seconds 45

moto launches at once, so the time that a real instance takes to boot is an argument.
"""

import argparse
import json
import tempfile
import time
import timeit
from pathlib import Path

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import HOUR
from pipeline.model.control import Settings
from pipeline.model.nodes import Node
from pipeline.model.pools import NodePool
from pipeline.model.selectors import Requirement
from pipeline.planning.lifecycle import retirements
from pipeline.watcher.catalog import read_catalog
from tests.ec2.cloud import CATALOG, Account, Machines, ec2_pool, homes, moto_server
from tests.stack import ControlPlane, Kubelets, Stowage, isolate, wait_until
from tests.stack.manifests import deployment, pdb


def spot_notice(pods, boot_seconds, folder):
    catalog = folder / "catalog.csv"
    catalog.write_text(CATALOG)
    types = {kind.name: kind for kind in read_catalog(catalog).types}
    with moto_server() as endpoint, ControlPlane(scheduler=True, controllers=True) as plane:
        account, cluster = Account(endpoint), plane.cluster
        web = deployment("web", replicas=pods, cpu=f"{1500 // pods}m")
        cluster.load([account.node_class(), ec2_pool("spot"), web, pdb("web", maxUnavailable="25%")])
        environment = {"AWS_ENDPOINT_URL": endpoint, "KUBECONFIG": cluster.kubeconfig}
        with (
            Kubelets(cluster),
            Machines(account, cluster, types) as machines,
            Stowage(*account.run_arguments(catalog, folder), env=environment),
        ):
            wait_until(lambda: len(homes(cluster)) == pods, "the pods to run", 300)
            time.sleep(10)  # until the launch's decision has ended
            old, machines.boot_seconds = homes(cluster)[0], boot_seconds
            if len(account.instances()) != 1:
                raise SystemExit("the pods were meant to share one node")
            start = time.monotonic()
            account.interrupt(old)
            seconds = {}
            for step, is_done in {
                "replacement_launched": lambda: any(each["InstanceId"] != old for each in account.instances()),
                "replacement_joined": lambda: any(each["metadata"]["name"] != old for each in cluster.list("Node")),
                "pods_running_elsewhere": lambda: sum(home != old for home in homes(cluster)) == pods,
                "instance_terminated": lambda: all(each["InstanceId"] != old for each in account.instances()),
            }.items():
                wait_until(is_done, step, 300, interval=0.1)
                seconds[step] = round(time.monotonic() - start, 1)
            return seconds


def retirements_milliseconds(count):
    labels = {names.POOL: "general", names.ARCH: "amd64", names.CAPACITY_TYPE: "spot", names.ZONE: "a"}
    pool = NodePool(
        "general", requirements=tuple(Requirement(k, "In", (v,)) for k, v in labels.items()), template_hash="1"
    )
    marks = {names.LAUNCH: "new", names.POOL_HASH: "1", names.EXPIRE_AFTER: str(720 * HOUR)}
    nodes = [Node(f"n{n}", labels=labels, provider_id=f"i-{n}", created=HOUR, marks=marks) for n in range(count)]
    state = State.of([Settings(provider="ec2"), pool, *nodes])
    return round(1000 * min(timeit.repeat(lambda: retirements(state, 2 * HOUR), number=1, repeat=20)), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pods", type=int, default=20, help="on the interrupted node, under a PDB of 25%%")
    parser.add_argument("--boot-seconds", type=float, default=45)
    parser.add_argument("--nodes", type=int, default=5000, help="for timing the search for nodes that must go")
    arguments = parser.parse_args()
    isolate()
    result = vars(arguments) | {"retirements_ms": retirements_milliseconds(arguments.nodes)}
    with tempfile.TemporaryDirectory() as folder:
        result["seconds_after_notice"] = spot_notice(arguments.pods, arguments.boot_seconds, Path(folder))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
