"""stowage snapshot"""

from collections import Counter
from datetime import UTC, datetime

import click

from pipeline.cli.inputs import input_options, load_inputs, output_file_option, write_output
from pipeline.cli.progress import if_slow
from pipeline.watcher.snapshots import write_snapshot


@click.command()
@input_options
@output_file_option
def snapshot(
    paths: tuple[str, ...], catalog: str | None, kubeconfig: str | None, context: str | None, file: str
) -> None:
    """Save what Stowage reads of a cluster, for `stowage plan` elsewhere.

    With no PATH, it reads the live cluster. A snapshot has names, labels, requests and constraints, and no environment
    value, command line, image, user data or foreign annotation.
    """
    with if_slow("Reading the cluster..."):
        objects = load_inputs(paths, catalog, kubeconfig, context)
    data = write_snapshot(objects, datetime.now(UTC).replace(microsecond=0))
    write_output(file, data)
    counts = Counter(type(each).__name__ for each in objects)
    unreadable = f"; {counts['Unreadable']:,} objects could not be read" if counts["Unreadable"] else ""
    click.echo(f"Saved {counts['Node']:,} nodes and {counts['Pod']:,} pods{unreadable}.", err=True)
