import math

import pytest

from herdstat.report.wording import interval, listed, number, p_phrase, p_value, percent, plural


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
