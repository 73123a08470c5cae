"""Every way in which an answer key could name a row's options."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Literal

from cabbage_contracts.questions import LETTERS
from cabbage_ingest.choices import PREFIX, Options, label_of, truth_of

Keys = Literal["text", "letter", "from-0", "from-1"]
Readings = dict[Keys, frozenset[int]]  # the places of the right options, under each reading that fits

_WORD = r"(?:options?|opt|op|choices?|answers?|alternativ[ae]|opci[oó]n|op[cç][aã]o|letter|letra|选项|答案)"
_LEAD = re.compile(rf"(?:the )?(?:correct )?{_WORD}(?: is)?[\s_:]*", re.IGNORECASE)
_MARK = re.compile(r"[(\[]?([A-Za-z]+|[0-9]{1,2})(?:\.0)?[)\]]?[.:。]?")
_BETWEEN_MARKS = re.compile(r"(?:[\s,;|/&+、和]|\b(?:and|und|et)\b)+", re.IGNORECASE)
_BETWEEN_TEXTS = tuple(map(re.compile, (r"[\r\n]+", r"\|", r"[;\uff1b]", r"[,\uff0c、]", r",? and |,| & ")))
_DECIMAL = re.compile(r"-?[0-9]{1,20}(\.[0-9]{1,20})?")
_MAX_MARKS_LENGTH = 200


def readings_of(answers: Sequence[str], options: Options) -> Readings:
    """Only readings that fit every answer of a list, though texts and letters may be mixed in it."""
    if len(answers) == 1:
        return _readings(answers[0], options)
    each = [_readings(answer, options) for answer in answers]
    found: Readings = {
        way: frozenset().union(*(one[way] for one in each))
        for way in each[0]
        if all(way in one for one in each)
    }
    mixed = [one.get("text") or one.get("letter") or frozenset() for one in each]
    return found or ({"text": frozenset().union(*mixed)} if all(mixed) else {})


def with_text(text: str, options: Sequence[str]) -> list[int]:
    """The places of the options that have this text: exactly, or else in another case or spacing."""
    if text in options:
        return [options.index(text)]
    folded = _folded(text)
    return [place for place, option in enumerate(options) if _folded(option) == folded]


def marks_in(answer: str) -> Sequence[str]:
    """The letters or the numbers that an answer consists of; none if it has anything else."""
    return _marks_in(answer) if len(answer) <= _MAX_MARKS_LENGTH else ()


def label_words(answer: str) -> list[str]:
    """Split a key into the words that may be labels, in any script and without their punctuation."""
    if len(answer) > _MAX_MARKS_LENGTH:
        return []
    parts = _BETWEEN_MARKS.split(_LEAD.sub("", unicodedata.normalize("NFKC", answer)))
    return [word for part in parts if (word := part.removesuffix(".0").strip("()[]【】.:。*"))]


@lru_cache(maxsize=256)
def _marks_in(answer: str) -> Sequence[str]:
    marks: list[str] = []
    for part in _BETWEEN_MARKS.split(_LEAD.sub("", unicodedata.normalize("NFKC", answer))):
        if part:
            if not (mark := _MARK.fullmatch(part)):
                return []
            word = mark[1]
            # "ACD" is three keys, but "Cd" is cadmium, and "BADC" an order that a set would lose.
            if word.isalpha() and not (
                (word.isupper() or word.islower()) and list(word) == sorted(set(word))
            ):
                return []
            marks += [str(int(word))] if word.isdigit() else list(word.upper())
    return marks if len({mark.isdigit() for mark in marks}) == 1 else []


def letters_of(options: Options) -> Sequence[str]:
    return options.labels if options.labels and options.labels[0].isalpha() else LETTERS[: len(options.texts)]


def numbers_start_at(options: Options) -> int | None:
    """Where the file numbers its options, the number of the first."""
    return None if not (options.labels and options.labels[0].isdigit()) else int(options.labels[0] != "0")


def _readings(answer: str, options: Options) -> Readings:
    found: Readings = {}
    marks = marks_in(answer)
    if (place := _by_text(answer, options)) is not None:
        found["text"] = frozenset({place})
    elif places := _by_joined_texts(answer, options):
        found["text"] = places
    if not marks:
        return found
    ways: dict[Keys, Sequence[str]]
    if marks[0].isalpha():
        ways = {"letter": letters_of(options)}
    elif _LEAD.match(answer):  # "Option 2" is a name, like "Option B"
        ways = {"letter": _numbers(options, 0 if numbers_start_at(options) == 0 else 1)}
    else:
        ways = {"from-0": _numbers(options, 0), "from-1": _numbers(options, 1)}
    for way, labels in ways.items():
        if all(mark in labels for mark in marks):
            found[way] = frozenset(map(labels.index, marks))
    return found


def _numbers(options: Options, first: int) -> Sequence[str]:
    if numbers_start_at(options) == first:
        return options.labels
    return [str(first + place) for place in range(len(options.texts))]


def _by_text(answer: str, options: Options) -> int | None:
    texts = options.texts
    places = with_text(answer, texts) or _with_value(answer, texts)
    if not places and (prefix := PREFIX.match(rest := _LEAD.sub("", answer, 1))):
        label = label_of(prefix[1])
        series = (letters_of(options), _numbers(options, 0), _numbers(options, 1))
        named = {labels.index(label) for labels in series if label in labels}
        places = [place for place in with_text(rest[prefix.end() :], texts) if place in named]
    return places[0] if len(places) == 1 else None


def _with_value(answer: str, texts: list[str]) -> list[int]:
    """The options that say the same as the answer: 2.0 for 2, True for yes, a text without its full stop."""
    if len(texts) <= 3 and (truth := truth_of(answer)) is not None:
        truths = [truth_of(text, digits=False) for text in texts]
        if True in truths and False in truths:
            return [place for place, other in enumerate(truths) if other is truth]
    if _DECIMAL.fullmatch(answer):
        return [
            i for i, text in enumerate(texts) if _DECIMAL.fullmatch(text) and Decimal(text) == Decimal(answer)
        ]
    if len(answer) > 3:
        return with_text(answer.rstrip(".。"), [text.rstrip(".。") for text in texts])
    return []


def _by_joined_texts(answer: str, options: Options) -> frozenset[int] | None:
    for separator in () if answer.isalnum() else _BETWEEN_TEXTS:
        parts = [part.strip() for part in separator.split(answer) if part.strip()]
        if 1 < len(parts) <= len(options.texts):
            places = {place for part in parts if (place := _by_text(part, options)) is not None}
            if len(places) == len(parts):
                return frozenset(places)
    return None


def _folded(text: str) -> str:
    return "".join(unicodedata.normalize("NFC", text).casefold().split())
