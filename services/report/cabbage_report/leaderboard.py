"""The leaderboard's rows. The database does the sums, so memory doesn't grow with the run."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Integer, Select, and_, case, cast, func, literal, select

from cabbage_contracts.protocols import RULES, Protocol
from cabbage_contracts.runs import RunSpec
from cabbage_report.intervals import Moments, interval, over_repeats
from cabbage_report.results import Result
from cabbage_report.tables import answers, calls, questions, scores

_GROUPS: dict[str, ColumnElement[Any]] = {
    "category": func.coalesce(questions.c.category, "(none)"),
    "type": questions.c.type,
    "image_count": case({count: str(count) for count in range(4)}, value=questions.c.image_count, else_="4+"),
}


@dataclass(frozen=True)
class View:
    """How to look at a run. None of it takes a model call."""

    run: str
    spec: RunSpec
    protocol: Protocol
    by: str
    accept_missing: bool


class _Place(NamedTuple):
    task: str
    group: str
    metric: str
    judge: str
    model: str


@dataclass
class _Cell:
    planned: int = 0
    answered: int = 0
    unusable: int = 0
    chance: float | None = None
    moments: Moments | None = None
    repeat_sums: dict[int, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))
    tokens: Counter[str] = field(default_factory=Counter)
    letters: Counter[str] = field(default_factory=Counter)
    methods: Counter[str] = field(default_factory=Counter)


def leaderboard(connection: Connection, view: View) -> list[Result]:
    queries = _Queries(view)
    cells: dict[_Place, _Cell] = defaultdict(_Cell)
    for task, group, kind, count, chance in connection.execute(queries.planned()):
        for model in view.spec.models:
            for metric, judge in view.spec.metrics(kind):
                cell = cells[_Place(task, group, metric, judge, model.name)]
                cell.planned += count * view.spec.repeats
                cell.chance = None if chance is None else round(chance, 12)
    planned = dict(cells)

    for *place, repeat, method, answered, unusable, counted, total in connection.execute(queries.counts()):
        cell = cells[_Place(*place)]
        cell.answered += answered
        cell.unusable += unusable
        if counted:
            cell.repeat_sums[repeat][0] += total
            cell.repeat_sums[repeat][1] += counted
        if method not in (None, "unusable"):
            cell.methods[method] += answered
    for row in connection.execute(queries.moments()):
        cells[_Place(*row[:5])].moments = Moments(row[5], *map(float, row[6:]))
    for task, group, kind, model, letters, count, read, written in connection.execute(queries.answering()):
        for metric, judge in view.spec.metrics(kind):
            cell = cells[_Place(task, group, metric, judge, model)]
            cell.letters.update(dict.fromkeys(letters, count))
            cell.tokens.update(
                {name: n for name, n in (("input", read), ("output", written)) if n is not None}
            )

    return _ranked(view, [_result(place, cell) for place, cell in planned.items()])


def _result(place: _Place, cell: _Cell) -> Result:
    moments = cell.moments
    repeats = over_repeats([total / count for _, (total, count) in sorted(cell.repeat_sums.items())])
    return Result(
        model=place.model,
        task=place.task,
        metric=place.metric,
        judge=place.judge or None,
        mean=moments.mean if moments else None,
        ci95=interval(moments, *((1, 5) if place.judge else (0, 1))) if moments else None,
        planned=cell.planned,
        scored=cell.answered - cell.unusable,
        unusable=cell.unusable,
        missing=cell.planned - cell.answered,
        rank=None,
        group=place.group or None,
        questions=int(moments.size) if moments else 0,
        chance=cell.chance,
        repeats_mean=repeats[0] if repeats else None,
        repeats_margin=repeats[1] if repeats else None,
        input_tokens=cell.tokens.get("input"),
        output_tokens=cell.tokens.get("output"),
        letters=dict(sorted(cell.letters.items())),
        methods=dict(sorted(cell.methods.items())),
    )


def _ranked(view: View, results: list[Result]) -> list[Result]:
    """Best first within each contest. Equal means share a rank; a row that lacks answers gets none."""
    tasks = [task.name for task in view.spec.manifest.tasks]
    metrics = view.spec.all_metrics()

    def contest(r: Result) -> tuple[int, str, int]:
        return (
            tasks.index(r.task) if r.task in tasks else 0,
            r.group or "",
            metrics.index((r.metric, r.judge or "")),
        )

    def counts(result: Result) -> bool:
        return result.mean is not None and (view.accept_missing or not result.missing)

    ranked = []
    in_order = sorted(results, key=lambda r: (contest(r), not counts(r), -(r.mean or 0), r.model))
    for _, group in groupby(in_order, key=contest):
        rivals = list(group)
        means = [rival.mean for rival in rivals if counts(rival)]
        ranked += [replace(r, rank=means.index(r.mean) + 1) if counts(r) else r for r in rivals]
    return ranked


class _Queries:
    def __init__(self, view: View) -> None:
        self._view = view
        # Grouping by a subquery's columns, since Postgres can't match expressions that hold parameters.
        self._questions = (
            select(
                (literal("all") if view.by == "model" else questions.c.task).label("task"),
                _GROUPS.get(view.by, literal("")).label("part"),
                *questions.c["row", "cluster", "type", "chance"],
            )
            .where(questions.c.manifest == view.spec.manifest.digest)
            .subquery()
        )
        self._scores = self._scores_in_view().subquery()

    def planned(self) -> Select[*tuple[Any, ...]]:
        keys = self._questions.c["task", "part", "type"]
        return select(*keys, func.count(), func.avg(self._questions.c.chance)).group_by(*keys)

    def counts(self) -> Select[*tuple[Any, ...]]:
        s = self._scores.c
        keys = s["task", "part", "metric", "judge", "model", "repeat", "method"]
        unusable = func.sum(cast(s.unusable, Integer))
        return select(*keys, func.count(), unusable, func.count(s.value), func.sum(s.value)).group_by(*keys)

    def moments(self) -> Select[*tuple[Any, ...]]:
        place = ("task", "part", "metric", "judge", "model")
        s = self._scores.c
        each_question = (
            select(*s[*place, "cluster"], func.avg(s.value).label("value"))
            .where(s.value.is_not(None))
            .group_by(*s[*place, "cluster", "row"])
            .subquery()
        ).c
        each_cluster = (
            select(
                *each_question[place],
                func.count().label("size"),
                func.sum(each_question.value).label("total"),
            )
            .group_by(*each_question[*place, "cluster"])
            .subquery()
        ).c
        size, total = each_cluster.size, each_cluster.total
        sums = (func.sum(term) for term in (size, total, size * size, total * total, size * total))
        return select(*each_cluster[place], func.count(), *sums).group_by(*each_cluster[place])

    def answering(self) -> Select[*tuple[Any, ...]]:
        keys = (*self._questions.c["task", "part", "type"], answers.c.model, answers.c.letters)
        return (
            select(*keys, func.count(), func.sum(calls.c.input_tokens), func.sum(calls.c.output_tokens))
            .join_from(answers, self._questions, answers.c.row == self._questions.c.row)
            .outerjoin(calls, calls.c.key == answers.c.key)
            .where(answers.c.run == self._view.run)
            .group_by(*keys)
        )

    def _scores_in_view(self) -> Select[*tuple[Any, ...]]:
        """Every score of the run; `value` is null for those that stay out of the mean."""
        view, s = self._view, scores.c
        conditions: list[ColumnElement[bool]] = []
        if not RULES[view.protocol].counts_unusable:
            conditions.append(~s.unusable)
        if view.accept_missing:
            present = func.count().over(partition_by=(s.row, s.metric, s.judge))
            conditions.append(present == len(view.spec.models) * view.spec.repeats)
        value = case((and_(*conditions), s[view.protocol])) if conditions else s[view.protocol]
        return (
            select(
                *self._questions.c["task", "part", "cluster"],
                *s["row", "metric", "judge", "model", "repeat", "method", "unusable"],
                value.label("value"),
            )
            .join_from(scores, self._questions, s.row == self._questions.c.row)
            .where(s.run == view.run)
        )
