"""The sums behind a leaderboard. The database does them, so no single score is held in memory."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Integer,
    Select,
    Subquery,
    Table,
    and_,
    case,
    cast,
    func,
    literal,
    or_,
    select,
    true,
)

from cabbage_contracts.errors import InputError, near_match
from cabbage_contracts.rules.metrics import Metric, metric_of
from cabbage_contracts.rules.replies.units import kind_of_unit
from cabbage_contracts.values.base import well_formed
from cabbage_contracts.values.calls import BATCH
from cabbage_contracts.values.manifests import TaskPlan
from cabbage_contracts.values.metrics import IN_UNITS
from cabbage_contracts.values.protocols import LABELLED_TYPES, RULES, Protocol
from cabbage_contracts.values.runs import RunSpec
from cabbage_report.stats.groups import grouped
from cabbage_report.store.columns import column_name
from cabbage_report.store.tables import answers, calls, cells, questions, scores, step_notes
from cabbage_report.text import one_line, shortened

NO_GROUP = "(none)"
GROUPS: dict[str, ColumnElement[Any]] = {
    "category": func.coalesce(questions.c.category, NO_GROUP),
    "type": questions.c.type,
    "image_count": case({count: str(count) for count in range(4)}, value=questions.c.image_count, else_="4+"),
}
# What `by` can be in any run. Anything else is a column of its questions.
BUILT_IN = ("task", "model", *GROUPS)
_MOST_GROUPS = 1000
CAME_IN_A_BATCH = calls.c.sent.startswith(f'{{"{BATCH}":')
STREAMED = {"yield_per": 5000}
# An answer's row, model and repeat.
Slot = tuple[int, str, int]
_PLACE = ("task", "part", "metric", "judge", "model")


class MetricKey(NamedTuple):
    """What models are ranked within."""

    task: str
    group: str
    metric: str
    judge: str


@dataclass(frozen=True)
class View:
    """How to look at a run, or at one `task` of it. None of it takes a model call."""

    run: str
    spec: RunSpec
    protocol: Protocol
    by: str = "task"
    accept_missing: bool = False
    task: TaskPlan | None = None

    def order_of(self, task: str, group: str, metric: str, judge: str) -> tuple[int, str, int]:
        """Return where those results stand in a report."""
        tasks = [plan.name for plan in self.spec.manifest.tasks]
        place = group if self.by in BUILT_IN else _in_natural_order(group)
        return tasks.index(task) if task in tasks else 0, place, list(self.metrics).index((metric, judge))

    def metrics_at(self, task: str, group: str, kind: str) -> list[tuple[str, str]]:
        """Return the (metric, judge) pairs that a type of question gets in a task and group of this view."""
        found = self.spec.metrics(kind, group if self.by == "model" else task)
        return [metric for metric in found if metric not in self.left_out]

    @cached_property
    def left_out(self) -> list[tuple[str, str]]:
        """The metrics that this view would add up over tasks whose units differ."""
        units = {kind_of_unit(unit) for task in self.spec.manifest.tasks for unit in task.units}
        return [IN_UNITS] if self.by == "model" and len(units) > 1 else []

    @cached_property
    def metrics(self) -> dict[tuple[str, str], Metric]:
        """The run's metrics by name and judge, in a report's order."""
        return {key: metric_of(self.spec, *key).under(self.protocol) for key in self.spec.all_metrics()}


class Queries:
    def __init__(self, view: View) -> None:
        self._view = view
        in_task = [questions.c.row.between(view.task.first_row, view.task.rows.stop - 1)] if view.task else []
        # Under `by` model, the tasks are the groups of one task, so that they can be given equal weights.
        pooled = view.by == "model"
        # Grouping by a subquery's columns, since Postgres can't match expressions that hold parameters.
        self._questions = (
            select(
                (literal("all") if pooled else questions.c.task).label("task"),
                (questions.c.task if pooled else group_of(view.by)).label("part"),
                *questions.c["row", "cluster", "type", "chance"],
            )
            .where(asked_in(view.spec), *in_task)
            .subquery()
        )
        self._scores = self._scores_in_view().subquery()

    def planned(self, model: str) -> Select[*tuple[Any, ...]]:
        keys = self._questions.c["task", "part", "type"]
        query = select(*keys, func.count(), func.avg(self._questions.c.chance))
        return query.where(self._is_put_to(model)).group_by(*keys)

    def asked(self) -> Select[*tuple[Any, ...]]:
        return select(*self._questions.c["task", "part", "type", "row", "cluster"]).order_by("row")

    def question_means(self) -> Select[*tuple[Any, ...]]:
        s = self._scores.c
        keys = s["row", "model", "metric", "judge", "task", "part"]
        return select(*s[*_PLACE, "row"], func.count(), func.avg(s.value)).group_by(*keys)

    def values_with_answers(self, metric: str) -> Select[*tuple[Any, ...]]:
        """Select each value that counts, with what was read from its answer and the question's body."""
        s, a = self._scores.c, answers.c
        return (
            select(*s["row", "model", "repeat", "value"], a.answer, questions.c.body)
            .join_from(self._scores, answers, and_(*(a[n] == s[n] for n in ("row", "model", "repeat"))))
            .join(questions, asked_in(self._view.spec) & (questions.c.row == s.row))
            .where(a.run == self._view.run, s.metric == metric, s.judge == "", s.value.is_not(None))
            .order_by(s.row)
        )

    def whole_verdicts(self, metric: str, judge: str) -> Select[*tuple[Any, ...]]:
        """Select each of a judge's values that counts, once with each score of its verdict."""
        s, other = self._scores.c, scores.c
        slot = ("row", "model", "repeat")
        return (
            select(*s[*slot, "value"], *other["metric", "paper", "distribution"])
            .join_from(self._scores, scores, and_(*(other[name] == s[name] for name in (*slot, "judge"))))
            .where(other.run == self._view.run, s.metric == metric, s.judge == judge, s.value.is_not(None))
            .order_by(*s[slot])
        )

    def counts(self) -> Select[*tuple[Any, ...]]:
        s = self._scores.c
        keys = s["task", "part", "metric", "judge", "model", "repeat", "method"]
        unusable = func.sum(cast(s.unusable, Integer))
        return select(*keys, func.count(), unusable, func.count(s.value), func.sum(s.value)).group_by(*keys)

    def moments(self) -> Select[*tuple[Any, ...]]:
        each = self._each_question().c
        return _moments([*each[_PLACE]], each.cluster, func.count(), func.sum(each.value))

    def evened_moments(self, groups: Collection[str]) -> Select[*tuple[Any, ...]]:
        """Select the moments over the groups together, each weighing 1 in all. A cluster may span groups."""
        each = self._each_question().c
        weight = 1 / cast(func.count().over(partition_by=[*each[_PLACE]]), Double)
        place = ("task", "metric", "judge", "model")
        w = (
            select(*each[*place, "cluster", "value"], weight.label("weight"))
            .where(each.part.in_(groups))
            .subquery()
        ).c
        return _moments([*w[place]], w.cluster, func.sum(w.weight), func.sum(w.weight * w.value))

    def answering(self) -> Select[*tuple[Any, ...]]:
        keys = (*self._questions.c["task", "part", "type"], answers.c.model, answers.c.letters)
        return (
            select(*keys, func.count(), func.sum(calls.c.input_tokens), func.sum(calls.c.output_tokens))
            .join_from(answers, self._questions, answers.c.row == self._questions.c.row)
            .outerjoin(calls, calls.c.key == answers.c.key)
            .where(answers.c.run == self._view.run)
            .group_by(*keys)
        )

    def calls_behind_answers(self) -> Iterator[Select[*tuple[Any, ...]]]:
        """Yield grouped queries on the answers' calls, for sums to be added. A team's calls are its steps."""
        keys = (*self._questions.c["task", "part", "type"], answers.c.model, calls.c.run, calls.c.model)
        given = (
            select(*keys)
            .join_from(answers, self._questions, answers.c.row == self._questions.c.row)
            .where(answers.c.run == self._view.run)
            .group_by(*keys)
        )
        by_team = answers.c.model.in_(self._view.spec.teams)
        yield given.where(~by_team).outerjoin(calls, calls.c.key == answers.c.key)
        if self._view.spec.teams:
            with_steps = given.where(by_team).join(step_notes, step_notes.c.answer_key == answers.c.key)
            yield with_steps.join(calls, calls.c.key == step_notes.c.key)

    def seconds(self) -> Select[*tuple[Any, ...]]:
        """Select how long each answer took, where that is known. It is null for one that came in a batch."""
        return (
            select(*self._questions.c["task", "part", "type"], answers.c.model, calls.c.seconds)
            .join_from(answers, self._questions, answers.c.row == self._questions.c.row)
            .join(calls, calls.c.key == answers.c.key)
            .where(answers.c.run == self._view.run, calls.c.seconds.is_not(None) | CAME_IN_A_BATCH)
        )

    def _is_put_to(self, model: str) -> ColumnElement[bool]:
        if model not in self._view.spec.dropped:
            return true()
        rows = (task.rows for task in self._view.spec.tasks_for(model))
        return or_(*(self._questions.c.row.between(each.start, each.stop - 1) for each in rows))

    def _each_question(self) -> Subquery:
        s = self._scores.c
        return (
            select(*s[*_PLACE, "cluster"], func.avg(s.value).label("value"))
            .where(s.value.is_not(None))
            .group_by(*s[*_PLACE, "cluster", "row"])
            .subquery()
        )

    def _scores_in_view(self) -> Select[*tuple[Any, ...]]:
        """Every score of the run; `value` is null for those that stay out of the mean."""
        view, s = self._view, scores.c
        conditions: list[ColumnElement[bool]] = []
        if not RULES[view.protocol].counts_unusable:
            is_labelled = self._questions.c.type.in_(LABELLED_TYPES)
            conditions.append(or_(enters_mean(view.spec, view.protocol), is_labelled))
        if view.accept_missing:
            present = func.count().over(partition_by=(s.row, s.metric, s.judge))
            gone = sum(case((self._is_put_to(model), 0), else_=1) for model in view.spec.dropped)
            conditions.append(present == (len(view.spec.models) - gone) * view.spec.repeats)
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


def group_of(by: str) -> ColumnElement[Any]:
    """Return a question's group within its task."""
    return GROUPS.get(by, literal("")) if by in BUILT_IN else cell_in(by)


def cell_in(column: str) -> ColumnElement[Any]:
    """Return a question's value in a further column."""
    in_row = (cells.c.manifest == questions.c.manifest, cells.c.row == questions.c.row)
    value = select(cells.c.value).where(*in_row, cells.c.name == column_name(column)).correlate(questions)
    return func.coalesce(value.scalar_subquery(), NO_GROUP)


def columns_in(connection: Connection, manifest: str) -> dict[str, int]:
    """Return the further columns of a manifest's questions, each with the number of its different values."""
    query = select(cells.c.name, func.count(cells.c.value.distinct())).where(cells.c.manifest == manifest)
    return dict(sorted((row[0], row[1]) for row in connection.execute(query.group_by(cells.c.name))))


def breakdown_named(connection: Connection, spec: RunSpec, by: str) -> str:
    """Return the `by` of a view for what a user typed, or refuse what the run can't be grouped by."""
    if (name := column_name(well_formed(by))) in BUILT_IN:
        return name
    columns = columns_in(connection, spec.manifest.digest)
    if name not in columns:
        choices = [*BUILT_IN, *(each for each in columns if each not in BUILT_IN)]
        advice = near_match(name, choices) or f" Use one of: {shortened(', '.join(choices), 400)}."
        raise InputError(one_line(f"No question of this run has a value in a column {by!r}.{advice}"))
    if columns[name] > _MOST_GROUPS:
        raise InputError(
            f"The column {by!r} has {columns[name]:,} different values, and a breakdown has at most "
            f"{_MOST_GROUPS:,}. `cabbage export` gives every answer's score."
        )
    return name


def _in_natural_order(value: str) -> str:
    """Return a key that puts `plot 2` before `Plot 10`, and the empty cells last."""
    padded = re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), value.casefold())
    return f"{value == NO_GROUP} {padded}\0{value}"


def by_slot(connection: Connection, query: Select[*tuple[Any, ...]]) -> dict[Slot, list[Any]]:
    """Return a query's rows under their answer's row, model and repeat. Any other slot has none."""
    return grouped(((row.row, row.model, row.repeat), row) for row in connection.execute(query))


def same_slot(one: Table, other: Table, *also: str) -> ColumnElement[bool]:
    """Match the rows that are about one answer of one run, and that agree in the columns `also`."""
    return and_(*(one.c[name] == other.c[name] for name in ("run", "row", "model", "repeat", *also)))


def asked_in(spec: RunSpec) -> ColumnElement[bool]:
    """Select a run's questions."""
    return questions.c.manifest == spec.manifest.digest


def enters_mean(spec: RunSpec, protocol: Protocol) -> ColumnElement[bool]:
    """Select the scores of usable answers, and all those of the tasks that count unusable ones too."""
    if RULES[protocol].counts_unusable:
        return true()
    counting = (task.rows for task in spec.manifest.tasks if task.counts_unusable(protocol))
    return or_(~scores.c.unusable, *(scores.c.row.between(rows.start, rows.stop - 1) for rows in counting))


def judged_in(run: str) -> ColumnElement[bool]:
    """Select the scores for which a judge was asked."""
    return and_(scores.c.run == run, scores.c.judge != "", ~scores.c.unusable, scores.c.method != "matched")


def _moments(
    place: list[ColumnElement[Any]],
    cluster: ColumnElement[Any],
    size: ColumnElement[Any],
    total: ColumnElement[Any],
) -> Select[*tuple[Any, ...]]:
    each_cluster = select(*place, size.label("size"), total.label("total")).group_by(*place, cluster)
    *keys, size, total = each_cluster.subquery().c
    sums = (func.sum(term) for term in (size, total, size * size, total * total, size * total))
    return select(*keys, func.count(), *sums, func.max(size)).group_by(*keys)
