"""Reading a raw reply, and scoring it where no judge is needed."""

from dataclasses import dataclass, field, replace

from cabbage_contracts.calls import Reply
from cabbage_contracts.events import Unusable
from cabbage_contracts.protocols import RULES, Protocol
from cabbage_contracts.questions import JUDGED_TYPES, LETTERS, Question
from cabbage_infra.replies.answers import declines, stated_answer
from cabbage_infra.replies.letters import chosen_letters
from cabbage_judge.matching import chose_rightly, matches_exactly


@dataclass(frozen=True)
class Reading:
    answer: str | None = None
    letters: str = ""
    unusable: Unusable | None = None
    free_text: bool = field(default=False, compare=False)


def read_reply(question: Question, options: tuple[str, ...], reply: Reply) -> Reading:
    if reply.fault:
        return Reading(unusable=reply.fault)
    parts, is_plain_text = stated_answer(reply.text, has_options=bool(options))
    reading = _read_answer(question, options, parts)
    return replace(reading, free_text=is_plain_text and not reading.unusable)


def _read_answer(question: Question, options: tuple[str, ...], parts: list[str]) -> Reading:
    text = ("\n" if question.type in JUDGED_TYPES else ", ").join(parts).strip()
    if question.type == "choice" and (letters := chosen_letters(parts, options, len(question.answers) > 1)):
        return Reading(answer="\n".join(_chosen(letters, options)), letters=letters)
    if declines(text) and not matches_exactly(question, text, "paper"):
        return Reading(unusable="refused")
    return Reading(answer=text) if text and question.type != "choice" else Reading(unusable="unreadable")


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
