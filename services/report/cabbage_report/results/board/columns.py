"""The leaderboard's columns: each contestant's figure from one run, ranked against all the others.

Results share a column if their runs had the same edition of a task, and the same judge.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cabbage_contracts.rules.metrics import metric_of
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.calls import ModelSpec
from cabbage_contracts.values.manifests import TaskPlan
from cabbage_contracts.values.runs import RunSpec
from cabbage_report.results.board.selection import AnswerFilter
from cabbage_report.results.board.summary import MetricFigures, ModelFigures, Summary, TaskFigures
from cabbage_report.results.board.types import BoardCell, BoardColumn, Edition
from cabbage_report.results.judges import own_models
from cabbage_report.results.score_matrix import judged_as
from cabbage_report.results.tasks import task_summaries
from cabbage_report.stats.groups import grouped
from cabbage_report.stats.ranking import pairwise, ranks
from cabbage_report.store.runs import RunRecord
from cabbage_report.text import counted, listed

# A name, and all else that decides what is said under it.
Traits = dict[str, Any]
_LONGEST_SETTING = 40


def key_of(*parts: object) -> str:
    return digest(*parts)[:10]


def contestant_traits(spec: RunSpec, model: ModelSpec) -> Traits:
    team = spec.teams.get(model.name)
    variant = spec.variants.get(model.name)
    own = variant.model_dump(mode="json", exclude_defaults=True) if variant else {}
    if own.get("model") == model.name:
        del own["model"]
    return (
        _of_model(model)
        | own
        | {
            "team": team and key_of(team.identity)[:6],
            "import": spec.imported and spec.imported[:6],
        }
    )


def judge_traits(spec: RunSpec, task: str, metric: str, name: str) -> Traits:
    """Return a judge's traits, with the rubrics by which it gives that metric in that task."""
    if not name:
        return {"name": ""}
    found = next(each for each in spec.judges if each.model.name == name)
    types = next(plan.types for plan in spec.manifest.tasks if plan.name == task)
    kinds = [kind for kind in sorted(types) if types[kind] and (metric, name) in spec.metrics(kind, task)]
    rubrics = [spec.rubric(kind, task) for kind in kinds]
    return _of_model(found.model) | found.model_dump(exclude={"model"}) | {"rubric": key_of(*rubrics)[:6]}


def variants(everyone: Mapping[str, Traits]) -> dict[str, str]:
    """Say in words how each differs from the others of its name."""

    def variant(own: Traits) -> str:
        namesakes = [other for other in everyone.values() if other["name"] == own["name"]]
        fields = dict.fromkeys(field for other in namesakes for field in other)
        differing = (f for f in fields if any(other.get(f) != own.get(f) for other in namesakes))
        return ", ".join(_in_words(field, own.get(field)) for field in differing)

    return {key: variant(traits) for key, traits in everyone.items()}


def _of_model(model: ModelSpec) -> Traits:
    extra = {f"extra.{name}": value for name, value in sorted(model.extra.items())}
    return {
        "name": model.name,
        "deployment": model.deployment,
        "temperature": model.temperature,
        "max_tokens": None if model.ceiling else model.max_tokens,
        **extra,
    }


def _in_words(field: str, value: object) -> str:
    name = field.removeprefix("extra.")
    if field == "deployment":
        return f"deployment {str(value).lstrip('.')}" if value else "first deployment"
    if value is None:
        return f"no {name}" if field in ("team", "import") else f"default {name}"
    text = value if isinstance(value, str) else json.dumps(value)
    # Prompts often begin alike, so a long one goes by its hash. The pages show it whole.
    return f"{name} {text if len(text) <= _LONGEST_SETTING else key_of(text)[:6]}"


@dataclass(frozen=True, eq=False)
class TaskRun:
    """One task of one run."""

    record: RunRecord
    summary: Summary
    figures: TaskFigures

    @cached_property
    def plan(self) -> TaskPlan:
        return next(task for task in self.record.spec.manifest.tasks if task.name == self.figures.name)

    @cached_property
    def contestants(self) -> list[str]:
        """A key for each of the run's models."""
        spec = self.record.spec
        return [key_of(contestant_traits(spec, model)) for model in spec.models]

    def counts(self, entry: ModelFigures) -> bool:
        """Say whether a report would take that result as whole."""
        return not self.summary.damaged and (self.figures.accepts_missing or not entry.result.missing)


def editions_in(
    runs: Sequence[tuple[RunRecord, Summary]], wanted: Collection[str]
) -> Iterator[tuple[Edition, list[TaskRun]]]:
    """Yield the editions in `runs`, which are newest first. The wanted one is shown, or else the best."""
    by_task: dict[str, dict[str, list[TaskRun]]] = defaultdict(lambda: defaultdict(list))
    for record, summary in runs:
        for task in summary.tasks:
            task_run, spec = TaskRun(record, summary, task), record.spec
            # An outside type's version and metrics decide its scores, as the scorer's version does for ours.
            outside = [spec.type_specs[kind] for kind in sorted(spec.type_specs.keys() & task_run.plan.types)]
            key = key_of(
                task.name, task.questions, spec.protocol, spec.scorer_version, *outside, *spec.scorers
            )
            by_task[task.name][key].append(task_run)
    # In the order in which they were first run, so that a new run moves no column.
    for name in dict.fromkeys(task.name for _, summary in reversed(runs) for task in summary.tasks):
        editions = by_task[name]
        shown = max(editions, key=lambda key: (key in wanted, _merit(editions[key])))
        for key, task_runs in editions.items():
            differs = "" if key == shown else _difference(task_runs[0], editions[shown][0])
            yield _edition(key, task_runs, shown=key == shown, differs=differs), task_runs


def _merit(task_runs: Sequence[TaskRun]) -> tuple[bool, int, bool, int]:
    """Prefer a finished edition, then the latest scorer, then one that is no sample, then the most work."""
    finished = {
        contestant
        for task_run in task_runs
        for model, contestant in enumerate(task_run.contestants)
        if all(task_run.counts(metric.entries[model]) for metric in task_run.figures.metrics)
    }
    newest = task_runs[0]
    is_whole = newest.plan.sampled_from is None
    return bool(finished), newest.record.spec.scorer_version, is_whole, len(finished) * newest.figures.size


def _difference(other: TaskRun, shown: TaskRun) -> str:
    """Say what another edition of a task has, in place of what the shown one has."""
    spec, usual, size = other.record.spec, shown.record.spec, other.figures.size
    found = []
    if other.plan.without != shown.plan.without:
        found.append(f"no {' or '.join(other.plan.without)}" if other.plan.without else "nothing left off")
    elif size < len(other.plan.rows):
        found.append(f"only the {size:,} questions that all models had answered")
    elif other.plan.sampled_from and size != shown.figures.size:
        found.append(f"a sample of {counted(size, 'question')}")
    elif size != shown.figures.size:
        found.append(f"all {size:,} questions" if shown.plan.sampled_from else counted(size, "question"))
    elif changed := int(np.isin(other.figures.prints, shown.figures.prints, invert=True).sum()):
        is_redrawn = other.plan.sampled_from and spec.seed != usual.seed
        found.append("another sample" if is_redrawn else counted(changed, "different question"))
    if spec.protocol != usual.protocol:
        found.append(f"the {spec.protocol} protocol")
    if spec.scorer_version != usual.scorer_version:
        found.append("an earlier scorer" if spec.scorer_version < usual.scorer_version else "a later scorer")
    return listed(found or ["other scoring"])


def _edition(key: str, task_runs: Sequence[TaskRun], *, shown: bool, differs: str) -> Edition:
    newest = task_runs[0]
    size, planned = newest.figures.size, len(newest.plan.rows)
    return Edition(
        key=key,
        task=newest.plan.name,
        questions=size,
        sampled_from=newest.plan.sampled_from or (planned if size < planned else None),
        without=newest.plan.without,
        protocol=newest.record.spec.protocol,
        scorer_version=newest.record.spec.scorer_version,
        models=len({contestant for task_run in task_runs for contestant in task_run.contestants}),
        runs=tuple(task_run.record.run for task_run in task_runs),
        shown=shown,
        planned_at=newest.record.planned_at,
        differs=differs,
    )


@dataclass(frozen=True)
class CellSource:
    """One model's result on one metric of a task, in one run."""

    task_run: TaskRun
    figures: MetricFigures
    model: int

    @property
    def entry(self) -> ModelFigures:
        return self.figures.entries[self.model]

    @property
    def complete(self) -> bool:
        return self.task_run.counts(self.entry)

    @property
    def self_judged(self) -> bool:
        return self.entry.result.model in own_models(self.task_run.record.spec, self.figures.judge)

    @property
    def merit(self) -> tuple[bool, int, int, int, str]:
        """A whole result first; then the newest generation and prompts, most answers, and the newest run."""
        record, result = self.task_run.record, self.entry.result
        generation = max((g.number for g in record.spec.generations if g.model == result.model), default=0)
        given = result.planned - result.missing
        return self.complete, generation, record.spec.prompt_version, given, record.planned_at


@dataclass(frozen=True)
class FilledColumn:
    """A column with its `sources` and `cells`, which are by contestant."""

    column: BoardColumn
    judge: Traits
    judged_as: str | None
    sources: dict[str, CellSource]
    cells: dict[str, BoardCell]


class ColumnCache:
    """Each edition's columns, so that a run under way has only its own tasks ranked again."""

    def __init__(self) -> None:
        self._made: dict[tuple[str, bool], tuple[list[tuple[object, ...]], list[FilledColumn]]] = {}

    def __call__(self, edition: Edition, task_runs: Sequence[TaskRun]) -> list[FilledColumn]:
        key = edition.key, len(task_runs) > 1
        basis: list[tuple[object, ...]] = [
            (each.record.run, each.summary.stamp, each.summary.damaged, *each.contestants)
            for each in task_runs
        ]
        if key not in self._made or self._made[key][0] != basis:
            self._made[key] = basis, list(_columns_of(edition, task_runs))
        return self._made[key][1]


def _columns_of(edition: Edition, task_runs: Sequence[TaskRun]) -> Iterator[FilledColumn]:
    judges: dict[str, Traits] = {}
    entered: dict[str, dict[str, list[CellSource]]] = defaultdict(lambda: defaultdict(list))
    best = _best_judged(task_runs)
    for task_run in reversed(task_runs):
        for figures in task_run.figures.metrics:
            judge = judge_traits(task_run.record.spec, edition.task, figures.metric, figures.judge)
            judges[key := key_of(edition.key, figures.metric, judge)] = judge
            for model, contestant in enumerate(task_run.contestants):
                source = CellSource(task_run, figures, model)
                # A run that got further with these answers supersedes this one's gaps, whoever judged.
                if source.complete or not figures.judge or best[contestant] is task_run:
                    entered[key][contestant].append(source)
    area = next((task_run.plan.area for task_run in task_runs if task_run.plan.area), None)
    for key, everyone in entered.items():
        for group, by_contestant in _judged_alike(everyone).items():
            sources = {who: max(found, key=lambda each: each.merit) for who, found in by_contestant.items()}
            own_key = key_of(key, group) if group else key
            column = _column(own_key, edition, area, next(iter(sources.values())))
            places = _ranks(list(sources.values()), column)
            cells = {
                who: _cell(source, by_contestant[who], places.get(at), group)
                for at, (who, source) in enumerate(sources.items())
            }
            yield FilledColumn(column, judges[key], group, sources, cells)


def _best_judged(task_runs: Sequence[TaskRun]) -> dict[str, TaskRun]:
    """Return, for each contestant, the run in which a judge got furthest with its answers."""
    sources = grouped(
        (contestant, CellSource(task_run, figures, model))
        for task_run in task_runs
        for figures in task_run.figures.metrics
        if figures.judge
        for model, contestant in enumerate(task_run.contestants)
    )
    return {who: max(some, key=lambda source: source.merit).task_run for who, some in sources.items()}


def _judged_alike(everyone: dict[str, list[CellSource]]) -> dict[str | None, dict[str, list[CellSource]]]:
    """Split the contestants' sources by the method and served version with which they were judged."""
    entered = [(who, each) for who, found in everyone.items() for each in found]
    groups: dict[str | None, dict[str, list[CellSource]]] = defaultdict(lambda: defaultdict(list))
    names = judged_as([each.entry.manners for _, each in entered])
    whole = {who for who, each in entered if each.complete}
    for (who, each), name in zip(entered, names, strict=True):
        # A run that was given up must not make a model incomplete which another run has finished.
        if name is None or each.complete or who not in whole:
            groups[name][who].append(each)
    return groups


def _column(key: str, edition: Edition, area: str | None, any_one: CellSource) -> BoardColumn:
    result, spec = any_one.entry.result, any_one.task_run.record.spec
    metric = metric_of(spec, result.metric, result.judge)
    return BoardColumn(
        key=key,
        area=area,
        task=edition.task,
        edition=edition.key,
        metric=result.metric,
        judge=result.judge,
        judge_variant="",
        headline=any(
            task.name == edition.task and result.metric in task.metrics for task in task_summaries(spec)
        ),
        scale=(metric.worst, metric.best),
        questions=any_one.figures.questions,
        chance=result.chance,
        unbounded=metric.unbounded,
    )


def _ranks(sources: Sequence[CellSource], column: BoardColumn) -> dict[int, int]:
    """Return the ranks by place in `sources`."""
    # Runs of different releases may cluster the same questions differently. The coarsest claim the least.
    coarsest = min((source.figures.clusters for source in sources), key=lambda each: len(np.unique(each)))
    ranked = [at for at, each in enumerate(sources) if each.complete and each.entry.result.mean is not None]
    scores = np.array([sources[at].entry.scores for at in ranked])
    pairs = pairwise(scores, coarsest, abs(column.scale[1] - column.scale[0]))
    places = ranks(pairs, range(len(ranked)), lower_is_better=column.lower_is_better)
    return {ranked[at]: rank for at, rank in places.items()}


def _cell(
    source: CellSource, sources: Sequence[CellSource], rank: int | None, group: str | None
) -> BoardCell:
    result = source.entry.result
    return BoardCell(
        result=replace(result, rank=rank, judged_as=group),
        complete=source.complete,
        damaged=source.task_run.summary.damaged,
        self_judged=source.self_judged,
        coverage=1 - result.missing / result.planned,
        run=source.task_run.record.run,
        other_runs=tuple(other.task_run.record.run for other in sources if other is not source),
        selection=AnswerFilter(
            model=result.model, task=result.task, metric=result.metric, judge=result.judge or ""
        ),
        slices=source.entry.slices,
    )
