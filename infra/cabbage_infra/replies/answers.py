"""Finding the answer in a reply, whether or not it keeps to the format."""

import re

from cabbage_contracts.base import well_formed
from cabbage_infra.replies.json_text import end_of_thinking, objects_with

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


def stated_answer(reply: str, *, has_options: bool) -> tuple[list[str], bool]:
    """The answer's parts, none if it is unclear, and whether the reply was plain text."""
    if structured := objects_with(reply, ["answer"]):
        return _as_texts(structured[-1]["answer"].value), False
    text = reply[end_of_thinking(reply) :].strip()
    if _BROKEN_JSON.search(text):
        closing = _CLOSING_ANSWER.search(text)
        return [closing[1] or closing[2] or ""] if closing else [], False
    return [text if has_options else _ANSWER_LABEL.split(text)[-1]], True


def declines(answer: str) -> bool:
    return bool(_DECLINES.match(answer.replace("\u2019", "'")))


def _as_texts(value: object) -> list[str]:
    if isinstance(value, bool):
        return [str(value).lower()]
    items = value if isinstance(value, list) else [value]
    texts = [well_formed(item) for item in items if isinstance(item, str)]
    return texts if len(texts) == len(items) else []
