"""`stowage report`."""

import click

from pipeline.cli.options import database_option, kafka_options
from pipeline.cli.past import reading, since_option, writing
from pipeline.model.base import HOUR, Millis

WEEK = 7 * 24 * HOUR


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@since_option
@database_option
@kafka_options
def report(file: str, since: Millis | None, database: str, kafka: object) -> None:
    """Write the history as one HTML page, to FILE or stdout. Without --since, it covers the last week recorded."""
    from pipeline.report.html import history_page
    from pipeline.store.history.summary import summarize

    with reading(database) as connection:
        summary = summarize(connection, since, WEEK)
    with writing(file, starting=b"<!doctype html") as page:
        page.write(history_page(summary).encode())
