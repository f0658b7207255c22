"""Runs a query that someone typed, with the database itself making sure that it changes nothing."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from sqlalchemy import Connection

from pipeline.model.base import StowageError
from pipeline.store.history.tables import write_time

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_REFUSAL = "it must be one query that only reads, such as SELECT"


class Result(NamedTuple):
    columns: list[str]
    rows: list[list[Any]]  # of None, int, float and str


def run_query(connection: Connection, query: str) -> Result:
    # The driver's own cursor, so that nothing takes a % or a :name in the query for a parameter.
    driver: Any = connection.connection.driver_connection
    try:
        with closing((_sqlite_cursor if connection.dialect.name == "sqlite" else _postgres_cursor)(driver)) as cursor:
            cursor.execute(query)
            if cursor.description is None:
                raise StowageError(f"the query was refused: {_REFUSAL}")
            return Result([column[0] for column in cursor.description], [plain(row) for row in cursor.fetchall()])
    except (connection.dialect.loaded_dbapi.Error, UnicodeError) as error:
        raise StowageError(f"the query failed: {_explain(error)}") from error
    finally:
        connection.invalidate()  # so that no later user inherits its restrictions


def _sqlite_cursor(driver: sqlite3.Connection) -> sqlite3.Cursor:
    # A read-only file would still let ATTACH and VACUUM INTO write other files.
    driver.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY)
    return driver.cursor()


def _postgres_cursor(driver: Any) -> Any:
    driver.execute("SET TRANSACTION READ ONLY")
    driver.execute("SET LOCAL TIME ZONE 'UTC'")
    # A superuser's functions can write files and end sessions even from a read-only transaction.
    driver.execute("SELECT set_config('role', 'pg_read_all_data', true) WHERE current_setting('is_superuser') = 'on'")
    # A cursor is declared for exactly one SELECT, which leaves out COMMIT, COPY, DO and SET.
    return driver.cursor("stowage_sql")


def _explain(error: Exception) -> str:
    message = str(getattr(getattr(error, "diag", None), "message_primary", None) or error)
    is_refusal = any(sign in message for sign in ("authoriz", "syntax error", "multiple commands", "one statement"))
    return f"{message} ({_REFUSAL})" if is_refusal else message


def plain(row: Any) -> list[Any]:
    """A row's values as SQLite would give them, so that output is the same from either database."""
    return [value if value is None or type(value) in (str, int, float) else _plain(value) for value in row]


def _plain(value: Any) -> Any:
    match value:
        case bool():
            return int(value)
        case Decimal():
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case datetime():
            return write_time(value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value)
        case date():
            return value.isoformat()
        case bytes():
            return value.hex()
    return str(value)
