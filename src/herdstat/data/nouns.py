"""What the output calls the groups that a column names, and what is counted within them."""

import re
from typing import NamedTuple

_NOT_NOUNS = {"id", "no", "nr", "num", "number", "code", "name", "tag", "ear", "identifier", "index", "key", "ref"}
_NOT_NOUNS |= {"common", "short", "full"}
_PLURALS = {"calf": "calves", "child": "children", "person": "people", "goose": "geese", "mouse": "mice", "ox": "oxen"}
_PLURALS |= {word: word for word in ("sheep", "fish", "salmon", "deer", "cattle", "swine", "premises", "species")}
# By what the groups are, what is counted within them, where that is not animals.
_MEMBERS = {
    "individual": "village school household community district region county family",
    "result": "animal cow calf heifer bull ewe sheep lamb goat sow pig piglet horse pony foal dog cat bird fish child",
}


class Noun(NamedTuple):
    one: str
    many: str

    def counted(self, count: int) -> str:
        return f"{count:,} {self.one if count == 1 else self.many}"

    @property
    def member(self) -> "Noun":
        """Farms hold animals, and calves have results."""
        one = next((member for member, groups in _MEMBERS.items() if self.one in groups.split()), "animal")
        return Noun(one, f"{one}s")


HERD = Noun("herd", "herds")


def noun_for(column: str, otherwise: Noun = HERD) -> Noun:
    """Calves for `calf_id` and farms for `FarmNo`. A name such as `ID` or `x1` says nothing."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", column).lower().split()
    words = [word for word in words if word not in _NOT_NOUNS]
    if not 0 < len(words) < 3 or not re.fullmatch(r"[a-z]{3,}", words[-1]):
        return otherwise
    *before, one = words
    one = re.sub(r"^(herd|farm|flock|pen|village|animal|cow)(id|no|nr)$", r"\1", one)
    singulars = {many: one for one, many in _PLURALS.items()}
    one = singulars.get(one) or re.sub(r"(?<![siu])s$", "", re.sub("ies$", "y", one))
    many = _PLURALS.get(one) or re.sub(r"(?<![aeiou])y$", "ie", re.sub(r"([sxz]|[cs]h)$", r"\1e", one)) + "s"
    return Noun(" ".join([*before, one]), " ".join([*before, many]))
