"""Removing the thinking that some servers leave in a model's reply."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# Families differ in their brackets and in how they spell "begin" and "end", and agree on the noun.
_NOUN = r"think|thought|reason|reflect|analysis|scratch|ponder|monologue|inner|思考|思维"
_MARKER = re.compile(
    rf"(?i:[<◁〈《](?P<name>[|\uff5c/\w:▁-]{{0,24}}?(?:{_NOUN})[|\uff5c/\w▁-]{{0,24}})"
    r"""(?: \w+=["'][^<>]{0,80})?[>▷〉》])"""
    r"|(?i:\[(?P<squared>(?:/|begin.|start.|end.)?(?:think|thinking|thought))\])"
    # These mark channels instead: what follows is thinking, or what follows is the reply.
    r"|(?P<opens><\|channel\|?>\s*(?:analysis|thought)|<unused94>|\A\s*(?:assistant)?analysis(?=[^\Wa-z])"
    r"|\A\s*(?:Thinking\.\.\.\n|Here (?:is my thought process|are my reasoning steps):))"
    r"|(?P<closes><\|channel\|>\s*final(?:[^\n]{0,40}?<\|message\|>)?|assistantfinal|<channel\|>|<unused95>"
    r"|\.\.\.done thinking\.|(?m:^)Here is my response:|\[BEGIN FINAL RESPONSE\])"
    # A marker in a JSON field is only quoted.
    r'|(?P<quoted>"\s*:\s*"(?:[^"\\]|\\.)*+"(?=\s*[,}]))'
)
_ENDS = re.compile(r"/|(?<![a-z])(?:end|stop|suffix)(?![a-z])", re.IGNORECASE)
_CHANNEL = "channel"


@dataclass(frozen=True)
class _Marker:
    start: int
    end: int
    noun: str
    closes: bool


def without_thinking(text: str) -> str | None:
    """Return the text with its thinking turned to blank lines, or None if it ends while still thinking.

    Everything else keeps its place, by which a judge's logprobs are found.
    """
    blocks: list[tuple[int, int]] = []
    opened = None
    for marker in _markers(text):
        if opened is None and marker.closes:
            # Chat templates often write the opening marker themselves.
            blocks = [(0, marker.end)]
        elif opened is None:
            opened = marker
        elif marker.closes and marker.noun == opened.noun:
            blocks.append((opened.start, marker.end))
            opened = None
    if opened:
        return None
    pieces, position = [], 0
    for start, end in blocks:
        pieces += [text[position:start], "\n" * (end - start)]
        position = end
    return "".join([*pieces, text[position:]])


def _markers(text: str) -> Iterator[_Marker]:
    for match in _MARKER.finditer(text):
        name = match["name"] or match["squared"]
        if name and not name.endswith("/"):
            noun = re.findall(_NOUN, name.lower().replace("thought", "think"))
            yield _Marker(*match.span(), "".join(noun), bool(_ENDS.search(name)))
        elif match["opens"] or match["closes"]:
            yield _Marker(*match.span(), _CHANNEL, bool(match["closes"]))
