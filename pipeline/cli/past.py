"""What the commands that look into the past share."""

import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from pipeline.cli.now import Time
from pipeline.cli.options import option
from pipeline.cli.progress import while_slow
from pipeline.model.base import HOUR, MINUTE, SECOND, Millis, StowageError
from pipeline.report.text import counted, show_time

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from pipeline.services.replay import Tally

_UNITS = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": 24 * HOUR}


class PastTime(Time):
    """A time, or how long ago: 90m, 12h, 7d."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Millis:
        if not re.fullmatch(r"([0-9]{1,9}[smhd])+", str(value)):
            return super().convert(value, param, ctx)
        ago = sum(int(number) * _UNITS[unit] for number, unit in re.findall(r"([0-9]+)(.)", value))
        return max(0, round(time.time() * SECOND) - ago)


_HELP = "A time, in UTC unless it has an offset, or how long ago, such as 12h or 7d."
since_option = option("--since", type=PastTime(), help=_HELP)
until_option = option("--until", type=PastTime(), help=_HELP)
rows_output_option = option("--output", "-o", type=click.Choice(["table", "json", "csv"]), default="table")


def check_range(since: Millis | None, until: Millis | None) -> None:
    if since is not None and until is not None and since > until:
        raise click.UsageError("--since is after --until")


def log_progress(tally: "Tally") -> AbstractContextManager[None]:
    return while_slow(lambda: f"Read {counted(tally.records, 'record')}, up to {show_time(tally.last)} UTC...")


@contextmanager
def reading(url: str) -> Iterator["Connection"]:
    from pipeline.store.database import Database
    from pipeline.store.schema import require_current

    with Database(url, read_only=True) as database:
        require_current(database)
        with database.connect() as connection:
            yield connection


@contextmanager
def writing(path: str, starting: bytes) -> Iterator[BinaryIO]:
    """Stdout for "-". A file takes its name only once it is whole, and replaces only one `starting` as it does."""
    if path == "-":
        yield click.get_binary_stream("stdout")
        return
    from tempfile import NamedTemporaryFile

    target = Path(path).resolve()
    try:
        if target.exists() and not target.is_file():  # a device or a pipe is not to be replaced
            with target.open("wb") as stream:
                yield stream
            return
        if target.exists():
            with target.open("rb") as old:
                if old.read(len(starting)).lower() not in (starting, b""):
                    raise StowageError(f"{path} holds something else, and was left as it is")
        with NamedTemporaryFile(dir=target.parent, prefix=".stowage-", delete=False) as file:
            try:
                yield file.file  # type: ignore[misc]
                file.flush()
                Path(file.name).replace(target)
            finally:
                Path(file.name).unlink(missing_ok=True)
    except OSError as error:
        raise StowageError(f"{path} cannot be written: {error.strerror}") from error
