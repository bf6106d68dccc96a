import contextlib
import math
import re
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.common.errors import UserError
from agent.common.quantity import (
    GIB,
    KIB,
    MIB,
    format_bytes,
    format_seconds,
    parse_bytes,
    parse_quantity,
    parse_seconds,
    parse_share,
    parse_threshold,
)


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (
            8 * GIB,
            ["8Gi", "8gi", "8 GiB", " 8GIB\r\n", "8192Mi", "8192mi", "+8.0Gi", "8\N{NO-BREAK SPACE}GiB", 8 * GIB],
        ),
        (8 * 10**9, ["8G", "8g", "8 GB", "8e9", "8E9", "8000M", "8000mb", 8e9]),
        (512 * MIB, [".5Gi", "0.5 gi", "524288Ki"]),
        (1288490189, ["1.2Gi", "1288490188800m"]),
        (10**18, ["1E"]),
        (0, ["0", "0m", "0Gi", 0]),
    ],
)
def test_a_size_is_the_same_however_it_is_spelt(expected, spellings):
    assert [parse_bytes(each) for each in spellings] == [expected] * len(spellings)


def test_a_small_m_is_a_thousandth_and_a_slip_in_memory():
    assert parse_quantity("512m") == Fraction(512, 1000)
    with pytest.raises(UserError, match=r"did you mean 512Mi\?"):
        parse_bytes("512m")


@pytest.mark.parametrize("text", ["", "Gi", "-1Gi", "1,5Gi", "8 G i", "8Gigs", "1e999", "nan", "9" * 5000, None, True])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(UserError, match="is not a quantity"):
        parse_bytes(text)


@given(st.integers(0, 10**6), st.integers(1, 6), st.booleans(), st.sampled_from(["", " "]), st.sampled_from(["", "B"]))
def test_each_unit_is_a_power_of_its_base(number, power, binary, space, suffix):
    text = f"{number}{space}{'KMGTPE'[power - 1]}{'i' * binary}{suffix}"
    assert parse_bytes(text) == number * (1024 if binary else 1000) ** power


@given(st.text() | st.text("0123456789.eE+-% mGiBsh", max_size=8))
def test_any_text_gives_a_value_or_an_error_for_the_user(text):
    for parse in (parse_bytes, parse_share, parse_seconds, lambda text: parse_threshold(text).of(GIB)):
        with contextlib.suppress(UserError):
            assert 0 <= parse(text) < math.inf


@pytest.mark.parametrize(
    ("text", "expected"), [("0.1", 100), ("10%", 100), (" 10 % ", 100), (0.07, 70), ("0", 0), ("2Ki", 2048), (MIB, MIB)]
)
def test_a_threshold_is_a_share_or_a_size(text, expected):
    assert parse_threshold(text).of(1000) == expected


@pytest.mark.parametrize(
    ("text", "cause"), [("10", "did you mean 10%?"), ("100%", "below 100%"), ("low", "not a fraction")]
)
def test_a_threshold_that_cannot_be_meant_is_refused(text, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        parse_threshold(text)


def test_durations():
    assert [parse_seconds(each) for each in ("500ms", "5S", 5, "1h30m", "1h 30 m", "1d")] == [
        0.5,
        5,
        5,
        5400,
        5400,
        86400,
    ]
    for text in ("", "5 sec", "-5s", "1h30"):
        with pytest.raises(UserError, match="is not a duration"):
            parse_seconds(text)


def test_figures_are_printed_in_a_unit_that_suits_them():
    assert [format_bytes(each) for each in (0, KIB, 512 * MIB, -1.5 * GIB)] == [
        "0 MiB",
        "1.0 KiB",
        "512 MiB",
        "-1.5 GiB",
    ]
    assert [format_seconds(each) for each in (0.25, 90, 600, 9000)] == ["0.2 s", "90 s", "10 min", "2.5 h"]
