"""Splits text of any script into words, and says what each word can do in an option."""
# ruff: noqa: RUF001

import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, cached_property, lru_cache
from itertools import groupby
from operator import attrgetter
from pathlib import Path

ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")
_UNSPACED = ("CJK", "THAI")
_LETTERS_IN_AN_UNSPACED_WORD = 3
_ALIKE = 0.75  # one slip in four letters
# Accents of Latin, Greek and Cyrillic, and Arabic's vowel marks. Indic vowel signs are letters, and stay.
_ACCENT = re.compile("[\u0300-\u036f\u064b-\u065f]")
_UNDOTTED = str.maketrans("ıłđøɗё", "ildodе")
_CIRCLED = re.compile("[\u2160-\u217f\u2460-\u24ff\u2776-\u2793]")
# One token each: a number such as 1.2, 1:2 or 1-2, a formula such as C3, a unit, an elided word such as d',
# and the initial of a genus, as in B. cinerea.
_COMPOUND = re.compile(
    r"(\d+(?:[.:/~–-]\d+)+|(?<![A-Za-z])[A-Za-z]*\d[A-Za-z\d]*|[°º] ?[CF]"
    r"|(?<![^\W\d])(?:[A-Z](?:\. ?(?=[a-z]{4})|-(?=[A-Za-z]{2}))|[cdCD]['’](?=\w)))"
)
# Most text has nothing that needs that care.
_PLAIN_WORDS = re.compile(r"(?:[A-Za-z\d ,?]++|(?<=[a-z])[.:;!-])*+", re.ASCII)
_PLAIN_WORD = re.compile(r"[A-Za-z\d]+")
_ASCII_LETTERS = re.compile("[A-Za-z]+")
_ROLE_NAMES = attrgetter("role_names")


@dataclass(frozen=True)
class Word:
    text: str
    script: str  # empty for a number or a symbol
    roles: frozenset[tuple[str, str]]  # each as a language and a key of words.toml

    def has(self, *roles: str, language: str | None = None) -> bool:
        """Return whether it has one of those roles, in that language or else in any."""
        if self.role_names.isdisjoint(roles):
            return False
        return language is None or any((language, role) in self.roles for role in roles)

    @cached_property
    def role_names(self) -> frozenset[str]:
        return frozenset(role for _, role in self.roles)

    @cached_property
    def is_prose(self) -> bool:
        """Whether it is an ordinary Latin word, and so no letter or number that could label an option."""
        text = self.text
        return self.script == "LATIN" and len(text) > 1 and not text.isupper() and text.lower() not in ROMAN


def words_of(text: str) -> list[Word]:
    """Return the words of a text. One ends where the script changes, as in `AB都对`."""
    if _PLAIN_WORDS.fullmatch(text):
        return list(map(_plain_word, _PLAIN_WORD.findall(text)))
    text = unicodedata.normalize("NFKC", _CIRCLED.sub(r" \g<0> ", text))
    words: list[Word] = []
    for place, part in enumerate(_COMPOUND.split(text)):
        if place % 2:
            words.append(Word(part, "", _word(part.rstrip("'’"), "").roles))
            continue
        for script, run in groupby(part, key=_script):
            if script in _UNSPACED:
                words += (_word(piece, script) for piece in _unspaced_words().findall("".join(run)))
            elif script:
                words.append(_word("".join(run), script))
    return words


def roles_in(words: Iterable[Word]) -> frozenset[str]:
    return frozenset().union(*map(_ROLE_NAMES, words))


def may_have(text: str, *roles: str) -> bool:
    """Return False if no word of a text can have one of those roles, however the text is split."""
    if not text.isascii():
        return True
    return not roles_in(map(_plain_word, _ASCII_LETTERS.findall(text))).isdisjoint(roles)


def respelled(word: Word, languages: Collection[str], roles: tuple[str, ...]) -> Word:
    """Return the word with one of those roles that a word may be a slip for, or else the word itself."""
    listed = [each for language in sorted(languages) for each in _listed(language, roles)]
    nearest = get_close_matches(word.text.casefold(), listed, 1, _ALIKE)
    return _word(nearest[0], word.script) if nearest else word


@cache
def _listed(language: str, roles: tuple[str, ...]) -> list[str]:
    wanted = {(language, role) for role in roles}
    return [word.rstrip("*") for word, known in _vocabulary().items() if known & wanted]


@cache
def known_scripts() -> frozenset[str]:
    """Return the scripts of the languages that words.toml has."""
    return frozenset(_script(word[0]) for word in _vocabulary())


@lru_cache(maxsize=4096)
def _script(character: str) -> str:
    if unicodedata.category(character)[0] not in "LM":
        return ""
    name = re.split("[ -]", unicodedata.name(character, "UNNAMED"))[0]
    # Japanese writes one word in both, and an accent that stands alone is nearly always on a Latin letter.
    return {"HIRAGANA": "CJK", "COMBINING": "LATIN"}.get(name, name)


@cache
def _unspaced_words() -> re.Pattern[str]:
    """Return the pattern of a word in a script without spaces. Unknown words are cut by length."""
    listed = (word for word in _vocabulary() if _script(word[0]) in _UNSPACED)
    known = "|".join(sorted(listed, key=len, reverse=True))
    return re.compile(f"{known}|(?:(?!{known}).){{1,{_LETTERS_IN_AN_UNSPACED_WORD}}}")


@lru_cache(maxsize=16384)
def _plain_word(text: str) -> Word:
    return _word(text, "LATIN" if text.isalpha() else "")


@lru_cache(maxsize=16384)
def _word(text: str, script: str) -> Word:
    vocabulary, folded = _vocabulary(), text.casefold().replace("i\u0307", "i")
    spellings = (folded, *(f"{folded[:end]}*" for end in range(1, min(len(folded), 20) + 1)))
    return Word(text, script, frozenset(role for each in spellings for role in vocabulary.get(each, ())))


@cache
def _vocabulary() -> dict[str, set[tuple[str, str]]]:
    vocabulary = defaultdict(set)
    languages = tomllib.loads(Path(__file__).with_name("words.toml").read_text(encoding="utf-8"))
    for language, roles in languages.items():
        for role, listed in roles.items():
            for word in unicodedata.normalize("NFKC", listed).casefold().split():
                bare = _ACCENT.sub("", unicodedata.normalize("NFD", word)).translate(_UNDOTTED)
                for spelling in (word, unicodedata.normalize("NFC", bare)):
                    vocabulary[spelling].add((language, role))
    return dict(vocabulary)
