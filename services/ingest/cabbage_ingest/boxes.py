"""Tells a key that is a bounding box from other keys that are made of numbers. No I/O."""

import re
import unicodedata

from cabbage_ingest.lengths import is_a_sentence

NUMBER = re.compile(r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d{1,3})?")
NUMBERS_IN_A_BOX = 4

_N, _GAP = NUMBER.pattern, r"[\s,;]"
_IN_BRACKETS = re.compile(rf"[\[({{]\s*+(?:{_N}(?:{_GAP}++|(?=[\])}}]))){{4,}}+[\])}}]")
_POINT = rf"[\[(]\s*+{_N}{_GAP}++{_N}\s*+[\])]"
_CORNERS = re.compile(rf"{_POINT}[^\d(\[]{{0,20}}{_POINT}")
_TOKENS = re.compile(r"(?:<[a-z_]*+\d++>\s*+){4}")  # <10><20>... and <loc0010><loc0020>...
_TAGGED = re.compile(rf"<[^<>]++>\s*+{_N}(?:{_GAP}++{_N}){{3,}}+\s*+<")
_NAMED = re.compile(
    r"\b(?:c?[xy]_?(?:\d|min|max|c|cent(?:er|re))?|[wh]|width|height|left|top|right|bottom)"
    r"['\"]? ?[=:] ?['\"]?[\d.]",
    re.IGNORECASE,
)
# Numbers that end the key. A unit after them shows that they are amounts.
_BARE = re.compile(rf"(?<![\w.,+-]){_N}(?:{_GAP}++{_N}){{3,}}+(?=\W*+\Z)")
_GROUPED = re.compile(r"\d{1,3}(?:[, ]\d{3})+\.?")
_BOX_WORDS = re.compile(r"\b(?:b?box|bounding|co-?ord|koord|p[ií]xel)|坐标|框|座標|координат", re.IGNORECASE)
_YEARS = range(1900, 2100)
_LONGEST_KEY = 2000  # a longer one is searched only so far


def speaks_of_boxes(text: str) -> bool:
    return bool(_BOX_WORDS.search(text))


def holds_a_box(key: str, may_locate: bool) -> bool:
    """Whether a key gives a box in any usual notation.

    Four bare numbers may be rates too. They count if they are fractions, or if the row `may_locate` a thing.
    """
    if len(NUMBER.findall(key)) < NUMBERS_IN_A_BOX or is_a_sentence(key):
        return False
    key = unicodedata.normalize("NFKC", key[:_LONGEST_KEY])
    if any(notation.search(key) for notation in (_CORNERS, _TOKENS, _TAGGED)):
        return True
    if len(_NAMED.findall(key)) >= NUMBERS_IN_A_BOX:
        return True
    if not (found := _IN_BRACKETS.search(key) or _BARE.search(key)):
        return False
    numbers = [float(number) for number in NUMBER.findall(found[0])]
    is_an_order = sorted(numbers) == list(range(1, len(numbers) + 1))
    if is_an_order or all(number in _YEARS for number in numbers):
        return False
    sides = numbers[-NUMBERS_IN_A_BOX:]  # YOLO puts the class first
    are_fractions = all(0 <= side <= 1 for side in sides) and any(side % 1 for side in sides)
    if found.re is _IN_BRACKETS or are_fractions or speaks_of_boxes(key):
        return True
    return may_locate and not _GROUPED.fullmatch(found[0])
