"""Kubernetes quantities and durations: read exactly, and shown in human units."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from pipeline.model import names
from pipeline.model.base import DOLLAR, HOUR, HOURS_PER_MONTH, MINUTE, SECOND, Millis, Price

LARGEST = (1 << 63) - 1  # Kubernetes caps quantities here
BINARY = {suffix: 1024 ** (power + 1) for power, suffix in enumerate(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])}
DECIMAL = {suffix: 1000 ** (power + 1) for power, suffix in enumerate("kMGTPE")}
_SCALES = {"": 1, "m": Fraction(1, 10**3), "u": Fraction(1, 10**6), "n": Fraction(1, 10**9), **BINARY, **DECIMAL}
_FARTHEST_POWER = 100  # beyond it every number gives 0, 1 or LARGEST
_NUMBER = r"(?:[0-9]{1,64}(?:\.[0-9]{0,64})?|\.[0-9]{1,64})"
_QUANTITY = re.compile(rf"([+-]?{_NUMBER})(?:[eE]([+-]?[0-9]{{1,9}})|([KMGTPE]i|[numkMGTPE])?)")
_DURATION_PART = re.compile(rf"({_NUMBER})(ns|us|µs|ms|s|m|h)")
_DURATION_UNITS = {"ns": _SCALES["u"], "us": _SCALES["m"], "µs": _SCALES["m"], "ms": 1, "s": SECOND, "m": MINUTE}


@lru_cache(maxsize=1 << 16)
def parse_quantity(resource: str, written: str | int | float) -> int:
    """Millicores for cpu and whole units for the rest, rounded up as the scheduler does."""
    found = _QUANTITY.fullmatch(str(written).strip())
    if found is None:
        raise ValueError(f"{str(written)[:40]!r} is not a quantity, such as 500m or 2Gi")
    number, exponent, suffix = found.groups()
    power = max(-_FARTHEST_POWER, min(int(exponent or 0), _FARTHEST_POWER))
    amount = Fraction(number) * Fraction(10) ** power * _SCALES[suffix or ""]
    if amount < 0:
        raise ValueError(f"{written!r} is negative")
    return min(LARGEST, math.ceil(amount * 1000 if resource == names.CPU else amount))


def suffix_of(written: str | int | float) -> str:
    """The size suffix of a quantity, such as Gi or G, or the empty string."""
    suffix = str(written).strip().lstrip("+-.0123456789")
    return suffix if suffix in BINARY or suffix in DECIMAL else ""


def parse_duration(written: str) -> Millis:
    """A Go duration, such as 1h30m."""
    parts = _DURATION_PART.findall(written) if len(written) < 100 else []
    if written != "0" and (not parts or "".join(map("".join, parts)) != written):
        raise ValueError(f"{written[:40]!r} is not a duration, such as 30s or 1h30m")
    return math.ceil(sum(Fraction(number) * _DURATION_UNITS.get(unit, HOUR) for number, unit in parts))


def is_bytes(resource: str) -> bool:
    return resource in (names.MEMORY, names.STORAGE) or resource.startswith(names.HUGEPAGES_PREFIX)


def write_quantity(resource: str, amount: int) -> str:
    """The exact amount as Kubernetes would write it."""
    if resource == names.CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and is_bytes(resource):
        for suffix, scale in reversed(BINARY.items()):
            if amount % scale == 0:
                return f"{amount // scale}{suffix}"
    return str(amount)


def show_amounts(resource: str, *amounts: int, suffix: str = "") -> list[str]:
    """Amounts of one resource in one unit, with as many decimals as it takes to tell them apart."""
    scale, unit = 1, ""
    if resource == names.CPU:
        scale, unit = 1000, " CPU"
    elif is_bytes(resource):
        suffix = suffix or next((s for s, size in reversed(BINARY.items()) if size <= max(amounts)), "Ki")
        scale, unit = (BINARY | DECIMAL)[suffix], f" {suffix}B"
    for decimals in range(3 if resource == names.CPU else 1, 20):
        shown = [f"{amount / scale:.{decimals}f}".rstrip("0").rstrip(".") for amount in amounts]
        if len({*shown, "0"}) == len({*amounts, 0}):
            break
    return [text + unit for text in shown]


def show_price(price: Price) -> str:
    dollars = f"{abs(price) / DOLLAR:,.{2 if abs(price) >= 10 * DOLLAR else 4}f}"
    return f"{'-' if price < 0 else ''}${dollars.removesuffix('0') if abs(price) < 10 * DOLLAR else dollars}/h"


def show_monthly(price: Price) -> str:
    dollars = abs(price) * HOURS_PER_MONTH / DOLLAR
    return f"{'-' if price < 0 else ''}${dollars:,.{0 if dollars >= 100 else 2}f}"


def show_duration(duration: Millis) -> str:
    for size, unit in ((24 * HOUR, "d"), (HOUR, "h"), (MINUTE, "min")):
        if duration >= 2 * size:
            return f"{duration / size:.0f} {unit}"
    return f"{duration / SECOND:.0f} s"
