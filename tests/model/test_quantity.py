"""Quantities and durations against decimal arithmetic, over the grammar that Kubernetes documents."""

import decimal
from decimal import Decimal

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pipeline.model.quantity import LARGEST, parse_duration, parse_quantity, show_amounts, suffix_of, write_quantity

POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
POWERS_OF_TWO = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
MILLISECONDS = {"ns": "1e-6", "us": "1e-3", "µs": "1e-3", "ms": "1", "s": "1e3", "m": "6e4", "h": "36e5"}
EXACT = decimal.Context(prec=200, traps=[decimal.Inexact])

digits = st.text("0123456789", min_size=1, max_size=22)
numbers = digits | st.builds("{}.".format, digits) | st.builds(".{}".format, digits)
numbers |= st.builds("{}.{}".format, digits, digits)
exponents = st.builds(
    "{}{}{}".format, st.sampled_from("eE"), st.sampled_from(["", "+", "-"]), st.text("0012", min_size=1, max_size=4)
)
suffixes = st.sampled_from([*POWERS_OF_TEN, *POWERS_OF_TWO]) | exponents
resources = st.sampled_from(["cpu", "memory", "hugepages-2Mi", "nvidia.com/gpu"])


def scale(suffix):
    if suffix in POWERS_OF_TWO:
        return Decimal(2 ** POWERS_OF_TWO[suffix])
    return Decimal(f"1e{POWERS_OF_TEN.get(suffix, suffix[1:])}")


def rounded_up(amount):
    return int(amount.to_integral_value(decimal.ROUND_CEILING))


@given(resources, st.sampled_from(["", "+"]), numbers, suffixes)
@example("memory", "", "1", "E")
@example("memory", "", "1", "E3")
@example("memory", "", "9007199254740993", "")
@example("cpu", "", "0.1", "m")
@example("cpu", "", "1.001", "")
def test_every_form_is_read_exactly_and_rounded_up(resource, sign, number, suffix):
    with decimal.localcontext(EXACT):
        amount = Decimal(number) * scale(suffix) * (1000 if resource == "cpu" else 1)
    assert parse_quantity(resource, sign + number + suffix) == min(LARGEST, rounded_up(amount))


@given(st.integers(0, 10**9), st.integers(0, 9))
def test_a_bare_yaml_number_reads_as_it_was_typed(significand, decimals):
    typed = format(Decimal(significand).scaleb(-decimals), "f")
    assert parse_quantity("cpu", float(typed) if decimals else int(typed)) == parse_quantity("cpu", typed)


@pytest.mark.parametrize(
    "written", ["", "Gi", "1K", "1ki", "1GB", "1 Gi", "1e", "1e3Mi", "1e1.5", "1.2.3", "1,5", "1_0", "0x1", "nan", "-1"]
)
def test_what_is_no_amount_is_refused(written):
    with pytest.raises(ValueError, match=r"is not a quantity|is negative"):
        parse_quantity("memory", written)


@given(numbers, suffixes)
def test_only_a_size_counts_as_a_suffix(number, suffix):
    is_size = suffix in POWERS_OF_TWO or POWERS_OF_TEN.get(suffix, 0) > 0
    assert suffix_of(number + suffix) == (suffix if is_size else "")


@given(resources, st.integers(0, LARGEST) | st.builds(int.__lshift__, st.integers(0, 7), st.integers(0, 60)))
def test_what_is_written_reads_back(resource, amount):
    assert parse_quantity(resource, write_quantity(resource, amount)) == amount


@given(resources, st.integers(0, 2**48), st.integers(0, 2**20), st.sampled_from(["", "Mi", "Gi", "M", "G", "Ti"]))
def test_amounts_are_shown_in_one_unit_and_told_apart(resource, amount, more, suffix):
    amounts = amount, amount + more
    (low, _, unit), (high, _, same_unit) = (s.partition(" ") for s in show_amounts(resource, *amounts, suffix=suffix))
    assert unit == same_unit
    assert (Decimal(low) < Decimal(high), Decimal(low) > 0) == (more > 0, amount > 0)
    size = 1000 if unit == "CPU" else scale(unit.removesuffix("B"))
    assert abs(Decimal(high) - Decimal(amount + more) / size) <= Decimal("0.05")


@given(st.lists(st.tuples(numbers, st.sampled_from(list(MILLISECONDS))), min_size=1, max_size=2))
def test_a_duration_is_the_sum_of_its_parts(parts):
    with decimal.localcontext(EXACT):
        total = sum(Decimal(number) * Decimal(MILLISECONDS[unit]) for number, unit in parts)
    assert parse_duration("".join(map("".join, parts))) == rounded_up(total)


@pytest.mark.parametrize("written", ["", "5", "1d", "1h 30m", "-1s", "s", "1h30"])
def test_what_is_no_duration_is_refused(written):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(written)
