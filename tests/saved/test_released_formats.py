"""Models of simulated data, saved by each released format, must load and predict as they did. Never rewrite them."""

from pathlib import Path

import pandas as pd
import pytest

import herdstat as hs

HERE = Path(__file__).parent


@pytest.mark.parametrize("path", sorted(HERE.glob("*.json")), ids=lambda path: path.stem)
def test_a_released_model_predicts_as_it_did(path):
    model, then = hs.load(path), pd.read_csv(path.with_suffix(".predicted.csv"))
    now = model.predict(path.with_suffix(".new.csv"))
    for name, column in then.select_dtypes("number").items():
        assert now[name].tolist() == pytest.approx(column.tolist(), rel=1e-6)
    assert str(model)
    assert model.to_dict()
