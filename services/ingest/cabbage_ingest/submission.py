"""Putting a run and its questions into the log."""

import asyncio
from collections.abc import Sequence
from importlib.metadata import version

from cabbage_contracts import subjects
from cabbage_contracts.codec import UnreadableError
from cabbage_contracts.events import QuestionsIngested, RunPlanned
from cabbage_contracts.runs import RunSpec
from cabbage_infra.bus.client import Bus, now
from cabbage_ingest.attempts import status_of
from cabbage_ingest.lineage import in_new_generation, in_newest_generation, parent_of
from cabbage_ingest.staging import Staging


async def run_history(bus: Bus) -> list[RunPlanned]:
    stored = await bus.counts(subjects.RUNS, subjects.run_spec("*"))
    found = await asyncio.gather(*(_readable_run(bus, subject) for subject in stored))
    return sorted(filter(None, found), key=lambda run: run.at)


async def with_generation(bus: Bus, spec: RunSpec, history: Sequence[RunPlanned], fresh: bool) -> RunSpec:
    newest = in_newest_generation(spec, history)
    if not fresh:
        return newest
    run = newest.run_id
    began_afresh = any(earlier.run == run and earlier.fresh for earlier in history)
    if began_afresh and await status_of(bus, run) != "complete":
        return newest
    return in_new_generation(spec, history)


async def publish_questions(bus: Bus, spec: RunSpec, staging: Staging) -> None:
    manifest, run = spec.manifest, spec.run_id
    last_page = subjects.question_page(manifest.digest, len(manifest.page_starts) - 1)
    if (await bus.last_raw(subjects.QUESTIONS, last_page))[0]:
        return
    for number, questions in enumerate(staging.pages(manifest)):
        page = QuestionsIngested(
            id=f"questions:{manifest.digest[:16]}:{number}",
            run=run,
            cause=None,
            at=now(),
            manifest=manifest.digest,
            page=number,
            questions=questions,
        )
        await bus.append(page, after=0)


async def publish_run(bus: Bus, spec: RunSpec, history: Sequence[RunPlanned], fresh: bool = False) -> None:
    """Planning a run that exists changes nothing, which is how the same command resumes it."""
    parent = parent_of(spec, history)
    planned = RunPlanned(
        id=f"planned:{spec.run_id}",
        run=spec.run_id,
        cause=f"planned:{parent}" if parent else None,
        at=now(),
        spec=spec,
        parent=parent,
        fresh=fresh,
        version=version("cabbage-eval"),
    )
    await bus.append(planned, after=0)


async def _readable_run(bus: Bus, subject: str) -> RunPlanned | None:
    try:
        return await bus.last(subjects.RUNS, subject, RunPlanned)
    except UnreadableError:
        return None  # The reporter quarantines it; it must not block other runs.
