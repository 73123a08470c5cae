"""The structure of a statement around a value: its label, its clause, and whether it is denied."""

import re

from cabbage_infra.replies.vocabulary import (
    BECAUSE,
    NEGATION,
    OR,
    SECOND_THOUGHT,
    SUPPOSING,
    THEREFORE,
    pattern,
)

_BREAK = rf"[,;\u2014]| - |{THEREFORE}|{BECAUSE}|(?i:\b(?:but|mais|pero|mas|aber|sondern)\b)|而是|但"
# A colon ends a clause only where more words follow, so "Ruled out: B" is one.
_CLAUSE_START = pattern(rf"{_BREAK}|:(?=.*\w)")
_CLAUSE_END = pattern(rf"{_BREAK}|[:()\[\]]|(?i:\b(?:and|with)\b)")
_NEGATION = pattern(NEGATION)
_ONLY_A_DENIAL = pattern(rf"\W*(?:{NEGATION}|(?i:no))(?: \w+)?\W*|\W*[❌✗✘].*")
_SUPPOSING = pattern(SUPPOSING)
_SECOND_THOUGHT = pattern(
    rf"(?:^|(?<=[.!?]))[^\w\n]{{0,4}}(?:(?i:hm+|oh|no|but)\W{{1,3}}){{0,2}}"
    rf"(?:{SECOND_THOUGHT}|(?i:that(?:'s| is| was) (?:wrong|incorrect|not right|a mistake)))",
    re.MULTILINE,
)
_ALTERNATIVE = pattern(rf"[\s,(]*{OR}")
# How far a statement reaches on either side of its value, which also bounds the work on a long line.
REACH = 160


def clause_before(text: str) -> str:
    """Return the clause with which the text ends."""
    return _CLAUSE_START.split(text[-REACH:])[-1]


def is_negative(text: str) -> bool:
    return bool(_NEGATION.search(text))


def denies_what_precedes(text: str) -> bool:
    """Say whether the words after a value deny it, as in "B is wrong" or "B: incorrect"."""
    clause = _CLAUSE_END.split(text[:REACH], maxsplit=1)[0]
    return is_negative(" ".join(clause.split()[:4])) or bool(_ONLY_A_DENIAL.fullmatch(text[:REACH]))


def is_aside(text: str) -> bool:
    """Say whether the words before a value only suppose it, or explain another statement."""
    return bool(_SUPPOSING.search(text[-REACH:]))


def offers_alternative(text: str) -> bool:
    return bool(_ALTERNATIVE.match(text))


def after_second_thought(text: str) -> str | None:
    """Return what follows the last "wait" or "actually" that opens a sentence, if there is one."""
    *earlier, last = _SECOND_THOUGHT.split(text)
    return last if earlier else None
