"""What stands before a step and tells its place: a number, letter or bullet, or a word such as "Finally"."""

import re
from collections.abc import Sequence
from string import ascii_lowercase

_HAN = "一二三四五六七八九十"
_AFTER = r"[.:)\u2013\u2014\uff1a\uff0c\u3001\uff0e\uff09-]"
_SPELT = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii")

NUMBER = re.compile(
    r"(?:\*\*)?(?:"
    rf"(?:step|paso|passo|étape|schritt|步骤)\s*#?(\d{{1,3}}(?!\.?\d)|[{_HAN}]{{1,3}}|(?:{'|'.join(_SPELT)})\b)"
    rf"\s*{_AFTER}?"
    rf"|第(\d{{1,3}}|[{_HAN}]{{1,3}})步\s*{_AFTER}?"
    rf"|[(\uff08\[](\d{{1,3}}|[{_HAN}]{{1,3}})[)\uff09\]]"
    rf"|(\d{{1,3}}|[{_HAN}]{{1,3}})(?:\.?[)\uff09]|\u3001|[.:\uff1a\uff0e](?!\d)|\s+[\u2013\u2014-]\s+(?!\d))"
    r"|([\u2460-\u2473])"
    r")(?:\*\*)?\s*",
    re.IGNORECASE,
)
BULLET = re.compile(r"[*+\u2013\u2014-]\s+|-(?=[^\W\d])|[•·▪●◦‣○■\uf0b7]\s*")
# These could be a quantity or a genus, so they count only where they run through a whole list.
_WEAK = re.compile(r"(?:\d+\.)?(\d+)\s+(?![a-z])|\(?([A-Za-z]{1,4})(?:\)\s*|\.\s+)|(?:\d+\.)(\d+)\.\s+")
_SEQUENCE_WORD = re.compile(
    r"(?:(?:first|second|third|fourth|fifth|last)(?:ly)?|first of all|next|after that|afterwards?)\s*[,:]\s*"
    r"|(?:firstly|secondly|thirdly|lastly|finally|(?:and )?then)\b,?\s+"
    r"|(?:首先|其次|然后|接着|最后(?![一的\d]))[,\uff0c]?",
    re.IGNORECASE,
)
_OPENS_WITH_ITS_PLACE = re.compile(
    r"(?:first|second|third|last|primei?ro|e[nm] primei?ro? lugar|(?:segundo|tercei?ro),|luego|después|depois"
    r"|em seguida|por [úu]ltimo|por fim|finalmente|(?:tout )?d['\u2019]abord|premièrement|deuxièmement"
    r"|ensuite|puis|enfin|zuerst|zunächst|erstens|zweitens|danach|zuletzt|schließlich|zum schluss)(?!\w)",
    re.IGNORECASE,
)
_PERIOD = r"(?:day|week|month|year|phase|stage|d[ií]a|semana|mes|año|fase|etapa|jour|semaine|tag|woche)s?"
_DATED = re.compile(
    rf"\b{_PERIOD}\s*(?:\d|(?:{'|'.join(_SPELT)})\b)|\b\d+(?:st|nd|rd|th) {_PERIOD}\b|第[\d{_HAN}]+[天周年]"
    r"|^(?:at )?\d+ (?:DA[SPT]|(?:days?|weeks?) after)\b",
    re.IGNORECASE,
)
_REFERENCE = re.compile(rf"\bsteps?\s+#?\d|第[\d{_HAN}]+步|步骤\s*[\d{_HAN}]", re.IGNORECASE)


def number_in(label: re.Match[str]) -> int:
    """The value of a match of `NUMBER`."""
    written = next(filter(None, label.groups())).lower()
    if written.isdecimal():
        return int(written)
    if written in _SPELT:
        return _SPELT.index(written) + 1
    if written[0] not in _HAN:
        return ord(written) - ord("\u2460") + 1
    tens, ten, units = written.rpartition("十")
    return (10 * (_HAN.find(tens) + 1) if ten else 0) + (_HAN.find(units) + 1 if units else 0)


def without_running_labels(items: Sequence[str]) -> list[str] | None:
    """The items without labels that count up from the start, as in `a)`, `ii.`, `1.2` or a bare `3`."""
    found = [label for item in items if (label := _WEAK.match(item))]
    if len(items) < 2 or len(found) < len(items):
        return None
    labels = [next(filter(None, label.groups())).lower() for label in found]
    counts = ([str(n) for n in range(1, len(items) + 1)], list(ascii_lowercase), list(_ROMAN))
    is_genus = any(re.match(r"[A-Z]\. [a-z]", item) for item in items)
    if is_genus or not any(labels == count[: len(labels)] for count in counts):
        return None
    return [item[label.end() :] for item, label in zip(items, found, strict=True)]


def bare(step: str) -> str:
    """A step on one line, without what tells its place."""
    step = " ".join(step.split())
    for label in (BULLET, NUMBER):
        if found := label.match(step):
            step = step[found.end() :]
    if (found := _SEQUENCE_WORD.match(step)) and (rest := step[found.end() :]):
        step = capitalised(rest) if step[0].isupper() else rest
    step = step.rstrip(" ,;\uff0c\uff1b")
    return step if any(map(str.isalnum, step)) else ""


def capitalised(text: str) -> str:
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]


def tell_their_order(steps: Sequence[str]) -> bool:
    """As "Day 1: mix" and "Day 2: spray" do, or "Por último, regar"."""
    return (
        any(map(_OPENS_WITH_ITS_PLACE.match, steps)) or sum(bool(_DATED.search(step)) for step in steps) > 1
    )


def names_a_step(step: str) -> bool:
    """As in "Repeat step 2"."""
    return bool(_REFERENCE.search(step))
