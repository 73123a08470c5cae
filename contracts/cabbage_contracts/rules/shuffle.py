"""The order in which options are shown. It depends on neither the model nor the key."""

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from cabbage_contracts.rules.pointers.labels import (
    is_one_sentence,
    lists_its_options,
    loose_labels,
    names_an_option,
    names_by_label,
)
from cabbage_contracts.rules.pointers.phrases import (
    builds_on_another,
    covers_the_others,
    may_close_the_list,
    may_cover_the_others,
    names_by_rank,
)
from cabbage_contracts.rules.pointers.words import words_of
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.questions import LETTERS, Question

_TELLING_CHARACTERS = 300  # of a question, to know its language by
# A closing option that matches stays last while the others move. Any other pointer keeps the stored order.
# Answers are kept by their prompt, so a change to what these patterns match makes users pay again.
_OTHERS = r"above|previous|preceding|foregoing|others|options|answers|choices|listed|mentioned"
_COVERS_THE_OTHERS = re.compile(
    rf"\b(all|none|both|neither|any|either)\b.*\b({_OTHERS})\b"
    r"|\b(all|none|both|neither|any|either)( one| two| three)?( of)? (these|them)\b"
    r"|^\W*(all|none|both|neither)( (are|is) \w+)?\W*$"
    r"|\b(todas|todos|nenhuma|nenhum|ninguna|ninguno|ambas|ambos)\b.*\b(anteriores|acima|alternativas)\b"
    r"|以上|上述",
    re.IGNORECASE,
)
_LABEL = r"(?<![A-Za-z0-9'])\(?[a-j]\)?(?![A-Za-z0-9'])"
_JOINED = r"\s*(?:[,&+/、和与]|,?\s*\b(?:and|or|nor|but not|e|y)\b)\s*"
# A false match costs only the shuffle, while a miss would change what the key means.
_NAMES_A_POSITION = re.compile(
    rf"{_LABEL}{_JOINED}{_LABEL}"
    rf"|\b(?:options?|answers?|choices?|same as|only|except)\s+(?:(?!a [a-z]{{2}}){_LABEL}|\(?\d\)?\W*$)"
    rf"|^\W*(?:(?:both|only|options?|answers?|choices?)\s+)?\(?\d\)?(?:{_JOINED}\(?\d\)?)+\W*(?:$|only|are)"
    r"|\b(?:first|last|other) (?:two|three)\W*(?:$|options|answers|choices|are)"
    r"|\b(?:of the|the two|listed) below\b|\bthe \w+ above\W*$",
    re.IGNORECASE,
)

# Those two are slow. In ASCII, no match is possible without one of these, which are quick to rule out.
_MAY_COVER = re.compile("all|none|both|either|any|tod[ao]s|nenhum|ningun|amb[ao]s")
_MAY_NAME = re.compile(r"[0-9]|two|three|below|above|[a-j](?![a-z])(?<![a-z].)")


class _Pointers(NamedTuple):
    name_places: bool  # as "A and B" does
    covering: frozenset[int]  # the places of options such as "all of the above"
    in_doubt: bool  # its text has letters that may be labels, but more likely name something else


def shown_options(question: Question, seed: int, repeat: int) -> tuple[str, ...]:
    """Return the options in one seeded order, rotated a step for each repeat so that every option moves."""
    options = question.options
    movable = len(options)
    while movable and _says_all_or_none(options[movable - 1]):
        movable -= 1
    if movable < 2 or question.keep_order:
        return options
    # "A and B", or an "all of the above" in the middle, would change its meaning in any other order.
    pointers = _pointers_of(question)
    if pointers.name_places or pointers.in_doubt or any(place < movable for place in pointers.covering):
        return options
    salt = digest(seed, question.text, options, [image.original for image in question.images])
    # Sorting by hash, unlike `random.shuffle`, is the same in every Python version.
    order = sorted(options[:movable], key=lambda option: hashlib.sha256((salt + option).encode()).digest())
    step = (repeat - 1) % movable
    return (*order[step:], *order[:step], *options[movable:])


def changes_meaning(question: Question, shown: Sequence[str]) -> bool:
    """Return whether options that were shown in that order may say something else than their author wrote."""
    options = question.options
    if tuple(shown) == options or sorted(shown) != sorted(options):
        return False
    pointers = _pointers_of(question)
    return pointers.name_places or any(
        shown[place] != options[place] or {*shown[:place]} != {*options[:place]}
        for place in pointers.covering
    )


def _pointers_of(question: Question) -> _Pointers:
    setting = "\n".join(filter(None, (question.preamble, question.context)))
    return _pointers(question.text, question.options, setting, bool(question.context or question.image_count))


@lru_cache(maxsize=1024)  # a question is shuffled for each model and repeat
def _pointers(text: str, options: tuple[str, ...], setting: str, has_setting: bool) -> _Pointers:
    words = [words_of(option) for option in options]
    by_label = any(map(_names_a_position, options)) or names_by_label(words)
    covering = {
        place
        for place, option in enumerate(options)
        if _says_all_or_none(option)
        or covers_the_others(words[place])
        or (place > 1 and may_cover_the_others(option, words[place]))
    }
    if may_close_the_list(text[:_TELLING_CHARACTERS], words):
        covering.add(len(options) - 1)
    letters = loose_labels(text, words, has_setting=has_setting)
    return _Pointers(
        (by_label and not _are_orderings(options))
        or names_by_rank(words)
        # Options such as species may start with A., B. and so on in turn.
        or all(option.startswith(f"{letter}.") for letter, option in zip(LETTERS, options, strict=False))
        or lists_its_options(text, options)
        or any(map(builds_on_another, options[1:]))
        or names_an_option(f"{setting}\n{text}", words)
        # Nothing but the options can say what these letters stand for.
        or (letters > 1 and not has_setting and is_one_sentence(text)),
        frozenset(covering),
        letters > 0,
    )


def _says_all_or_none(option: str) -> bool:
    return bool(
        (not option.isascii() or _MAY_COVER.search(option.lower())) and _COVERS_THE_OTHERS.search(option)
    )


def _names_a_position(option: str) -> bool:
    return bool(
        (not option.isascii() or _MAY_NAME.search(option.lower())) and _NAMES_A_POSITION.search(option)
    )


def _are_orderings(options: tuple[str, ...]) -> bool:
    """Whether options such as "2, 1, 3" and "3, 1, 2" reorder labels, which must be the question's."""
    return len({tuple(sorted(re.findall(r"\w+", option))) for option in options}) == 1
