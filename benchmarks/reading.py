"""Time the reader beside pandas: python benchmarks/reading.py [ROWS]"""

import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

from herdstat.data import read_table


def survey(rows):
    rng = np.random.default_rng(1)
    herds = np.array([f"H{number:06}" for number in range(max(rows // 100, 20))], dtype=object)
    return pd.DataFrame(
        {
            "herd": rng.choice(herds, rows),
            "pen": rng.integers(1, 25, rows),
            "breed": rng.choice(np.array(["Angus", "Jersey", "Holstein"], dtype=object), rows),
            "weight": rng.normal(500, 60, rows).round(2),
            "eggs": rng.negative_binomial(1, 0.1, rows),
        }
    )


def read_and_type(data):
    table = read_table(data, ["herd", "pen", "breed", "weight", "eggs"])
    return (
        table.labels("herd"),
        table.labels("pen"),
        table.predictor("breed"),
        table.predictor("weight"),
        table.numbers("eggs"),
    )


def best(function, *arguments, repeats=3, **options):
    return min(timeit.repeat(lambda: function(*arguments, **options), number=1, repeat=repeats))


def main(rows):
    for size in (400, 50_000, rows):
        seconds = best(read_and_type, survey(size), repeats=max(3, 400_000 // size))
        print(f"frame of {size:>10,} rows: {1000 * seconds:9.2f} ms")
    frame = survey(rows)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "survey.csv"
        for name, options in (("clean", {}), ("decimal commas", {"sep": ";", "decimal": ","})):
            frame.to_csv(path, index=False, **options)
            ours, theirs = best(read_and_type, path, repeats=2), best(pd.read_csv, path, repeats=2, **options)
            print(f"CSV, {name}: read and typed in {ours:.2f} s; pandas {theirs:.2f} s; ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000)
