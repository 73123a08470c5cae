"""From a step's event to its fact. What can't be read is a fact too, and nothing is guessed."""

import re
from collections.abc import Mapping
from typing import get_args

from cabbage_agents.gates import weighted
from cabbage_agents.state import State
from cabbage_agents.steps import (
    Draft,
    Drafted,
    Fact,
    ImageVerdict,
    Planned,
    Reflected,
    Reviewed,
    Searched,
    Step,
)
from cabbage_contracts.base import well_formed
from cabbage_contracts.calls import Reply
from cabbage_contracts.events import AgentReplied, ToolUsed
from cabbage_contracts.teams import Case, Gate, TeamSpec
from cabbage_infra.replies.answers import declines, stated_answer
from cabbage_infra.replies.json_text import objects_with
from cabbage_infra.replies.letters import chosen_letters
from cabbage_infra.replies.normalising import normalise

# Only in brackets, since E2 may also be a variety or a growth stage.
CITATION = re.compile(r" ?\[(E\d+(?:\s*[,;]\s*E\d+)*)\]")

_LONGEST_QUERY = 300
_LONGEST_REMARK = 2000
_VERDICTS: dict[str, ImageVerdict] = {verdict: verdict for verdict in get_args(ImageVerdict)}

Said = Mapping[str, object]


def fact_of(team: TeamSpec, case: Case, state: State, step: Step, event: AgentReplied | ToolUsed) -> Fact:
    if isinstance(event, ToolUsed):
        return Searched(event.passages, event.failure)
    if step.kind == "plan":
        said = _fields(event.reply, "tool")
        tool = next((name for name in team.tools if name.lower() == _text(said, "tool").lower()), None)
        query = " ".join(_text(said, "query").split()) or " ".join(
            case.posed.rpartition("Question: ")[2].split()
        )
        return Planned(tool, query[:_LONGEST_QUERY]) if tool else Planned()
    if step.kind == "reflect":
        return _reflected(team, state, event.reply)
    if step.kind == "review":
        return _reviewed(team, case, event.reply)
    return Drafted(_draft(case, step, event.reply))


def _reflected(team: TeamSpec, state: State, reply: Reply) -> Reflected:
    said, found = _fields(reply, f"{team.evidence.criteria[0].name}_rating"), state.searches[-1].found
    assert found
    labels = {label.upper().removeprefix("P") for label in _labels(said.get("keep"))}
    kept = tuple(place for place in range(len(found.passages)) if str(place + 1) in labels)
    return Reflected(_score(team.evidence, said), kept, _text(said, "feedback"))


def _reviewed(team: TeamSpec, case: Case, reply: Reply) -> Reviewed:
    said = _fields(reply, f"{team.approval.criteria[0].name}_rating")
    images = tuple(
        (_text(said, f"image_{n}"), _VERDICTS.get(_text(said, f"image_{n}_is").lower().replace("_", " ")))
        for n in range(1, len(case.images) + 1)
    )
    return Reviewed(_score(team.approval, said), images, _text(said, "guidance"))


def _draft(case: Case, step: Step, reply: Reply) -> Draft | None:
    parts, _ = ([], False) if reply.fault else stated_answer(reply.text, has_options=bool(case.options))
    answer = ("\n" if case.is_long else ", ").join(parts).strip()
    bare = CITATION.sub("", answer)
    if case.options:
        gist = answer = (
            chosen_letters([CITATION.sub("", p) for p in parts], case.options, case.kind == "several") or ""
        )
    else:
        gist = "" if declines(bare) else normalise(bare, "paper") or bare.strip()
    if not gist:
        return None
    said = _fields(reply, "answer")
    reasoning = _text(said, "reasoning")
    inline = (label for group in CITATION.findall(" ".join([reasoning, *parts])) for label in _labels(group))
    listed = (f"E{label}" if label.isdecimal() else label.upper() for label in _labels(said.get("citations")))
    images = tuple(_text(said, f"image_{n}") for n in range(1, len(case.images) + 1))
    return Draft(answer, gist, reasoning, images, tuple(dict.fromkeys([*listed, *inline])), step.name)


def _fields(reply: Reply, telling_key: str) -> Said:
    found = [] if reply.fault else objects_with(reply.text, [telling_key])
    return {name: field.value for name, field in found[-1].items()} if found else {}


def _text(said: Said, name: str) -> str:
    value = said.get(name)
    return well_formed(value).strip()[:_LONGEST_REMARK] if isinstance(value, str) else ""


def _labels(value: object) -> list[str]:
    items = value if isinstance(value, list) else re.split("[,;]", value) if isinstance(value, str) else []
    labels = (well_formed(str(item)).strip(" []")[:100] for item in items[:100])
    return [label for label in labels if label.lower() not in ("", "none")]


def _score(gate: Gate, said: Said) -> float | None:
    ratings = {criterion.name: _text(said, f"{criterion.name}_rating") for criterion in gate.criteria}
    if not all(re.fullmatch(r"[1-5](\.0)?", rating) for rating in ratings.values()):
        return None
    return weighted(gate, {name: int(rating[0]) for name, rating in ratings.items()})
