"""A row's options, and which of them its answer names."""

import re
import unicodedata

from cabbage_contracts.questions import LETTERS
from cabbage_ingest.cells import BadRowError, quoted, text_of


def options_of(value: object, field: str) -> list[str]:
    if not isinstance(value, list):
        if (isinstance(value, dict) and value) or text_of(value, field):
            raise BadRowError(f'`{field}` is not a list; write it as ["first option", "second option"]')
        return []
    options = [text_of(item, field) for item in value]
    if not any(options):
        return []
    if "" in options:
        raise BadRowError(f"option {options.index('') + 1} is empty; fill it in or remove it")
    if not 2 <= len(options) <= len(LETTERS):
        raise BadRowError(f"a question takes 2 to {len(LETTERS)} options, and this one has {len(options)}")
    # Case counts here: AA, Aa and aa are three genotypes.
    if len(set(options)) < len(options):
        repeated = next(option for option in options if options.count(option) > 1)
        raise BadRowError(f"the option {quoted(repeated)} appears more than once; keep one")
    return options


def right_options(answers: list[str], options: list[str]) -> list[str]:
    """The options that the answers name, in the order of the options."""
    right = {_option_named(answer, options) for answer in answers}
    return [option for option in options if option in right]


def accepted_options(accepted: list[str], answers: list[str], options: list[str]) -> list[str]:
    """Those of the accepted answers that are options."""
    # Beside the answer "Boron", an accepted "B" is its symbol, not the second option.
    keyed_by_letter = not any(_with_text(answer, options) for answer in answers)
    found = (
        _with_text(text, options) or (_with_letter(text, options) if keyed_by_letter else [])
        for text in accepted
    )
    return [matches[0] for matches in found if len(matches) == 1]


def _option_named(answer: str, options: list[str]) -> str:
    matches = _with_text(answer, options) or _with_letter(answer, options)
    if len(matches) == 1:
        return matches[0]
    if matches:
        cause = "matches several options that differ only in case or spacing; copy one exactly"
    elif re.fullmatch(r"\d+", answer):
        cause = (
            "is no option's text, and a position could count from 0 or 1; give the option's text or letter"
        )
    else:
        shown = ", ".join(map(quoted, options[:6])) + (", ..." if len(options) > 6 else "")
        letters = f"A-{LETTERS[len(options) - 1]}"
        cause = f"is not among the options ({shown}); give an option's text or its letter ({letters})"
    raise BadRowError(f"the answer {quoted(answer)} {cause}")


def _with_text(text: str, options: list[str]) -> list[str]:
    if text in options:
        return [text]
    folded = _folded(text)
    return [option for option in options if _folded(option) == folded]


def _with_letter(text: str, options: list[str]) -> list[str]:
    index = LETTERS.find(text.upper()) if len(text) == 1 and text.isascii() else -1
    return [options[index]] if 0 <= index < len(options) else []


def _folded(text: str) -> str:
    return "".join(unicodedata.normalize("NFC", text).casefold().split())
