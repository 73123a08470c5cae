"""Puts a run into the log, and begins and ends its attempts.

Every change of its life is appended at an expected sequence, so a run has one attempt at a time.
"""

import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import NamedTuple

from cabbage_contracts.errors import InputError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.events import (
    AttemptEnded,
    AttemptStarted,
    CancelRequested,
    QuestionsIngested,
    RunPlanned,
)
from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.rules.variants import settings_of
from cabbage_contracts.values.base import packed
from cabbage_contracts.values.budget import Allowance
from cabbage_contracts.values.manifests import Manifest, PlannedQuestion
from cabbage_contracts.values.questions import Question
from cabbage_contracts.values.runs import SHARED_POOL, Attempt, Generation, Outcome, RunSpec
from cabbage_infra.audit.seal import run_life, sealed, status_of
from cabbage_infra.bus.client import Bus, now
from cabbage_infra.bus.runs import LostQuestionsError, last_life_event, question_page, run_history
from cabbage_infra.bus.topology import withdraw_work
from cabbage_infra.llm.calls.limits import cancel_waiting_calls
from cabbage_infra.servers.durability import sync_log
from cabbage_ingest.planning.staging import Staging


async def begin_attempt(bus: Bus, run: str, pool: str, allowance: Allowance | None = None) -> Attempt | None:
    """Begin a run's next attempt. Return None if the run is complete, or is being run elsewhere."""
    while True:
        status, sequence, last = await run_life(bus, run)
        # A write that was retried can lose to itself.
        if isinstance(last, AttemptStarted) and last.attempt.pool == pool != SHARED_POOL:
            return last.attempt
        if status in ("complete", "running"):
            if allowance and isinstance(last, AttemptStarted):
                _check_not_overruled(run, last.allowance or Allowance(), allowance)
            return None
        attempt = Attempt(run=run, number=last.attempt.number + 1 if last else 1, pool=pool)
        started = AttemptStarted(
            id=attempt.started_id,
            run=run,
            cause=f"planned:{run}",
            at=now(),
            attempt=attempt,
            allowance=allowance,
        )
        if await bus.append(started, after=sequence):
            return attempt


async def end_attempt(bus: Bus, attempt: Attempt, outcome: Outcome) -> None:
    ended = AttemptEnded(
        id=f"ended:{attempt.label}",
        run=attempt.run,
        cause=attempt.started_id,
        at=now(),
        attempt=attempt,
        outcome=outcome,
    )
    while True:
        sequence, last = await last_life_event(bus, attempt.run)
        if last is None or last.attempt != attempt or isinstance(last, AttemptEnded):
            return
        final = await sealed(bus, ended) if outcome == "complete" else ended
        await sync_log(bus)  # What a seal covers must be on disk before the seal can be.
        if await bus.append(final, after=sequence):
            await sync_log(bus)
            return


async def request_cancel(bus: Bus, run: str) -> bool:
    """Ask a run to stop. Return False if it is not running."""
    while True:
        status, sequence, last = await run_life(bus, run)
        if status != "running" or last is None:
            return False
        attempt = last.attempt
        request = CancelRequested(
            id=f"cancel:{attempt.label}", run=run, cause=attempt.started_id, at=now(), attempt=attempt
        )
        if isinstance(last, CancelRequested) or await bus.append(request, after=sequence):
            # There may be no ingest worker to hear of it.
            if attempt.pool == SHARED_POOL:
                await withdraw_work(bus, attempt, subjects.PLANNING, subjects.ASKING, subjects.JUDGING)
                await cancel_waiting_calls(bus, attempt)
            return True


def job_attempt(job: str) -> Attempt:
    """Return a try at a job that is no run, such as `ask`."""
    # Nothing numbers such tries, and each needs a counter of its own.
    return Attempt(run=job, number=1 + secrets.randbelow(2**31 - 1), pool="none")


def _check_not_overruled(run: str, live: Allowance, wanted: Allowance) -> None:
    """Refuse to watch an attempt under other limits than it began with, since it keeps its own."""
    if wanted.max_cost not in (None, live.max_cost) or (wanted.rates and wanted.rates != live.rates):
        raise InputError(
            f"Run {run} is already running, with another cap or other rate limits. "
            f"To change them, run `cabbage cancel {run}` and then this command."
        )


async def publish_staged_run(bus: Bus, spec: RunSpec, staging: Staging, *, fresh: bool) -> None:
    await publish_questions(bus, spec, staging)
    await publish_run(bus, spec, await run_history(bus), fresh)


async def publish_questions(bus: Bus, spec: RunSpec, staging: Staging) -> None:
    if not await has_questions(bus, spec.manifest):
        for number, questions in enumerate(staging.pages(spec.manifest)):
            await publish_page(bus, spec, number, questions)


async def has_questions(bus: Bus, manifest: Manifest) -> bool:
    stored = await bus.counts(subjects.QUESTIONS, subjects.question_page(manifest.digest, "*"))
    return len(stored) >= len(manifest.page_starts)


async def publish_page(bus: Bus, spec: RunSpec, number: int, questions: Sequence[PlannedQuestion]) -> None:
    page = QuestionsIngested(
        id=f"questions:{spec.manifest.digest[:16]}:{number}",
        run=spec.run_id,
        cause=None,
        at=now(),
        manifest=spec.manifest.digest,
        page=number,
        questions=tuple(questions),
    )
    await bus.append(page, after=0)


async def questions_of(bus: Bus, manifest: Manifest) -> AsyncIterator[PlannedQuestion]:
    for number in range(len(manifest.page_starts)):
        for planned in (await question_page(bus, manifest, number)).questions:
            yield planned


async def is_answered(bus: Bus, key: str) -> bool:
    return await bus.has(subjects.ANSWERS, subjects.answer(key))


async def publish_run(bus: Bus, spec: RunSpec, history: Sequence[RunPlanned], fresh: bool = False) -> None:
    """Record a run. For one that exists this changes nothing, which is how the same command resumes it."""
    parent = _parent_of(spec, history)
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


def _parent_of(spec: RunSpec, history: Sequence[RunPlanned]) -> str | None:
    """Return the run that this one takes its answers from, or the last that it extends."""
    if spec.stands_for:
        return next((run.parent for run in history if run.run == spec.stands_for), None)
    extended = [run.run for run in history if _extends(spec, run.spec)]
    parent = spec.answers_from or (extended[-1] if extended else None)
    return next((run.run for run in history if parent and run.spec.stands_for == parent), parent)


def _extends(spec: RunSpec, earlier: RunSpec) -> bool:
    return (
        earlier.manifest == spec.manifest
        and all(spec.teams.get(name) == team for name, team in earlier.teams.items())
        and all(spec.variants.get(name) == earlier.variants.get(name) for name in _names(earlier))
        and (earlier.seed, earlier.protocol) == (spec.seed, spec.protocol)
        # Under other prompts, it has none of the earlier run's answers.
        and earlier.prompt_version == spec.prompt_version
        and earlier.imported == spec.imported
        and not kind_of(earlier).is_study
        and earlier.repeats <= spec.repeats
        and (earlier.precision or 0) >= (spec.precision or 0)
        and (earlier.margin is None) == (spec.margin is None)
        and (earlier.margin or 0) >= (spec.margin or 0)
        and all(model in spec.models for model in earlier.models)
        and all(judge in spec.judges for judge in earlier.judges)
        and earlier.generations == tuple(g for g in spec.generations if g.model in _names(earlier))
    )


class _Renewal(NamedTuple):
    """An earlier `--fresh` run, with a bit for each row of the new run that it asked too."""

    spec: RunSpec
    rows: int

    @property
    def number(self) -> int:
        return max(generation.number for generation in self.spec.generations)


async def with_generations(bus: Bus, spec: RunSpec, staging: Staging, fresh: bool) -> RunSpec:
    """Return the spec with the generations of its keys, which `--fresh` and earlier such runs decide."""
    history = await run_history(bus)
    shared_rows = {spec.manifest.digest: _all_rows(spec)}
    renewals = []
    for earlier in (run.spec for run in history if run.fresh):
        if not any(_asked_too(earlier, spec, name) for name in _names(spec)):
            continue
        manifest = earlier.manifest
        if manifest.digest not in shared_rows:
            shared_rows[manifest.digest] = await staging.rows_among(_questions_left(bus, manifest))
        if rows := shared_rows[manifest.digest]:
            renewals.append(_Renewal(earlier, rows))
    if fresh:
        number = await _fresh_number(bus, renewals, history)
        generations = [Generation(model=model.name, number=number) for model in spec.models]
    elif renewals:
        generations = [each for model in spec.models for each in _newest(spec, model.name, renewals)]
    else:
        # A run from a bundle may rest on a `--fresh` run that stayed behind.
        last = next((run.spec for run in reversed(history) if run.spec.manifest == spec.manifest), spec)
        generations = [each for each in last.generations if each.model in _names(spec)]
    return spec.model_copy(update={"generations": tuple(generations)})


async def _fresh_number(bus: Bus, renewals: Sequence[_Renewal], history: Sequence[RunPlanned]) -> int:
    """Return a new generation's number, or the last one's while no complete run holds its answers."""
    # The generation is resumed even if the command changed a little, say by one mended row.
    if last := max(reversed(renewals), key=lambda renewal: renewal.number, default=None):
        holders = (run for run in history if _would_finish(run.spec, last.spec))
        if "complete" not in [await status_of(bus, run.run) for run in holders]:
            return last.number
    return 1 + max((each.number for run in history for each in run.spec.generations), default=0)


def _would_finish(spec: RunSpec, renewal: RunSpec) -> bool:
    """Whether a run, once complete, holds the answers that a `--fresh` run set out to get."""
    return spec.manifest == renewal.manifest and all(g in spec.generations for g in renewal.generations)


def _newest(spec: RunSpec, model: str, renewals: Sequence[_Renewal]) -> Iterator[Generation]:
    """Give each question the last generation that asked it of a model, so `--fresh` stales no other."""
    rows_by_number: dict[int, int] = defaultdict(int)
    left = _all_rows(spec)
    for renewal in sorted(renewals, key=lambda renewal: -renewal.number):
        if _asked_too(renewal.spec, spec, model) and (rows := renewal.rows & left):
            rows_by_number[renewal.number] |= rows
            left &= ~rows
    for number, rows in rows_by_number.items():
        some = None if rows == _all_rows(spec) else packed(rows, spec.manifest.size)
        yield Generation(model=model, number=number, rows=some)


def _asked_too(earlier: RunSpec, spec: RunSpec, model: str) -> bool:
    """Whether an earlier run had this row: by its name, or under another name with the same settings."""
    if model in _names(earlier):
        return earlier.called(model).name == spec.called(model).name
    return any(settings_of(earlier, name) == settings_of(spec, model) for name in _names(earlier))


async def _questions_left(bus: Bus, manifest: Manifest) -> AsyncIterator[Question]:
    """Yield what the log still has of another run's questions, whose loss must not block this run."""
    with suppress(LostQuestionsError):
        async for planned in questions_of(bus, manifest):
            yield planned.question


def _all_rows(spec: RunSpec) -> int:
    return (1 << spec.manifest.size) - 1


def _names(spec: RunSpec) -> set[str]:
    return {model.name for model in spec.models}
