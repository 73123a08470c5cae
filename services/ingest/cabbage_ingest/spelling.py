"""Which field or question type a name means, and which it only resembles."""

import re
from functools import lru_cache
from typing import get_args

from cabbage_contracts.questions import QuestionType

FIELDS = frozenset(
    {"id", "type", "question", "options", "answer", "accepted_answers", "images"}
    | {"category", "context", "location", "date", "metadata"}
)
TYPES: dict[str, QuestionType] = {name: name for name in get_args(QuestionType)}

_BY_SKELETON = {field.replace("_", ""): field for field in FIELDS}
# Only the fields whose loss would change a score.
_OTHER_NAMES = {
    "question": re.compile(r"questions?(text)?|prompt|query|q"),
    "answer": re.compile(r"(correct|right|reference|gold)?answers?(key|text)?|correct|key|label|target"),
    "options": re.compile(r"(answer)?(opt|option|choice|alternative|distractor)s?(list|[a-z]|\d+)?|[a-d]"),
    "images": re.compile(r"(image|img|photo|picture|pic)s?((file)?(path|name)?s?|urls?|list|\d+)"),
    "accepted_answers": re.compile(r"(accept(ed|able)|alt(ernat(e|ive))?)answers?|accepted"),
}
_TYPE_ENDINGS = re.compile(r"(answer|form|text|question)s?$")


def _skeleton(name: str) -> str:
    return re.sub(r"[\s_\-\0\u200b\ufeff]", "", name).casefold()


def _one_slip_apart(typed: str, word: str) -> bool:
    """At most one letter added, dropped, changed, or swapped with the next."""
    start = next((i for i, (a, b) in enumerate(zip(typed, word, strict=False)) if a != b), None)
    if start is None:
        return abs(len(typed) - len(word)) <= 1
    a, b = typed[start:], word[start:]
    return a[1:] in (b, b[1:]) or a == b[1:] or (a[:2] == b[:2][::-1] and a[2:] == b[2:])


@lru_cache(maxsize=256)
def field_named(key: str) -> str | None:
    """The field that a key names, whatever its case and spacing."""
    return _BY_SKELETON.get(_skeleton(key))


@lru_cache(maxsize=256)
def field_resembled(key: str) -> str | None:
    """The field that an unknown key was probably meant to be."""
    skeleton = _skeleton(key)
    for field, other_names in _OTHER_NAMES.items():
        word = _skeleton(field)
        if other_names.fullmatch(skeleton) or any(
            _one_slip_apart(skeleton, w) for w in (word, word.rstrip("s"))
        ):
            return field
    return None


@lru_cache(maxsize=256)
def type_resembled(value: str) -> QuestionType | None:
    """The type that a value was probably meant to be, where it isn't one."""
    skeleton = _TYPE_ENDINGS.sub("", _skeleton(value))
    if skeleton == "shoot":  # one slip from "short", but in agriculture a likely category
        return None
    if skeleton == "procedural":
        return "procedure"
    return next((name for name in TYPES.values() if _one_slip_apart(skeleton, name)), None)
