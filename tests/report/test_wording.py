import math

import pytest

from herdstat.results.wording import interval, listed, number, p_phrase, p_value, percent, plural, with_limits


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (number(0.012345), "0.0123"),
        (number(1.5), "1.50"),
        (number(9.996), "10.0"),
        (number(-12345.6), "-12,346"),
        (number(2e-7), "2.00e-07"),
        (number(-0.0), "0"),
        (number(math.nan), "–"),
        (interval(0.41234, math.inf), "0.412 to ∞"),
        (interval(None, math.nan), "–"),
        (p_value(0.0496), "0.050"),
        (p_phrase(1e-9), "p < 0.001"),
        (p_phrase(0.271), "p = 0.27"),
        (percent(0.1234, 1), "12.3%"),
        (percent(0.001), "<1%"),
        (percent(0.999), ">99%"),
        (percent(1), "100%"),
        (plural(1, "herd"), "1 herd"),
        (plural(1200, "calf", "calves"), "1,200 calves"),
        (listed("a"), "a"),
        (listed("abc", "or"), "a, b or c"),
        (listed("abcde", most=2), "a, b and 3 more"),
    ],
)
def test_wording(written, expected):
    assert written == expected


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ((1.0031, 1.0027, 1.0034), "1.0031 (1.0027 to 1.0034)"),
        ((1.52, 1.1, 2.1), "1.52 (1.10 to 2.10)"),
        ((1.2, 1.002, 1.44, 1), "1.200 (1.002 to 1.440)"),
        ((2003.2, 2003.1, 2003.3), "2,003.2 (2,003.1 to 2,003.3)"),
        ((0.0, 0.0, 0.25), "0 (0 to 0.250)"),
        ((2.0, 2 - 1e-13, float("inf")), "2.00 (2.00 to ∞)"),
        ((2.0, float("nan"), None), "2.00"),
    ],
)
def test_an_estimate_and_its_limits_are_told_apart(values, text):
    assert with_limits(*values) == text
