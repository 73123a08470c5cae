"""What an option's words show: that its first letter or number is no label, or that it can't stand alone."""

import re
from collections.abc import Sequence

from cabbage_contracts.questions import LETTERS
from cabbage_ingest.pointers.phrases import covers_the_others
from cabbage_ingest.pointers.words import words_of

_EPITHET = (
    r"[A-Z]\. ?(?:[a-z-]{2,}(?:a|ae|i|um|us|is|[ae]ns|oides|ale|ense|are|ile|color|[aei]x|ceps|on)"
    r"|niger|mays)"
)
_SPECIES = re.compile(rf"{_EPITHET}(?: \(?[A-Z].*)?")
_SURELY_SPECIES = re.compile(r"[A-Z]\. ?[a-z-]{3,} (?:L\.|\([A-Z][\w. &]*\) [A-Z]|(?:var|f|pv|subsp|ssp)\. )")
_GERMAN_DAY = re.compile(
    r"\d\d?\. ?(?:Januar|Februar|März|April|Mai|Ju[nl]i|August|September|Oktober|November|Dezember)\b.*"
)
_LETTER = r"\(?[A-H]\)?"
_ENGLISH_QUANTIFIER = re.compile(r"\b(?:all|none|both|neither|any|either)\b", re.IGNORECASE)
_POINTS_AT_OTHERS = re.compile(
    r"\b(?:all|none|both|neither|any|either)(?: \w+)?(?: of)? (?:the )?"
    r"(?:above(?![- ](?:the )?(?:ground|soil|\d))|foregoing|(?:options|answers|choices)\b)"
    r"|^\W*(?:all|none|both|neither|any|either)(?: \w+)? of (?:these|them|the (?:others|previous|listed))"
    r"(?:\W*$| (?:is|are)\b)"
    r"|^\W*(?:all|both|neither)(?: (?:are|is) \w+)?\W*$|^\W*none (?:are|is) (?:correct|right|true)"
    rf"|^\W*(?:(?:both|only|either|neither|options?|answers?) )?{_LETTER}"
    rf"(?:\s*(?:[,&+、和]|,? (?:and|or|nor) )\s*{_LETTER})+(?: only| are \w+)?\W*$"
    r"|\b(?:tod[ao]s|nenhuma?|ningun[ao]|amb[ao]s)\b.*\b(?:anteriores|acima|alternativas)\b"
    r"|^(?:以上|上述)",
    re.IGNORECASE,
)


def surely_species(texts: Sequence[str]) -> bool:
    """Whether one has an author or a rank, as "A. fatua L." does."""
    return any(map(_SURELY_SPECIES.match, texts))


def like_species(texts: Sequence[str]) -> bool:
    if texts[0][1:2] != ".":
        return False
    named = [text for text in texts if not _POINTS_AT_OTHERS.search(text[2:].strip())]
    return bool(named) and (all(map(_SPECIES.fullmatch, named)) or surely_species(texts))


def may_carry_their_letters(texts: Sequence[str]) -> bool:
    """Whether options start with A., B. and so on in turn, as those that are kept as species do."""
    return all(text.startswith(f"{letter}.") for letter, text in zip(LETTERS, texts, strict=False))


def like_days(texts: Sequence[str]) -> bool:
    return all(map(_GERMAN_DAY.fullmatch, texts))


def points_at_others(text: str) -> bool:
    """As "All of the above" and "A and C" do."""
    if _POINTS_AT_OTHERS.search(text):
        return True
    # The shuffle's test errs toward yes, which here would refuse an answer such as "None".
    return not _ENGLISH_QUANTIFIER.search(text) and covers_the_others(words_of(text))
