"""`stowage status`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click
import msgspec

from pipeline.cli.options import database_option, kafka_options, option
from pipeline.log.settings import KafkaSettings
from pipeline.model.base import SECOND
from pipeline.report.text import printable

if TYPE_CHECKING:
    from pipeline.store.status import ProcessReport, Status, ViewReport


@click.command()
@database_option
@kafka_options
@option("--output", "-o", type=click.Choice(["table", "json"]), default="table", help="The form of the result.")
def status(database: str, kafka: KafkaSettings | None, output: str) -> None:
    """Show how a running Stowage is doing, from its database. The exit status is 1 if no process is running."""
    from pipeline.store.database import Database
    from pipeline.store.schema import require_current
    from pipeline.store.status import read_status

    with Database(database, read_only=True) as opened:
        require_current(opened)
        found = read_status(opened)
    if output == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(found)))
    elif found.processes:
        for heading, text in _lines(found):
            click.echo(f"{heading:<10} {printable(text)}".rstrip())
    if not found.processes:
        raise click.ClickException(f"no process of Stowage is running on {opened.name}")


def _lines(status: "Status") -> Iterator[tuple[str, str]]:
    first = min(status.processes, key=lambda p: (p.name != status.leaders.get("arbiter"), p.lag.get("fold", 0)))
    yield from _view_lines(first.view)
    yield from _round_lines(first, status.time)
    yield "Lag", ", ".join(f"{consumer} {records:,} records" for consumer, records in first.lag.items()) or "not known"
    if status.set_aside:
        yield "Set aside", f"{status.set_aside:,} records that cannot be decoded, in the table set_aside"
    for pool, why_not in first.view.pools.items():
        yield "Pool", f"{pool}: " + (f"not acted on: {why_not}" if why_not else "acted on")
    for process in status.processes:
        led = {role for role, holder in status.leaders.items() if holder == process.name}
        roles = ", ".join(f"{role} (active)" if role in led else role for role in process.roles)
        partitions = f"; partitions {','.join(map(str, process.partitions))}" if process.partitions else ""
        behind = f"; {process.lag['fold']:,} records behind" if process.lag.get("fold") else ""
        yield "Process", f"{process.name}: {roles}{partitions}{behind}"
        yield from (("  Problem", problem) for problem in process.problems)
    for role in ("watcher", "arbiter", "actuator")[: 3 if first.view.mode == "act" else 2]:
        if role not in status.leaders:
            yield "Problem", f"there is no active {role}"
    if not any(process.partitions for process in status.processes):
        yield "Problem", "there is no active processor"


def _view_lines(view: "ViewReport") -> Iterator[tuple[str, str]]:
    if view.mode != "plan":
        yield "Mode", f"{view.mode}, with the {view.provider} provider"
    if view.paused is not None:
        yield "Paused", view.paused or "yes"
    age = "" if view.age_seconds is None else f", {view.age_seconds:.1f} s old"
    yield "View", (f"incomplete: {view.incomplete}" if view.incomplete else "complete") + age
    yield "Cluster", f"{view.nodes:,} nodes, {view.pods:,} pods, {view.unschedulable:,} unschedulable"
    yield "Decisions", f"{view.in_flight:,} in flight"
    yield from (("Unreadable", f"{key}: {message}") for key, message in view.unreadable.items())


def _round_lines(process: "ProcessReport", now: int) -> Iterator[tuple[str, str]]:
    if (last := process.last_round) is None:
        yield "Round", "none yet"
        return
    ratio, deadline = process.view.nodes_judged_ratio, process.round_deadline_seconds
    judged = "" if ratio is None else f", {ratio:.0%} of nodes judged"
    yield "Round", f"{last.number}, {(now - last.time) / SECOND:.0f} s ago, took {last.seconds:.2f} s{judged}"
    if last.held:
        yield "  Held", last.held
    answered = {shard.shard: shard for shard in last.shards}
    for number in range(last.shards_wanted):
        if shard := answered.get(number):
            yield f"  Shard {number}", f"{shard.seconds:.3f} s of {deadline:g} s, on {shard.worker}"
        else:
            yield f"  Shard {number}", "had not answered when the round closed"
