"""Imported answers in the log. Their keys follow from the run's spec, so any conductor can score them."""

import asyncio
import hashlib
import json
from dataclasses import dataclass
from itertools import compress, islice, product
from operator import not_

from cabbage_contracts import subjects
from cabbage_contracts.base import digest
from cabbage_contracts.calls import Message, ModelSpec, Prompt, Reply
from cabbage_contracts.events import AnswerGiven
from cabbage_contracts.runs import RunSpec, Slot
from cabbage_infra.bus.client import Bus, now
from cabbage_infra.bus.feeding import Feeder
from cabbage_infra.models.interface import CallError
from cabbage_infra.paid_calls import record_failure
from cabbage_ingest.dispatch import is_answered, to_score
from cabbage_ingest.ledger import Ledger
from cabbage_ingest.rows import Given
from cabbage_ingest.staging import Staging

_AT_ONCE = 200


@dataclass(frozen=True)
class Import:
    """What a run's spec needs to know of the staged answers."""

    digest: str
    models: tuple[ModelSpec, ...]
    repeats: list[int]  # as the files number them


def summary_of(staging: Staging) -> Import:
    content = hashlib.sha256()
    models, repeats = set(), set()
    for row, given in staging.given():
        content.update(json.dumps([row, given]).encode())
        models.add(given.model)
        repeats.add(given.repeat)
    # The parameters that were used are unknown, and a spec must hold some limit.
    specs = tuple(ModelSpec(name=name, max_tokens=1) for name in sorted(models))
    return Import(content.hexdigest(), specs, sorted(repeats))


async def publish_answers(bus: Bus, spec: RunSpec, staging: Staging, summary: Import) -> None:
    repeats = {number: place for place, number in enumerate(summary.repeats, 1)}
    answers = (
        _answer(spec, Slot(row=row, model=given.model, repeat=repeats[given.repeat]), given)
        for row, given in staging.given()
        if given.text is not None
    )
    while batch := list(islice(answers, _AT_ONCE)):
        await asyncio.gather(*(bus.append(answer, after=0) for answer in batch))


async def score_imported(bus: Bus, ledger: Ledger) -> None:
    spec, attempt = ledger.spec, ledger.attempt
    scoring = Feeder(bus, subjects.SCORING, subjects.ONLY_LANE, attempt)
    absent = CallError("not_given", "The imported files hold no answer to these questions.")
    places = product(range(spec.manifest.size), spec.models, range(1, spec.repeats + 1))
    slots = (Slot(row=row, model=model.name, repeat=repeat) for row, model, repeat in places)
    lacking = (to_score(attempt, slot, imported_key(spec, slot)) for slot in slots if not ledger.has(slot))
    while batch := list(islice(lacking, _AT_ONCE)):
        given = await asyncio.gather(*(is_answered(bus, work.key) for work in batch))
        await scoring.feed(list(compress(batch, given)))
        missing = (
            w.model_copy(update={"cause": attempt.started_id}) for w in compress(batch, map(not_, given))
        )
        await asyncio.gather(*(record_failure(bus, work, absent) for work in missing))


def imported_key(spec: RunSpec, slot: Slot) -> str:
    if excerpt := spec.excerpt:
        there = slot.model_copy(update={"row": excerpt.row_there(slot.row)})
        return digest("imported", excerpt.manifest, spec.imported, there)
    return digest("imported", spec.manifest.digest, spec.imported, slot)


def _answer(spec: RunSpec, slot: Slot, given: Given) -> AnswerGiven:
    key = imported_key(spec, slot)
    return AnswerGiven(
        id=f"answer:{key}",
        run=spec.run_id,
        cause=f"planned:{spec.run_id}",
        at=now(),
        key=key,
        model=next(model for model in spec.models if model.name == slot.model),
        repeat=slot.repeat,
        prompt=Prompt(messages=(Message(role="user", text=given.prompt),) * bool(given.prompt)),
        options=tuple(given.options),
        reply=Reply(text=given.text or "", finish="stop"),
        imported_from=given.place,
    )
