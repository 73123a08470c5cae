"""A short answer without what does not change its meaning."""

import re
import string
import unicodedata

from cabbage_contracts.protocols import Protocol

# Only before another word, so that "vitamin A" keeps its letter.
_ARTICLE = re.compile(r"\b(?:a|an|the) (?=\S)")
_ANNOUNCEMENT = re.compile(r"^the answer is\b ?")
# Stripping these would make 6.5 equal 65, -2 equal 2, and <5 equal >5.
_PART_OF_A_NUMBER = re.compile(r"((?<=\d)[./:^-](?=\d)|(?<![\w.])[.-](?=\d)|[<>]=?(?=[\d.-]))")
_DASHES = str.maketrans("\u2010\u2011\u2012\u2013\u2014\u2212", "------")
_NUMBER_SPELLINGS = (
    (re.compile(r"(?<=\d),(?=\d)(?!\d{3}\b)"), "."),
    (re.compile(r"(?<=\d) ?- ?(?=\d)"), "-"),
    (re.compile(r"(?<=[<>=]) (?=[\d.-])"), ""),
)
_EXPONENT = re.compile(r"(?<=[0-9])(?=[⁰¹²³⁴-⁹])")


def normalise(text: str, protocol: Protocol) -> str:
    text = " ".join(unicodedata.normalize("NFKC", _EXPONENT.sub("^", text)).casefold().split())
    if protocol == "reference":
        return _ANNOUNCEMENT.sub("", " ".join(_without_punctuation(text).split()))
    text = text.translate(_DASHES)
    for spelling, usual in _NUMBER_SPELLINGS:
        text = spelling.sub(usual, text)
    parts = _PART_OF_A_NUMBER.split(text)
    parts[::2] = map(_without_punctuation, parts[::2])
    return _ARTICLE.sub("", " ".join("".join(parts).split()))


def _without_punctuation(text: str) -> str:
    return "".join(c for c in text if c not in string.punctuation and unicodedata.category(c)[0] != "P")
