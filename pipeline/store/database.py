"""Opens SQLite or PostgreSQL with the settings that keep acknowledged writes safe and dead peers from blocking us."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from tenacity import retry, retry_if_exception_message, stop_after_delay, wait_fixed

from pipeline.model.base import StowageError

_LOCKED = "database is locked"
_POSTGRES_DEFAULTS = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "15000"}


class DatabaseError(StowageError):
    pass


class Database:
    def __init__(self, url: str, *, create: bool = False, read_only: bool = False) -> None:
        self.url = _parse(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        # A password may also stand in the query.
        self.name = self.url.set(query={}).render_as_string(hide_password=True)
        self.engine = self._sqlite(create, read_only) if self.is_sqlite else self._postgres(read_only)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.dispose()

    @contextmanager
    def begin(self) -> Iterator[sa.Connection]:
        """A transaction that may write."""
        with self.explaining(), self.engine.begin() as connection:
            yield connection

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """A connection for reading, which keeps no writer waiting."""
        with self.explaining(), self.engine.connect() as connection:
            yield connection.execution_options(only_reads=True)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns the driver's errors into one line for the user."""
        try:
            yield
        except sa.exc.DBAPIError as error:
            raise DatabaseError(f"database {self.name}: {' '.join(str(error.orig).split())}") from error

    def _sqlite(self, create: bool, read_only: bool) -> sa.Engine:
        if self.url.database in (None, "", ":memory:"):
            raise StowageError("a SQLite database must be a file, as in sqlite:///stowage.db")
        path = Path(self.url.database or "")
        if not create and not path.exists():
            raise StowageError(f"there is no database at {path}; name one with --database")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StowageError(f"the folder {path.parent} cannot be made: {error.strerror}") from error
        arguments = {"timeout": 30, "isolation_level": None}
        engine = sa.create_engine(self.url, connect_args=arguments, hide_parameters=True, max_overflow=20)

        # Changing a new file to WAL fails without waiting if another process is doing the same.
        @sa.event.listens_for(engine, "connect")
        @retry(retry=retry_if_exception_message(_LOCKED), stop=stop_after_delay(5), wait=wait_fixed(0.05), reraise=True)
        def prepare(connection: Any, _: object) -> None:
            for pragma in ["query_only=ON"] if read_only else ["journal_mode=WAL", "synchronous=FULL"]:
                connection.execute(f"PRAGMA {pragma}")

        @sa.event.listens_for(engine, "begin")
        def begin(connection: sa.Connection) -> None:
            # A transaction that reads first and then writes fails at once if another wrote meanwhile.
            only_reads = read_only or connection.get_execution_options().get("only_reads")
            connection.exec_driver_sql("BEGIN" if only_reads else "BEGIN IMMEDIATE")

        return engine

    def _postgres(self, read_only: bool) -> sa.Engine:
        url = self.url.set(query={**_POSTGRES_DEFAULTS, **self.url.query})
        engine = sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)

        @sa.event.listens_for(engine, "connect")
        def prepare(connection: Any, _: object) -> None:
            # A frozen process must not keep the rows that its successor needs.
            setting = (
                "default_transaction_read_only = on" if read_only else "idle_in_transaction_session_timeout = 10000"
            )
            connection.execute(f"SET {setting}")
            connection.commit()

        return engine


def insert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that can take ON CONFLICT."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def upsert(connection: sa.Connection, table: sa.Table, *rows: dict[str, Any]) -> None:
    statement = insert(connection, table)
    changes = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
    connection.execute(statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes), rows)


def clock(connection: sa.Connection) -> int:
    """The database's time in milliseconds, so that the clocks of our own machines need not agree on a lease."""
    is_sqlite = connection.dialect.name == "sqlite"
    seconds = "(julianday('now') - 2440587.5) * 86400" if is_sqlite else "extract(epoch FROM clock_timestamp())"
    return int(connection.exec_driver_sql(f"SELECT {seconds} * 1000").scalar_one())


def _parse(text: str) -> sa.URL:
    # No message repeats the text: one that cannot be parsed has no password that we could hide.
    example = "such as sqlite:///stowage.db or postgresql://user@host/stowage"
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise StowageError(f"--database must be a URL, {example}") from None
    if url.drivername in ("sqlite", "sqlite+pysqlite"):
        return url
    if url.drivername not in ("postgres", "postgresql", "postgresql+psycopg"):
        raise StowageError(f"--database must name SQLite, or PostgreSQL through psycopg, {example}")
    if "@" in f"{url.host}{url.database}":
        raise StowageError("an @ in the database's password must be written as %40")
    return url.set(drivername="postgresql+psycopg")
