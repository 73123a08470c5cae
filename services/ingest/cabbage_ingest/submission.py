"""Putting a run and its questions into the log."""

from collections.abc import AsyncIterator, Sequence
from importlib.metadata import version

from cabbage_contracts import subjects
from cabbage_contracts.events import QuestionsIngested, RunPlanned
from cabbage_contracts.questions import Question
from cabbage_contracts.runs import Manifest, RunSpec
from cabbage_infra.bus.client import Bus, now
from cabbage_infra.bus.runs import question_page
from cabbage_ingest import lineage
from cabbage_ingest.attempts import status_of
from cabbage_ingest.staging import Staging


async def with_generations(
    bus: Bus, spec: RunSpec, staging: Staging, history: Sequence[RunPlanned], fresh: bool
) -> RunSpec:
    shared_rows = {spec.manifest.digest: lineage.all_rows(spec)}
    renewals = []
    for earlier in (run.spec for run in history if run.fresh and lineage.shares_a_model(spec, run.spec)):
        manifest = earlier.manifest
        if manifest.digest not in shared_rows:
            shared_rows[manifest.digest] = await staging.rows_among(_questions(bus, manifest))
        if rows := shared_rows[manifest.digest]:
            renewals.append(lineage.Renewal(earlier, rows))
    if not (fresh or renewals):
        return lineage.in_imported_generations(spec, history)
    if not fresh:
        return lineage.in_newest_generations(spec, renewals)
    # The generation is resumed even if the command changed a little, say by one mended row.
    if renewals and not await _is_finished(bus, renewals, history):
        return lineage.in_generation(spec, max(renewal.number for renewal in renewals))
    return lineage.in_generation(
        spec, 1 + max((g.number for r in history for g in r.spec.generations), default=0)
    )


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
    parent = lineage.parent_of(spec, history)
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


async def _is_finished(bus: Bus, renewals: Sequence[lineage.Renewal], history: Sequence[RunPlanned]) -> bool:
    last = max(reversed(renewals), key=lambda renewal: renewal.number).spec
    return "complete" in [
        await status_of(bus, run.run) for run in history if lineage.would_finish(run.spec, last)
    ]


async def _questions(bus: Bus, manifest: Manifest) -> AsyncIterator[Question]:
    for number in range(len(manifest.page_starts)):
        for planned in (await question_page(bus, manifest, number)).questions:
            yield planned.question
