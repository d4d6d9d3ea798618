"""Users' text made safe for a terminal."""

import re

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """With control characters spelled out, so that a label cannot move the cursor or change colours."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
