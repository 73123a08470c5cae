"""The order in which options are shown. It depends on neither the model nor the key."""

import hashlib
import re

from cabbage_contracts.base import digest
from cabbage_contracts.questions import Question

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


def shown_options(question: Question, seed: int, repeat: int) -> tuple[str, ...]:
    """One seeded permutation, rotated a step for each repeat so that every option moves."""
    options = question.options
    movable = len(options)
    while movable and _COVERS_THE_OTHERS.search(options[movable - 1]):
        movable -= 1
    # "A and B", or an "all of the above" in the middle, would change its meaning in any other order.
    if movable < 2 or (any(map(_NAMES_A_POSITION.search, options)) and not _are_orderings(options)):
        return options
    if any(map(_COVERS_THE_OTHERS.search, options[:movable])):
        return options
    salt = digest(seed, question.text, options, [image.original for image in question.images])
    # Sorting by hash, unlike `random.shuffle`, is the same in every Python version.
    order = sorted(options[:movable], key=lambda option: hashlib.sha256((salt + option).encode()).digest())
    step = (repeat - 1) % movable
    return (*order[step:], *order[:step], *options[movable:])


def _are_orderings(options: tuple[str, ...]) -> bool:
    """The same labels in other orders, as "2, 1, 3" and "3, 1, 2", can only point into the question."""
    return len({tuple(sorted(re.findall(r"\w+", option))) for option in options}) == 1
