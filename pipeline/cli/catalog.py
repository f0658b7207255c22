"""stowage catalog"""

import click

from pipeline.cli.inputs import cluster_options, output_file_option, write_output
from pipeline.cli.progress import if_slow
from pipeline.watcher.catalog import write_catalog


@click.group()
def catalog() -> None:
    """Instance types and prices."""


@catalog.command()
@click.option(
    "--from",
    "source",
    type=click.Choice(["karpenter", "aws"]),
    default="karpenter",
    show_default=True,
    envvar="STOWAGE_FROM",
    help="Karpenter's metrics, through the API server; or the AWS APIs, which also know GPUs and pod limits.",
)
@click.option("--region", envvar="STOWAGE_REGION", metavar="REGION", help="For aws.  [default: the AWS SDK's own]")
@cluster_options
@output_file_option
def fetch(source: str, region: str | None, kubeconfig: str | None, context: str | None, file: str) -> None:
    """Write a catalog as CSV, for --catalog."""
    with if_slow("Fetching instance types and prices..."):
        if source == "aws":
            from pipeline.services.ec2 import fetch_catalog

            fetched = fetch_catalog(region)
        else:
            from pipeline.watcher.client import connect
            from pipeline.watcher.prices import fetch_karpenter_catalog

            fetched = fetch_karpenter_catalog(connect(kubeconfig, context))
    write_output(file, write_catalog(fetched).encode())
    click.echo(f"Fetched {len(fetched.types):,} instance types.", err=True)
