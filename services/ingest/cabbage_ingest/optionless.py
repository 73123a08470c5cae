"""The type and the reference of a row that has no options, or is asked without them."""

import re
from collections.abc import Callable

from cabbage_contracts.questions import QuestionType
from cabbage_ingest.cells import BadRowError, quoted
from cabbage_ingest.choices import (
    Options,
    truth_of,
)
from cabbage_ingest.fields import BadTableError, Fields
from cabbage_ingest.key_evidence import names_a_place
from cabbage_ingest.keys import Keys, marks_in
from cabbage_ingest.kinds import Declared, Kind
from cabbage_ingest.option_texts import points_at_others
from cabbage_ingest.survey import Survey

_STEP_NUMBER = re.compile(r"(?:step\s*)?(\d{1,3})[.):]\s+", re.IGNORECASE)


def kind_of_untyped(fields: Fields, survey: Survey, remarks: list[str], verbatim: bool) -> Kind:
    if survey.true_or_false and not verbatim:
        remarks.append(
            "rows without a type or options are read as a choice of True and False, since all of their "
            "answers say one or the other; --type overrides this"
        )
        return "true-false"
    if survey.letters_only and fields.unknown and not verbatim:
        raise BadTableError(
            "the answers are letters, but no options were found; name their columns with "
            "--map options=COLUMN,COLUMN, or add --type short if the letters are the answers"
        )
    kind, reason = survey.lengths.verdict()
    remarks.append(reason)
    return kind


def check_options_are_not_lost(
    answers: list[str], fields: Fields, survey: Callable[[], Survey], override: Kind | None, keys: Keys | None
) -> None:
    if not marks_in(answers[0]) or (override and not fields.option_columns):
        return
    count = survey().most_options or (0 if override else fields.option_columns)
    if count and names_a_place(answers, count, keys, survey().keys):
        raise BadRowError(
            f"the answer {quoted(', '.join(answers))} seems to name an option, but the row has none; "
            "fill them in, or set the row's `type` to `short` if that is the answer itself"
        )


def as_true_or_false(answers: list[str], kind: Kind, declared: Declared) -> tuple[Options, list[str]]:
    said = "true-false" in (kind, declared.kind)
    if len(answers) == 1 and (truth := truth_of(answers[0], digits=said)) is not None:
        return Options(["True", "False"]), [str(truth)]
    if said:
        raise BadRowError(
            f"the answer {quoted(', '.join(answers))} is neither true nor false; write one of them"
        )
    raise BadRowError(
        "a `choice` question needs `options`; add them, name their columns with --map, or use another type"
    )


def without_options(right: list[str], kind: QuestionType) -> str:
    if pointing := next(filter(points_at_others, right), None):
        raise BadRowError(
            f"the right option {quoted(pointing)} means nothing without the others; "
            "write the answer out, or ask the row as `choice`"
        )
    if len(right) > 1 and kind == "short":
        raise BadRowError(
            "several options are right together, which exact match can't score; use `choice` or `long`"
        )
    return "; ".join(right)


def from_list(answers: list[str], accepted: list[str], kind: Kind | None) -> tuple[list[str], list[str]]:
    """The reference and the accepted answers of an open question whose `answer` is a list."""
    if kind == "short":
        return answers[:1], answers[1:] + accepted
    if kind == "procedure":
        return ["\n".join(_numbered(step, number) for number, step in enumerate(answers, 1))], accepted
    raise BadRowError(
        "a `long` answer is one text, not a list; join it, or set `type` to `procedure` or `short`"
    )


def _numbered(step: str, number: int) -> str:
    own = _STEP_NUMBER.match(step)
    return f"{number}. {step[own.end() :] if own and int(own[1]) == number else step}"
