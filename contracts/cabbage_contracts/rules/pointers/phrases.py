"""Options that speak of the others in words: "all of the above" and "the former", in any language."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import chain
from statistics import median

from cabbage_contracts.rules.pointers.words import Word, known_scripts, respelled, roles_in, words_of

_POINTING = ("all", "above", "place", "about")
_WITHOUT_CONTENT = (*_POINTING, "aforesaid", "filler")
_EARLIER = ("above", "place", "before")
_MOST_CONTENT_WORDS = 2  # "all of the methods described above" has two
_SHARED_SCRIPTS = ("LATIN", "CYRILLIC", "ARABIC", "DEVANAGARI")  # each serves many languages
_FEWEST_WORDS_OF_A_LANGUAGE = 4
_SHORTEST_TELLING_WORD = 3  # shorter ones mean something in most languages
_CLAUSE_END = re.compile(r"[,;:(+\u2013\u2014\uff0c\uff1b]| - ")
_ABBREVIATION = re.compile(r"\W*(?:[NA]\.?O\.?T\.?A|[NT]\.?[DR]\.?A)\W*", re.IGNORECASE)
_THE_TWO = re.compile(
    r"\b(?:the|these|those|l[oa]s|[ldc]es|d?[oa]s|dei|del?le|de) (?:two|three|dos|deux|dois|duas|due|twee)"
    r"(?: [^\W\d]+)?\W*$|\bof each\W*$|^[这這]?[两兩][种種].{0,4}[混都均]",
    re.IGNORECASE,
)
_CONJUNCTIONS = frozenset(
    ("and", "or", "nor", "y", "e", "o", "ou", "et", "und", "oder", "en", "и", "или", "і", "और")  # noqa: RUF001
)
_USUAL_CLOSERS = ("noneoftheabove", "alloftheabove", "bothoftheabove", "noneofthese", "allofthese")
_NOT_IN_A_CLOSER = re.compile(f"[^{''.join(_USUAL_CLOSERS)}]")
_ALIKE = 0.85  # a slip or two in a dozen letters
_MOST_WORDS_OF_A_CLOSER, _MOST_LETTERS_OF_A_CLOSER = 6, 19


def covers_the_others(words: Sequence[Word]) -> bool:
    """Return whether an option says "all", "none" or "those above", and next to nothing else."""
    if "aforesaid" in (present := roles_in(words)):
        return True
    for roles, content in _readings(words) if present & {"all", "above"} else ():
        if {"all", "above"} <= roles and content <= _MOST_CONTENT_WORDS:
            return True
        if {"all", "about"} <= roles and content <= 1:
            return True
        # "Above" alone is an answer, and "Ca" is calcium before it is Vietnamese without its accent.
        is_symbol = all(word.text.isascii() and len(word.text) < _SHORTEST_TELLING_WORD for word in words)
        if not content and not is_symbol and ("all" in roles or ("above" in roles and len(words) > 1)):
            return True
    return False


def may_cover_the_others(option: str, words: Sequence[Word]) -> bool:
    """Return whether an option is like "both fertilisers", or a shortened or mistyped "none of the above"."""
    if _ABBREVIATION.fullmatch(option) or _THE_TWO.search(option):
        return True
    if not words or len(words) > _MOST_WORDS_OF_A_CLOSER:
        return False
    spelled = [word.text.casefold() for word in words]
    # "Both roots and leaves" names its own two things, and "medium and above" is a range.
    if not _CONJUNCTIONS.isdisjoint(spelled) or "&" in option:
        return False
    if words[0].has("pair") or (words[0].has("all") and spelled[1:2] in (["three"], ["four"])):
        return True
    unknown = [word for word in words if word.role_names.isdisjoint(_WITHOUT_CONTENT)]
    if len(words) > 1 and words[-1].has("pair") and len(unknown) <= 1:
        return True
    # A language that has no list may share this word with one that has, as Galician does.
    if len(words) > 2 and words[-1].has("above") and unknown in ([], [words[0]]) and words[0].script:
        return True
    if _is_like_a_closer("".join(spelled)):
        return True
    if len(unknown) != 1 or len(words) < 3:
        return False
    languages = {language for word in words for language, role in word.roles if role in _POINTING}
    mended = [respelled(word, languages, ("all", "above")) if word in unknown else word for word in words]
    return any({"all", "above"} <= roles and not content for roles, content in _readings(mended))


def _is_like_a_closer(letters: str) -> bool:
    # Comparing is slow, and pointless for a text far too long, or with a third of its letters in no closer.
    if len(letters) > _MOST_LETTERS_OF_A_CLOSER:
        return False
    foreign = len(_NOT_IN_A_CLOSER.findall(letters))
    return 3 * foreign <= len(letters) and bool(get_close_matches(letters, _USUAL_CLOSERS, 1, _ALIKE))


def builds_on_another(option: str) -> bool:
    """Return whether an option starts from an earlier one, as "Same, but split in two" and "As above" do."""
    if option.strip(" .").casefold() in ("ditto", "idem"):
        return True
    first, *rest = _CLAUSE_END.split(option, maxsplit=1)
    words = words_of(first)
    if roles_in(words).isdisjoint(("same", *_EARLIER)):
        return False  # the usual case, kept quick
    end = next((at for at, word in enumerate(words) if at and word.has("but")), len(words))
    opening, goes_on = words[:end], bool(rest) or end < len(words)
    if any(word.has("all") for word in opening):
        return False
    content = [word for word in opening if not word.has("filler", "same", "like", "option", *_EARLIER)]
    if any(word.has("same") for word in opening) and len(content) <= 1 and goes_on:
        return True
    # "Same dose split in two" doesn't say what it is the same as.
    if len(opening) > 3 and opening[0].has("same") and not any(word.has("like") for word in opening):
        return True
    # What follows "as above" needs no comma, unless it is a noun, as in "as previous years".
    for at, word in enumerate(opening):
        if word in content:
            break
        if (
            at
            and word.has(*_EARLIER)
            and all(each.has("filler", "option") for each in opening[at + 1 : at + 2])
        ):
            is_comparison = any(each.has("like", "same") for each in opening[:at])
            return is_comparison or (goes_on and not content and word.has("above"))
    return False


def names_by_rank(options: Sequence[Sequence[Word]]) -> bool:
    """Return whether an option says "the latter" or "answer two", and there are options for it to mean."""
    if roles_in(chain(*options)).isdisjoint(("place", "about")):
        return False  # the usual case, kept quick
    readings = [list(_readings(words)) for words in options]
    if sum(all(content for _, content in each) for each in readings) < 2:
        return False
    for words, each in zip(options, readings, strict=True):
        for roles, content in each:
            if "place" in roles and content <= (_MOST_CONTENT_WORDS if {"all", "above"} <= roles else 0):
                return True
            if "about" in roles and len(words) > 1 and not content and roles.isdisjoint(("all", "above")):
                return True
    return False


def may_close_the_list(question: str, options: Sequence[Sequence[Word]]) -> bool:
    """Return whether the last option is in a language that we can't read, and could be about the others."""
    *others, last = options
    before = [word for words in others for word in words]
    scripts = _scripts(last)
    if scripts - known_scripts():
        return True
    if (foreign := scripts - {"LATIN"}) and not foreign <= _scripts([*words_of(question), *before]):
        return True
    if not scripts or not scripts <= {*_SHARED_SCRIPTS}:
        return False
    # Options that answer one question tend to be alike in length, or to share words.
    if sum(bool(word.script) for word in last) <= max(1, median(map(len, others))):
        return False
    if not {word.text.casefold() for word in last}.isdisjoint(word.text.casefold() for word in before):
        return False
    asked = words_of(question)
    is_readable = any(map(_tells_a_language, (*asked, *before, *last)))
    return len(asked) >= _FEWEST_WORDS_OF_A_LANGUAGE and not is_readable


def _readings(words: Sequence[Word]) -> Iterator[tuple[set[str], int]]:
    """Yield, for each language in which a word points, the roles found and the count of other words."""
    languages = {language for word in words for language, role in word.roles if role in _POINTING}
    for language in languages:
        roles = {role for word in words for spoken, role in word.roles if spoken == language}
        yield roles, sum(not word.has(*_WITHOUT_CONTENT, language=language) for word in words)


def _scripts(words: Sequence[Word]) -> set[str]:
    """Return the scripts of real words. A lone Greek letter is a symbol."""
    return {word.script for word in words if word.script and len(word.text) > 1}


def _tells_a_language(word: Word) -> bool:
    if word.script == "CJK":
        return True
    return len(word.text) >= _SHORTEST_TELLING_WORD and word.has("common", "filler")
