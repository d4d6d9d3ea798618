import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import herdstat as hs
from herdstat.results import saved


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "herdstat.model.saving", SimpleNamespace(restore=lambda payload: payload["beta"]))
    return saved.save(tmp_path / "model.json", "fit", {"beta": np.array([0.1 + 0.2, np.nan])})


def test_numbers_come_back_exactly(path):
    assert hs.load(path) == [0.1 + 0.2, None]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"version": saved.VERSION + 1}, "newer herdstat"),
        ({"kind": "os"}, "newer herdstat"),
        ({"format": "other"}, "not a saved herdstat model"),
        ({"model": {"beta": [float("nan")]}}, "damaged"),
        ({"model": {}}, "damaged .'beta' is missing"),
        ({"model": 3}, "damaged"),
    ],
)
def test_a_changed_file_is_refused(path, change, problem):
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(hs.HerdstatError, match=problem):
        hs.load(path)


@pytest.mark.parametrize(
    "content", [b"", b"herd,eggs\n", b"[1]", b'{"format": "herdstat mo', b"\x80\x04", b"[" * 10**5], ids=range(6)
)
def test_a_foreign_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(hs.HerdstatError, match="not a saved herdstat model"):
        hs.load(path)
