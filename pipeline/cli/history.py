"""`stowage history`."""

from typing import Any

import click

from pipeline.cli.options import database_option, kafka_options, option
from pipeline.cli.past import check_range, reading, rows_output_option, since_option, until_option
from pipeline.cli.rows import print_rows


@click.command()
@option("--node", metavar="NAME", help="Its verdicts too.")
@option("--pod", metavar="[NAMESPACE/]NAME", help="An evicted pod, or the one that took its place.")
@option("--workload", metavar="[NAMESPACE/][KIND/]NAME", help="Such as web, shop/web or Deployment/web.")
@option("--namespace", "-n", metavar="NAME")
@option("--pool", metavar="NAME")
@since_option
@until_option
@option("--limit", type=click.IntRange(0, 10**9), default=200, help="Show the newest this many; 0 shows all.")
@rows_output_option
@database_option
@kafka_options
def history(limit: int, output: str, database: str, kafka: object, **wanted: Any) -> None:
    """List past decisions, advice, evictions, node removals and pods that found no place, oldest first, in UTC."""
    from pipeline.store.history.search import Filter, Happening, search
    from pipeline.store.history.tables import to_text

    check_range(wanted["since"], wanted["until"])
    with reading(database) as connection:
        found = search(connection, Filter(**wanted), limit + 1 if limit else None)
    print_rows(Happening._fields, [(to_text(time), *rest) for time, *rest in found[-limit:]], output)
    if 0 < limit < len(found):
        click.echo(f"These are the newest {limit:,}; --limit 0 shows all.", err=True)
    elif not found:
        click.echo("Nothing in the history matches.", err=True)
