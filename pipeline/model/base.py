"""The base of every stored value, and the units they are measured in."""

from typing import TypeAlias

import msgspec

Millis: TypeAlias = int  # a duration, or a time since the Unix epoch
Price: TypeAlias = int  # millionths of a dollar per hour
Resources: TypeAlias = dict[str, int]  # cpu in millicores; everything else in bytes or whole units

SECOND: Millis = 1000
MINUTE: Millis = 60 * SECOND
HOUR: Millis = 60 * MINUTE
NEVER: Millis = 1 << 60
DOLLAR: Price = 1_000_000
HOURS_PER_MONTH = 730


class Value(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Stored by position, so a released struct may only gain fields at its end, each with a default."""


class Object(Value, frozen=True, tag=True):
    """Something the fold keeps the latest version of. As an event, it replaces the one of its kind and key."""

    key: str  # "name", or "namespace/name"


class StowageError(Exception):
    """A failure that the user can act on. It is shown as its message, with no traceback."""
