"""Chooses among the readings of a key, by what the rest of its file shows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from cabbage_contracts.questions import LETTERS
from cabbage_ingest.cells import BadRowError, quoted
from cabbage_ingest.choices import PREFIX, Options
from cabbage_ingest.keys import Keys, Readings, letters_of, marks_in, numbers_start_at, readings_of, with_text

_POSITIONS: tuple[Keys, Keys] = ("from-0", "from-1")
_MEANING: dict[Keys, str] = {
    "text": "as an option's text",
    "letter": "as a letter",
    "from-0": "counted from 0",
    "from-1": "counted from 1",
}


@dataclass
class KeyEvidence:
    """How many of a file's keys fit only one kind of reading."""

    texts: int = 0
    letters: int = 0
    positions: int = 0
    starts: set[Keys] = field(default_factory=set)  # shown by a key of 0, or one as high as the option count

    def add(self, readings: Readings) -> None:
        positions = readings.keys() & _POSITIONS
        if len(readings) == 1 and not positions:
            self.texts += "text" in readings
            self.letters += "letter" in readings
        elif positions and "text" not in readings:
            self.positions += 1
            if len(positions) == 1:
                self.starts |= positions


def right_options(
    answers: Sequence[str],
    options: Options,
    keys: Keys | None,
    evidence: Callable[[], KeyEvidence],
    ours: bool,
) -> tuple[list[str], Keys]:
    """The options that the answers name, in the order of the options, and the reading that gave them.

    `ours` says that the row is written in our own layout, where an answer is an option's text.
    """
    if len(answers) == 1 and answers[0] in options.texts and not marks_in(answers[0]):
        return [answers[0]], "text"  # the usual case, kept quick
    readings = readings_of(answers, options)
    if keys:
        ways = _allowed(keys, readings, answers)
    elif readings.keys().isdisjoint(_POSITIONS) and len(set(readings.values())) <= 1:
        ways = list(readings)
    else:
        ours = ours and all(answer in options.texts for answer in answers)
        ways = _remaining(readings, answers, options, evidence(), ours)
    if not ways:
        raise BadRowError(_misfit(answers, options, keys))
    if len({readings.get(way) for way in ways}) > 1:
        raise BadRowError(_ambiguity(answers, options, readings, ways))
    if ways[0] not in readings:
        raise BadRowError(_misfit(answers, options, ways[0]))
    return [options.texts[place] for place in sorted(readings[ways[0]])], ways[0]


def check_key_is_no_order(answers: Sequence[str], options: Sequence[str]) -> None:
    """Refuse a key that names every option out of turn, since scoring it as a set would lose its order."""
    marks = [mark.zfill(2) for mark in marks_in(",".join(answers))]
    places = [place for answer in answers for place in with_text(answer, options)]
    is_in_turn = places == sorted(places) if len(places) == len(options) else marks == sorted(marks)
    if len(options) > 2 and not is_in_turn:
        raise BadRowError(
            f"the answer {quoted(', '.join(answers))} names every option, and may be an order, which a "
            "choice can't score; if all are right, set the row's `type` to `choice`, and if not, offer "
            "orders as the options"
        )


def names_a_place(answers: Sequence[str], count: int, keys: Keys | None, seen: KeyEvidence) -> bool:
    """Whether the answer of a row without options looks like the keys of rows that have `count` of them."""
    marks = marks_in(",".join(answers))
    if marks and marks[0].isdigit():
        return max(map(int, marks)) <= count and bool(keys in _POSITIONS or seen.positions)
    by_letter = keys == "letter" or (not keys and (seen.letters > 0 or not seen.texts))
    return by_letter and bool(marks) and set(marks) <= set(LETTERS[:count])


def accepted_options(accepted: list[str], options: Options, keyed_by: Keys) -> list[str]:
    """Those of the accepted answers that are options."""
    found = []
    for text in accepted:
        readings = readings_of([text], options)
        # Beside the answer "Boron", an accepted "B" is its symbol, not the second option.
        places = readings.get(keyed_by) or readings.get("text") or ()
        found += [options.texts[place] for place in sorted(places)]
    return found


def _allowed(keys: Keys, readings: Readings, answers: Sequence[str]) -> list[Keys]:
    """--keys says what letters or numbers mean, and leaves keys of another look alone."""
    marks = marks_in(answers[0])
    if keys in readings or keys == "text" or (marks and marks[0].isdigit() == (keys in _POSITIONS)):
        return [keys]
    return [way for way in readings if way not in _POSITIONS]


def _remaining(
    readings: Readings, answers: Sequence[str], options: Options, seen: KeyEvidence, ours: bool
) -> list[Keys]:
    rivals = seen.letters if "letter" in readings else seen.positions
    others = seen.texts if "letter" in readings else seen.texts + seen.letters
    if "text" in readings and ((ours and seen.texts >= rivals) or (others and not rivals)):
        return ["text"]
    # Among keys that are texts, a 4 may be short for the option "4 kg".
    like_text = "text" in readings or _in_an_option(answers[0], options)
    ways: list[Keys] = ["text"] if like_text and (others or not rivals) else []
    if "letter" in readings:
        return [*ways, "letter"]
    if len(seen.starts) > 1:
        return [*ways, *_POSITIONS]
    first = numbers_start_at(options)
    starts = seen.starts or (_POSITIONS if first is None else [_POSITIONS[first]])
    fitting = [way for way in starts if way in readings]
    return [*ways, *fitting] or (["text"] if "text" in readings else list(starts))


def _in_an_option(answer: str, options: Options) -> bool:
    return any(answer in re.findall(r"(?<![A-Za-z\d])\d+(?:[.,]\d+)?", text) for text in options.texts)


def _ambiguity(answers: Sequence[str], options: Options, readings: Readings, ways: list[Keys]) -> str:
    answer = quoted(", ".join(answers))
    meanings = " or ".join(
        f"{quoted('; '.join(options.texts[place] for place in sorted(readings[way])))} {_MEANING[way]}"
        for way in ways
        if way in readings
    )
    fix = f"say which with {' or '.join(f'--keys {way}' for way in ways)}"
    if unfit := [_MEANING[way] for way in ways if way not in readings]:
        return (
            f"the answer {answer} would be {meanings}, but other rows' keys are read {' or '.join(unfit)}, "
            f"and then it names no option; write all keys in one way, or {fix}"
        )
    return f"the answer {answer} could be {meanings}; {fix}"


def _misfit(answers: Sequence[str], options: Options, way: Keys | None) -> str:
    texts = options.texts
    answer = next((answer for answer in answers if not readings_of([answer], options)), ", ".join(answers))
    prefix = PREFIX.match(answer)
    if len(with_text(answer, texts)) > 1:
        cause = "matches several options that differ only in case or spacing; copy one exactly"
    elif prefix and with_text(answer[prefix.end() :], texts):
        cause = "has the label of one option and the text of another; correct one of them"
    else:
        shown = ", ".join(map(quoted, texts[:6])) + (", ..." if len(texts) > 6 else "")
        letters = letters_of(options)
        fix = f"give an option's text or its letter ({letters[0]}-{letters[-1]})"
        if way:
            cause = f"is not among the options ({shown}) when read {_MEANING[way]}; correct it, or see --keys"
        else:
            cause = f"is not among the options ({shown}); {fix}"
    return f"the answer {quoted(answer)} {cause}"
