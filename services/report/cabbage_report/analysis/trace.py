"""One question's causal chain. The read models say where to look, and the log says what happened."""

import asyncio
from base64 import b64decode
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TypeVar
from urllib.parse import urlsplit

from sqlalchemy import select

from cabbage_contracts.errors import InputError, ServiceError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.codec import UnreadableError, decode
from cabbage_contracts.messages.events import (
    AnswerGiven,
    AnswerJudged,
    AnswerScored,
    Event,
    JudgeReplied,
    ModelHalted,
    QuestionsIngested,
    RunPlanned,
    TeamStep,
    WorkFailed,
)
from cabbage_contracts.messages.subjects import Stream
from cabbage_contracts.rules.prompts import answer_work
from cabbage_contracts.values.manifests import PlannedQuestion
from cabbage_contracts.values.questions import Image
from cabbage_contracts.values.runs import SHARED_POOL, Attempt, RunSpec, Slot
from cabbage_infra.audit.seal import status_of
from cabbage_infra.blobs import open_blobs
from cabbage_infra.blobs.folder import FolderStore
from cabbage_infra.blobs.interface import DamagedBlobError, MissingBlobError, key_of
from cabbage_infra.bus.runs import planned_run, question_page, run_history
from cabbage_infra.redaction import public
from cabbage_report.analysis.context import ReportContext
from cabbage_report.render.trace import Trace, TracedAnswer, TracedImage
from cabbage_report.store.lookups import find_row
from cabbage_report.store.projection import HALTS, sequences_of
from cabbage_report.store.runs import RunRecord
from cabbage_report.store.tables import steps
from cabbage_report.text import visible

E = TypeVar("E", bound=Event)


async def trace_of(
    context: ReportContext, run: str, name: str, model: str | None, repeat: int | None
) -> Trace:
    record = await context.find(run)
    status = await status_of(context.bus, record.run)
    await context.catch_up()
    row = await context.read(find_row, record, name)
    slots = _slots(record.spec, row, model, repeat)
    page, source = await planned_question(context, record, row)
    with _from_the_log():
        planned = await planned_run(context.bus, record.run)
    lineage = await _lineage(context, planned, row)
    tracer = _Tracer(context, planned.run, planned.spec, source, list(lineage))
    results = [event for each, there in lineage.items() for event in await tracer.notes([str(there)], [each])]
    halts = [e for e in await tracer.notes([HALTS]) if isinstance(e, ModelHalted) and e.run == planned.run]
    answers = [await tracer.answer(slot, [e for e in results if _is_for(e, slot)], halts) for slot in slots]
    images = await asyncio.to_thread(_traced_images, context.addresses.blobs_url, sent_images(source))
    return Trace(planned, status, page, source, images, tuple(answers))


async def planned_question(
    context: ReportContext, record: RunRecord, row: int
) -> tuple[QuestionsIngested, PlannedQuestion]:
    """Return a question as the log has it, with its examples, and the event that holds it."""
    manifest = record.spec.manifest
    with _from_the_log():
        page = await question_page(context.bus, manifest, manifest.page_of(row))
    return page, page.questions[row - manifest.page_starts[page.page]]


def sent_images(source: PlannedQuestion) -> list[Image]:
    """Return a question's own images, and then those that only variants send."""
    own = {image.blob for image in source.question.images}
    further = {image.blob: image for image in source.all_images() if image.blob not in own}
    return [*source.question.images, *further.values()]


@contextmanager
def _from_the_log() -> Iterator[None]:
    try:
        yield
    except UnreadableError as error:
        raise ServiceError(
            visible(f"The run or its questions can't be read from the log: {error}.")
        ) from None


def _slots(spec: RunSpec, row: int, model: str | None, repeat: int | None) -> list[Slot]:
    models, repeats = [each.name for each in spec.models], range(1, spec.repeats + 1)
    if model is not None and model not in models:
        raise InputError(visible(f"The run has no model {model!r}. Its models: {', '.join(models)}."))
    if repeat is not None and repeat not in repeats:
        raise InputError(f"The run has no repeat {repeat}. Its repeats: {', '.join(map(str, repeats))}.")
    if model and not spec.is_asked(model, row):
        raise InputError(visible(f"{model} was not asked this question, since it had been beaten by then."))
    asked = [name for name in models if spec.is_asked(name, row)]
    chosen = product([model] if model else asked, [repeat] if repeat else repeats)
    return [Slot(row=row, model=name, repeat=number) for name, number in chosen]


async def _lineage(context: ReportContext, planned: RunPlanned, row: int) -> dict[str, int | None]:
    """Return the runs that it inherits from, oldest first, and itself, with the question's row in each."""
    specs = {each.run: each.spec for each in await run_history(context.bus)} | {planned.run: planned.spec}
    runs = [planned.run]
    while (parent := specs[runs[0]].answers_from) and parent in specs and parent not in runs:
        runs.insert(0, parent)
    return {run: specs[run].row_from(planned.spec, row) for run in runs}


def _is_for(event: Event, slot: Slot) -> bool:
    own = getattr(event, "slot", None)
    return own is not None and (own.model, own.repeat) == (slot.model, slot.repeat)


@dataclass
class _Tracer:
    context: ReportContext
    run: str
    spec: RunSpec
    source: PlannedQuestion
    lineage: Sequence[str]
    _gaps: list[str] = field(default_factory=list)

    async def notes(self, about: Collection[str], runs: Sequence[str] = ()) -> list[Event]:
        """Return the outcomes about these rows or keys. Of duplicates the first counts, as in the reports."""
        found: dict[str, Event] = {}
        for run in runs or self.lineage:
            for sequence in await self.context.read(sequences_of, run, about):
                event = await self._outcome_at(sequence)
                found.setdefault(event.id, event)
        return list(found.values())

    async def answer(self, slot: Slot, results: list[Event], halts: list[ModelHalted]) -> TracedAnswer:
        self._gaps = []
        own = [event for event in results if event.run == self.run]
        scored = next((event for event in own if isinstance(event, AnswerScored)), None)
        failures = [event for event in own if isinstance(event, WorkFailed)]
        chain = await self._answering(slot, scored)
        chain += [event for event in failures if not event.judge]
        if scored is None:
            self._gaps.append("the run has no scored answer for this.")
            seats = self.spec.teams[slot.model].seats.values() if slot.model in self.spec.teams else ()
            models = {slot.model, self.spec.caller_of(slot.model), *(seat.name for seat in seats)}
            chain += [halt for halt in halts if halt.role == "answer" and halt.model in models]
            return TracedAnswer(slot, "missing", chain, self._gaps)
        chain += (readings := _with_causes(scored, results))
        judges = [
            judge.model.name for judge in self.spec.judges if self.spec.is_judged(self.source.question.type)
        ]
        verdicts = {event.judge: event for event in reversed(own) if isinstance(event, AnswerJudged)}
        if judges:
            chain += await self.notes([event.id for event in readings])
        for judge in judges:
            chain += [event for event in failures if event.judge == judge]
            if verdict := verdicts.get(judge):
                for key in verdict.reply_keys:
                    chain += await self._linked(subjects.VERDICTS, subjects.verdict(key), JudgeReplied)
                chain += _with_causes(verdict, [e for e in results if isinstance(e, AnswerJudged)])
            else:
                self._gaps.append(f"the run has no verdict from {judge} on this answer.")
                chain += [halt for halt in halts if (halt.role, halt.model) == ("judge", judge)]
        if verdicts.keys() >= set(judges):
            return TracedAnswer(slot, "unusable" if scored.unusable else "scored", chain, self._gaps)
        return TracedAnswer(slot, "missing", chain, self._gaps)

    async def _answering(self, slot: Slot, scored: AnswerScored | None) -> list[Event]:
        """Return a team's steps, the answer, and the replies that lost to them."""
        attempt = Attempt(run=self.run, number=1, pool=SHARED_POOL)
        if scored:
            key = scored.answer_key
        else:
            key = answer_work(
                self.spec, attempt, "", self.source.question, slot, material=self.source.material
            ).key
        given = await self._linked(subjects.ANSWERS, subjects.answer(key), AnswerGiven, needed=bool(scored))
        if given and given[0].team:
            keys = [note.key for note in given[0].team.steps]
        else:
            taken = select(steps.c.key).where(steps.c.answer_key == key).order_by(steps.c.at, steps.c.name)
            keys = await self.context.read(lambda connection: list(connection.scalars(taken)))
        chain: list[Event] = []
        for step in keys:
            chain += await self._linked(subjects.STEPS, subjects.step(step), TeamStep)
        chain += [*given, *await self.notes([key, *keys])]
        # What another run has under that key is no part of this one until a score links it.
        return chain if scored else [event for event in chain if event.run in self.lineage]

    async def _linked(self, stream: Stream, subject: str, kind: type[E], needed: bool = True) -> list[E]:
        try:
            event = await self.context.bus.last(stream, subject, kind)
        except UnreadableError as error:
            self._gaps.append(f"the event on {subject} can't be read ({error}).")
            return []
        if event is None and needed:
            self._gaps.append(f"the log has no event on {subject}, though the run links it.")
        return [event] if event else []

    async def _outcome_at(self, sequence: int) -> Event:
        reply = await self.context.bus.api(f"STREAM.MSG.GET.{subjects.OUTCOMES.name}", seq=sequence)
        found = reply["message"]
        try:
            return decode(found["subject"], b64decode(found.get("data", "")), Event)
        except UnreadableError:
            raise ServiceError("The database doesn't match the log. `cabbage replay` rebuilds it.") from None


def _with_causes(event: Event, among: Sequence[Event]) -> list[Event]:
    """Return a result after those of earlier runs that it is a copy of."""
    by_id, chain = {each.id: each for each in among}, [event]
    while (cause := by_id.pop(chain[0].cause or "", None)) and cause not in chain:
        chain.insert(0, cause)
    return chain


def _traced_images(blobs_url: str, images: Sequence[Image]) -> tuple[TracedImage, ...]:
    if not images:
        return ()
    blobs, traced, outage = open_blobs(blobs_url), [], None
    root = str(blobs.root) if isinstance(blobs, FolderStore) else _bucket(blobs_url)
    for image in images:
        found = TracedImage(image.name, image.original, image.blob, f"{root}/{key_of(image.blob)}", "intact")
        try:
            # A store that is away takes its time to say so.
            if outage is None:
                blobs.get(image.blob)
        except MissingBlobError:
            found = replace(found, state="missing")
        except DamagedBlobError:
            found = replace(found, state="damaged", fault="its bytes don't match its hash")
        except ServiceError as error:
            outage = str(error)
        traced.append(replace(found, state="unchecked", fault=outage) if outage else found)
    return tuple(traced)


def _bucket(url: str) -> str:
    parts = urlsplit(public(url))
    return f"{parts.scheme}://{parts.netloc}/{parts.path.strip('/') or 'cabbage'}-images"
