"""The arguments that say which cluster and catalog to read, the reading, and saving what was read."""

import gzip
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from pipeline.model.base import StowageError
from pipeline.model.events import AnyObject

Command = TypeVar("Command", bound=Callable[..., Any])


def cluster_options(command: Command) -> Command:
    """Adds `kubeconfig` and `context`."""
    command = click.option(
        "--context", envvar="STOWAGE_CONTEXT", metavar="NAME", help="The kubeconfig context, if not the current one."
    )(command)
    return click.option(
        "--kubeconfig", envvar="STOWAGE_KUBECONFIG", metavar="FILE", help="In place of KUBECONFIG or ~/.kube/config."
    )(command)


def catalog_option(command: Command) -> Command:
    return click.option(
        "--catalog",
        envvar="STOWAGE_CATALOG",
        metavar="FILE",
        help="Instance types and prices: a CSV file, or a scrape of Karpenter's /metrics.",
    )(command)


def input_options(command: Command) -> Command:
    """Adds `paths`, `catalog`, `kubeconfig` and `context`, which load_inputs takes."""
    return click.argument("paths", nargs=-1, metavar="[PATH]...")(catalog_option(cluster_options(command)))


def load_inputs(
    paths: Sequence[str | Path], catalog: str | Path | None, kubeconfig: str | None, context: str | None
) -> list[AnyObject]:
    """The objects in the paths, or with no path those of the live cluster. A given catalog replaces a snapshot's."""
    from pipeline.model.catalog import Catalog
    from pipeline.watcher.catalog import read_catalog
    from pipeline.watcher.files import read_paths

    given = [read_catalog(catalog)] if catalog else []
    objects = read_paths(paths) if paths else _live_objects(kubeconfig, context)
    return [each for each in objects if type(each) is not Catalog] + [*given] if given else objects


def _live_objects(kubeconfig: str | None, context: str | None) -> list[AnyObject]:
    from pipeline.watcher.client import connect
    from pipeline.watcher.live import list_cluster

    try:
        client = connect(kubeconfig, context)
    except StowageError as error:
        raise StowageError(f"{error}, or give the path of a dump") from None
    click.echo(f"Reading the cluster at {client.server}", err=True)
    return list(list_cluster(client))


def output_file_option(command: Command) -> Command:
    return click.option(
        "--file",
        "-f",
        default="-",
        envvar="STOWAGE_FILE",
        metavar="FILE",
        help="Write here rather than to standard output. A name that ends in .gz is compressed.",
    )(command)


def write_output(file: str, data: bytes) -> None:
    """An earlier file is replaced only once the new one is whole."""
    is_special = Path(file).exists() and not Path(file).is_file()  # such as /dev/stdout, which must not be replaced
    try:
        with click.open_file(file, "wb", atomic=not is_special) as stream:
            stream.write(gzip.compress(data, compresslevel=6) if file.endswith(".gz") else data)
    except BrokenPipeError:
        raise  # click ends quietly
    except OSError as error:
        raise StowageError(f"{file}: {error.strerror}") from None
