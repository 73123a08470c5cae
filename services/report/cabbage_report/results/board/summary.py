"""All that the leaderboard and the filters need to know of one run.

That includes a small number for each question's groups, and one for each answer's outcome.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import get_args

import numpy as np
from sqlalchemy import Connection, func, select

from cabbage_contracts.values.base import digest
from cabbage_contracts.values.manifests import TaskPlan
from cabbage_report.results.board.facets import (
    COLUMN,
    MOST_GROUPS,
    Facets,
    Hashes,
    StoredArray,
    facets_of,
    in_reading_order,
)
from cabbage_report.results.board.outcomes import outcomes_of
from cabbage_report.results.board.types import NO_GROUP, Facet, Slice
from cabbage_report.results.latency import Durations
from cabbage_report.results.leaderboard import ResultKey, Scoreboard, own_view
from cabbage_report.results.notes import served_as, with_served
from cabbage_report.results.score_matrix import ScoreMatrix
from cabbage_report.results.spend import Bill
from cabbage_report.results.types import Result
from cabbage_report.stats.intervals import Integers
from cabbage_report.store.queries import MetricKey, View
from cabbage_report.store.runs import RunRecord
from cabbage_report.store.tables import answers

# Each group costs an interval for each model. The columns with the fewest values come first.
_MOST_COLUMN_GROUPS = 100


@dataclass(frozen=True)
class ModelFigures:
    """One model on one task and metric. The result has no rank yet.

    `manners` tallies how it was judged, and `scores` are linear, for ranking it against other runs' models.
    `milliseconds` has two rows: the times that its answers took, and how many took each.
    """

    result: Result
    slices: tuple[Slice, ...]
    manners: dict[str, int]
    scores: StoredArray
    milliseconds: StoredArray

    @property
    def durations(self) -> Durations:
        return dict(zip(*self.milliseconds.tolist(), strict=True))


@dataclass(frozen=True)
class MetricFigures:
    """One metric of a task. The entries are in the order of the run's models.

    Arrays have the questions in an order that every run shares. A cluster's number means something only in
    its run. `subjects` has a hash of what each question is about, or 0 where that says nothing.
    """

    metric: str
    judge: str
    questions: int
    entries: tuple[ModelFigures, ...]
    clusters: StoredArray
    subjects: StoredArray


@dataclass(frozen=True)
class TaskFigures:
    """One task. `questions` is a hash of those that count, and `size` their number. Dicts are by model.

    `prints` has the hash of each question, in ascending order.
    """

    name: str
    questions: str
    size: int
    metrics: tuple[MetricFigures, ...]
    answers: dict[str, int]
    costs: dict[str, float | None]
    accepts_missing: bool
    prints: StoredArray


@dataclass(frozen=True)
class Summary:
    """One run's figures and outcomes.

    A `damaged` run was sealed, and is no longer complete. Only the log can tell, so that is never stored.
    """

    stamp: str
    tasks: tuple[TaskFigures, ...]
    facets: Facets
    outcomes: StoredArray
    damaged: bool = False


def summary_of(
    connection: Connection, record: RunRecord, stamp: str, scoreboard: Scoreboard | None = None
) -> Summary:
    """Sum up a run. A `scoreboard` of its own view saves reading its scores again."""
    scoreboard = scoreboard or Scoreboard(connection, own_view(connection, record))
    spec, view, accepts = record.spec, scoreboard.view, scoreboard.view.accept_missing
    served = served_as(connection, view)
    facets, prints, about = facets_of(connection, spec.manifest)
    results = scoreboard.unranked
    # What the spec plans keeps its column, even where the log has lost all its questions.
    planned = {key.within: _without_questions(view, key.within) for key in results}
    matrices = planned | scoreboard.matrices
    bills: dict[tuple[str, str], Bill] = defaultdict(Bill)
    for (name, _, _, model), bill in scoreboard.bills.items():
        bills[name, model] += bill

    cluster_of = np.full(spec.manifest.size, -1)
    for matrix in matrices.values():
        cluster_of[matrix.rows] = matrix.clusters
    about = _telling(about, cluster_of)

    def metric_figures(key: MetricKey) -> MetricFigures:
        matrix = matrices[key].at(np.argsort(prints[matrices[key].rows], kind="stable"))
        found = with_served((results[ResultKey(*key, model.name)] for model in spec.models), served)
        size = int((~matrix.missing.any(axis=0)).sum()) if accepts else len(matrix.rows)
        timed = (scoreboard.sums[ResultKey(*key, model.name)].durations for model in spec.models)
        times = (np.array(sorted(each.items()), np.int32).reshape(-1, 2).T for each in timed)
        manners = map(dict, matrix.tallies)
        entries = map(ModelFigures, found, _slices(matrix, facets), manners, matrix.linear, times)
        return MetricFigures(key.metric, key.judge, size, tuple(entries), matrix.clusters, about[matrix.rows])

    tasks = []
    for task in spec.manifest.tasks:
        keys = sorted((key for key in matrices if key.task == task.name), key=lambda key: view.order_of(*key))
        if keys:
            counted = _counted([matrices[key] for key in keys], prints, accepts)
            costs = {model.name: bills[task.name, model.name].cost for model in spec.models}
            metrics, given = tuple(map(metric_figures, keys)), _given(connection, view, task)
            own = np.sort(prints[task.rows.start : task.rows.stop])
            tasks.append(TaskFigures(task.name, *counted, metrics, given, costs, accepts, own))
    outcomes = outcomes_of(connection, replace(view, accept_missing=False), facets)
    return Summary(stamp, tuple(tasks), facets, outcomes)


def _without_questions(view: View, key: MetricKey) -> ScoreMatrix:
    rows, scores = np.empty(0, np.int64), np.empty((len(view.spec.models), 0))
    return ScoreMatrix(view.metrics[key.metric, key.judge], rows, rows, scores, scores.astype(np.int32))


def _given(connection: Connection, view: View, task: TaskPlan) -> dict[str, int]:
    """Count each model's answers, judged or not, since each has been paid for."""
    a = answers.c
    query = select(a.model, func.count()).where(a.run == view.run, a.row.between(task.rows[0], task.rows[-1]))
    return {row[0]: row[1] for row in connection.execute(query.group_by(a.model))}


def _counted(matrices: list[ScoreMatrix], prints: Hashes, accept_missing: bool) -> tuple[str, int]:
    """Hash and count a task's questions. A run that is ranked without some has not had the same ones."""
    rows = np.unique(np.concatenate([matrix.rows for matrix in matrices]))
    lacking = np.concatenate([matrix.rows[matrix.missing.any(axis=0)] for matrix in matrices])
    left_out = np.unique(lacking) if accept_missing else rows[:0]
    hashes = (sha256(np.sort(prints[some]).astype("<u8").tobytes()).hexdigest() for some in (rows, left_out))
    return digest(*hashes), len(rows) - len(left_out)


def _parts(matrix: ScoreMatrix, facets: Facets) -> Iterator[tuple[str, str, ScoreMatrix]]:
    """Yield the matrix of each category, difficulty, image count and value of a column."""

    def groups_by(by: str) -> dict[str, int]:
        return {facets.values[by][code]: code for code in np.unique(facets.codes[by][matrix.rows])}

    found = {
        by: groups
        for by in get_args(Facet)
        if len(groups := groups_by(by)) <= MOST_GROUPS
        and groups.keys() != {"0" if by == "image_count" else NO_GROUP}
    }
    columns = {COLUMN + name: groups_by(COLUMN + name) for name in facets.columns}
    room = _MOST_COLUMN_GROUPS
    for by, groups in sorted(columns.items(), key=lambda each: len(each[1])):
        # A column that has another value for each question groups nothing.
        if 1 < len(groups) < len(matrix.rows) and len(groups) <= room:
            found[by] = groups
            room -= len(groups)
    for by, groups in found.items():
        codes = facets.codes[by][matrix.rows]
        for group in sorted(groups, key=in_reading_order):
            yield by, group, matrix.at(np.flatnonzero(codes == groups[group]))


def _slices(matrix: ScoreMatrix, facets: Facets) -> list[tuple[Slice, ...]]:
    """Return each model's figures in each part."""
    found: list[list[Slice]] = [[] for _ in matrix.scores]
    for by, group, part in _parts(matrix, facets):
        for model, slices in enumerate(found):
            moments = part.moments(model)
            mean, size = (moments.mean, round(moments.size)) if moments else (None, 0)
            slices.append(Slice(by=by, group=group, mean=mean, ci95=part.ci95(model), questions=size))
    return [tuple(slices) for slices in found]


def _telling(subjects: Hashes, clusters: Integers) -> Hashes:
    """Blank the subjects that several clusters of a run have, since the run found those to be independent."""
    pairs = np.unique(np.stack([subjects, clusters.astype(np.uint64)]), axis=1)
    values, counts = np.unique(pairs[0], return_counts=True)
    return np.where(np.isin(subjects, values[counts > 1]), np.uint64(0), subjects)
