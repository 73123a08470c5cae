"""A report's rows with their ranks, its breakdowns by category and image count, and its overall scores."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import Connection

from cabbage_contracts.errors import InputError
from cabbage_contracts.rules.intervals import Moments, interval, over_repeats
from cabbage_contracts.rules.metrics import aggregation_of
from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.values.manifests import TaskPlan
from cabbage_contracts.values.runs import RunSpec
from cabbage_report.results.judges import own_models
from cabbage_report.results.latency import durations_of, percentile
from cabbage_report.results.recommendation import Basis, recommend
from cabbage_report.results.spend import Bill, Bills, answer_bills
from cabbage_report.results.tasks import task_summaries
from cabbage_report.results.types import (
    UNWEIGHTED_MEAN,
    Breakdown,
    Overall,
    Recommendation,
    Result,
    TaskSummary,
)
from cabbage_report.stats.groups import grouped
from cabbage_report.store.queries import GROUPS, MetricKey, Queries, View
from cabbage_report.store.runs import RunRecord, exceeds_accepted, find_run
from cabbage_report.text import listed

# These bring NumPy, which a report on one model and one task doesn't wait for.
if TYPE_CHECKING:
    from cabbage_report.results.overall import OverallColumn
    from cabbage_report.results.score_matrix import ScoreMatrix

AGMMU_TYPES = (
    "disease/issue identification",
    "insect/pest",
    "species",
    "management instructions",
    "symptom/visual description",
)
# Of the questions that the log has lost, the spec tells only the task and the type.
_LOST_GROUP = "(lost)"


class ResultKey(NamedTuple):
    task: str
    group: str
    metric: str
    judge: str
    model: str

    @property
    def within(self) -> MetricKey:
        return MetricKey(self.task, self.group, self.metric, self.judge)


@dataclass
class ResultSums:
    """What the database adds up for one result. `moments` and `repeat_sums` are of the answers' values."""

    planned: int = 0
    answered: int = 0
    unusable: int = 0
    chance: float | None = None
    moments: Moments | None = None
    repeat_sums: dict[int, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))
    tokens: Counter[str] = field(default_factory=Counter)
    bill: Bill = field(default_factory=Bill)
    durations: Counter[int] = field(default_factory=Counter)
    letters: Counter[str] = field(default_factory=Counter)
    methods: Counter[str] = field(default_factory=Counter)


class Scoreboard:
    """One view of a run. Each question's scores are read once, and only if sums can't do."""

    def __init__(self, connection: Connection, view: View) -> None:
        self._connection, self.view = connection, view
        self._models = {model.name: number for number, model in enumerate(view.spec.models)}
        self._evened: Collection[str] = ()
        self._is_race = kind_of(view.spec).is_race

    @cached_property
    def sums(self) -> dict[ResultKey, ResultSums]:
        return cells_of(self._connection, self.view, self.bills)

    @cached_property
    def bills(self) -> Bills:
        return answer_bills(self._connection, self.view)

    def add_unweighted_mean(self, groups: Collection[str]) -> None:
        """Add a group in which each of those weighs the same. Call it before reading any result."""
        means = _evened_sums(self._connection, self.view, self.sums, groups, UNWEIGHTED_MEAN)
        for key, sums in self.sums.items():
            # A mean over fewer groups than the other models' would be another figure under the same name.
            if key.group in groups and not sums.moments:
                mean = key._replace(group=UNWEIGHTED_MEAN)
                means[mean] = replace(means[mean], moments=None, repeat_sums={})
        self.sums |= means
        self._evened = groups

    @cached_property
    def matrices(self) -> "dict[MetricKey, ScoreMatrix]":
        from cabbage_report.results.score_matrix import evened, score_matrices

        matrices = score_matrices(self._connection, self.view)
        return matrices | evened(matrices, self._evened, UNWEIGHTED_MEAN)

    @cached_property
    def unranked(self) -> dict[ResultKey, Result]:
        return {key: self._with_figures(key, sums) for key, sums in self.sums.items()}

    @cached_property
    def results(self) -> list[Result]:
        """The ranked rows, with the best figure first. One that lacks answers comes last, with no rank."""
        counted = {key for key, r in self.unranked.items() if r.mean is not None and self.is_whole(r)}
        ranks, groups = self._ranks(counted)

        def order(key: ResultKey) -> tuple[object, ...]:
            shortfall = self.view.metrics[key.metric, key.judge].shortfall(self.unranked[key].mean)
            fewer = -self.unranked[key].planned
            return self.view.order_of(*key.within), key not in counted, fewer, shortfall, key.model

        return [
            replace(self.unranked[key], rank=ranks.get(key), judged_as=groups.get(key))
            for key in sorted(self.unranked, key=order)
            if self.unranked[key].planned
        ]

    def overall(self) -> tuple[tuple[Overall, ...], Recommendation]:
        """Return the overall scores and the recommendation. The view must be by task."""
        if self._is_race:
            return (), recommend((), Basis())
        main = {(task.name, metric) for task in task_summaries(self.view.spec) for metric in task.metrics}
        results = [result for result in self.results if (result.task, result.metric) in main]
        if len(results) == 1 and (alone := _as_overall(results[0], self.view)):
            return (alone,), recommend([alone], Basis(tasks=[results[0].task]))
        from cabbage_report.results.overall import overall_of

        return overall_of(list(self._columns(results)))

    def is_whole(self, result: Result) -> bool:
        return self.view.accept_missing or not result.missing

    def _with_figures(self, key: ResultKey, sums: ResultSums) -> Result:
        result, metric = result_of(key, sums), self.view.metrics[key.metric, key.judge]
        if not (moments := sums.moments):
            return result
        if metric.aggregation:
            matrix, model = self.matrices[key.within], self._models[key.model]
            moments, ci95, repeats = matrix.moments(model), matrix.ci95(model), matrix.repeat_figures(model)
        else:
            if metric.unbounded:
                ci95 = self.matrices[key.within].ci95(self._models[key.model])
            else:
                ci95 = interval(moments, metric.low, metric.high)
            repeats = [total / count for _, (total, count) in sorted(sums.repeat_sums.items())]
        repeats_mean, repeats_margin = over_repeats(repeats) or (None, None)
        mean = moments.mean if moments else None
        if self._is_race:
            return replace(result, mean=mean)
        return replace(result, mean=mean, ci95=ci95, repeats_mean=repeats_mean, repeats_margin=repeats_margin)

    def _ranks(self, counted: set[ResultKey]) -> tuple[dict[ResultKey, int], dict[ResultKey, str | None]]:
        """Return the ranks of those results, and how every result was judged."""
        if self._is_race:
            counted = set()
        if len(self._models) < 2:
            return dict.fromkeys(counted, 1), {}
        ranks: dict[ResultKey, int] = {}
        groups: dict[ResultKey, str | None] = {}
        for within, matrix in self.matrices.items():
            rivals = [ResultKey(*within, model) for model in self._models]
            ranked = [index for index, rival in enumerate(rivals) if rival in counted]
            ranks |= {rivals[index]: rank for index, rank in matrix.ranks(ranked).items()}
            groups |= zip(rivals, matrix.judged_as, strict=True)
        return ranks, groups

    def _columns(self, results: Iterable[Result]) -> "Iterator[OverallColumn]":
        from cabbage_report.results.overall import OverallColumn, OverallEntry, unofficial_in

        by_column: dict[tuple[MetricKey, str | None], dict[str, OverallEntry]] = defaultdict(dict)
        for r in results:
            key = MetricKey(r.task, "", r.metric, r.judge or "")
            if key not in self.matrices:
                return  # The log has lost its questions, so no model is whole.
            by_column[key, r.judged_as][r.model] = OverallEntry(
                r,
                self.matrices[key].linear[self._models[r.model]],
                complete=self.is_whole(r),
                self_judged=r.model in own_models(self.view.spec, key.judge),
                durations=self.sums[ResultKey(*key, r.model)].durations,
            )
        for (key, _), entries in by_column.items():
            matrix = self.matrices[key]
            scale = matrix.metric.worst, matrix.metric.best
            unofficial = unofficial_in(self.view.spec, key.task, key.metric)
            yield OverallColumn(key.task, key.metric, scale, matrix.clusters, entries, unofficial)


def own_view(connection: Connection, record: RunRecord) -> View:
    """Return a run's view by task, under its own protocol and with what it accepts as missing."""
    # The mailed file may accept what the stored spec doesn't.
    accepts = kind_of(record.spec).accepts_missing and not exceeds_accepted(
        connection, record.run, find_run(connection, record.run, deleted=True).spec
    )
    return View(record.run, record.spec, record.spec.protocol, "task", accepts)


def metric_fault(spec: RunSpec) -> str | None:
    """Say why a run's figures can't be computed here, as when the package of a metric is not installed."""
    try:
        for metric in (metric for kind in spec.types for metric in spec.type_spec(kind).metrics):
            if not metric.is_mean:
                aggregation_of(metric.name)
    except InputError as error:
        return str(error)
    return None


def _planned(connection: Connection, view: View, queries: Queries, model: str) -> Iterator[Sequence[Any]]:
    """Yield each task, group and type with its count and chance, for all that the spec plans for a model."""
    tasks = [task for task in view.spec.tasks_for(model) if not view.task or task.name == view.task.name]
    lost = Counter({(task.name, kind): count for task in tasks for kind, count in task.types.items()})
    for task, group, kind, count, chance in connection.execute(queries.planned(model)):
        lost[group if view.by == "model" else task, kind] -= count
        yield task, group, kind, count, chance
    for (task, kind), count in (+lost).items():
        places = {"task": (task, ""), "model": ("all", task), "type": (task, kind)}
        yield *places.get(view.by, (task, _LOST_GROUP)), kind, count, None


def cells_of(connection: Connection, view: View, bills: Bills) -> dict[ResultKey, ResultSums]:
    queries = Queries(view)
    found: dict[ResultKey, ResultSums] = defaultdict(ResultSums)
    everything = list(_planned(connection, view, queries, ""))
    for model in (model.name for model in view.spec.models):
        own = everything
        if model in view.spec.dropped:
            # It keeps a place in the groups that it never reached.
            unreached = [(*place, 0, None) for *place, _, _ in everything]
            own = [*unreached, *_planned(connection, view, queries, model)]
        for task, group, kind, count, chance in own:
            for number, (metric, judge) in enumerate(view.metrics_at(task, group, kind)):
                sums = found[ResultKey(task, group, metric, judge, model)]
                sums.planned += count * view.spec.repeats
                # A question's chance is on its type's first metric.
                if chance is not None and number == 0:
                    sums.chance = round(chance, 12)
    planned = dict(found)

    for *key, repeat, method, answered, unusable, counted, total in connection.execute(queries.counts()):
        sums = found[ResultKey(*key)]
        sums.answered += answered
        sums.unusable += unusable
        if counted:
            sums.repeat_sums[repeat][0] += total
            sums.repeat_sums[repeat][1] += counted
        if method not in (None, "unusable", "matched"):
            sums.methods[method] += answered
    for row in connection.execute(queries.moments()):
        found[ResultKey(*row[:5])].moments = Moments(row[5], *map(float, row[6:]))
    for task, group, kind, model, letters, count, read, written in connection.execute(queries.answering()):
        for metric, judge in view.metrics_at(task, group, kind):
            sums = found[ResultKey(task, group, metric, judge, model)]
            sums.letters.update(dict.fromkeys(letters, count))
            sums.tokens.update(
                {name: n for name, n in (("input", read), ("output", written)) if n is not None}
            )
    for (task, group, kind, model), bill in bills.items():
        for metric, judge in view.metrics_at(task, group, kind):
            found[ResultKey(task, group, metric, judge, model)].bill += bill
    for (task, group, kind, name), durations in durations_of(connection, queries).items():
        for metric, judge in view.metrics_at(task, group, kind):
            found[ResultKey(task, group, metric, judge, name)].durations.update(durations)
    if view.by == "model":
        return _evened_sums(connection, view, planned, {key.group for key in planned}, "")
    return planned


def _evened_sums(
    connection: Connection, view: View, found: dict[ResultKey, ResultSums], groups: Collection[str], name: str
) -> dict[ResultKey, ResultSums]:
    """Return, for each metric and model, the group `name`, in which each of the `groups` weighs the same."""
    parts = grouped((key._replace(group=name), sums) for key, sums in found.items() if key.group in groups)
    moments = {
        ResultKey(row[0], name, *row[1:4]): Moments(row[4], *map(float, row[5:]))
        for row in connection.execute(Queries(view).evened_moments(groups))
    }
    return {key: _evened(some, moments.get(key)) for key, some in parts.items()}


def result_of(key: ResultKey, sums: ResultSums) -> Result:
    """Return a result's counts and costs. Its figures and rank are left to the scoreboard."""
    moments = sums.moments
    return Result(
        model=key.model,
        task=key.task,
        metric=key.metric,
        judge=key.judge or None,
        mean=moments.mean if moments else None,
        ci95=None,
        planned=sums.planned,
        scored=sums.answered - sums.unusable,
        unusable=sums.unusable,
        missing=sums.planned - sums.answered,
        rank=None,
        group=key.group or None,
        questions=int(moments.size) if moments else 0,
        chance=sums.chance,
        repeats_mean=None,
        repeats_margin=None,
        input_tokens=sums.tokens.get("input"),
        output_tokens=sums.tokens.get("output"),
        cost=sums.bill.cost,
        cost_is_estimated=sums.bill.is_estimated,
        latency_p50=percentile(sums.durations, 0.5),
        latency_p95=percentile(sums.durations, 0.95),
        letters=dict(sorted(sums.letters.items())),
        methods=dict(sorted(sums.methods.items())),
        clusters=moments.clusters if moments else 0,
    )


def _as_overall(result: Result, view: View) -> Overall | None:
    """Put a result on the overall scale. With no other model or task, there is nothing to weigh or test."""
    if result.missing or result.mean is None or result.ci95 is None:
        return None
    metric = view.metrics[result.metric, result.judge or ""]
    score, *ends = (round(metric.normalised(value), 12) + 0.0 for value in (result.mean, *result.ci95))
    cost = result.cost_per_answer and round(result.cost_per_answer, 12)
    return Overall(
        model=result.model,
        score=score,
        ci95=(min(ends), max(ends)),
        rank=1,
        cost_per_answer=cost,
        latency_p50=result.latency_p50,
        latency_p95=result.latency_p95,
    )


def _evened(parts: Sequence[ResultSums], moments: Moments | None) -> ResultSums:
    """Add up the counts, and give each part that has scores the same weight in every figure."""
    chances = [part.chance for part in parts if part.chance is not None]
    whole = ResultSums(
        planned=sum(part.planned for part in parts),
        answered=sum(part.answered for part in parts),
        unusable=sum(part.unusable for part in parts),
        chance=round(fmean(chances), 12) if chances else None,
    )
    for part in parts:
        whole.tokens.update(part.tokens)
        whole.bill += part.bill
        whole.durations.update(part.durations)
        whole.letters.update(part.letters)
        whole.methods.update(part.methods)
    if moments:
        whole.moments = moments.scaled_to(sum(part.moments.size for part in parts if part.moments))
        scored = [part for part in parts if part.moments]
        for repeat in set.intersection(*(set(part.repeat_sums) for part in scored)):
            means = [total / count for total, count in (part.repeat_sums[repeat] for part in scored)]
            whole.repeat_sums[repeat] = [sum(means), len(means)]
    return whole


def breakdowns_of(connection: Connection, view: View) -> list[Breakdown]:
    rows: list[Breakdown] = []
    for task in view.spec.manifest.tasks:
        for by in (by for by in task.breakdowns if by in GROUPS):
            rows += _by_one_field(connection, replace(view, by=by, task=task), task)
    return rows


def notes_on_breakdowns(tasks: Sequence[TaskSummary], rows: Sequence[Breakdown]) -> Iterator[str]:
    for task in filter(_is_agmmu, tasks):
        for metric in task.metrics:
            mine = (row for row in rows if (row.task, row.by, row.metric) == (task.name, "category", metric))
            present = {row.group for row in mine}
            if UNWEIGHTED_MEAN not in present:
                continue
            mean = f"The unweighted mean of {task.name}"
            if len(task.metrics) > 1:
                mean += f" ({metric})"
            if absent := [kind for kind in AGMMU_TYPES if kind not in present]:
                yield (
                    f"{mean} is over only {len(AGMMU_TYPES) - len(absent)} of AgMMU's five types, "
                    f"so it is not the paper's Average. Absent: {listed(absent)}."
                )
            if others := sorted(map(str, present - {*AGMMU_TYPES, UNWEIGHTED_MEAN})):
                yield f"{mean} leaves out what is none of AgMMU's five types: {listed(others)}."


def _is_agmmu(task: TaskPlan | TaskSummary) -> bool:
    return (task.benchmark or "").startswith("agmmu/")


def _by_one_field(connection: Connection, view: View, task: TaskPlan) -> list[Breakdown]:
    scoreboard = Scoreboard(connection, view)
    groups = {key.group for key in scoreboard.sums}
    if view.by == "image_count" and groups == {"0"}:
        return []
    if view.by == "category":
        scoreboard.add_unweighted_mean(groups & {*AGMMU_TYPES} if _is_agmmu(task) else groups)
    rows = (Breakdown(**vars(result), by=view.by) for result in scoreboard.results)
    places = {kind: place for place, kind in enumerate(AGMMU_TYPES)} if _is_agmmu(task) else {}
    return sorted(rows, key=lambda r: (r.group == UNWEIGHTED_MEAN, places.get(r.group or "", len(places))))
