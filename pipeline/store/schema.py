"""Runs the migrations, and checks that a database has had them."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from pipeline.model.base import StowageError
from pipeline.store.database import Database

_ADVISORY_LOCK = int.from_bytes(b"stowage")


def migrate(database: Database) -> tuple[str | None, str | None]:
    """Bring the database up to this release, and give its revisions before and after. Safe from many processes."""
    with database.begin() as connection:
        if not database.is_sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        config = _config()
        current, newest = _revisions(database, connection, config)
        if current != newest:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
        return current, newest


def require_current(database: Database) -> None:
    with database.connect() as connection:
        current, newest = _revisions(database, connection, _config())
    if current is None:
        raise StowageError(f"Stowage has not run on the database {database.name}")
    if current != newest:
        raise StowageError(f"the database {database.name} is from an older release; run `stowage migrate`")


def _revisions(database: Database, connection: sa.Connection, config: Config) -> tuple[str | None, str | None]:
    scripts = ScriptDirectory.from_config(config)
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in {script.revision for script in scripts.walk_revisions()}:
        raise StowageError(f"the database {database.name} is from a newer release, or belongs to another program")
    return current, scripts.get_current_head()


def _config() -> Config:
    # The wheel has them inside the package, and a checkout beside it.
    package = Path(__file__).parents[1]
    folder = next(path for path in (package / "migrations", package.parent / "migrations") if path.is_dir())
    config = Config()
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    return config
