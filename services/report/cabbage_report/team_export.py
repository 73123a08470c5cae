"""How teams came to their answers, step by step."""

import json
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, select

from cabbage_report.tables import TOOL, calls, searches, step_notes, team_answers

_FROM_THE_CALL = ("reply", "finish", "served_model", "input_tokens", "output_tokens")
_FROM_THE_SEARCH = ("query", "passages", "blocked", "failure")

_NOTES = (
    select(step_notes, *calls.c[_FROM_THE_CALL], *searches.c[_FROM_THE_SEARCH])
    .outerjoin_from(step_notes, calls, calls.c.key == step_notes.c.key)
    .outerjoin(searches, searches.c.key == step_notes.c.key)
    .order_by(step_notes.c.answer_key, step_notes.c.number)
)


def traces(connection: Connection, keys: Collection[str]) -> dict[str, dict[str, Any]]:
    """By the answer's key."""
    if not keys:
        return {}
    found = {
        outcome.key: {
            "approved": outcome.approved,
            "limits": json.loads(outcome.limits),
            "answer": outcome.answer,
            "reasoning": outcome.reasoning,
            "images": json.loads(outcome.images),
            "sources": json.loads(outcome.sources),
            "evidence": outcome.evidence,
            "steps": [],
        }
        for outcome in connection.execute(select(team_answers).where(team_answers.c.key.in_(keys)))
    }
    for note in connection.execute(_NOTES.where(step_notes.c.answer_key.in_(found))).mappings():
        is_tool = note.role == TOOL
        step = {"role": note.role, "model": None if is_tool else note.actor}
        step |= {"tool": note.actor if is_tool else None}
        step |= {
            name: note[name] for name in ("summary", "score", "passed", *_FROM_THE_CALL, *_FROM_THE_SEARCH)
        }
        found[note.answer_key]["steps"].append(
            step | {"passages": json.loads(note.passages or "null"), "key": note.key}
        )
    return found
