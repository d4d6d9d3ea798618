import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from herdstat.report.document import Document, ShownTable
from herdstat.report.terminal import render


def lines_of(frame, **options):
    return render(Document("T", [], tables=[ShownTable("", frame, **options)])).splitlines()[3:]


def test_a_table():
    frame = pd.DataFrame({"Herd": ["北海", "B"], "Mean": [1234.5, None], "Share": [0.5, 0.25], "Ill": [True, False]})
    assert lines_of(frame, formats={"Share": ".0%"}) == [
        "Herd   Mean  Share  Ill",
        "----  -----  -----  ---",
        "北海  1,234    50%  yes",
        "B         –    25%  no",
    ]


def test_a_long_table_says_that_it_is_cut():
    assert lines_of(pd.DataFrame({"n": range(1000)}))[-2:] == ["59", "The first 60 of 1,000 rows."]


def test_control_characters_are_spelled_out():
    assert lines_of(pd.DataFrame({"Herd": ["\x1b[2JA\r"]}))[-1] == r"\x1b[2JA\r"


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("ab 北\n", max_size=120), min_size=1, max_size=4), st.integers(0, 25))
def test_any_table_fits_the_screen_with_its_numbers_whole(labels, columns):
    numbers = {f"Expected number {index}": 1_000_000 + index for index in range(columns)}
    lines = lines_of(pd.DataFrame({labels[0]: labels, **numbers}))
    assert max(map(cell_len, lines)) <= 80
    words = " ".join(lines).split()
    assert all(words.count(str(number)) == len(labels) for number in numbers.values())


def test_a_number_beside_wide_letters_stays_on_one_line():
    sentence = "北海道の牛舎 " * 5 + "has 1,234,567 eggs"
    for shift in range(14):
        assert "1,234,567" in render(Document("T", ["x" * shift + sentence]))
        assert "1,234,567" in " ".join(lines_of(pd.DataFrame({"a": ["x" * shift + sentence], "b": [sentence]})))


def test_whole_numbers_stored_as_floats_print_whole():
    assert lines_of(pd.DataFrame({"year": [2003.0, None], "mean": [2003.4, 2.0]}))[2:] == ["2003  2,003", "   –   2.00"]
