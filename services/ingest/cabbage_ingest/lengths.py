"""Whether a file's untyped answers are short (matched exactly) or long (judged)."""

import re
from collections.abc import Iterable

from cabbage_contracts.questions import QuestionType

SHORT_WORDS = 6

# Scripts written without spaces, and about how many characters make a word in each.
_UNSPACED = (
    (re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f]"), 2),  # Chinese, Japanese
    (re.compile(r"[\u0e00-\u109f\u1780-\u17ff]"), 5),  # Thai, Lao, Tibetan, Burmese, Khmer
)


def words_in(text: str) -> float:
    words = 0.0
    if not text.isascii():
        for script, characters_per_word in _UNSPACED:
            text, characters = script.subn(" ", text)
            words += characters / characters_per_word
    return words + len(text.split())


def type_by_length(answers: Iterable[str]) -> tuple[QuestionType, str]:
    """The type for all of these answers, and a sentence that explains it."""
    total = wordy = 0
    for answer in answers:
        total += 1
        wordy += words_in(answer) > SHORT_WORDS
    # Less than half is enough: a judge can score a short answer, but no sentence is matched exactly.
    chosen: QuestionType = "long" if wordy * 3 > total else "short"
    scoring = "scored by a judge" if chosen == "long" else "scored by exact match"
    return chosen, (
        f"rows without a type or options are read as `{chosen}` ({scoring}), since {wordy} of {total} "
        f"had an answer of more than {SHORT_WORDS} words; --type overrides this"
    )
