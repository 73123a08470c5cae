"""What shows a row's type: its `type` or `question_type`, and the length of its answer."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from cabbage_contracts.rules.question_types import QUESTION_TYPES
from cabbage_contracts.values.metrics import FIRST_TYPES
from cabbage_ingest.questions.columns import bare, one_slip_apart
from cabbage_ingest.questions.fields import Fields
from cabbage_ingest.questions.scales import is_scale
from cabbage_ingest.readers.cells import BadRowError, quoted, text_of

# No type of its own: such a row becomes a `choice` of True and False.
TRUE_FALSE = "true-false"

_ENDING = re.compile(r"(answer|form|text|question|response|题)s?$")
_OTHER_WORDS = {
    "choice": r"(multi(ple)?|single)(choice|select)|mcq?s?|单选|多选|选择|opcionmultiple|multiplaescolha|qcm",
    TRUE_FALSE: r"true(or)?false|tf|yes(or)?no|bool(ean)?|判断|verdaderoo?falso|vrai(ou)?faux",
    "long": r"essay",
}
_REAL_WORDS = ("shoot", "lung")  # one slip from a type, but likely categories in agriculture

SHORT_WORDS = 6
SENTENCE_WORDS = 2 * SHORT_WORDS

# Scripts written without spaces, and about how many characters make a word in each.
_UNSPACED = (
    (re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f]"), 2),  # Chinese, Japanese
    (re.compile(r"[\u0e00-\u109f\u1780-\u17ff]"), 5),  # Thai, Lao, Tibetan, Burmese, Khmer
)


class Declared(NamedTuple):
    kind: str | None  # the name of a type, or TRUE_FALSE
    categories: dict[str, str]  # by field: the values that name no type
    remarks: list[str]


def has_options(kind: str | None) -> bool:
    """Whether `kind` names a type that is asked with options."""
    return kind is not None and kind != TRUE_FALSE and QUESTION_TYPES[kind].has_options


def allows_options(kind: str | None) -> bool:
    """Whether a row that declares `kind` may turn out to have options."""
    return kind in (None, TRUE_FALSE) or has_options(kind)


def declared_in(fields: Fields, *, scales: bool = True) -> Declared:
    """Without `scales`, the words class, ordinal and number are categories."""
    named = hinted = None
    categories, remarks = {}, []
    for field in ("type", "question_type"):
        value = fields.values.get(field)
        if field == "question_type" and isinstance(value, list):
            value = ", ".join(text_of(item, field) for item in value)
        if not (label := text_of(value, field)):
            continue
        # Benchmarks fill `question_type` with words of their own, which no installed package may capture.
        may_be_added = field == "type" and label not in FIRST_TYPES
        types = tuple(QUESTION_TYPES.names() if may_be_added else FIRST_TYPES)
        if not scales or (fields.values.get("options") and _type_named(label, types) == "number"):
            types = tuple(name for name in types if not is_scale(name))
        if kind := _type_named(label, types):
            named = named or kind
            if kind != label:
                remarks.append(f"a `{field}` that is another spelling of `{kind}` is read as `{kind}`")
            continue
        # In a column of categories, these names are categories too.
        types = tuple(n for n in types if not (is_scale(n) or QUESTION_TYPES[n].is_of_a_benchmark))
        if field == "type" and not (fields.sources or fields.unknown):
            _check_is_no_slip(label, types)
        hinted = hinted or _type_hinted(label)
        categories[field] = label
        remarks.append(
            f"a `{field}` other than {', '.join(types)} is read as a category "
            "(as metadata, if the row has one)"
        )
    return Declared(named or hinted, categories, remarks)


def count_words(text: str) -> float:
    words = 0.0
    if not text.isascii():
        for script, characters_per_word in _UNSPACED:
            text, characters = script.subn(" ", text)
            words += characters / characters_per_word
    return words + len(text.split())


def is_a_sentence(answer: str) -> bool:
    """Whether an answer has too many words for any reply to match it exactly. Numbers don't count."""
    if len(answer) <= SENTENCE_WORDS:
        return False
    return (
        count_words(" ".join(word for word in answer.split() if any(map(str.isalpha, word)))) > SENTENCE_WORDS
    )


@lru_cache(maxsize=64)
def _type_named(label: str, types: tuple[str, ...]) -> str | None:
    if label in types:
        return label
    by_word = {"procedural": "procedure", **{bare(name): name for name in types}}
    return by_word.get(bare(label)) or by_word.get(_stem(label))


@lru_cache(maxsize=64)
def _type_hinted(label: str) -> str | None:
    return next((kind for kind, words in _OTHER_WORDS.items() if re.fullmatch(words, _stem(label))), None)


def _check_is_no_slip(label: str, types: Sequence[str]) -> None:
    word = _stem(label)
    for name in types:
        if word not in _REAL_WORDS and one_slip_apart(word, bare(name)):
            raise BadRowError(
                f"{quoted(label)} is not a type; write `{name}`, "
                "or add --map category=type if it is a category"
            )


def _stem(label: str) -> str:
    """Return a label without its ending, so that "Short answer" gives "short"."""
    return _ENDING.sub("", bare(label))
