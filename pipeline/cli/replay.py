"""`stowage replay`."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, BinaryIO

import click

from pipeline.cli.options import database_option, kafka_options, option, settings_options
from pipeline.cli.past import PastTime, check_range, log_progress, since_option, until_option
from pipeline.cli.progress import compile_kernels
from pipeline.log.settings import KafkaSettings
from pipeline.model.base import SECOND, Millis, StowageError
from pipeline.model.decisions import Decision
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from pipeline.model.quantity import show_price
from pipeline.report.text import counted, printable, some_of, tally
from pipeline.services.replay import Replay

NOT_VERIFIABLE = 3  # the exit status; 1 is a difference or an error, and 2 a wrong command line


@click.command()
@click.argument("file", type=click.File("rb"), required=False)
@option("--verify", is_flag=True, help="Recompute every round, and fail at the first difference.")
@option("--at", type=PastTime(), help="Write the cluster as it was then to stdout, for plan and explain.")
@option("--with", "changed_paths", metavar="PATH", multiple=True, type=click.Path(), help="Changed NodePools to try.")
@option("--rebuild", metavar="URL", help="Fill this empty database with history and current resources.")
@since_option
@until_option
@option("--workers", type=click.IntRange(1, 256), default=1, help="Threads for the shards; results stay the same.")
@settings_options
@database_option
@kafka_options
def replay(
    file: BinaryIO | None,
    verify: bool,
    at: Millis | None,
    changed_paths: tuple[str, ...],
    rebuild: str | None,
    since: Millis | None,
    until: Millis | None,
    workers: int,
    tuning: dict[str, Any],
    database: str,
    kafka: KafkaSettings | None,
) -> None:
    """Fold a log again: an exported FILE, or else the log in Kafka or in the database. Touches nothing live.

    With --with or a changed setting, shows how each round's decisions would have differed.

    --verify exits with status 3 if another engine version made some rounds, or if there is no round.
    """
    check_range(since, until)
    source_of = click.get_current_context().get_parameter_source
    # Where Stowage runs, its settings are in the environment. They ask for a comparison only if nothing else is asked.
    sources = {source_of(f"tuning_{name}") for name in tuning}
    is_changed = changed_paths or click.core.ParameterSource.COMMANDLINE in sources
    if sum(map(bool, (verify, at is not None, rebuild, is_changed))) > 1:
        raise click.UsageError("--verify, --at, --rebuild and changes (--with, or a setting) each go alone")
    if at is not None:
        since = until = at
    started = time.perf_counter()
    with (
        _opened(file, database, kafka, since, until) as log,
        ThreadPoolExecutor(workers) as threads,
        log_progress(log.tally),
    ):
        run_shards = threads.map if workers > 1 else map
        if at is not None:
            _write_cluster(log, at)
            return
        status = 0
        if verify:
            status = _verify(log, run_shards)
        elif rebuild:
            _rebuild(log, rebuild)
        elif changed_paths or tuning:
            _compare(log, changed_paths, tuning, since or 0, run_shards)
        else:
            _fold(log)
        _summarize(log, time.perf_counter() - started)
        log.require_whole()
    raise click.exceptions.Exit(status)


@contextmanager
def _opened(
    file: BinaryIO | None, database: str, kafka: KafkaSettings | None, since: Millis | None, until: Millis | None
) -> Iterator[Replay]:
    if file:
        yield Replay.of_file(file, printable(getattr(file, "name", "<stdin>")), until)
    else:
        from pipeline.services.transport import open_log

        with open_log(database, kafka) as log:
            yield Replay.of_log(log, since, until)


def _fold(log: Replay) -> None:
    for _ in log.fold():
        pass


def _summarize(log: Replay, seconds: float) -> None:
    seen, state = log.tally, log.state
    span = f" from {_show(seen.first)} to {_show(seen.last)}" if seen.records else ""
    click.echo(f"Folded {counted(seen.events, 'event')}{span} in {seconds:.2f} s.")
    click.echo(f"They hold {counted(seen.rounds, 'round')} and {counted(seen.decisions, 'decision')}.")
    nodes, pods = counted(len(state.all(Node)), "node"), counted(len(state.all(Pod)), "pod")
    click.echo(f"At the last of them the cluster has {nodes} and {pods}.")
    if seen.lost:
        click.echo(f"In {counted(seen.lost, 'place')}, records were lost or could not be decoded.")


def _write_cluster(log: Replay, at: Millis) -> None:
    from pipeline.watcher.snapshots import write_snapshot

    _fold(log)
    log.require_whole()
    click.echo(write_snapshot(log.state.objects(), datetime.fromtimestamp(at / SECOND, UTC)), nl=False)
    note = f"This is the cluster as of the record of {_show(log.tally.last)}. Plan it with --now {_show(at)}."
    if why := log.state.incompleteness(at):
        note += f" The view was not whole then: {why}."
    click.echo(note, err=True)


def _rebuild(log: Replay, url: str) -> None:
    from pipeline.services.replay_rebuild import rebuild
    from pipeline.store.database import Database

    with Database(url, create=True) as database:
        rebuild(database, log)
    click.echo(f"Rebuilt {database.name}.")


def _verify(log: Replay, run_shards: Any) -> int:
    from pipeline.planning.rounds import ENGINE_VERSION
    from pipeline.services.replay_rounds import verify

    compile_kernels()
    result = verify(log, run_shards)
    if found := result.mismatch:
        place = f"round {found.round} of {_show(found.time)}, at offsets {','.join(map(str, found.offsets))}"
        what = "the events before it fold to another state" if found.field == "digest" else f"{found.field} differs"
        raise StowageError(
            f"after {counted(result.verified, 'round')} that matched, {place}, does not: {what}\n"
            f"  recorded:   {found.recorded[:2000]}\n  recomputed: {found.recomputed[:2000]}"
        )
    if result.verified:
        click.echo(f"Verified {counted(result.verified, 'round')}: each came out exactly as recorded.")
    elif not result.other_engines:
        click.echo("There is no whole round to verify.")
    for engine, rounds in sorted(result.other_engines.items()):
        click.echo(
            f"Not verified: {counted(rounds, 'round')} by engine version {engine}. This release has version "
            f"{ENGINE_VERSION}, which may decide otherwise."
        )
    return NOT_VERIFIABLE if result.other_engines or not result.verified else 0


def _compare(log: Replay, paths: tuple[str, ...], tuning: dict[str, Any], since: Millis, run_shards: Any) -> None:
    from pipeline.report.changes import check_changes
    from pipeline.services.replay_rounds import compare, effect_of
    from pipeline.watcher.files import read_paths

    changed = read_paths(paths) if paths else []
    if paths:
        check_changes(changed)
    compile_kernels()
    rounds = differing = 0
    shown = None
    for one in compare(log, changed, tuning, since, run_shards):
        rounds += 1
        if not (one.dropped or one.added):
            continue
        differing += 1
        # Advice stands for many rounds, and so does a difference in it.
        if shown != (shown := [[effect_of(decision) for decision in side] for side in (one.dropped, one.added)]):
            savings = f"{show_price(one.saving_after)} in place of {show_price(one.saving_before)}"
            click.echo(f"Round {one.round} of {_show(one.time)} would save {savings}")
            for sign, side in (("-", one.dropped), ("+", one.added)):
                for decision in side:
                    click.echo(printable(f"  {sign} {_describe(decision)}"))
    click.echo(f"{differing:,} of {counted(rounds, 'round')} would have decided otherwise.")


def _describe(decision: Decision) -> str:
    steps = [f"remove {some_of(decision.remove, 5)}"] if decision.remove else []
    if decision.launch:
        steps.append(f"launch {tally(launch.choices[0].instance_type for launch in decision.launch)}")
    steps += [counted(len(decision.moves), "move"), f"saves {show_price(decision.saving)}"]
    return f"{decision.reason}: {', '.join(steps)}"


def _show(moment: Millis) -> str:
    return datetime.fromtimestamp(moment / SECOND, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
