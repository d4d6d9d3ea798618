"""Whatever comes in, the reader gives a result or a HerdstatError, and what was written is what is read."""

import csv
import io
from contextlib import suppress

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from herdstat import HerdstatError
from herdstat.data import read_table

quick = settings(
    max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
PIECES = [*'xy,,;\t\n\n\r"" 0125.-/%e+é\0', "x,y\n", "NA", "Total", "yes", "2021-03-04", "13/04/21", "1,234", "１", "٣"]
CELLS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.decimals(allow_nan=False),
    st.dates(),
    st.datetimes(),
    st.timedeltas(),
    st.binary(max_size=3),
    st.lists(st.integers(), max_size=1),
    st.lists(st.sampled_from(PIECES), max_size=4).map("".join),
    st.text(max_size=4),
)


def use_in_every_role(table):
    for role in (table.numbers, table.labels, table.factor, table.predictor, table.dates, lambda x: table.events(x)[0]):
        with suppress(HerdstatError):
            typed = role("x")
            assert len(getattr(typed, "codes", typed)) == len(table) > 0
    with suppress(HerdstatError):
        assert table.kind("x") in ("number", "date", "text")


@quick
@given(
    st.binary(max_size=60) | st.lists(st.sampled_from(PIECES), max_size=40).map(lambda p: "".join(p).encode()),
    st.sampled_from([b"", b"x,y\n", b"x\n"]),
)
def test_any_bytes(saved, content, header):
    try:
        table = read_table(saved(header + content), ["x"], optional=["y"])
    except HerdstatError as error:
        assert "could not be read" not in str(error) or not header, "a fault of the reader, passed off as the file's"
    else:
        use_in_every_role(table)


@quick
@given(st.lists(CELLS, min_size=1, max_size=5), st.booleans())
def test_any_frame(cells, infer):
    column = pd.Series(cells, dtype=object)
    use_in_every_role(read_table(pd.DataFrame({"x": column.infer_objects() if infer else column}), ["x"]))


@quick
@given(
    st.lists(st.tuples(st.from_regex(r'H[0-9é,;"|]{0,4}', fullmatch=True), st.integers(-(10**9), 10**9)), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([".", ",", ",.", ".,", " ,"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
def test_what_was_written_is_read(saved, records, separator, marks, encoding, line_end, titled):
    style = str.maketrans({",": marks[:-1], ".": marks[-1]})
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end)
    writer.writerows([["Weights, 2021"], []] * titled + [["herd", "weight"]])
    writer.writerows((herd, f"{cents / 100:,.2f}".translate(style)) for herd, cents in records)
    table = read_table(saved(text.getvalue().encode(encoding)), ["herd", "weight"])
    assert list(zip(table.labels("herd").texts(), table.numbers("weight"), strict=True)) == [
        (h, c / 100) for h, c in records
    ]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(["int8", "uint8", "int32", "int64", "uint64"]), st.booleans(), st.data())
def test_whole_numbers_are_labelled_in_numeric_order(dtype, at_the_top, data):
    limits = np.iinfo(dtype)
    steps = data.draw(st.lists(st.integers(0, 255), min_size=1, max_size=20))
    numbers = [limits.max - step if at_the_top else limits.min + step for step in steps]
    herds = read_table(pd.DataFrame({"x": np.array(numbers, dtype)}), ["x"]).labels("x")
    assert (herds.texts().tolist(), herds.levels) == (list(map(str, numbers)), list(map(str, sorted(set(numbers)))))


def test_a_large_file_with_decimal_commas_and_gaps_is_read_as_written(saved):
    random = np.random.default_rng(0)
    herds, weights = random.integers(0, 5000, 400_000), random.normal(500, 300, 400_000).round(2)
    weights[random.random(len(weights)) < 0.01] = np.nan
    frame = pd.DataFrame({"herd": [f"H{herd}" for herd in np.sort(herds)], "weight": weights})
    table = read_table(saved(frame.to_csv(index=False, sep=";", decimal=",")), ["herd", "weight"])
    assert table.labels("herd").texts().tolist() == frame["herd"].tolist()
    np.testing.assert_array_equal(table.numbers("weight"), weights)
