import json
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import herdstat as hs
from herdstat.results import saved
from herdstat.results.result import Origin
from herdstat.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Curve:
    origin: Origin
    names: tuple[str, ...]
    estimates: Floats
    limits: Floats
    none: Floats
    places: Ints
    fixed: Bools | None
    theta: float

    def __post_init__(self):
        saved.require_shape("estimates", self.estimates, len(self.names))
        saved.require_shape("limits", self.limits, None, 2, finite=False)


CURVE = Curve(
    Origin("hs.fit()", 3, ("A note.",), (Path("/private/cows.csv"),)),
    ("a", "b"),
    np.array([0.1 + 0.2, 1e-300]),
    np.array([[-np.inf, np.nan], [1, np.inf]]),
    np.empty((0, 3)),
    np.array([2**60, 1]),
    np.array([True, False]),
    np.inf,
)


@pytest.fixture
def path(tmp_path, monkeypatch):
    restorer = SimpleNamespace(restore=lambda payload, version: saved.decode(payload, Curve))
    monkeypatch.setitem(sys.modules, "herdstat.model.fitting", restorer)
    return saved.save(tmp_path / "model.json", "fit", CURVE)


def test_everything_comes_back_exactly_but_the_paths_of_inputs(path):
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), newline="\r\n")
    loaded = hs.load(path)
    assert (loaded.origin, loaded.names, loaded.theta) == (Origin("hs.fit()", 3, ("A note.",)), ("a", "b"), np.inf)
    assert "private" not in path.read_text()
    for name in ("estimates", "limits", "none", "places", "fixed"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(CURVE, name), strict=True)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"version": saved.VERSION + 1}, "newer herdstat"),
        ({"kind": "os"}, "newer herdstat"),
        ({"format": "other"}, "not a saved herdstat model"),
        ({"version": True}, "not a saved herdstat model"),
        ({"sha256": None}, "changed after it was saved"),
        ({"model": 3}, "changed after it was saved"),
    ],
)
def test_a_changed_file_is_refused(path, change, problem):
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(hs.HerdstatError, match=problem):
        hs.load(path)


def test_one_changed_digit_is_noticed(path):
    path.write_text(path.read_text().replace("1e-300", "2e-300"))
    with pytest.raises(hs.HerdstatError, match="changed after it was saved"):
        hs.load(path)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"names": "ab"}, r"Expected `array`.*\$.names"),
        ({"theta": "large"}, r"\$.theta"),
        ({"estimates": [1.0]}, "'estimates' has the shape"),
        ({"estimates": [1.0, None]}, "some numbers of 'estimates' are missing"),
        ({"estimates": ["1", "2"]}, r"\$.estimates"),
        ({"limits": [[1, 2], [3]]}, r"\$.limits"),
        ({"places": [0.5]}, r"\$.places"),
        ({"origin": {}}, "missing required field `call`"),
    ],
)
def test_a_file_without_a_checksum_is_held_to_its_types_and_shapes(path, change, problem):
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content | {"version": 1, "model": content["model"] | change}))
    with pytest.raises(hs.HerdstatError, match=f"damaged or was edited .*{problem}"):
        hs.load(path)


@pytest.mark.parametrize(
    "content", [b"", b"herd,eggs\n", b"[1]", b'{"format": "herdstat mo', b"\x80\x04", b"[" * 10**5], ids=range(6)
)
def test_a_foreign_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(hs.HerdstatError, match="not a saved herdstat model"):
        hs.load(path)
