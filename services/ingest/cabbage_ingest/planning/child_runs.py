"""Plans runs that take their parent's answers: to all of its questions or some, in today's clusters."""

import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Container, Sequence

from cabbage_contracts.errors import InputError
from cabbage_contracts.rules.question_types import type_specs
from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.values.base import bits_of, packed
from cabbage_contracts.values.manifests import Excerpt, PlannedQuestion, TaskPlan
from cabbage_contracts.values.protocols import SCORER_VERSION
from cabbage_contracts.values.questions import TypeName
from cabbage_contracts.values.runs import Generation, JudgeSpec, RunSpec
from cabbage_infra.audit.seal import status_of
from cabbage_infra.bus.client import Bus
from cabbage_ingest.planning.clusters import stored_clusters
from cabbage_ingest.planning.staging import ManifestDraft, sample_rank
from cabbage_ingest.planning.submission import has_questions, publish_page, publish_run, questions_of

_log = logging.getLogger("cabbage")


async def check_parent(bus: Bus, parent: RunSpec, *, to_judge: bool = False) -> None:
    """Refuse a run that can't be rescored, or with `to_judge` one that can't be rejudged or studied."""
    run = parent.run_id
    if study := parent.study:
        raise InputError(f"Run {run} is part of a study of run {study.of}. Name that run instead.")
    if await status_of(bus, run) == "running":
        raise InputError(f"Run {run} is still running. Wait for it, or `cabbage cancel {run}`.")
    if parent.scorer_version > SCORER_VERSION:
        raise InputError(f"Run {run} was made by a later release. Upgrade cabbage first.")
    if to_judge and not parent.judges:
        refusal = f"Run {run} has no long or procedure questions, so nothing to judge. See --judge-short."
        if kind_of(parent).is_imported:
            refusal += " For open answers that were skipped, import again with --judge."
        raise InputError(refusal)


async def rescored_spec(bus: Bus, parent: RunSpec) -> RunSpec:
    """Return a child for today's scorer. No judge's key is checked, as most verdicts are recorded."""
    await check_parent(bus, parent)
    spec = await excerpt_of(bus, parent, range(parent.manifest.size))
    if scores_alike(spec, parent):
        _log.info("Run %s already has today's scorer, so its scores will not change.", parent.run_id)
    return spec


async def rejudged_spec(
    bus: Bus,
    parent: RunSpec,
    added: Sequence[JudgeSpec],
    scored: RunSpec,
    finished: Container[str],
) -> RunSpec:
    """Return a child with these judges, and with those of the parent's whose verdicts still hold.

    `scored` is the parent with the rubrics and scorers that the child is to have.
    """
    kept = []
    for judge in (judge for judge in parent.judges if judge not in added):
        name = judge.model.name
        if any(other.model.name == name for other in added):
            reason = "it is named again with other settings, or at another address"
        elif (scored.rubrics, scored.task_rubrics) != (parent.rubrics, parent.task_rubrics):
            reason = "the rubric has changed"
        elif name not in finished:
            reason = "its verdicts are unfinished"
        else:
            kept.append(judge)
            continue
        _log.info("The earlier scores of %s stay in run %s alone, since %s.", name, parent.run_id, reason)
    judges = tuple(sorted((*kept, *added), key=lambda judge: judge.model.name))
    child = await excerpt_of(bus, parent, range(parent.manifest.size))
    scoring = {name: getattr(scored, name) for name in ("rubrics", "task_rubrics", "scorers")}
    return child.model_copy(update={"judges": judges, **scoring})


def scores_alike(child: RunSpec, parent: RunSpec) -> bool:
    """Whether a child has its parent's scorer and question types, so that the parent's scores hold for it."""
    same_types = all(child.type_spec(kind) == parent.type_spec(kind) for kind in child.types)
    same_judged = all(child.is_judged(kind) == parent.is_judged(kind) for kind in child.types)
    return (
        same_types
        and same_judged
        and child.scorers == parent.scorers
        and child.scorer_version == parent.scorer_version
    )


async def publish_child(bus: Bus, parent: RunSpec, child: RunSpec) -> None:
    await publish_excerpt(bus, parent, child)
    await publish_run(bus, child, history=())


async def sampled_rows(bus: Bus, spec: RunSpec, among: Collection[int], limit: int) -> list[int]:
    """Return the rows that `--limit` would take of each task, if it had only these."""
    ranked: dict[str, list[tuple[str, int]]] = defaultdict(list)
    async for planned in questions_of(bus, spec.manifest):
        if planned.row in among:
            ranked[planned.task].append((sample_rank(planned.question, spec.seed), planned.row))
    return sorted(row for of_task in ranked.values() for _, row in sorted(of_task)[:limit])


async def excerpt_of(bus: Bus, parent: RunSpec, rows: Sequence[int]) -> RunSpec:
    """Return a child that gives today's scorer the parent's answers to those rows, which are ascending."""
    child = await _with_rows(bus, parent, rows)
    child = child.model_copy(update={"type_specs": type_specs(child.manifest)})
    if changed := [kind for kind in child.types if child.is_judged(kind) != parent.is_judged(kind)]:
        raise InputError(
            f"The question type {changed[0]} has gained or lost its judge since run {parent.run_id}. "
            "Run the command that made that run again, which reuses the answers to unchanged prompts."
        )
    return child


async def _with_rows(bus: Bus, parent: RunSpec, rows: Sequence[int]) -> RunSpec:
    own = {"answers_from": parent.run_id, "accepted_missing": 0, "scorer_version": SCORER_VERSION}
    child = with_all_rows = parent.model_copy(update=own)
    if len(rows) == parent.manifest.size and parent.scorer_version == SCORER_VERSION:
        return child
    whole = [parent.excerpt.row_there(row) for row in rows] if parent.excerpt else rows
    excerpt = Excerpt(
        manifest=(parent.excerpt.manifest if parent.excerpt else parent.manifest.digest),
        rows=packed(bits_of(whole, whole[-1]), whole[-1]),
    )
    generations = tuple(_renumbered(generation, rows) for generation in parent.generations)
    child = child.model_copy(update={"excerpt": excerpt, "generations": generations})
    if parent.stopped and len(rows) < parent.manifest.size:
        # A study takes only questions that all its models have.
        child = child.model_copy(update={"stopped": parent.stopped.model_copy(update={"dropped": {}})})
    draft, types = ManifestDraft(), defaultdict[str, Counter[TypeName]](Counter)
    async for planned in _taken(bus, parent, child):
        draft.add(planned.task, planned.line, planned.cluster, planned.content)
        types[planned.task][planned.question.type] += 1
    manifest = draft.finished(_plans(parent, types))
    return with_all_rows if manifest == parent.manifest else child.model_copy(update={"manifest": manifest})


async def publish_excerpt(bus: Bus, parent: RunSpec, child: RunSpec) -> None:
    """Store a child's questions. Raises `LostQuestionsError` if the log has lost its parent's."""
    manifest = child.manifest
    if await has_questions(bus, manifest):
        return
    page, stops = [], {*manifest.page_starts, manifest.size}
    async for planned in _taken(bus, parent, child):
        page.append(planned)
        if planned.row + 1 in stops:
            await publish_page(bus, child, manifest.page_of(planned.row), page)
            page = []


async def _taken(bus: Bus, parent: RunSpec, child: RunSpec) -> AsyncIterator[PlannedQuestion]:
    clusters = None
    if parent.scorer_version != child.scorer_version:
        clusters = await stored_clusters(
            questions_of(bus, parent.manifest), imported=kind_of(parent).is_imported
        )
    async for planned in questions_of(bus, parent.manifest):
        if (row := child.row_from(parent, planned.row)) is not None:
            cluster = clusters[planned.row] if clusters else planned.cluster
            yield planned.model_copy(update={"row": row, "cluster": cluster})


def _plans(parent: RunSpec, types: dict[str, Counter[TypeName]]) -> list[TaskPlan]:
    plans: list[TaskPlan] = []
    for task in (task for task in parent.manifest.tasks if task.name in types):
        # Leaving out a whole type of question is no sampling.
        there = sum(task.types[kind] for kind in types[task.name])
        own = {
            "first_row": plans[-1].rows.stop if plans else 0,
            "types": dict(types[task.name]),
            "sampled_from": task.sampled_from or (there if there > types[task.name].total() else None),
        }
        plans.append(task.model_copy(update=own))
    return plans


def _renumbered(generation: Generation, rows: Sequence[int]) -> Generation:
    if generation.rows is None:
        return generation
    covered = (row for row, there in enumerate(rows) if generation.covers(there))
    return generation.model_copy(update={"rows": packed(bits_of(covered, len(rows)), len(rows))})
