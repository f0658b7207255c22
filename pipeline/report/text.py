"""Small pieces of wording that every output shares."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from pipeline.model.base import SECOND, Millis

# Control characters, and the marks that reorder text: either lets a name in a dump redraw the reader's screen.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_of(items: Sequence[str], most: int = 2) -> str:
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def tally(items: Iterable[str], most: int = 3) -> str:
    return some_of([f"{count} x {item}" if count > 1 else item for item, count in Counter(items).most_common()], most)


def percent(part: float, whole: float) -> str:
    return f"{part / whole:.1%}".replace(".0%", "%") if whole else "0%"


def pool_name(pool: str) -> str:
    return pool or "(no NodePool)"


def show_time(time: Millis) -> str:
    return datetime.fromtimestamp(time // SECOND, UTC).strftime("%Y-%m-%d %H:%M")
