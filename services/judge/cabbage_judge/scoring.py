"""Reading a raw reply, and scoring it where no judge is needed."""

import re
from dataclasses import dataclass

from cabbage_contracts.base import well_formed
from cabbage_contracts.calls import Reply
from cabbage_contracts.events import Unusable
from cabbage_contracts.protocols import RULES, Protocol
from cabbage_contracts.questions import JUDGED_TYPES, LETTERS, Question
from cabbage_judge.json_text import end_of_thinking, objects_with
from cabbage_judge.letters import read_letters
from cabbage_judge.matching import chose_rightly, matches_exactly

_DECLINES = re.compile(
    r"(?:(?:I(?:'m| am) )?sorry|I apologi[sz]e|unfortunately)?[,. ]*(?:but )?"
    r"I(?: cannot| can ?not| can't| won't|(?:'m| am) (?:unable|not able) to) "
    r"(?:help|assist|answer|identify|determine|tell|provide|see|view|comply|do)\b[^.!]*[.!]?\s*$",
    re.IGNORECASE,
)
_BROKEN_JSON = re.compile(r'\A\s*(?:```\w*\s*)?\{|"(?:reasoning|answer)"\s*:')


@dataclass(frozen=True)
class Reading:
    answer: str | None = None
    letters: str = ""
    unusable: Unusable | None = None


def read_reply(question: Question, options: tuple[str, ...], reply: Reply) -> Reading:
    if reply.fault:
        return Reading(unusable=reply.fault)
    if structured := objects_with(reply.text, ["answer"]):
        text = _as_text(structured[-1]["answer"].value, question)
    else:
        text = reply.text[end_of_thinking(reply.text) :].strip()
        if _DECLINES.match(text.replace("\u2019", "'")):
            return Reading(unusable="refused")
        if _BROKEN_JSON.search(text):
            return Reading(unusable="unreadable")
    if question.type != "choice":
        return Reading(answer=text) if text else Reading(unusable="unreadable")
    if letters := read_letters(text, options, several=len(question.answers) > 1):
        return Reading(answer="\n".join(_chosen(letters, options)), letters=letters)
    return Reading(unusable="unreadable")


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


def _as_text(value: object, question: Question) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ("\n" if question.type in JUDGED_TYPES else ", ").join(value)
    return well_formed(value).strip() if isinstance(value, str) else ""
