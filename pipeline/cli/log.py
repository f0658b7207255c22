"""`stowage log export`."""

import click

from pipeline.cli.options import database_option, kafka_options
from pipeline.cli.past import check_range, log_progress, since_option, until_option, writing
from pipeline.log.settings import KafkaSettings
from pipeline.model.base import Millis
from pipeline.report.text import counted, show_time


@click.group()
def log() -> None:
    """Export the event log."""


@log.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
@since_option
@until_option
@database_option
@kafka_options
def export(file: str, since: Millis | None, until: Millis | None, database: str, kafka: KafkaSettings | None) -> None:
    """Write the log to one compressed FILE that replays by itself, or to stdout for "-".

    It starts at the last checkpoint before --since, or as far back as the log is kept.
    """
    from pipeline.log.export import MAGIC, write_export
    from pipeline.services.replay import Replay
    from pipeline.services.transport import open_log

    check_range(since, until)
    with open_log(database, kafka) as source, writing(file, starting=MAGIC.partition(b"%")[0]) as target:
        replay = Replay.of_log(source, since, until)
        with log_progress(replay.tally):
            written = write_export(target, replay.time, replay.state.checkpoint(), replay.records())
    span = f", from {show_time(replay.tally.first)} to {show_time(replay.tally.last)} UTC" if written else ""
    click.echo(f"Exported {counted(written, 'record')}{span}.", err=True)
