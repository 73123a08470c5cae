"""Options that speak of the others in words: "all of the above" and "the former", in any language."""

from collections.abc import Iterator, Sequence
from statistics import median

from cabbage_ingest.pointers.words import Word, known_scripts

_POINTING = ("all", "above", "place", "about")
_WITHOUT_CONTENT = (*_POINTING, "aforesaid", "filler")
_MOST_CONTENT_WORDS = 2  # "all of the methods described above" has two
_SHARED_SCRIPTS = ("LATIN", "CYRILLIC", "ARABIC", "DEVANAGARI")  # each serves many languages
_FEWEST_WORDS_OF_A_LANGUAGE = 4
_SHORTEST_TELLING_WORD = 3  # shorter ones mean something in most languages


def covers_the_others(words: Sequence[Word]) -> bool:
    """Return whether an option says "all", "none" or "those above", and next to nothing else."""
    if any(word.has("aforesaid") for word in words):
        return True
    for roles, content in _readings(words):
        if {"all", "above"} <= roles and content <= _MOST_CONTENT_WORDS:
            return True
        if {"all", "about"} <= roles and content <= 1:
            return True
        # "Above" alone is an answer, and "Ca" is calcium before it is Vietnamese without its accent.
        is_symbol = all(word.text.isascii() and len(word.text) < _SHORTEST_TELLING_WORD for word in words)
        if not content and not is_symbol and ("all" in roles or ("above" in roles and len(words) > 1)):
            return True
    return False


def names_by_rank(options: Sequence[Sequence[Word]]) -> bool:
    """Return whether an option says "the latter" or "answer two", and there are options for it to mean."""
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


def may_close_the_list(question: Sequence[Word], options: Sequence[Sequence[Word]]) -> bool:
    """Return whether the last option is in a language that we can't read, and could be about the others."""
    *others, last = options
    before = [word for words in others for word in words]
    scripts = _scripts(last)
    if scripts - known_scripts() or scripts - _scripts([*question, *before]) - {"LATIN"}:
        return True
    if len(question) < _FEWEST_WORDS_OF_A_LANGUAGE or not scripts or not scripts <= {*_SHARED_SCRIPTS}:
        return False
    # Options that answer one question tend to be alike in length, or to share words.
    is_longer = sum(bool(word.script) for word in last) > max(1, median(map(len, others)))
    is_unlike = {word.text.casefold() for word in last}.isdisjoint(word.text.casefold() for word in before)
    return is_longer and is_unlike and not any(map(_tells_a_language, (*question, *before, *last)))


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
