"""Time the reader beside pandas: python benchmarks/reading.py [ROWS]"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import race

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


def pandas_and_type(path, **options):
    frame = pd.read_csv(path, **options)
    return [pd.factorize(frame[name], sort=True) for name in ("herd", "pen", "breed")]


def main(rows):
    for size in (400, 50_000, rows):
        print(f"frame of {size:>10,} rows: {1000 * race([partial(read_and_type, survey(size))])[0]:9.2f} ms")
    frame = survey(rows)
    files = {
        "clean": (frame, {}),
        "decimal commas": (frame, {"sep": ";", "decimal": ","}),
        "accents": (frame.replace({"breed": {"Angus": "Montbéliarde"}}), {}),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "survey.csv"
        for name, (table, options) in files.items():
            table.to_csv(path, index=False, **options)
            peers = [partial(step, path, **options) for step in (pd.read_csv, pandas_and_type)]
            plain, coded, numbers, typed = race(
                [*peers, partial(read_with_numbers, path), partial(read_and_type, path)]
            )
            print(f"CSV, {name}: pandas {plain:.2f} s; with numbers {numbers / plain:.2f} times that")
            print(f"  with labels coded too {typed / plain:.2f} times that, {typed / coded:.2f} times pandas doing so")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000)
