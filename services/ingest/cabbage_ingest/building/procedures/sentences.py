"""Where the sentences of a paragraph end."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_LEADS_ON = _words("approx appr ca cf cv dr e.g eg esp excl fig i.e ie incl mr mrs ms mt prof resp st subsp")
_LEADS_ON |= _words("ssp syn u.k u.s var viz vs")
_BEFORE_A_NUMBER = _words("art ch conc fig max min no nos nr p pp ref sec tab temp vol")
_BEFORE_A_NUMBER |= _words("jan feb mar apr jun jul aug sep sept oct nov dec")
_AMOUNTS = _words("c fl gal lb lbs oz pt qt tbs tbsp tsp")
_MAY_END = _words("a.m al cm cu deg diam etc ft hr hrs in mins mm mo p.m sp spp sq wk wks yd yds yr yrs")
_ABBREVIATIONS = _BEFORE_A_NUMBER | _AMOUNTS | _MAY_END

_CLOSERS = r"[\"'\u201d\u2019)\]\u300d\u300f\uff09]*"
_END = re.compile(
    rf"[\u3002\uff01\uff1f\u0964\u061f]+{_CLOSERS}\s*"
    rf"|(?<![.!?])[.!?]+{_CLOSERS}\s+"
    r"|(?<=[a-z]{3})\.(?=[A-Z][a-z]+ )"
)
_BRACKETED = re.compile(r"\([^()]*\)|\uff08[^\uff08\uff09]*\uff09")
_LAST_WORD = re.compile(r"[^\W\d_]+(?:\.[^\W\d_]+)*$")
_QUANTITY = r"[\d\u00bc-\u00be][\d\u00bc-\u00be\u2044\u2013./ -]*(?:fl\.? )?[a-z]+$"
_ANY_QUANTITY = re.compile(_QUANTITY)
_CLOSING_QUANTITY = re.compile(rf"(?<!\d )\b(?:to|at|by|per|reach(?:es)?|weighs?) {_QUANTITY}")
_LOOK_BACK = 40


def sentences_in(text: str) -> list[str]:
    bracketed = {place for found in _BRACKETED.finditer(text) for place in range(*found.span())}
    sentences, start = [], 0
    for end in _END.finditer(text):
        if end.end() == len(text) or end.end() in bracketed:
            continue
        before = text[max(start, end.start() - _LOOK_BACK) : end.start()]
        if _ends_here(
            before, end[0].strip(), text[end.end() : end.end() + 2], capitals=not text[0].islower()
        ):
            sentences.append(text[start : end.end()].strip())
            start = end.end()
    return [*sentences, text[start:].strip()]


def _ends_here(before: str, mark: str, after: str, *, capitals: bool) -> bool:
    if mark[0] not in ".!?":
        return True
    if capitals and after[0].islower() and not after[1:].isupper():  # "pH" may open a sentence
        return False
    last = _LAST_WORD.search(before)
    if mark != "." or last is None:
        return True
    word = last[0].lower()
    if word == "fig" and not after[0].isdigit():  # here it is the fruit
        return True
    if word in _LEADS_ON:
        return False
    if word in _AMOUNTS and last[0].islower() and _ANY_QUANTITY.search(before):
        # "Add 1 tbsp. Epsom salt" goes on, and "Dilute to 1 gal. Spray" does not.
        return after.istitle() and bool(_CLOSING_QUANTITY.search(before))
    if word in _ABBREVIATIONS or len(word) == 1:
        return after[0].isupper() and not after[1:].isupper()
    return True
