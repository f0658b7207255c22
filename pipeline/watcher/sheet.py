"""A table of text cells, as spreadsheets in any language save it."""

import csv
import io
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines
_BLANKS = frozenset({"", "-", "–", "—", "n/a", "na", "#n/a", "null", "nan"})  # noqa: RUF001
_ORNAMENTS = re.compile(r"US\$|USD|\$|[\s'’]")  # noqa: RUF001
_GROUPED = {mark: re.compile(rf"[1-9][0-9]{{0,2}}(\{mark}[0-9]{{3}})+") for mark in ".,"}
_PLAIN = re.compile(r"\+?([0-9]{1,15}(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE](-[0-9]{1,2}|\+?0?[0-9]))?")
_SHOWS_DECIMAL_MARK = re.compile(r"(?:0|[0-9]{4,}|)([.,])[0-9]+|[0-9.,]*([.,])(?:[0-9]{1,2}|[0-9]{4,})")


class SheetError(ValueError):
    pass


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by heading; blank ones are left out


def plain(heading: str) -> str:
    """So that "Memory MiB" is memory_mib."""
    return re.sub(r"[^a-z0-9]+", "_", heading.lower()).strip("_")


def read_sheet(text: str, known: Iterable[str], needed: tuple[str, ...]) -> tuple[list[str], list[Row], str]:
    """The headings, the rows below them and the delimiter. A heading that is `known` in any spelling becomes it."""
    lines, spellings = io.StringIO(text, newline=None).readlines(), {plain(each): each for each in known}
    start, delimiter = _find_header(lines[:_HEADER_WITHIN], needed)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=False)
    try:
        headings = [spellings.get(plain(cell)) or _clean(cell) for cell in next(reader)]
        if twice := next((each for each in headings if each and headings.count(each) > 1), ""):
            raise SheetError(f"line {start + 1}: two columns are named {twice[:60]!r}")
        width, rows = len(headings), []
        for record in reader:
            line, cells = start + reader.line_num, list(map(_clean, record))
            filled = {name: cell for name, cell in zip(headings, cells, strict=False) if cell.lower() not in _BLANKS}
            if any(cells[width:]):
                raise SheetError(f"line {line}: it has more cells than the {width} columns; is a comma unquoted?")
            if any("\n" in cell and cell.count(delimiter) >= width - 1 for cell in record):
                raise SheetError(f"line {line}: a quote that is not closed has swallowed the rows above")
            if filled and plain(filled.get(needed[-1], "")) != needed[-1]:  # or else the header, repeated
                rows.append(Row(line, filled))
    except csv.Error as error:
        raise SheetError(f"line {start + reader.line_num}: {error}") from None
    return [each for each in headings if each], rows, delimiter


def _clean(cell: str) -> str:
    cell = cell.strip().lstrip("\ufeff'")  # a spreadsheet marks text with an apostrophe
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def _find_header(lines: list[str], needed: tuple[str, ...]) -> tuple[int, str]:
    nearest: set[str] = set()
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            present = set(needed).intersection(map(plain, line[:100_000].split(delimiter)))
            if len(present) == len(needed):
                return index, delimiter
            nearest = max(nearest, present, key=len)
    missing = ", ".join(name for name in needed if name not in nearest)
    raise SheetError(f"it has no header row with the column{'s' if ',' in missing else ''} {missing}")


def decimal_mark(cells: Iterable[str]) -> str:
    """The mark that these numbers show, or the empty string if none is telling or they disagree."""
    shown = (_SHOWS_DECIMAL_MARK.fullmatch(_ORNAMENTS.sub("", cell)) for cell in cells if "," in cell or "." in cell)
    marks = {found[1] or found[2] for found in shown if found}
    return marks.pop() if len(marks) == 1 else ""


def read_number(cell: str, mark: str, whole: bool = False) -> Decimal:
    """`mark` is the sheet's decimal mark, if it is known. In a `whole` number, 4.096 can only be 4096."""
    if cell.isascii() and cell.isdigit() and len(cell) < 16:
        return Decimal(cell)
    text = _ORNAMENTS.sub("", cell)
    grouping = next((each for each, pattern in _GROUPED.items() if pattern.fullmatch(text)), "")
    if not grouping:
        point = "," if text.rfind(",") > text.rfind(".") else "."
        integer, found, fraction = text.partition(point)
        other = "." if point == "," else ","
        text = (
            (integer.replace(other, "") if _GROUPED[other].fullmatch(integer) else integer) + (found and ".") + fraction
        )
    elif text.count(grouping) > 1 or mark not in ("", grouping) or (whole and not text.endswith("000")):
        text = text.replace(grouping, "")
    elif mark:
        text = text.replace(grouping, ".")
    else:
        raise SheetError(f"{cell!r} could be {text.replace(grouping, '')} or a fraction; write it with no separator")
    if not _PLAIN.fullmatch(text):
        raise SheetError(f"{cell[:40]!r} is not a number of zero or more")
    number = Decimal(text)
    if whole and number != number.to_integral_value():
        raise SheetError(f"{cell[:40]!r} is not a whole number")
    return number
