import pytest

from herdstat.data import read_table


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file, and give its path."""

    def save(content, name="herds.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def column_x(saved):
    """A table read from a file whose column x holds these cells, from line 2."""

    def read(*cells, separator=","):
        lines = [f"row{separator}x", *(f'{row}{separator}"{cell}"' for row, cell in enumerate(cells))]
        return read_table(saved("\n".join(lines)), ["x"])

    return read
