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


def read(data):
    return read_table(data, ["herd", "pen", "breed", "weight", "eggs"])


def read_with_numbers(data):
    """As far as pandas goes: numbers are converted, and text is left as it is."""
    table = read(data)
    return [table.numbers(name) for name in ("pen", "weight", "eggs")]


def read_and_type(data):
    table = read(data)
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
            theirs = best(pd.read_csv, path, **options)
            print(f"CSV, {name}: pandas {theirs:.2f} s")
            for step in (read, read_with_numbers, read_and_type):
                ours = best(step, path)
                print(f"  {step.__name__:18} {ours:.2f} s, {ours / theirs:.1f} times pandas")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000)
