"""The rows for a team's steps, and for how it came to an answer."""

import json
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Table

from cabbage_contracts.events import AgentReplied, TeamStep, ToolUsed
from cabbage_contracts.teams import TeamOutcome
from cabbage_report import tables


def step_rows(event: TeamStep, at: str) -> Iterator[tuple[Table, dict[str, Any]]]:
    step = event.model_dump(include={"key", "answer_key", "run", "team"})
    role = event.role if isinstance(event, AgentReplied) else tables.TOOL
    yield tables.steps, step | {"name": event.step, "role": role, "at": at}
    if isinstance(event, ToolUsed):
        search = event.model_dump(mode="json", include=set(tables.searches.c.keys()))
        found = search["passages"]
        yield tables.searches, search | {"found": len(found), "passages": json.dumps(found)}


def outcome_rows(key: str, outcome: TeamOutcome) -> Iterator[tuple[Table, dict[str, Any]]]:
    fields = outcome.model_dump(mode="json", exclude={"steps"})
    fields |= {name: json.dumps(fields[name]) for name in ("limits", "images", "sources")}
    model_calls = sum(note.role != tables.TOOL for note in outcome.steps)
    yield tables.team_answers, fields | {"key": key, "model_calls": model_calls}
    for number, note in enumerate(outcome.steps, 1):
        place = {"answer_key": key, "number": number, "actor": note.by}
        yield tables.step_notes, place | note.model_dump(exclude={"by"})
