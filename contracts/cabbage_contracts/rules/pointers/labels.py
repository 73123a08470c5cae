"""Options, and a question's own text, that name options by their letter or number.

Examples are "A and C" and "Choose D if you are unsure". The words between need not be understood.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter

from cabbage_contracts.rules.pointers.words import ROMAN, Word, may_have, roles_in, words_of
from cabbage_contracts.values.questions import LETTERS

# ruff: noqa: RUF001


Options = Sequence[Sequence[Word]]
_Letters = list[tuple[int, int]]

# How examinations label options in other scripts. Arabic and Hebrew join their "and" to the next letter.
_ALPHABETS = (
    "а б в г д е",
    "α β γ δ ε",
    "أ ب ج د ه",
    "ا وب وج ود",
    "الف",
    "א ב ג ד ה",
    "א וב וג וד",
    "क ख ग घ",
    "अ ब स द",
    "ए बी सी डी",
    "ক খ গ ঘ",
    "அ ஆ இ ஈ",
    "ก ข ค ง จ",
    "ア イ ウ エ オ",
    "가 나 다 라 마",
    "ᄀ ᄂ ᄃ ᄅ ᄆ",
    "ሀ ለ ሐ መ",
    " ".join(LETTERS[:10].lower()),
)
_PLACES = {letter: place for alphabet in _ALPHABETS for place, letter in enumerate(alphabet.split())}
_PLACES["с"] = 2  # Cyrillic, typed for the Latin C
_ALSO_WORDS = {"a", "e", "i", "I", "а", "в", "с", "다"}
_IS_PROSE = attrgetter("is_prose")
_MOST_WORDS_BETWEEN = 3  # as in "A as well as B"
_SPEAKS_OF_OPTIONS = ("aforesaid", "all", "above", "place", "about", "filler")

_SENTENCE_END = re.compile(r"[.?!]\s+(?=[^a-z\s])|[\n:。？！：]")
# Letters that are part of something else: "e.g.", "D.C.", "C/N", "2,4-D", "B-9", "C:N", "Fig. 1, D and E".
_NO_LABEL = re.compile(
    r"\b(?:[A-Za-z]\.){2,}|\b[A-Z] ?[:/] ?[K-Z]\b|(?<=\d)-[A-Z]\b|\b[A-Z]-(?=\d)|(?<=[a-z]{2})-[A-Z]\b"
    r"|\b[Ff]ig\w*\.? ?S?\d+,? ?[A-Z](?:(?:,|,? and| to) [A-Z]){0,9}\b"
)
_LONE_LETTER = re.compile(r"[^\W\da-z](?<![A-Za-z].)(?![a-zа-яα-ω])")
_LETTERS_THAT_ARE_WORDS = frozenset("aeiAEIавсАВС다가")
_BRACKETED = re.compile(r"\((?<!\w.)[a-h]\)")
_FIRST_TWO = re.compile(
    r"\bof the (?:first|last) (?:two|three)(?:[,.?]| (?:is|are|has|have)\b)", re.IGNORECASE
)
_LONGEST_LIST = 8  # words, as in "vitamins A, B, C, D and E"
_FUNCTION_WORDS = ("filler", "common", "about", "but")


def names_by_label(options: Options) -> bool:
    """Return whether an option is a label itself, or names others by their letters or numbers."""
    if _are_letters(options):
        return True
    for words in options:
        if all(map(_IS_PROSE, words)):
            continue  # the usual case, kept quick
        letters = _letters(words, len(options))
        if (
            _names_several_letters(words, letters)
            or _names_one_letter(words, letters, options)
            or _names_numbers(words, options)
        ):
            return True
    return False


def lists_its_options(text: str, options: Sequence[str]) -> bool:
    """Return whether a question's own text gives its options their letters."""
    folded = " ".join(text.casefold().split())
    labelled = (
        re.search(rf"(?<![a-z]){letter}[.):：．、）] ?{re.escape(wording)}", folded)
        for letter, option in zip(LETTERS.lower(), options, strict=False)
        if (wording := " ".join(option.casefold().split())) in folded
    )
    return sum(map(bool, labelled)) > 1


def names_an_option(text: str, options: Options) -> bool:
    """Return whether a text surely speaks of an option by its label or rank, as "option B" does."""
    if (not text.isascii() or "st t" in text.lower()) and _FIRST_TWO.search(text):
        return True
    for words in _sentences(text) if may_have(text, "option", "choose") else ():
        cues = (at for at, word in enumerate(words) if word.has("option", "choose"))
        is_named = any(
            _has_label(words, at, len(options)) or (words[at].has("option") and _has_rank(words, at))
            for at in cues
        )
        if is_named and not _offers_every_label(words, len(options)):
            return True
    return False


def loose_labels(text: str, options: Options, *, has_setting: bool) -> int:
    """Return how many letters in a question could be its options' labels, as in "plot B against plot A".

    `has_setting` says that it comes with images or a context, where a lone "plot B" is likely to be found.
    """
    text = _BRACKETED.sub(lambda found: found[0].upper(), text)
    if not any(letter.isupper() for letter in _LONE_LETTER.findall(text)):
        return 0  # the usual case, kept quick
    count = len(options)
    # Options such as "Plot B" say themselves which letter they mean.
    own = {word.text for words in options for at, word in enumerate(words) if _is_letter(words, at, count)}
    found: set[str] = set()
    stands_alone = False
    for words in _sentences(text):
        if _offers_every_label(words, count):
            continue
        for at, word in enumerate(words):
            if word.text not in own and _is_letter(words, at, count) and not _is_in_a_name(words, at):
                found.add(word.text)
                is_a_thing = at > 0 and words[at - 1].has("lettered")
                stands_alone |= is_a_thing or all(map(_is_function_word, words[at + 1 : at + 2]))
    return len(found) if len(found) > 1 or (stands_alone and not has_setting) else 0


def is_one_sentence(text: str) -> bool:
    """Return whether a text has no room to say what its letters stand for before it asks about them."""
    return len(_sentences(text)) == 1


def _place_of(word: Word, count: int) -> int | None:
    """Return the place among `count` options of the one that a letter or number would be the label of."""
    number = _number(word) if word.text.isdecimal() else None
    place = _PLACES.get(word.text.casefold(), count) if number is None else number - 1
    return place if 0 <= place < count else None


def _are_letters(options: Options) -> bool:
    """Shown as `A. C`, an option makes the reply `C` mean two things. A lone B beside N and K is boron."""
    symbols = [words[0].text for words in options if len(words) == 1 and len(words[0].text) <= 2]
    places = [_PLACES.get(symbol.casefold(), len(options)) for symbol in symbols if symbol.isalpha()]
    labels = {place for place in places if place < len(options)}
    return len(labels) > 1 or len(labels) == len(places) == 1


def _letters(words: Sequence[Word], count: int) -> _Letters:
    """Return where each letter of an option stands among the words, and that option's place."""
    found = []
    changes_script = any(word.script not in ("LATIN", "") for word in words)
    for at, word in enumerate(words):
        if word.is_prose and not changes_script:
            continue
        before = words[at - 1] if at else None
        if before and (before.text[0].isdecimal() or before.has("lettered")):
            continue
        places = [_PLACES.get(word.text.casefold(), count)]
        # Letters may run together, as in `ACD`. In lower case they are a word, unless the script changes.
        stands_out = word.text.isupper() or changes_script
        if len(word.text) > 1 and word.text.isascii() and stands_out and not word.text.istitle():
            places = [_PLACES.get(letter, count) for letter in word.text.lower()]
        if places[-1] < count and all(first < second for first, second in pairwise(places)):
            found += [(at, place) for place in places]
    return found


def _names_several_letters(words: Sequence[Word], letters: _Letters) -> bool:
    is_verdict = "about" in roles_in(words)
    return any(
        first != second
        and words[here].script == words[there].script
        and not _may_be_words(words[here].text, words[there].text)
        and (there - here - 1 <= _MOST_WORDS_BETWEEN or (is_verdict and words[here].text.isupper()))
        for (here, first), (there, second) in pairwise(letters)
    )


def _may_be_words(first: str, second: str) -> bool:
    """Whether these labels may be plain words. The first may open a sentence, as in `A folha e a raiz`."""
    return first.lower() in _ALSO_WORDS and second in _ALSO_WORDS


def _names_one_letter(words: Sequence[Word], letters: _Letters, options: Options) -> bool:
    """Find `Nur B`, but not `A fungus`, nor `Bed B` beside `Bed A`."""
    if len(words) < 2 or len(letters) != 1:
        return False
    ((at, place),) = letters
    rest = [*words[:at], *words[at + 1 :]]
    unknown = [word for word in rest if word.role_names.isdisjoint(_SPEAKS_OF_OPTIONS)]
    if any(map(_is_capital, options[place][1:] if _has_article(options[place]) else options[place])):
        return False
    if not _is_capital(words[at]) or (at == 0 and _has_article(words)):
        is_statement = words[at].text == "A" and len(rest) > 1  # as "A is right"
        return not unknown and (is_statement or any(word.has("about") for word in rest))
    is_a_name = any(word.has("lettered") or _is_capital(word) or not word.script for word in rest)
    return len(unknown) <= 1 and not is_a_name


def _is_capital(word: Word) -> bool:
    return len(word.text) == 1 and word.text.isupper()


def _has_article(words: Sequence[Word]) -> bool:
    return len(words) > 1 and words[0].text == "A" and words[1].script in ("LATIN", "")


def _names_numbers(words: Sequence[Word], options: Options) -> bool:
    """Where the options named are numbers too, they are all amounts, or all point into the question."""
    numbers = _only_numbers(words)
    if not numbers or not all(1 <= number <= len(options) for number in numbers):
        return False
    named = [options[number - 1] for number in numbers]
    if len(set(numbers)) > 1:
        return not any(map(_only_numbers, named))
    return any(word.has("about") for word in words) and not any(map(_number, named[0]))


def _only_numbers(words: Sequence[Word]) -> list[int]:
    """Return an option's numbers, unless it says what they count, as `2 and 3 weeks` does."""
    if len(words) == 1 and (span := re.fullmatch(r"(\d\d?)[–-](\d\d?)", words[0].text)):
        return list(map(int, span.groups()))
    found = {at: number for at, word in enumerate(words) if (number := _number(word)) is not None}
    # A lone "i" between two numbers is the "and" of several languages.
    found = {at: n for at, n in found.items() if not (words[at].text == "i" and {at - 1, at + 1} <= {*found})}
    for at, word in enumerate(words):
        joins = at - 1 in found and at + 1 in found
        if not (at in found or joins or word.has(*_SPEAKS_OF_OPTIONS)):
            return []
    return list(found.values())


def _number(word: Word) -> int | None:
    if word.text.isdecimal() and len(word.text) < 10:
        return int(word.text)
    return ROMAN.index(word.text.lower()) + 1 if word.text.lower() in ROMAN else None


def _sentences(text: str) -> list[list[Word]]:
    if text.isupper() and sum(map(str.isupper, text)) > len(text) / 2:
        text = text.lower()  # among capitals, an "A" doesn't stand out
    parts = _SENTENCE_END.split(_NO_LABEL.sub(" 0 ", text))
    return [words for part in parts if (words := words_of(part))]


def _offers_every_label(words: Sequence[Word], count: int) -> bool:
    """Find "Answer A, B, C or D" and "Choose from A-D", which hold in any order."""
    places = [(at, place) for at, word in enumerate(words) if (place := _place_of(word, count)) is not None]
    letters = [(at, place) for at, place in places if words[at].text.isupper()] or places
    if len(letters) < 2 or (letters[0][1], letters[-1][1]) != (0, count - 1):
        return False
    if letters[0][0] and words[letters[0][0] - 1].has("lettered"):
        return False
    between = words[letters[0][0] + 1 : letters[-1][0]]
    is_range = len(letters) == 2 and [word.text for word in between] in ([], ["to"], ["through"])
    return is_range or (len(letters) == count and all(b - a <= 2 for (a, _), (b, _) in pairwise(letters)))


def _has_label(words: Sequence[Word], at: int, count: int) -> bool:
    """Return whether a label goes with the word at that place, which is one like "option" or "choose"."""
    # Chinese, Korean and Turkish put the label first.
    if at and words[at].has("option") and _is_letter(words, at - 1, count):
        return True
    if at + 1 == len(words) or _place_of(label := words[at + 1], count) is None:
        return False
    after = words[at + 2 : at + 3]
    if label.text.isdecimal():
        is_conditional = any(word.text in ("if", "unless") for word in after)
        return is_conditional or (words[at].has("option") and all(map(_is_function_word, after)))
    if label.text in _LETTERS_THAT_ARE_WORDS and not label.text.isupper():
        # "Option a is", but not "Choose a more resistant variety".
        return all(word.text in ("is", "and", "or", "if") for word in after)
    return words[at].has("option") or all(map(_is_function_word, after))


def _has_rank(words: Sequence[Word], at: int) -> bool:
    """Find "the first two options". A "first choice" is the best one."""
    before = words[max(0, at - 2) : at]
    if before and before[-1].has("filler"):
        before = before[:-1]
    return any(word.has("place") for word in before[-1:]) and words[at].text.casefold() != "choice"


def _is_letter(words: Sequence[Word], at: int, count: int) -> bool:
    """Return whether a word is a capital that could be a label, and is no article, pronoun or unit."""
    word = words[at]
    if not word.text.isupper() or _place_of(word, count) is None or word.text == "I" or len(words) == 1:
        return False
    if at and (words[at - 1].text[0].isdecimal() or words[at - 1].text.casefold().startswith("degree")):
        return False
    after = words[at + 1 : at + 3]
    if word.text not in _LETTERS_THAT_ARE_WORDS or not after or after[0].script not in (word.script, ""):
        return True
    if at and not after[0].text.istitle():
        return True
    return after[0].text == "is" or (after[-1].text.isupper() and _place_of(after[-1], count) is not None)


def _is_in_a_name(words: Sequence[Word], at: int) -> bool:
    """Find each letter of "vitamins A, B and D" and "the A and B horizons", and the B of "N, P and B"."""
    for step in (-1, 1):
        place, gap = at + step, 0
        while 0 <= place < len(words) and gap < 2 and abs(place - at) <= _LONGEST_LIST:
            word = words[place]
            is_letter = _is_capital(word)
            if (word.has("named") and not gap) or (is_letter and word.text in "KNPS"):
                return True
            gap = 0 if is_letter else gap + 1
            place += step
    return False


def _is_function_word(word: Word) -> bool:
    return word.has(*_FUNCTION_WORDS) or len(word.text) <= 2 or word.text in ("unless", "otherwise")
