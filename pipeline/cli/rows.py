"""Prints rows as a table, a JSON array of objects, or CSV."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from pipeline.report.text import printable

Rows = Sequence[Sequence[Any]]
_WIDEST_PADDING = 80  # one long value must not widen every line


def print_rows(columns: Sequence[str], rows: Rows, output: str) -> None:
    click.echo({"table": _table, "json": _json, "csv": _csv}[output](columns, rows), nl=False)


def _table(columns: Sequence[str], rows: Rows) -> bytes:
    cells = [["" if value is None else printable(_short(value)) for value in row] for row in (columns, *rows)]
    widths = [min(_WIDEST_PADDING, max(map(len, column))) for column in zip(*cells, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells).encode()


def _short(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _json(columns: Sequence[str], rows: Rows) -> bytes:
    seen: Counter[str] = Counter()
    keys = []
    for name in columns:  # a join may give two columns one name, and an object would lose one
        seen[name] += 1
        keys.append(name if seen[name] == 1 else f"{name}:{seen[name]}")
    return msgspec.json.format(msgspec.json.encode([dict(zip(keys, row, strict=True)) for row in rows])) + b"\n"


def _csv(columns: Sequence[str], rows: Rows) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in (columns, *rows))
    return text.getvalue().encode()


def _inert(value: Any) -> Any:
    """A spreadsheet takes text that starts like a formula for one."""
    is_formula = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r")))
    return f"'{value}" if is_formula else value
