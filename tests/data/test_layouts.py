"""The same three records, in text files as people save them."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from herdstat.data import read_table
from herdstat.errors import DataError

CLEAN = "herd,eggs,body_weight\nHöfe,120,45.5\nChâteau,10,51.25\nC3,3,47\n"
NAMES = ["herd", "eggs", "body_weight"]
SAME = {
    **{name: (CLEAN.encode(name), None) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be")},
    "cp1252": (CLEAN.encode("cp1252"), "Windows-1252"),
    "gzip": (gzip.compress(CLEAN.encode(), mtime=0), None),
    **{f"separator {sign!r}": (CLEAN.replace(",", sign), None) for sign in (";", "\t", "|", "   ")},
    **{f"line end {end!r}": (CLEAN.replace("\n", end), None) for end in ("\r\n", "\r", ",,\n")},
    "no last line end": (CLEAN.rstrip(), None),
    "padded quotes": (CLEAN.replace(",120", ', "120"'), None),
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), "decimal mark"),
    "title": ("Eggs, by herd; 2021\n\nHerd,all\n" + CLEAN, "header was found in line 4"),
    "separator line": ("sep=;\n" + CLEAN.replace(",", ";"), "line 2"),
    "empty rows": (CLEAN.replace("\nC3", "\n\n , ,\nC3") + ",,\n\n", "Empty rows were skipped, the first in line 4"),
    "empty column": ("".join(f",{line}\n" for line in CLEAN.splitlines()), None),
    "headers": (CLEAN.replace("herd,eggs,body_weight", " HERD ,Eggs,Body weight"), "'Body weight' was used for"),
    "totals": (CLEAN + "Total,133,143.75\nMean,44.3,47.9\n", "'Total' in line 5"),
    "unlabelled totals": (CLEAN + ",133,143.75\n", "totals in line 5"),
    "footnote": (CLEAN + "\nSource: the laboratory\n", "footnote in line 6"),
}


@pytest.mark.parametrize(("content", "note"), SAME.values(), ids=SAME)
def test_same_as_the_clean_file(saved, content, note):
    table = read_table(saved(content), NAMES)
    assert list(table.labels("herd").texts()) == ["Höfe", "Château", "C3"]
    assert table.numbers("eggs").tolist() == [120, 10, 3]
    assert table.numbers("body_weight").tolist() == [45.5, 51.25, 47]
    assert table.names == NAMES
    assert not note or note in " ".join(table.notes)


def test_a_clean_file_has_no_notes(saved):
    path = saved(CLEAN)
    table = read_table(path, ["herd"], optional=["eggs", "age"])
    table.labels("herd"), table.numbers("eggs")
    assert (table.notes, table.path, table.source, len(table)) == ((), path, "herds.csv", 3)
    assert "eggs" in table and "age" not in table
    assert read_table(table, NAMES) is table


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "it is empty"),
        ("herd,eggs,body_weight\n\n", "no rows"),
        (CLEAN.replace("eggs", "egs"), "no column 'eggs' in herds.csv. Did you mean 'egs'"),
        ("herd,eggs,eggs,body_weight\nA,1,2,3\n", "'eggs' is repeated: it heads columns 2 and 3"),
        (CLEAN + CLEAN, "line 5 repeats the header"),
        (CLEAN.replace("\nH", "\n,epg,kg\nH"), "spread over several rows: in line 2, 'epg'"),
        (CLEAN.replace("\nH", "\n,,kg\nH"), "spread over several rows: in line 2, 'kg'"),
        ("herd,,\n" + CLEAN.replace("herd", ""), "spread over several rows: in line 1, 'herd'"),
        (CLEAN.replace("51.25", "51,25"), "line 3 has 4 cells, but the header has 3; '25' is left over"),
        (CLEAN.replace("Château", '"Château'), "line 3 opens a quote"),
        (CLEAN.replace("Château", '"Château') + "D,1,2\n" * 300_000, "line 3 opens a quote"),
        (CLEAN.replace("45.5", '"45.5').replace("47", '47"') + "D,1,2\n", "line 2 opens a quote"),
        (bytes(range(256)) * 4, "not a table"),
        (b"PK\x03\x04 cut short", "could not be read"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_unclear_files_are_refused(saved, content, problem):
    with pytest.raises(DataError, match=problem):
        read_table(saved(content), NAMES)


def test_lines_are_counted_as_an_editor_shows_them(saved):
    table = read_table(saved('Title\n\nherd,eggs\n"two\r\nlines",1\n\nshort\nB,x\nC,4\n'), ["herd", "eggs"])
    assert "fewer cells than headers in line 7" in " ".join(table.notes)
    with pytest.raises(DataError, match="column 'eggs', line 8: 'x'"):
        table.numbers("eggs")


@pytest.mark.parametrize("last", ["total,4", ",4", "B,"])
def test_records_that_resemble_totals_are_kept(saved, last):
    assert len(read_table(saved(f"stage,lice\nadult,1\ntotal,4\nadult,2\n{last}\n"), ["stage", "lice"])) == 4


def test_one_column_with_decimal_commas(saved):
    assert read_table(saved("weight\n45,5\n51,25\n"), ["weight"]).numbers("weight").tolist() == [45.5, 51.25]


@pytest.mark.parametrize("foot", ["", "Source: the laboratory\n"])
def test_a_file_of_many_blocks_agrees_with_pandas(saved, foot):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"herd": [f"H{n}" for n in rng.integers(5000, size=120_000)], "x": rng.normal(size=120_000)})
    frame.loc[100_000, "x"] = np.nan
    frame.loc[119_000, "herd"] = "Città"
    table = read_table(saved((frame.to_csv(index=False, na_rep="NA") + foot).encode("cp1252")), ["herd", "x"])
    assert list(table.labels("herd").texts()) == frame["herd"].tolist()
    assert_array_equal(table.numbers("x"), frame["x"])


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    table = read_table("-", NAMES)
    assert (len(table), table.path, table.source) == (3, None, "standard input")


def test_a_wrong_path_or_object_is_explained(saved, tmp_path):
    saved(CLEAN)
    for data, problem in [(tmp_path / "herd.csv", "Did you mean 'herds.csv'"), (tmp_path, "directory"), ([1], "list")]:
        with pytest.raises(DataError, match=problem):
            read_table(data, NAMES)


def test_an_accent_in_the_last_byte(saved):
    assert list(read_table(saved("herd\nCittà".encode("cp1252")), ["herd"]).labels("herd").levels) == ["Città"]
