import errno
import os

import pytest

from herdstat import HerdstatError
from herdstat.results.files import write_whole


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old.csv").write_bytes(b"old")
    return tmp_path / "old.csv"


def test_replacing_keeps_permissions_and_links(old, tmp_path):
    old.chmod(0o600)
    link = tmp_path / "link.csv"
    link.symlink_to(old)
    assert write_whole(link, b"new") == link
    assert (old.read_bytes(), old.stat().st_mode & 0o777, link.is_symlink()) == (b"new", 0o600, True)
    assert len(list(tmp_path.iterdir())) == 2


def test_an_input_is_never_written_under_any_name(old, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "soft.csv").symlink_to(old)
    (tmp_path / "hard.csv").hardlink_to(old)
    for name in (old, "old.csv", f"../{tmp_path.name}/old.csv", "soft.csv", "hard.csv"):
        with pytest.raises(HerdstatError, match="is an input"):
            write_whole(name, b"new", inputs=[old])
    assert old.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), HerdstatError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_things_as_they_were(old, tmp_path, monkeypatch, failure, raised):
    def fail(descriptor):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        write_whole(old, b"new")
    assert (list(tmp_path.iterdir()), old.read_bytes()) == ([old], b"old")


@pytest.mark.parametrize(("name", "problem"), [("", "is a folder"), ("no/a.csv", "no folder"), ("a" * 300, "too long")])
def test_impossible_destinations(tmp_path, name, problem):
    with pytest.raises(HerdstatError, match=problem):
        write_whole(tmp_path / name, b"new")
