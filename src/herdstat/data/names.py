"""Find the column that a name means."""

from collections.abc import Sequence

from herdstat.data.spelling import header_key, some, tidy
from herdstat.errors import DataError, did_you_mean


def matching(headers: Sequence[str], name: str) -> list[int]:
    """The columns called `name` or, failing that, the same but for spacing and letter case."""
    if headers.count(name) == 1:
        return [headers.index(name)]
    for spelling in (tidy, header_key):
        key = spelling(name)
        if key and (found := [index for index, header in enumerate(headers) if spelling(header) == key]):
            return found
    return []


def locate(source: str, headers: Sequence[str], name: str) -> int:
    """The one column that `name` means."""
    found = matching(headers, name)
    if not found:
        present = [header for header in headers if header]
        listed = f" Its columns are {some(present, 20)}." if present else ""
        raise DataError(f"There is no column '{name}' in {source}.{did_you_mean(name, present)}{listed}")
    if len(found) > 1:
        raise DataError(
            f"In {source}, the header '{name}' is repeated: it heads columns {found[0] + 1} and {found[1] + 1}. "
            "Give each column a name of its own, in a header of one row."
        )
    return found[0]
