"""`stowage migrate`."""

import click

from pipeline.cli.options import database_option


@click.command()
@database_option
def migrate(database: str) -> None:
    """Bring the database up to this release. `stowage run` does the same when it starts."""
    from pipeline.store import schema
    from pipeline.store.database import Database

    with Database(database, create=True) as opened:
        before, after = schema.migrate(opened)
    click.echo(f"{opened.name} is {'already' if before == after else 'now'} at revision {after}.")
