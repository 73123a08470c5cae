"""Reading a raw reply, and scoring it where no judge is needed."""

from dataclasses import dataclass, field

from cabbage_contracts.calls import Reply
from cabbage_contracts.events import Unusable
from cabbage_contracts.protocols import RULES, Protocol
from cabbage_contracts.questions import JUDGED_TYPES, LETTERS, Question
from cabbage_infra.replies.answers import is_json, long_answer, short_answer
from cabbage_infra.replies.letters import chosen_letters
from cabbage_infra.replies.thinking import without_thinking
from cabbage_judge.matching import chose_rightly, matches_exactly


@dataclass(frozen=True)
class Reading:
    answer: str | None = None
    letters: str = ""
    unusable: Unusable | None = None
    free_text: bool = field(default=False, compare=False)


def read_reply(question: Question, options: tuple[str, ...], reply: Reply) -> Reading:
    text = without_thinking(reply.text)
    if reply.fault or text is None:
        return Reading(unusable=reply.fault or "cut_off")
    letters = ""
    if question.type == "choice":
        letters = chosen_letters(text, options, len(question.answers) > 1, question.text) or ""
        answer = "\n".join(_chosen(letters, options))
    elif question.type in JUDGED_TYPES:
        answer = long_answer(text)
    else:
        # A key may itself look like a labelled line, as "Nitrogen: low" does.
        answer = text.strip() if _is_the_key(question, text) else short_answer(text)
    if not answer:
        return Reading(unusable="unreadable")
    return Reading(answer, letters, free_text=not is_json(text))


def _is_the_key(question: Question, text: str) -> bool:
    return any(":" in key for key in question.answers) and matches_exactly(question, text, "paper")


def is_right(question: Question, options: tuple[str, ...], reading: Reading) -> dict[Protocol, bool] | None:
    """Under both protocols, so that a report can switch between them. None where it takes a judge."""
    if question.type in JUDGED_TYPES:
        return None
    if reading.answer is None:
        return dict.fromkeys(RULES, False)
    if question.type == "choice":
        return dict.fromkeys(RULES, chose_rightly(question, _chosen(reading.letters, options)))
    return {protocol: matches_exactly(question, reading.answer, protocol) for protocol in RULES}


def _chosen(letters: str, options: tuple[str, ...]) -> list[str]:
    return [options[LETTERS.index(letter)] for letter in letters]
