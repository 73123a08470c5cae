"""Reading which options a reply chose. Where it is unclear, nothing is read."""

import re
from collections.abc import Sequence

from cabbage_contracts.questions import LETTERS

_DECORATION = re.compile(r"[*`$]|\\(?:boxed|text|mathbf)")
_LETTER = r"(?:[(\[{]+[A-Za-z][)\]}]+|['\"]?[A-Z]['\"]?(?![\w'\u2019-]))"
_LETTER_LIST = re.compile(rf"(?i:options?\s+)?({_LETTER}(?:\s*(?:,\s*and|,|&|、|and)\s*{_LETTER})*)")
_ANNOUNCEMENT = re.compile(
    r"(?<!wrong )(?<!incorrect )\b(?:answers?|(?:correct|right|best|final) (?:options?|choices?))"
    r"\s*(?:(?:is|are|would be|must be)\b\s*:?|[:\uff1a=])\s*"
    r"|\bI (?:would |will )?(?:choose|pick|select)\s+"
    r"|答案[是为]?[:\uff1a]?\s*",
    re.IGNORECASE,
)
_HEDGE = re.compile(rf"\s*(?:,?\s*or\b|/)\s*{_LETTER}")
_CLOSES_THE_CHOICE = re.compile(
    r"\s*$|\s*[.,;:)!。(\u2013\u2014-]|\s+(?:because|since|as|is (?:correct|right))\b"
)
_ABBREVIATED_GENUS = re.compile(r"\. ?[a-z]")


def read_letters(text: str, options: Sequence[str], several: bool) -> str | None:
    """The chosen letters in alphabetical order, all of them among those offered."""
    text = _DECORATION.sub("", text).strip()
    announced = [text[found.end() :] for found in _ANNOUNCEMENT.finditer(text)]
    lines = text.splitlines() or [""]
    # A later statement overrides an earlier one. An opening letter counts only if no other line has one.
    readings = [
        _whole(text, options, several),
        _whole(lines[-1], options, several) if not _lists_options(lines) else None,
        *(_opening(statement, options, several) for statement in announced[-1:]),
        _opening(text, options, several) if not announced and not _lists_options(lines) else None,
    ]
    letters = next(filter(None, readings), None)
    if letters is None or not set(letters) <= set(LETTERS[: len(options)]):
        return None
    return "".join(sorted(set(letters))) if several or len(set(letters)) == 1 else None


def _lists_options(lines: Sequence[str]) -> bool:
    return sum(bool(re.match(r"\W*[A-Z][.):]", line)) for line in lines) > 1


def _whole(text: str, options: Sequence[str], several: bool) -> str | None:
    bare = text.strip(" \t.()[]{}'\"。")
    offered = LETTERS[: len(options)]
    if len(bare) == 1 and bare.upper() in offered:
        return bare.upper()
    if by_text := _option_with_text(text, options):
        return by_text
    return bare if several and re.fullmatch(f"[{offered}]+", bare) else None


def _opening(text: str, options: Sequence[str], several: bool) -> str | None:
    line = text.partition("\n")[0]
    if whole := _whole(line, options, several):
        return whole
    if not (found := _LETTER_LIST.match(line)):
        return None
    letters = "".join(re.findall(r"(?<![A-Za-z])[A-Za-z](?![A-Za-z])", found[1])).upper()
    rest = line[found.end() :]
    if named := _option_with_text(rest.lstrip(" .:)-"), options):
        return letters if named == letters else None
    if _HEDGE.match(rest):
        return None
    if found[1][-1] in ")]}":
        return letters if not re.match(r"\s*(?:is|are) (?:not|wrong|incorrect)", rest) else None
    # "A fungus" and "B. cinerea" only look like letters.
    return letters if _CLOSES_THE_CHOICE.match(rest) and not _ABBREVIATED_GENUS.match(rest) else None


def _option_with_text(text: str, options: Sequence[str]) -> str | None:
    def plain(words: str) -> str:
        return " ".join(words.casefold().split()).strip(" .\"'")

    same = [letter for letter, option in zip(LETTERS, options, strict=False) if plain(option) == plain(text)]
    return same[0] if len(same) == 1 else None
