"""`make dev`: the tests' servers, around a cluster of simulated nodes, until it is interrupted."""

import contextlib
import json
import signal
import sys
from pathlib import Path
from urllib.parse import urlsplit

import click

from pipeline.simulation.generator import PROFILES, generate
from tests.stack import ControlPlane, Kafka, Kubelets, Postgres, Unavailable
from tests.stack.manifests import node_class
from tests.stack.server import LOOPBACK, scratch_folder
from tests.stack.stowage import EXECUTABLE


@click.command()
@click.option("--nodes", default=20, show_default=True)
@click.option("--profile", type=click.Choice(list(PROFILES)), default="slack", show_default=True)
@click.option("--cluster-only", is_flag=True, help="Start neither Kafka nor Postgres.")
@click.option("--folder", type=Path, help="Where to write the kubeconfig and the catalog, for any user to read.")
@click.option("--bind", default=LOOPBACK, show_default=True, help="The address that the API server listens on.")
@click.option("--host", default=LOOPBACK, show_default=True, help="The API server's name in the kubeconfig.")
def main(nodes, profile, cluster_only, folder, bind, host):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    folder = (folder or scratch_folder("dev")).absolute()
    kubeconfig, catalog = folder / "kubeconfig", folder / "catalog.csv"
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        stack.callback(kubeconfig.unlink, missing_ok=True)
        variables = {"KUBECONFIG": kubeconfig, "STOWAGE_CATALOG": catalog}
        click.echo(f"Starting the servers, with {nodes} simulated nodes...", err=True)
        try:
            plane = stack.enter_context(ControlPlane(api_server_flags=[f"--bind-address={bind}"]))
            if not cluster_only:
                variables["STOWAGE_KAFKA"] = stack.enter_context(Kafka()).address
                variables["STOWAGE_DATABASE"] = stack.enter_context(Postgres()).create_database("stowage")
        except Unavailable as error:
            raise click.ClickException(str(error)) from error
        scenario = generate(profile, nodes=nodes, seed=1)
        plane.cluster.load([node_class(), *scenario.manifests])
        plane.run(scheduler=True, controllers=True)
        stack.enter_context(Kubelets(plane.cluster, boot_seconds=3))
        catalog.write_text(scenario.catalog)
        kubeconfig.write_text(_kubeconfig_naming(plane.cluster, host))
        click.echo("Ready. Ctrl-C stops the servers and deletes their data. In another terminal:\n", err=True)
        click.echo("\n".join(f"export {name}={value}" for name, value in variables.items()))
        click.echo(f"{EXECUTABLE} plan\n{EXECUTABLE} run --act --provider simulated")
        signal.pause()


def _kubeconfig_naming(cluster, host):
    config = json.loads(cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= {
        "server": f"https://{host}:{urlsplit(cluster.server).port}",
        "tls-server-name": "localhost",
    }
    return json.dumps(config)


if __name__ == "__main__":
    main()
