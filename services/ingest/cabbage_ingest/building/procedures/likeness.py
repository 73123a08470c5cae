"""Whether two steps say the same."""

import re
import unicodedata
from difflib import SequenceMatcher
from functools import lru_cache

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\d+(?:[.,]\d+)*|[^\W\d_\u3040-\u30ff\u3400-\u9fff]+")
_FILLERS = frozenset(["a", "an", "the", "your", "its", "their", "some", "any", "all", "please"])
_NEAR = 0.8


@lru_cache(maxsize=1024)
def words_of(text: str) -> tuple[str, ...]:
    """What is left without case, punctuation, articles and plurals."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    meaningful = [word for word in words if word not in _FILLERS] or words
    return tuple(word.removesuffix("s") if len(word) > 3 else word for word in meaningful)


def reveals(text: str, step: str) -> bool:
    """Whether a text holds all of a step's words, in their order."""
    remaining = iter(words_of(text))
    return all(word in remaining for word in words_of(step))


def is_near_copy(text: str, step: str) -> bool:
    ours, theirs = words_of(text), words_of(step)
    if sorted(ours) == sorted(theirs) or SequenceMatcher(None, ours, theirs, autojunk=False).ratio() >= _NEAR:
        return True
    return reveals(text, step) or reveals(step, text)
