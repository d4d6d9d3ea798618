"""ELISA optical densities as percent positivity: 100 (sample − negative) / (positive − negative), plate by plate."""

import numpy as np

from herdstat.data import Table
from herdstat.data.spelling import label_key, some
from herdstat.errors import DataError
from herdstat.runtime.arrays import Bools, Floats
from herdstat.trajectories.reading.recipe import Recipe


def percent_positivity(table: Table, recipe: Recipe) -> tuple[Floats, Bools]:
    """Each row's percent positivity, and whether it is a control well."""
    column = recipe.values[0]
    density = table.numbers(column)
    is_control = np.zeros(len(table), bool)
    controls = []
    for name in (recipe.positive_control, recipe.negative_control):
        if name is None:
            controls.append(np.zeros(len(table)))
        elif recipe.well is None:
            controls.append(table.numbers(name))
        else:
            wells = _wells_marked(table, recipe.well, name)
            controls.append(_plate_means(table, recipe.plate, density, wells))
            is_control |= wells
        lacking = np.isnan(controls[-1]) & ~np.isnan(density)
        if lacking.any():
            problem = f"its plate has no '{name}' well" if recipe.well else f"there is no value for '{name}'"
            raise table.error(column, int(lacking.argmax()), f"{problem}. Add the control, or leave the sample out")
    positive, negative = controls
    failed = ~(positive > negative) & ~np.isnan(density)
    if failed.any():
        row = int(failed.argmax())
        raise table.error(
            column,
            row,
            f"the positive control ({positive[row]:g}) is not above the negative ({negative[row]:g}), so the plate "
            "failed or the controls are swapped. Correct them, or leave the plate out",
        )
    return 100.0 * (density - negative) / np.where(np.isnan(density), 1.0, positive - negative), is_control


def _wells_marked(table: Table, column: str, mark: str) -> Bools:
    wells = table.factor(column)
    codes = [code for code, level in enumerate(wells.levels) if label_key(level) == label_key(mark)]
    if not codes:
        raise DataError(
            f"In {table.source}, column '{column}' marks no well as '{mark}'. It holds {some(wells.levels)}."
        )
    return np.isin(wells.codes, codes)


def _plate_means(table: Table, plate: str | None, density: Floats, wells: Bools) -> Floats:
    """For each row, the mean density of `wells` on its plate."""
    plates = np.zeros(len(table), int) if plate is None else table.labels(plate).codes.astype(int)
    unplaced = (plates < 0) & ~np.isnan(density)
    if plate is not None and unplaced.any():
        raise table.error(plate, int(unplaced.argmax()), "the plate is missing, so the controls are unknown")
    used, size = wells & ~np.isnan(density), plates.max() + 1
    with np.errstate(invalid="ignore"):
        return (np.bincount(plates[used], density[used], size) / np.bincount(plates[used], minlength=size))[plates]
