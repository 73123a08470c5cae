"""Marking where a reply names an option, by its letter or by its text.

Each mention becomes one character, so that the patterns for statements need not know the options, and no
word inside an option ("Vitamin A", "not a disease") is taken for the model's own. The characters are
enclosed letters, which `plain` leaves in no text.
"""

import re
from collections.abc import Sequence

from cabbage_contracts.questions import LETTERS
from cabbage_infra.replies.markup import plain
from cabbage_infra.replies.vocabulary import (
    AND,
    BECAUSE,
    COPULA,
    LETTERED,
    NEGATION,
    NO,
    OPTION,
    OR,
    SPACED,
    YES,
    pattern,
)


def _alphabet(first: str) -> str:
    return "".join(chr(ord(first) + place) for place in range(len(LETTERS)))


BARE = _alphabet("Ⓐ")
# In brackets, or followed by its own option's text.
SET_OFF = _alphabet("🄐")
# From a JSON field, a box or a tag.
ENCLOSED = _alphabet("🄰")
BY_TEXT = _alphabet("⒜")
# A letter with another option's text, and an enclosure that names no option.
CONTRADICTORY, EMPTY = "⁈", "⁇"

_AS_LETTERS = str.maketrans(BARE + SET_OFF + ENCLOSED + BY_TEXT + CONTRADICTORY + EMPTY, LETTERS * 4 + "??")
_YES_OR_NO = pattern(f"{YES}|{NO}")
_BRACKETED = re.compile(
    r"(?<![A-Za-z\d])[(\[{]{1,3} ?([A-Za-z]) ?[)\]}]{1,3}|\"([A-Za-z])\"|(?<!\w)'([A-Z])'(?!\w)"
)
# A small letter is a mention only where it could be nothing else.
_SMALL_LETTERS = pattern(
    rf"(?:^|[:=] ?|{COPULA} )(?P<letters>[a-z](?:(?:[,;/] ?| {AND} )[a-z]){{0,25}})"
    rf"(?=[.)]? ?$|\) |[.:] [{BY_TEXT}])",
    re.MULTILINE,
)
_FUNCTION_WORD = f"(?:{COPULA}|{BECAUSE}|{AND}|{OR}|{NEGATION}|(?:seems|looks|fits|would)\\b)"
_CAPITAL = pattern(
    rf"(?P<word>{LETTERED} ?[A-Z](?![{SPACED}])|\d ?°? ?[A-Z]"
    # The English "A" and "I", and their like in other languages
    rf"|\bI'|\b[AEIOUY] "
    rf"(?!{_FUNCTION_WORD}|(?:(?!{OPTION})[a-z]{{1,5}} )?[A-Z](?![{SPACED}]))[A-Za-zÀ-ÿ\d]"
    # A genus, as in "B. cinerea"
    rf"|\b[A-Z]\. ?(?!{_FUNCTION_WORD})(?:spp?|[a-z]{{3,}}(?:[aeio]|[aeiouyn]s|[aeuo][mnr]|x))\b"
    # A nutrient, as in "B deficiency"
    r"|\b[BCKNPS] (?:defici|toxic|fertil))"
    rf"|(?<![{SPACED}\d_])(?<![{SPACED}\d]['-])(?P<letter>[A-Z])"
    rf"(?![{SPACED}\d_+]|'[aeiouhéè]|-[a-z\d]|\.[A-Za-z]\.)"
)
_RANGE = re.compile(r"(?<![\w-])([A-Y])(?:[-~]| to | through )([B-Z])(?![\w-])")
_LETTER = f"[{BARE}{SET_OFF}]"
_WITH_TEXT = pattern(
    rf"(?P<letter>{_LETTER})(?: ?[.:)=\u2014-]{{0,2}} ?(?P<text>[{BY_TEXT}])"
    rf"| ?[(\[](?P<inside>[{BY_TEXT}])[)\]]"
    rf"|(?:, ?|\n)(?P<next>[{BY_TEXT}]))|(?P<first>[{BY_TEXT}]) ?(?P<last>[{SET_OFF}])"
)
_ENDS_HERE = re.compile(r" ?(?:[.;]|$)", re.MULTILINE)


def letters_of(mentions: str) -> str:
    return mentions.translate(_AS_LETTERS)


def with_mentions(text: str, options: Sequence[str], several: bool) -> str:
    """Return the text without markup, and with a mark in place of each mention of an option."""
    text = _with_texts_marked(plain(text), options)
    text = _BRACKETED.sub(lambda found: _mark(SET_OFF, "".join(found.groups(""))), text)
    text = _SMALL_LETTERS.sub(_capitalised, text)
    if several:
        run = rf"(?<![{SPACED}])[{LETTERS[: len(options)]}]{{2,}}(?![{SPACED}\d])"
        text = re.sub(run, lambda found: _mark(BARE, found[0]), text)
    text = _RANGE.sub(_spelt_out, text)
    text = _CAPITAL.sub(lambda found: found["word"] or _mark(BARE, found["letter"]), text)
    return _WITH_TEXT.sub(_merged, text)


def _mark(alphabet: str, letters: str) -> str:
    return "".join(alphabet[LETTERS.index(letter)] for letter in letters.upper())


def _spelt_out(found: re.Match[str]) -> str:
    return _mark(BARE, LETTERS[LETTERS.index(found[1]) : LETTERS.index(found[2]) + 1]) or found[0]


def _capitalised(found: re.Match[str]) -> str:
    letters = re.sub(r"\b[a-z]\b", lambda letter: _mark(BARE, letter[0]), found["letters"])
    return found[0].removesuffix(found["letters"]) + letters


def _with_texts_marked(text: str, options: Sequence[str]) -> str:
    wordings = [plain(option).strip(" .\"'") for option in options]
    folded = [wording.casefold() for wording in wordings]
    patterns = {}
    # The longest first, so that "leaf rust" is not taken for "rust".
    for place, wording in sorted(enumerate(wordings), key=lambda each: -len(each[1])):
        # An option such as "B" or "A and C" reads as letters.
        if not wording or re.fullmatch(rf"(?i:[{LETTERS[: len(options)]}])", wording):
            continue
        source = r"[\s-]+".join(map(re.escape, re.split(r"(?<=\w)[\s-]+(?=\w)", wording)))
        # Options such as "RR" and "Rr" differ in nothing else.
        if folded.count(folded[place]) == 1:
            source = f"(?i:{source})"
        elif wordings.count(wording) > 1:
            continue
        source = _as_whole_words(source, wording)
        if _YES_OR_NO.fullmatch(wording):
            # "Yes" chooses "True", and the "no" of "no spots" chooses nothing.
            alike = YES if re.fullmatch(YES, wording) else NO
            is_only_one = sum(bool(re.fullmatch(alike, each)) for each in wordings) == 1
            source = rf"(?<![不没])(?:{alike if is_only_one else source})的?(?= ?(?:[^\w\s-]|- |$))"
        patterns[f"o{place}"] = source
    if not patterns:
        return text
    any_option = "|".join(f"(?P<{name}>{source})" for name, source in patterns.items())
    return re.sub(any_option, lambda found: BY_TEXT[int(str(found.lastgroup)[1:])], text, flags=re.MULTILINE)


def _as_whole_words(source: str, wording: str) -> str:
    word = rf"[{SPACED}\d]"
    before = rf"(?<!{word})(?<!{word}-)(?<!\d[.,])" if re.match(word, wording) else ""
    if wording[0].isdigit():
        before += r"(?<![<>≤≥-])(?<![<>≤≥] )"
    after = rf"(?!-?{word}|[.,]\d)" if re.match(word, wording[-1]) else ""
    return before + source + after


def _merged(found: re.Match[str]) -> str:
    """Return one mark for a letter and the option's text that stands with it."""
    letter = letters_of(found["letter"] or found["last"])
    if letter == letters_of(found["text"] or found["inside"] or found["next"] or found["first"]):
        return _mark(SET_OFF, letter)
    # "C. Rust would be orange" begins another sentence.
    if found["inside"] or ((found["text"] or found["first"]) and _ENDS_HERE.match(found.string, found.end())):
        return CONTRADICTORY
    return found[0]
