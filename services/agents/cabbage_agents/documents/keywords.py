"""Turning any text into FTS5 terms. Nothing in a query is ever taken for an operator."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

# Thai, kana, Chinese and Korean: FTS5 would take a whole phrase, or a word with its endings, for one token.
_UNSPACED = "\u0e01-\u0e30\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003134f"
_CHARACTER = re.compile(f"[{_UNSPACED}]")
_CHUNK = re.compile(rf"[{_UNSPACED}]+|[^\s{_UNSPACED}]+")
_TOKEN = re.compile(r"[^\W_]+")
_POSSESSIVE = re.compile(r"(?<=\w)['\u2019]s\b")
_MAX_TERMS = 200
_COMMON = frozenset(
    _TOKEN.findall(
        """a about am an and any are as at be been but by can could did do does for from had has have how i if
        in into is it its me my of on or our should so than that the their them then there these they this
        those to was we were what when where which who why will with would you your"""
    )
)


@dataclass(frozen=True)
class Terms:
    """A term of several tokens is a phrase."""

    words: tuple[str, ...]
    pairs: tuple[str, ...]  # of neighbouring words


def searchable(text: str) -> str:
    """Text as the keyword table holds it. Stored indexes depend on this never changing."""
    return text if text.isascii() else _CHARACTER.sub(r" \g<0> ", _normal(text))


def terms_of(query: str) -> Terms:
    tokens: list[str] = []
    phrases: list[str] = []
    for chunk in _CHUNK.findall(_POSSESSIVE.sub("", _normal(query))):
        if _CHARACTER.match(chunk):
            tokens += chunk
            phrases += map(" ".join, pairwise(chunk))
        else:
            tokens += (parts := _TOKEN.findall(chunk))
            # 2,4-D is a term of its own.
            phrases += [" ".join(parts)] * (len(parts) > 1)
    telling = set(filter(_tells, tokens)) or set(tokens)
    return Terms(
        _distinct([*(token for token in tokens if token in telling), *phrases]),
        _distinct(" ".join(pair) for pair in pairwise(tokens) if telling.issuperset(pair)),
    )


def any_of(terms: Iterable[str]) -> str:
    return " OR ".join(f'"{term}"' for term in terms)


def _normal(text: str) -> str:
    # NFKC would spell these out, and so join them to the name before.
    return unicodedata.normalize("NFKC", re.sub("[™℠]", " ", text))


def _tells(token: str) -> bool:
    """Capitals mark a name, as in WHO or Group A."""
    return token.lower() not in _COMMON or (token.isupper() and token not in ("I", "AND", "OR"))


def _distinct(terms: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(term.lower() for term in terms))[:_MAX_TERMS]
