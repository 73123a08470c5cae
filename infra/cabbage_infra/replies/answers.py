"""Finding the answer to an open question in a reply, whether or not the reply keeps to the format."""

import re
from collections import deque

from cabbage_infra.replies import sentences
from cabbage_infra.replies.enclosures import Enclosure, enclosures
from cabbage_infra.replies.markup import SPECIAL_TOKEN, plain
from cabbage_infra.replies.thinking import without_thinking
from cabbage_infra.replies.vocabulary import (
    ANSWER,
    BECAUSE,
    CLOSING_VERB,
    COPULA,
    NO,
    RIGHT,
    THEREFORE,
    YES,
    pattern,
)

_DEEPEST = 6
_MOST_STATEMENTS = 50
_LONG_LABEL = pattern(
    rf"^[#*_ ]*(?:{RIGHT} ?)?{ANSWER}(?: {RIGHT})?[*_ ]*(?:[:\uff1a][*_]*|$)\s*", re.MULTILINE
)
_STATEMENT = pattern(
    rf"{ANSWER}(?: {RIGHT})?(?:(?P<label> ?(?:[:=→]|- |$))"
    rf"|(?: (?:to|for) (?:th\w+|your) question| here|,? {THEREFORE},?| would| must| should|应该?)?"
    rf" ?{COPULA} ?:?)\s*",
    re.MULTILINE,
)
# "This answer is based on the pustules" is about the answer, and gives none.
_DEMONSTRATIVE = re.compile(r"(?i:\b(?:this|that|cette|esta|diese)\b) $|这个$|该$")
_COMMENT = pattern(rf"\w+(?:ed|ent) (?:on|by|from|with)\b|{RIGHT}\W*$")
_VALUE_END = pattern(
    rf"\n|(?:(?<=\w{{3}})|(?<=[\d%)\"+\u3040-\u9fff]))(?<!\bvar)(?<!\bspp)\. (?![a-z])"
    rf"|[!;]| \u2014|[, ]{{1,2}}(?={BECAUSE})| ?{CLOSING_VERB}\W*$"
)
_ANY_LABEL = re.compile(r"(?P<label>[^\W\d][^\d:.,]{0,30}?) ?(?:: |(?<=[\u3040-\u9fff]):)(?P<value>.+)")
_SENTENCE = re.compile(r"\S+(?: \S+){2,}[.!?:]|[^\u3040-\u9fff]*[\u3040-\u9fff].{4,}[.!?:]")
_YES_OR_NO = pattern(
    rf"(?:^|(?<=[.!?,;:])|{THEREFORE}|\bor|\band|/)[ \"'(]*(?:(?P<yes>{YES})|{NO})"
    rf"(?= ?(?:(?P<asked>\?)|[^\w\s-]|- |$|{BECAUSE}|(?:or|and) (?:{YES}|{NO})|(?:it|there|they|the)\b))",
    re.MULTILINE,
)


def is_json(reply: str) -> bool:
    """Say whether a reply without thinking holds its answer in JSON, as the prompt asks."""
    return any(enclosure.kind == "json" for enclosure in enclosures(reply))


def long_answer(reply: str) -> str:
    """Return what a judge is to read, which is empty if the reply holds no answer.

    A box is left as it is, since it holds a figure of the answer and not the whole.
    """
    text = without_thinking(reply) or ""
    if found := [each for each in enclosures(text) if each.kind in ("json", "answer_tag")]:
        parts = (without_thinking(part) or "" for part in found[-1].parts)
        return SPECIAL_TOKEN.sub("", "\n".join(parts)).strip()
    return _LONG_LABEL.split(SPECIAL_TOKEN.sub("", text).strip())[-1].strip()


def short_answer(reply: str, depth: int = 0) -> str:
    """Return the last explicit answer, or else the whole reply. It is empty if the reply is unclear."""
    text = (without_thinking(reply) or "").strip()
    found = enclosures(text) if depth < _DEEPEST else []
    rest = plain(text[found[-1].end :] if found else text)
    stated = _last_statement(rest)
    if stated is not None:
        return stated
    if not found:
        return SPECIAL_TOKEN.sub("", text).strip() if depth else _by_place(text)
    if sentences.after_second_thought(rest) is not None:
        return ""
    return _last_enclosed(text, found, depth)


def yes_or_no(answer: str) -> bool | None:
    """Return whether an answer says yes, or None if it says both or neither, as "No spots show" does."""
    said = {None if found["asked"] else bool(found["yes"]) for found in _YES_OR_NO.finditer(plain(answer))}
    return said.pop() if len(said) == 1 else None


def is_yes_or_no(key: str) -> bool:
    return bool(re.fullmatch(rf"(?:{YES}|{NO})[.!]?", plain(key)))


def _last_enclosed(text: str, found: list[Enclosure], depth: int) -> str:
    def value(enclosure: Enclosure) -> str:
        return ", ".join(short_answer(part, depth + 1) for part in enclosure.parts)

    *earlier, last = found
    if last.kind == "json":
        return value(last)
    before = text[earlier[-1].end if earlier else 0 : last.start]
    lead = re.split(r"\n|[.!?] ", before)[-1]
    tail = plain(text[last.end :].partition("\n")[0])
    if earlier and lead == before and len(plain(lead).split()) <= 2 and value(earlier[-1]) != value(last):
        return ""
    if sentences.is_negative(" ".join(sentences.clause_before(plain(lead)).split()[-4:])):
        return ""
    if sentences.denies_what_precedes(tail.partition(".")[0]) or tail.lstrip(", ").startswith("or "):
        return ""
    return value(last)


def _last_statement(text: str) -> str | None:
    """Return the value of the last labelled line or "the answer is", which is empty if it is taken back."""
    firm: list[tuple[str, int]] = []
    asides: list[tuple[str, int]] = []
    for found in deque(_STATEMENT.finditer(text), _MOST_STATEMENTS):
        lead = re.split(r"\n|[.!?] ", text[max(found.start() - sentences.REACH, 0) : found.start()])[-1]
        rest = text[found.end() : found.end() + 10 * sentences.REACH]
        value = _VALUE_END.split(rest, maxsplit=1)[0].strip()
        is_comment = not found["label"] and (_DEMONSTRATIVE.search(lead) or _COMMENT.match(value))
        if not value or is_comment or sentences.is_negative(sentences.clause_before(lead)):
            continue
        is_aside = sentences.is_aside(lead) or (not found["label"] and sentences.is_negative(value))
        (asides if is_aside else firm).append((value, found.end() + len(value)))
    if not (statements := firm or asides):
        return None
    value, end = statements[-1]
    is_denied = any(
        place > end and value.rstrip(".").casefold() in other.casefold() for other, place in asides
    )
    is_withdrawn = is_denied or sentences.after_second_thought(text[end - 1 :]) is not None
    return "" if is_withdrawn or "?" in value else value


def _by_place(reply: str) -> str:
    """Return a few words that stand apart from the reply's sentences, or else the whole reply."""
    whole = SPECIAL_TOKEN.sub("", reply).strip()
    lines = [line.strip() for line in plain(reply).split("\n") if line.strip()]
    apart = [line for line in lines if not _SENTENCE.fullmatch(line) or _ANY_LABEL.fullmatch(line)]
    if len(apart) != 1 or apart[0] not in (lines[0], lines[-1]):
        return whole
    (line,) = apart
    if line == lines[0] and sentences.after_second_thought("\n".join(lines[1:])) is not None:
        return whole
    if labelled := _ANY_LABEL.fullmatch(line):
        return whole if sentences.is_negative(labelled["label"]) else labelled["value"]
    is_dismissed = line != lines[0] and lines[-2].endswith(":") and sentences.is_negative(lines[-2])
    return whole if len(lines) == 1 or is_dismissed else line
