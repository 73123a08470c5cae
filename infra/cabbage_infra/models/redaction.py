"""Makes someone else's error text fit to store and to show."""

import re
from collections.abc import Iterable

from cabbage_contracts.base import well_formed

_HIDDEN = "[redacted]"
_LONGEST = 240
# A URL's credentials, and keys that a server quotes in part, such as sk-ab***yz.
_LOOKS_SECRET = re.compile(r"(?<=://)[^/\s]+(?=@)|\b(?:sk-|AIza|hf_)[\w*.-]{8,}|\b[\w-]+\*{3,}[\w-]*")


def excerpt(text: str, secrets: Iterable[str] = ()) -> str:
    """One short line. It is cut last, so that the cut can't leave half of a secret."""
    for secret in sorted(secrets, key=len, reverse=True):
        # A placeholder key such as "x" would otherwise be found inside ordinary words.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, _HIDDEN, text)
    text = _LOOKS_SECRET.sub(_HIDDEN, well_formed(text[: 8 * _LONGEST]))
    line = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return line.rstrip(".") if len(line) <= _LONGEST else line[:_LONGEST] + "..."
