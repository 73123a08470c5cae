"""Other people's text for an auditor: nothing in it is dropped, hidden, or able to pass for ours."""

import re
from collections.abc import Iterator

from cabbage_report.plain_text import width_of

# Controls, and the characters that reorder text or hide in it. Joiners stay, since scripts need them.
_UNSEEN = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)
_NARROWEST = 20


def visible(text: str) -> str:
    """On one line, with each such character as its escape."""
    return _UNSEEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def folded(text: str, width: int | None) -> Iterator[str]:
    """Lines that the terminal need not break itself, which would start one at the margin."""
    rest = visible(text)
    width = width and max(width, _NARROWEST)
    while width and (len(rest) > width or width_of(rest) > width):
        fits = width
        while (excess := width_of(rest[:fits]) - width) > 0:
            fits -= (excess + 1) // 2
        end = rest.rfind(" ", width // 3, fits + 1) + 1 or fits
        yield rest[:end].rstrip(" ")
        if not (rest := rest[end:]):
            return
    yield rest


def quoted(text: str, width: int | None) -> Iterator[str]:
    """Every line behind a bar; a colon marks where the terminal's width broke one."""
    for line in text.split("\n"):
        for number, part in enumerate(folded(line, width and width - 2)):
            yield f"{':' if number else '|'} {part}" if part else "|"
