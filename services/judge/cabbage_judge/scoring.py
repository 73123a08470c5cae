"""Reading a raw reply, and scoring it where no judge is needed."""

import re
from dataclasses import dataclass, field, replace

from cabbage_contracts.base import well_formed
from cabbage_contracts.calls import Reply
from cabbage_contracts.events import Unusable
from cabbage_contracts.protocols import RULES, Protocol
from cabbage_contracts.questions import JUDGED_TYPES, LETTERS, Question
from cabbage_judge.json_text import end_of_thinking, objects_with
from cabbage_judge.letters import read_letters
from cabbage_judge.matching import chose_rightly, matches_exactly

# Raise it whenever a reply would be read, or a judge asked, differently. The same command then makes a
# new run, which reads the recorded replies again.
SCORER_VERSION = 1

_DECLINES = re.compile(
    r"(?:(?:I(?:'m| am) )?sorry|I apologi[sz]e|unfortunately)?[,. ]*(?:but )?"
    r"I(?: cannot| can ?not| can't| won't|(?:'m| am) (?:unable|not able) to) "
    r"(?:help|assist|answer|identify|determine|tell|provide|see|view|comply|do)\b[^.!]*[.!]?"
    r"(?:\s*(?:please|(?:could|can|if) you|consult|contact|I (?:recommend|suggest))\b[^.!?]*[.!?]?){0,2}\s*$",
    re.IGNORECASE,
)
_BROKEN_JSON = re.compile(r"""\A\s*(?:```\w*\s*)?\{|["'](?:reasoning|answer)["']\s*:""")
# Python's quotes, or a stray one in the reasoning, spoil the JSON and leave the answer clear.
_CLOSING_ANSWER = re.compile(r"""["']answer["']\s*:\s*(?:"([^"\\]*)"|'([^'\\]*)')\s*\}[\s`]*\Z""")
_ANSWER_LABEL = re.compile(r"^[#* ]*(?:final )?answer\**:\**\s*", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Reading:
    answer: str | None = None
    letters: str = ""
    unusable: Unusable | None = None
    free_text: bool = field(default=False, compare=False)


def read_reply(question: Question, options: tuple[str, ...], reply: Reply) -> Reading:
    if reply.fault:
        return Reading(unusable=reply.fault)
    if structured := objects_with(reply.text, ["answer"]):
        return _read_answer(question, options, _as_texts(structured[-1]["answer"].value))
    text = reply.text[end_of_thinking(reply.text) :].strip()
    if _BROKEN_JSON.search(text):
        closing = _CLOSING_ANSWER.search(text)
        return _read_answer(question, options, [closing[1] or closing[2] or ""] if closing else [])
    reading = _read_answer(question, options, [text if options else _ANSWER_LABEL.split(text)[-1]])
    return replace(reading, free_text=not reading.unusable)


def _read_answer(question: Question, options: tuple[str, ...], parts: list[str]) -> Reading:
    text = ("\n" if question.type in JUDGED_TYPES else ", ").join(parts).strip()
    if question.type == "choice":
        several = len(question.answers) > 1
        each = [read_letters(part, options, several) for part in parts]
        letters = "".join(sorted(set("".join(filter(None, each)))))
        if each and all(each) and (several or len(letters) == 1):
            return Reading(answer="\n".join(_chosen(letters, options)), letters=letters)
    if _DECLINES.match(text.replace("\u2019", "'")) and not matches_exactly(question, text, "paper"):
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


def _as_texts(value: object) -> list[str]:
    if isinstance(value, bool):
        return [str(value).lower()]
    items = value if isinstance(value, list) else [value]
    texts = [well_formed(item) for item in items if isinstance(item, str)]
    return texts if len(texts) == len(items) else []
