"""Options that are written inside a question's text. The answer key tells them from steps and facts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cabbage_contracts.questions import LETTERS
from cabbage_ingest.cells import BadRowError, quoted
from cabbage_ingest.choices import Options, checked, truth_of
from cabbage_ingest.keys import Keys, label_words, marks_in, readings_of, with_text
from cabbage_ingest.labelled_lists import (
    ENCLOSED,
    LATIN,
    LabelledList,
    labelled_lists,
    plain_label,
    without_label,
)
from cabbage_ingest.option_texts import like_species

_ROWS_THAT_SHOW_A_HABIT = 3
# A match only keeps the rest of the file from settling a row, which is then refused.
_ASKS_FOR_A_NUMBER = re.compile(
    r"how (?:many|much|long|often)|number of|calculat|combien|cu[aá]nt|quant[oaie]s?\b|wie ?viel|hoeveel"
    r"|berapa|сколько|多少|几|幾|いくつ|몇|कितन",
    re.IGNORECASE,
)
_SETTLE = "set the row's `type` (or --type) to `choice` if these are its options, and to `short` if not"


class InlineChoice(NamedTuple):
    question: str  # without the options
    options: Options
    answers: list[str]  # as they name `options`
    keys: Keys | None = None  # how they do, where that is known


@dataclass
class ListEvidence:
    """How the keys of a file's rows stand to the lists in their questions."""

    choices: int = 0  # rows whose key clearly chooses some items of their list
    orders: int = 0  # rows whose key has all the labels of their list, out of turn
    numbered: int = 0  # rows that end in a numbered list
    numbered_keys: int = 0  # those of them whose key is one of its numbers

    def add(self, question: str, answers: list[str]) -> InlineChoice | None:
        """Count a row that has no options of its own, and return it as a choice if it clearly is one."""
        if not (lists := labelled_lists(question)):
            return None
        places = _places_named(answers, last := lists[-1])
        if last.is_numbered and not last.is_asked_about:
            self.numbered += 1
            self.numbered_keys += bool(places) or _names_items(answers, last)
        if len(places) == len(last.items):
            self.orders += places != sorted(places)
            return None
        found = inline_choice(question, answers, False, ListEvidence)
        self.choices += bool(found)
        return found

    @property
    def numbers_name_items(self) -> bool:
        return self.numbered == self.numbered_keys >= _ROWS_THAT_SHOW_A_HABIT


def inline_choice(
    question: str, answers: list[str], is_choice: bool, evidence: Callable[[], ListEvidence]
) -> InlineChoice | None:
    """Return a row as a choice among a list in its question, or None if it is no such row.

    `is_choice` says that the row or the user calls it one. Raises `BadRowError` where it could be either.
    """
    lists = labelled_lists(question)
    for listed in reversed(lists):
        if places := _places_named(answers, listed):
            if not is_choice and not _labels_choose(question, answers, places, listed, evidence):
                return None
            return _choice(question, answers, places, listed)
        are_steps = listed.is_asked_about and listed.is_numbered and not is_choice
        if _names_items(answers, listed) and not (listed.is_prose or are_steps):
            if like_species([f"{label}. {item}" for label, item in zip(LETTERS, listed.items, strict=False)]):
                return None
            return _choice(question, answers, [], listed)
    if not lists or lists[-1].is_prose or lists[-1].is_asked_about:
        return None
    if is_choice and truth_of(answers[0], digits=False) is None:
        return _choice(question, answers, [], lists[-1])
    if _may_name_an_item(answers, lists[-1]):
        raise _in_doubt(answers, lists[-1], "may name an item of")
    return None


def without_repeated_options(question: str, options: Options, answers: list[str]) -> str:
    """Remove the lettered copy of a row's options from its question, where a shuffle would contradict it."""
    if not all(option[:20].rstrip(".。") in question for option in options.texts):
        return question
    own = [text.rstrip(".。") for text in options.texts]
    for listed in reversed(labelled_lists(question)):
        places = [place for item in listed.items for place in with_text(item.rstrip(".。"), own)]
        if listed.alphabet != LATIN or not listed.before or sorted(places) != list(range(len(own))):
            continue
        if places != sorted(places) and "text" not in readings_of(answers, options):
            raise BadRowError(
                "the question lists the options in another order than `options` does, so it is unclear which "
                f"{quoted(', '.join(answers))} names; remove one of the lists"
            )
        return question if len(listed.items) > len(own) else _without(listed)
    return question


def _places_named(answers: Sequence[str], listed: LabelledList) -> list[int]:
    """Return the places of the labels that a key consists of, in the key's order."""
    labels = listed.alphabet[: len(listed.items)]
    found: list[str] = []
    for word in label_words(ENCLOSED.sub(r" \g<0> ", ",".join(answers))):
        label = plain_label(word)
        # "ACD" is three labels, but "bed" is a word and "12" a number.
        is_run = not label.isdigit() and (
            word.isupper() or list(label) == sorted(label) or not word.isascii()
        )
        found += list(label) if label not in labels and is_run else [label]
    is_key = set(found) <= set(labels) and len(set(found)) == len(found)
    return [labels.index(label) for label in found] if is_key else []


def _labels_choose(
    question: str,
    answers: list[str],
    places: list[int],
    listed: LabelledList,
    evidence: Callable[[], ListEvidence],
) -> bool:
    """Whether a key made of labels chooses among the items, and is not an order, a count or a symbol."""
    if len(places) == len(listed.items) and (
        places != sorted(places) or (evidence().orders and not evidence().choices)
    ):
        if evidence().choices:
            raise _in_doubt(answers, listed, "may give the order of")
        return False
    if listed.is_prose:
        # Beside "(a) ... and (b) ...", a "B" is boron.
        if not listed.is_numbered and answers[0].islower() == listed.labels[0].islower():
            raise _in_doubt(answers, listed, "may name an item of")
        return False
    if not listed.is_numbered:
        return True
    if listed.is_asked_about:
        return False
    is_a_bare_number = answers[0].replace(".0", "").isdecimal() and len(places) == 1
    if is_a_bare_number and (_ASKS_FOR_A_NUMBER.search(question) or not evidence().numbers_name_items):
        raise _in_doubt(answers, listed, "may be an amount, or name an item of")
    return True


def _names_items(answers: list[str], listed: LabelledList) -> bool:
    return "text" in readings_of(_as_texts(answers, listed), _options(listed))


def _as_texts(answers: list[str], listed: LabelledList) -> list[str]:
    """Turn a key such as "② Thrips" into the item's text, where its label and text agree."""
    items = dict(zip(listed.alphabet, listed.items, strict=False))
    split = [(answer, *without_label(answer)) for answer in answers]
    return [rest if items.get(label) == rest else answer for answer, label, rest in split]


def _may_name_an_item(answers: list[str], listed: LabelledList) -> bool:
    """Whether a key has the look of a label or position, though it is none of the list's labels."""
    count, marks = len(listed.items), marks_in(",".join(answers))
    if listed.is_numbered:
        return len(marks) == 1 and marks[0] in LETTERS[:count]
    if marks and marks[0].isdigit():
        return listed.alphabet == LATIN and len(marks) == 1 and int(marks[0]) <= count
    near = {*LETTERS[: count + 2], *listed.alphabet[: count + 2]}
    words = [plain_label(word) for word in label_words(",".join(answers))]
    is_mislabelled = bool(with_text(without_label(answers[0])[1], listed.items))
    return is_mislabelled or (bool(words) and near.issuperset(words))


def _choice(question: str, answers: list[str], places: list[int], listed: LabelledList) -> InlineChoice:
    if not listed.is_clear or listed.is_prose:
        raise BadRowError(
            f"the question seems to hold options ({_shown(listed)}), but it is unclear where each starts and "
            "ends; put each on a line of its own as 'A. text', or set the row's `type` to `short`"
        )
    letters = [LETTERS[place] for place in sorted(places)]
    if listed.is_asked_about or not listed.before:
        # The list stays where it is, since its order may matter, and its labels are the options.
        labels = list(LETTERS[: len(listed.items)]) if listed.alphabet == LATIN else listed.labels
        named = readings_of(_as_texts(answers, listed), _options(listed)).get("text", ())
        return InlineChoice(
            question, Options(labels), letters or [LETTERS[n] for n in named] or answers, "letter"
        )
    options = checked(_options(listed))
    # A label that is an item's text too, as among blood groups, is left to the rest of the file.
    if places and not any(with_text(answer, listed.items) for answer in answers):
        return InlineChoice(_without(listed), options, letters, "letter")
    return InlineChoice(_without(listed), options, _as_texts(answers, listed))


def _options(listed: LabelledList) -> Options:
    labels = listed.alphabet if listed.is_numbered else LATIN
    return Options(listed.items, labels[: len(listed.items)], prefixed=True)


def _without(listed: LabelledList) -> str:
    return "\n".join(filter(None, (listed.before, listed.after)))


def _shown(listed: LabelledList) -> str:
    return f"labelled {listed.labels[0]} to {listed.labels[-1]}"


def _in_doubt(answers: list[str], listed: LabelledList, doubt: str) -> BadRowError:
    answer = quoted(", ".join(answers))
    return BadRowError(f"the answer {answer} {doubt} the list in the question ({_shown(listed)}); {_SETTLE}")
