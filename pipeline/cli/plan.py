"""`stowage plan`. Starting counts toward its time, so each output imports only what it needs."""

import gc
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import click
import msgspec

from pipeline.cli.inputs import input_options, load_inputs
from pipeline.cli.now import now_option
from pipeline.cli.options import option, settings_options
from pipeline.cli.progress import compile_kernels, if_slow, round_reporter
from pipeline.model.base import Millis
from pipeline.model.control import Settings
from pipeline.model.events import AnyObject
from pipeline.model.plan import Changes, Plan

PODS_LOSE_THEIR_PLACE = 3  # the exit status; 1 is an error and 2 a wrong command line


@click.command()
@input_options
@option("--with", "changed_paths", metavar="PATH", multiple=True, type=click.Path(), help="Changed NodePools to try.")
@now_option
@option("--workers", type=click.IntRange(1, 256), default=1, help="Threads for the shards; the plan stays the same.")
@option("--rounds", type=click.IntRange(min=1), show_default="until nothing is left to gain", help="The most rounds.")
@option("--output", "-o", type=click.Choice(["table", "json", "yaml", "markdown", "html"]), default="table")
@option("--rows", type=click.IntRange(min=0), default=10, help="Of each list in a table or Markdown; 0 shows all.")
@settings_options
def plan(
    paths: tuple[str, ...],
    catalog: str | None,
    kubeconfig: str | None,
    context: str | None,
    changed_paths: tuple[str, ...],
    now: Millis,
    workers: int,
    rounds: int | None,
    output: str,
    rows: int,
    tuning: dict[str, Any],
) -> None:
    """Show what could be saved, and what blocks it.

    Reads the files and folders given, "-" for stdin, or with no PATH the current kubeconfig context. Changes nothing.

    With --with, exits with status 3 if the change leaves pods without a place.
    """
    started = time.perf_counter()
    with _without_collection():
        changed = _read_changes(changed_paths)
        objects = load_for_planning(paths, catalog, kubeconfig, context, tuning)
    from pipeline.planning.plan import make_plan

    loaded = time.perf_counter()
    with ThreadPoolExecutor(workers) as threads:

        def planned(cluster: list[AnyObject]) -> Plan:
            return make_plan(cluster, now, rounds, threads.map if workers > 1 else map, time.perf_counter, report)

        report = round_reporter()
        if changed:
            from pipeline.report.changes import compare

            result, changes = compare(objects, changed, planned)
        else:
            result, changes = planned(objects), None
    _write(result, changes, output, rows, {"load": loaded - started, "total": time.perf_counter() - started})
    if changes and changes.unplaced:
        raise click.exceptions.Exit(PODS_LOSE_THEIR_PLACE)


def load_for_planning(
    paths: tuple[str, ...], catalog: str | None, kubeconfig: str | None, context: str | None, tuning: dict[str, Any]
) -> list[AnyObject]:
    with if_slow("Reading the cluster..."):
        objects = load_inputs(paths, catalog, kubeconfig, context)
    compile_kernels()
    # A cluster that `replay --at` wrote comes with the settings that it ran under.
    settings = next((found for found in objects if isinstance(found, Settings)), Settings())
    return [*objects, msgspec.structs.replace(settings, mode="plan", **tuning)]


@contextmanager
def _without_collection() -> Iterator[None]:
    """Nearly all that loading allocates lives until the exit, so searching it for garbage is wasted, then and later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _read_changes(paths: tuple[str, ...]) -> list[AnyObject]:
    if not paths:
        return []
    from pipeline.report.changes import check_changes
    from pipeline.watcher.files import read_paths

    changed = read_paths(paths)
    check_changes(changed)
    return changed


def _write(result: Plan, changes: Changes | None, output: str, rows: int, seconds: dict[str, float]) -> None:
    if output == "table":
        from pipeline.report.table import print_plan

        print_plan(result, changes=changes, rows=rows)
    elif output == "markdown":
        from pipeline.report.markdown import plan_markdown

        click.echo(plan_markdown(result, changes, rows).encode(), nl=False)
    elif output == "html":
        from pipeline.report.html import plan_page

        click.echo(plan_page(result, changes).encode())
    else:
        from pipeline.report.document import plan_document

        document = plan_document(result, seconds, changes)
        if output == "json":
            click.echo(msgspec.json.format(msgspec.json.encode(document)))
        else:
            import ryaml

            click.echo(ryaml.dumps(document).encode(), nl=False)
