"""Reading which options a reply chose. Where it is unclear, nothing is read."""

import re
from collections.abc import Sequence

from cabbage_contracts.questions import LETTERS

_DECORATION = re.compile(r"[*`$]|\\(?:boxed|text|mathbf)")
_LETTER = r"(?:[(\[{]{1,3}[A-Za-z][)\]}]{1,3}|['\"]?[A-Z]['\"]?(?![\w'\u2019-]))"
_LETTER_LIST = re.compile(
    rf"(?i:options?\s+)?({_LETTER}(?:\s*(?:,\s*and|[,;&、]|and)\s*(?!I [a-z]){_LETTER})*)"
)
# A letter on its own, but not the words "A" and "I", nor a genus as in "B. cinerea".
_MENTION = re.compile(r"(?<![\w'\u2019°-])(?![AI] (?!is\b|or\b|and\b)[a-z])([A-Z])(?![\w'\u2019-]|\. ?[a-z])")
_ANNOUNCEMENT = re.compile(
    r"(?<!wrong )(?<!incorrect )(?<!other )\b(?:answers?|(?:correct|right|best|final) (?:options?|choices?))"
    r"\s*(?:(?:is|are|would be|must be)\b\s*:?|[:\uff1a=])\s*"
    r"|\bI (?:would |will )?(?:choose|pick|select|go with)\s+"
    r"|答案[是为]?[:\uff1a]?\s*",
    re.IGNORECASE,
)
_PRAISE = re.compile(rf"{_LETTER} is (?:the )?(?:correct|right|best)\b")
_LAST_WORD = re.compile(r"\([A-Z]\)\W*\Z")
_NEGATION = re.compile(r"\b(?:not?|never|unlikely|least|wrong|incorrect|except|out)\b|n't", re.IGNORECASE)
_END_OF_SENTENCE = re.compile(r"(?<=[a-z)])[.!?](?:\s|$)|(?<=^[A-Z])\.\s")
_CLOSES_THE_CHOICE = re.compile(r"\s*$|\s*[.,;:)!。(\u2013\u2014-]|\s+(?:because|since|as)\b")
_ABBREVIATED_GENUS = re.compile(r"\. ?[a-z]")
_DISMISSAL = re.compile(r"\W*[A-Z][.:)]?[\w ]{0,40} (?:is|are) (?:not|wrong|incorrect|unlikely)\b")
_HEDGE = re.compile(r"\b(?:or|possibly|perhaps|maybe|but)\b|/")


def chosen_letters(parts: Sequence[str], options: Sequence[str], several: bool) -> str | None:
    """`read_letters` for an answer in parts, each of which must be clear."""
    each = [read_letters(part, options, several) for part in parts]
    letters = "".join(sorted(set("".join(filter(None, each)))))
    return letters if each and all(each) and (several or len(letters) == 1) else None


def read_letters(text: str, options: Sequence[str], several: bool) -> str | None:
    """The chosen letters in alphabetical order, all of them among those offered."""
    letters = _find(_DECORATION.sub("", text).strip(), options, several)
    if letters is None or not set(letters) <= set(LETTERS[: len(options)]):
        return None
    return "".join(sorted(set(letters))) if several or len(set(letters)) == 1 else None


def _find(text: str, options: Sequence[str], several: bool) -> str | None:
    if whole := _whole(text, options, several):
        return whole
    if announcements := list(_ANNOUNCEMENT.finditer(text)):
        # The last statement overrides earlier ones, and its reasons may discuss other options.
        return _opening(text[announcements[-1].end() :], options, several, announced=True)
    *before, last_line = text.splitlines() or [""]
    ends_a_thought = before and re.search(r"[.!?]\s*\Z", "\n".join(before))
    if (
        ends_a_thought
        and (last := _whole(last_line, options, several))
        and not re.match(r"\W*[A-Z][.)] ", last_line)
    ):
        return last
    if opening := _opening(text, options, several, announced=False):
        return opening
    mentioned = _mentioned(text, options)
    is_stated = _PRAISE.search(text) or _LAST_WORD.search(text)
    return mentioned.pop() if len(mentioned) == 1 and is_stated and not _NEGATION.search(text) else None


def _whole(text: str, options: Sequence[str], several: bool) -> str | None:
    bare = text.strip(" \t.()[]{}'\"。")
    offered = LETTERS[: len(options)]
    if len(bare) == 1 and bare.upper() in offered:
        return bare.upper()
    if by_text := _option_with_text(text, options):
        return by_text
    return "".join(bare.split()) if several and re.fullmatch(rf"[{offered}\s]+", bare) else None


def _opening(text: str, options: Sequence[str], several: bool, announced: bool) -> str | None:
    line = text.partition("\n")[0]
    letters = _whole(text, options, several) or _whole(line, options, several) or _leading(line, options)
    if letters is None:
        return None
    others = _mentioned(text, options) - set(letters)
    if not announced and _DISMISSAL.match(line):
        return None
    if several or not announced:
        return None if others else letters
    sentence = _END_OF_SENTENCE.split(line)[0]
    return None if _mentioned(sentence, options) & others and _HEDGE.search(sentence) else letters


def _leading(line: str, options: Sequence[str]) -> str | None:
    if not (found := _LETTER_LIST.match(line)):
        return None
    letters = "".join(re.findall(r"(?<![A-Za-z])[A-Za-z](?![A-Za-z])", found[1])).upper()
    rest = line[found.end() :]
    if named := _option_with_text(rest.lstrip(" .:)-"), options):
        return letters if named == letters else None
    # "A fungus" and "B. cinerea" only look like letters.
    is_clear = found[1][-1] in ")]}" or (
        _CLOSES_THE_CHOICE.match(rest) and not _ABBREVIATED_GENUS.match(rest)
    )
    return letters if is_clear else None


def _mentioned(text: str, options: Sequence[str]) -> set[str]:
    """The offered letters that stand alone, other than inside an option such as "Vitamin A"."""
    for option in options:
        if len(option) > 2:
            text = text.replace(option, "~")
    return set(_MENTION.findall(text)) & set(LETTERS[: len(options)])


def _option_with_text(text: str, options: Sequence[str]) -> str | None:
    def plain(words: str) -> str:
        return " ".join(words.casefold().split()).strip(" .\"'")

    same = [letter for letter, option in zip(LETTERS, options, strict=False) if plain(option) == plain(text)]
    return same[0] if len(same) == 1 else None
