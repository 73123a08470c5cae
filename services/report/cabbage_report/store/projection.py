"""Which rows each event adds to the read models.

No row is ever updated, so the order of events doesn't matter. Rows are removed only by the events that
mend a damaged run, and by those that name or restore a run.
"""

import json
from collections.abc import Collection, Iterator
from datetime import UTC
from typing import Any

from sqlalchemy import Connection, Table, Text, cast, delete, exists, select

from cabbage_contracts.messages import batches, events
from cabbage_contracts.messages.codec import UnreadableError
from cabbage_contracts.rules.names import name_key
from cabbage_contracts.rules.shortcuts import chance_of
from cabbage_contracts.values.protocols import RULES
from cabbage_contracts.values.questions import Question
from cabbage_contracts.values.teams import TeamOutcome
from cabbage_infra.bus.consumers import Stored
from cabbage_report.store import tables
from cabbage_report.store.columns import FIELDS, columns_of

NewRow = tuple[Table, dict[str, Any]]
# What a row of `positions` can be about, besides a question or a key.
HALTS = "halts"
WITHDRAWALS = "withdrawals"
_BATCH_SENT, _BATCH_CLOSED = "batch-sent", "batch-closed"


def rows_for(event: events.Event) -> Iterator[NewRow]:
    run = {"run": event.run}
    match event:
        case events.CallRecorded():
            yield tables.calls, _call(event)
            if isinstance(event, events.AnswerGiven):
                if event.team:
                    yield from _outcome_rows(event.key, event.team)
            elif isinstance(event, events.AgentReplied):
                yield from _step_rows(event, _time(event))
        case events.AnswerScored():
            yield from _scored(event)
        case events.AnswerJudged():
            yield from _judged(event)
        case events.QuestionsIngested():
            for planned in event.questions:
                place = {
                    "row": planned.row,
                    "task": planned.task,
                    "line": planned.line,
                    "cluster": planned.cluster,
                }
                yield tables.questions, {"manifest": event.manifest} | place | _question(planned.question)
                yield from cell_rows(event.manifest, planned.row, planned.question)
        case events.ToolUsed():
            yield from _step_rows(event, _time(event))
        case events.RunPlanned():
            spec = event.spec.model_dump_json()
            yield tables.runs, run | {"planned_at": _time(event), "parent": event.parent, "spec": spec}
        case events.AttemptStarted():
            attempt = run | {"attempt": event.attempt.number}
            yield tables.attempts, attempt | {"started_at": _time(event)}
            for model, price in event.allowance.prices.items() if event.allowance else ():
                fields = price.model_dump()
                tiers = json.dumps(fields["tiers"]) if price.tiers else None
                yield tables.prices, attempt | fields | {"model": model, "tiers": tiers}
        case events.AttemptEnded() if event.seal:
            yield tables.seals, run | {"seal": event.seal}
        case events.WorkFailed():
            yield tables.failures, _slot(event) | _failure(event) | {"judge": event.judge or ""}
        case events.ModelHalted():
            yield tables.halts, run | _failure(event) | {"role": event.role, "model": event.model}
        case events.CapabilityLearnt():
            yield tables.capabilities, run | {"id": event.id, "model": event.model, "message": event.message}
        case events.RatingsGiven():
            batch = {"batch": event.batch, "revision": event.revision, "total": event.total}
            for rating in event.ratings:
                body = rating.model_dump_json()
                yield tables.ratings, batch | {"rater": rating.rater, "item": rating.item, "body": body}
        case events.RunNamed() if event.name:
            yield tables.names, run | {"name": event.name}
        case events.RunDeleted():
            yield tables.deletions, run
        case events.BlobsErased():
            for blob in event.blobs:
                yield tables.erased_blobs, {"bucket": event.bucket, "blob": blob}
        case events.WorkQuarantined():
            row = {"id": event.id, "subject": event.original_subject, "reason": event.reason}
            yield tables.quarantine, row | {"payload": event.payload}


def _question(question: Question) -> dict[str, Any]:
    return {
        "type": question.type,
        "category": question.category,
        "image_count": question.image_count,
        "chance": chance_of(question),
        "body": question.model_dump_json(exclude_defaults=True),
    }


def cell_rows(manifest: str, row: int, question: Question) -> Iterator[NewRow]:
    for name, value in columns_of(question.model_dump(mode="json", include={*FIELDS, "metadata"})).items():
        yield tables.cells, {"manifest": manifest, "name": name, "row": row, "value": value}


def _call(event: events.CallRecorded) -> dict[str, Any]:
    reply, usage = event.reply, event.reply.usage
    row = {
        "key": event.key,
        "run": event.run,
        "role": "judge",
        "model": event.model.name,
        "served_model": reply.served_model,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "estimated": usage.estimated or None,
        "seconds": reply.seconds,
        "finish": reply.finish,
        "sent": json.dumps(reply.sent),
        "prompt": event.prompt.model_dump_json(include={"messages"}),
        "reply": reply.text,
    }
    if isinstance(event, events.AnswerGiven):
        row |= {"role": "team" if event.team else "answer", "options": json.dumps(event.options)}
        if event.imported_from is not None:
            # Nothing was sent for it, so that column says where it came from.
            row |= {"role": "imported", "sent": json.dumps({"imported_from": event.imported_from})}
        return row
    if isinstance(event, events.ReplyDiscarded):
        return row | {"key": event.id, "result_key": event.key, "role": event.role, "discarded": event.reason}
    if isinstance(event, events.AgentReplied):
        return row | {"role": event.role}
    if isinstance(event, events.JudgeReplied) and event.is_analysis:
        return row | {"is_analysis": True}
    return row


def _scored(event: events.AnswerScored) -> Iterator[NewRow]:
    slot = _slot(event)
    read = {
        "key": event.answer_key,
        "letters": event.letters,
        "unusable": event.unusable,
        "free_text": event.free_text,
        "answer": event.answer,
    }
    yield tables.answers, slot | read
    for metric, by_protocol in event.values.items():
        values: dict[str, Any] = {protocol: by_protocol.get(protocol, 0) for protocol in RULES}
        yield tables.scores, slot | values | {"metric": metric, "judge": "", "unusable": bool(event.unusable)}


def _judged(event: events.AnswerJudged) -> Iterator[NewRow]:
    slot = _slot(event) | {"judge": event.judge}
    prose = {"analysis": event.analysis, "review": event.review}
    reply_key = event.reply_keys[-1] if event.reply_keys else None
    yield (
        tables.verdicts,
        slot | prose | {"style": event.style, "rubric": event.rubric, "reply_key": reply_key},
    )
    for key in event.reply_keys:
        yield tables.judge_replies, {"run": event.run, "key": key}
    for score in event.scores:
        values: dict[str, Any] = {protocol: score.value(protocol) for protocol in RULES}
        details = {
            "metric": score.criterion,
            "unusable": score.method == "unusable",
            "method": score.method,
            "distribution": json.dumps(score.distribution),
            "reasoning": score.reasoning,
        }
        yield tables.scores, slot | values | details


def _step_rows(event: events.TeamStep, at: str) -> Iterator[NewRow]:
    step = event.model_dump(include={"key", "answer_key", "run", "team"})
    role = event.role if isinstance(event, events.AgentReplied) else tables.TOOL
    yield tables.steps, step | {"name": event.step, "role": role, "at": at}
    if isinstance(event, events.ToolUsed):
        search = event.model_dump(mode="json", include=set(tables.searches.c.keys()))
        found = search["passages"]
        yield tables.searches, search | {"found": len(found), "passages": json.dumps(found)}


def _outcome_rows(key: str, outcome: TeamOutcome) -> Iterator[NewRow]:
    fields = outcome.model_dump(mode="json", exclude={"steps"})
    fields |= {name: json.dumps(fields[name]) for name in ("limits", "images", "sources")}
    model_calls = sum(note.role != tables.TOOL for note in outcome.steps)
    yield tables.team_answers, fields | {"key": key, "model_calls": model_calls}
    for number, note in enumerate(outcome.steps, 1):
        place = {"answer_key": key, "number": number, "actor": note.by}
        yield tables.step_notes, place | note.model_dump(exclude={"by"})


def _slot(event: events.SlotResult | events.WorkFailed) -> dict[str, Any]:
    return {"run": event.run, "row": event.slot.row, "model": event.slot.model, "repeat": event.slot.repeat}


def _failure(event: events.WorkFailed | events.ModelHalted) -> dict[str, Any]:
    return {"attempt": event.attempt.number, "cause": event.failure, "message": event.message}


def _time(event: events.Event) -> str:
    return event.at.astimezone(UTC).isoformat(timespec="milliseconds")


def quarantine_row(stream: str, stored: Stored, error: UnreadableError) -> NewRow:
    row = {"id": f"{stream}:{stored.sequence}", "subject": stored.subject, "reason": str(error)}
    return tables.quarantine, row | {"payload": stored.data.decode(errors="backslashreplace")}


def position_rows(event: events.Event, sequence: int) -> Iterator[NewRow]:
    """Yield where a result or note is in the log. They share a subject, so only a sequence finds one."""
    match event:
        case events.SlotResult() | events.WorkFailed():
            about = str(event.slot.row)
        case events.ModelHalted():
            about = HALTS
        case events.ResultsWithdrawn():
            about = WITHDRAWALS
        case batches.BatchPlanned():
            about = f"{_BATCH_SENT} {event.batch} {event.role} {event.model}"
        case batches.BatchChanged() if event.state in batches.CLOSED:
            about = f"{_BATCH_CLOSED} {event.batch}"
        case events.ReplyDiscarded():
            # Cut, since Postgres can't index a text of any length.
            about = (event.cause or "")[:500] if event.role == "judge" else event.key
        case _:
            return
    yield tables.positions, {"run": event.run, "about": about, "sequence": sequence}


def withdrawal_of(connection: Connection, run: str) -> int:
    """Return the sequence at which a run last withdrew its results, or 0."""
    return max(sequences_of(connection, run, [WITHDRAWALS]), default=0)


def open_batches_of(connection: Connection, run: str) -> list[tuple[str, str]]:
    """Return the role and the model of each batch that a run has sent, and whose replies are not all in."""
    positions = tables.positions
    query = select(positions.c.about).where(positions.c.run == run, positions.c.about.startswith("batch-"))
    noted = set(connection.scalars(query))
    sent = (about.split(" ", 3) for about in sorted(noted) if about.startswith(_BATCH_SENT))
    return [(role, model) for _, name, role, model in sent if f"{_BATCH_CLOSED} {name}" not in noted]


def sequences_of(connection: Connection, run: str, about: Collection[str]) -> list[int]:
    """Return where a run's messages about those things are in the stream of outcomes."""
    positions = tables.positions
    query = select(positions.c.sequence).where(positions.c.run == run, positions.c.about.in_(about))
    return sorted(connection.scalars(query))


def runs_named(connection: Connection, name: str) -> list[str]:
    given = connection.execute(select(tables.names))
    return [row.run for row in given if name_key(row.name) == name_key(name)]


def supersedes(event: events.Event) -> bool:
    """Say whether an event may remove rows, so that the rows of earlier events must be stored first."""
    return isinstance(event, events.ResultsWithdrawn | events.RunNamed | events.RunRestored) or (
        isinstance(event, events.AttemptEnded) and event.seal is not None
    )


def remove_superseded(connection: Connection, event: events.Event) -> None:
    """Remove a run's results if it withdraws them, or the name, deletion or seal that an event replaces."""
    run, attempts, positions, names = event.run, tables.attempts, tables.positions, tables.names
    if isinstance(event, events.RunNamed):
        connection.execute(delete(names).where(names.c.run.in_([run, *runs_named(connection, event.name)])))
        return
    if isinstance(event, events.RunRestored):
        connection.execute(delete(tables.deletions).where(tables.deletions.c.run == run))
        return
    if isinstance(event, events.AttemptEnded):
        is_late_copy = exists().where(attempts.c.run == run, attempts.c.attempt > event.attempt.number)
        connection.execute(delete(tables.seals).where(tables.seals.c.run == run, ~is_late_copy))
        return
    for table in (tables.answers, tables.verdicts):
        rows = select(cast(table.c.row, Text)).where(table.c.run == run)
        connection.execute(delete(positions).where(positions.c.run == run, positions.c.about.in_(rows)))
    for table in (tables.answers, tables.scores, tables.verdicts, tables.judge_replies):
        connection.execute(delete(table).where(table.c.run == run))
