"""The kernel cache, in fresh processes that share one folder."""

import os
import subprocess
import sys

import pytest

from herdstat.runtime import jit

KERNEL = """
import numpy as np
from herdstat.runtime.jit import kernel
from barn import feed

@kernel
def ration(n):
    return feed.scaled(np.ones(n).sum())
"""
HELPER = """
from herdstat.runtime.jit import inlined

@inlined
def scaled(x):
    return {factor} * x
"""
RUN = "from barn.kernels import ration; print(ration(3), len(ration.stats.cache_hits))"


@pytest.fixture
def barn(tmp_path):
    """A package whose kernel calls a helper in another file."""
    (package := tmp_path / "barn").mkdir()
    for name, text in {"__init__": "", "kernels": KERNEL, "feed": HELPER.format(factor=2)}.items():
        (package / f"{name}.py").write_text(text)
    return package


def run(barn, before="", **settings):
    """The kernel's value, and whether it came from the cache."""
    environment = os.environ | {"HERDSTAT_CACHE": str(barn.parent / "cache")} | settings
    done = subprocess.run(
        [sys.executable, "-B", "-c", before + RUN], cwd=barn.parent, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    value, hits = done.stdout.split()
    return float(value), hits == "1"


def test_a_kernel_is_compiled_again_only_when_it_must_be(barn):
    assert run(barn) == (6, False)
    assert run(barn) == (6, True)
    (file,) = (barn.parent / "cache").rglob("*.kernel")
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 3] + bytes(200) + whole[len(whole) // 3 + 200 :])
    assert run(barn) == (6, False)
    assert run(barn, NUMBA_CPU_NAME="generic") == (6, False)
    assert run(barn) == (6, True)
    (barn / "feed.py").write_text(HELPER.format(factor=5))
    assert run(barn) == (15, False)


CHAIN = """
from herdstat.runtime.jit import inlined, lean_kernel

@lean_kernel
def weighed(x):
    return 2.0 * x

@inlined
def scaled(x):
    return weighed(x)
"""


def test_a_kernel_finds_one_that_it_calls_through_a_helper_even_if_that_was_compiled_again(barn):
    (barn / "feed.py").write_text(CHAIN)
    assert run(barn) == (6, False)
    assert run(barn) == (6, True)
    next((barn.parent / "cache").rglob("weighed-*.kernel")).unlink()
    assert run(barn, "import numba; numba.njit(lambda: 0)(); numba.njit(lambda: 1)(); ")[0] == 6
    assert run(barn) == (6, True)


@pytest.mark.skipif(sys.platform == "win32", reason="It limits the size of files as POSIX does.")
def test_a_full_quota_and_a_disabled_jit_change_no_result(barn):
    quota = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    assert run(barn, quota, NUMBA_DISABLE_JIT="1") == (6, False)
    assert [path for path in (barn.parent / "cache").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("kept", [0, 20, 500])
def test_a_file_cut_short_is_not_loaded(tmp_path, monkeypatch, kept):
    def twice(x):
        return 2 * x

    monkeypatch.setattr(jit, "_cache_root", lambda: tmp_path)
    twice.__module__ = jit.__name__
    assert jit.kernel(twice)(2) == 4
    (file,) = tmp_path.rglob("*.kernel")
    file.write_bytes(file.read_bytes()[:kept])
    again = jit.kernel(twice)
    assert (again(3), len(again.stats.cache_hits)) == (6, 0)


@pytest.mark.parametrize(
    "line",
    [
        "from barn.inner import feed",
        "from barn.inner import (\n    other,  # a remark\n    feed as fodder,\n)",
        "from barn.inner.feed import scaled",
        "import os, barn.inner.feed as feed",
        "from . import feed",
        "from ..inner.feed import scaled",
        "if True:\n    from .feed import scaled",
        "from barn.exported import scaled",
    ],
)
def test_every_form_of_import_is_followed(barn, monkeypatch, line):
    files = {"inner/__init__": "", "inner/user": line, "exported/__init__": "from barn.inner.feed import scaled"}
    monkeypatch.setitem(sys.modules, "barn", type("Package", (), {"__file__": str(barn / "__init__.py")}))

    def fingerprint(**changed):
        for name, text in (files | {f"inner/{name}": text for name, text in changed.items()}).items():
            (barn / name).parent.mkdir(exist_ok=True)
            (barn / f"{name}.py").write_text(text)
        for cached in (jit._fingerprint, jit._own_imports, jit._file, jit._source):
            cached.cache_clear()
        return jit._fingerprint("barn.inner.user")

    assert fingerprint(feed="a = 1") == fingerprint(unrelated="b = 1") != fingerprint(feed="a = 2")


def test_the_run_that_compiles_gives_the_same_digits_as_later_ones(tmp_path):
    code = "import herdstat as hs; print(hs.fit_risk('ketosis ~ bhba + (1|herd)', hs.example('ketosis')).to_dict())"
    settings = os.environ | {"HERDSTAT_CACHE": str(tmp_path)}
    first, later = (subprocess.check_output([sys.executable, "-c", code], env=settings) for _ in range(2))
    assert first == later
