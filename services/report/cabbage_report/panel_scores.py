"""A criterion's verdicts as one array, which is the same whatever order a database gives them in."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Integer, case, cast, literal, select

from cabbage_contracts.questions import JUDGED_TYPES
from cabbage_report.queries import GROUPS, View
from cabbage_report.studies.estimates import Floats
from cabbage_report.tables import questions, scores

_BATCH = 10_000


@dataclass(frozen=True)
class Contest:
    """`values` is by question, model, repeat and judge; NaN is no verdict. `unusable` is by answer.

    Each of the `tasks`, which are numbered by question, weighs the same.
    """

    task: str
    group: str | None
    metric: str
    values: Floats
    unusable: NDArray[np.bool_]
    clusters: NDArray[np.intp]
    tasks: NDArray[np.intp]


def contests_in(connection: Connection, view: View) -> Iterator[Contest]:
    """One criterion is in memory at a time."""
    spec, q = view.spec, questions.c
    judged = (
        select(q.row, q.cluster, q.type, q.task, GROUPS.get(view.by, literal("")))
        .where(q.manifest == spec.manifest.digest, q.type.in_(JUDGED_TYPES))
        .order_by(q.row)
    )
    clusters = np.zeros(spec.manifest.size, np.intp)
    rows_of: dict[str, dict[tuple[str, str], list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, cluster, kind, task, group in connection.execute(judged):
        clusters[row] = cluster
        for criterion in spec.rubrics[kind].criteria:
            rows_of[criterion.name]["all" if view.by == "model" else task, group].append(row)
    for metric, places in rows_of.items():
        values, unusable = _verdicts(connection, view, metric, [r for rows in places.values() for r in rows])
        start = 0
        for (task, group), rows in places.items():
            part = slice(start, start := start + len(rows))
            members = np.unique(clusters[rows], return_inverse=True)[1]
            tasks = np.searchsorted([plan.first_row for plan in spec.manifest.tasks], rows, "right")
            yield Contest(task, group or None, metric, values[part], unusable[part], members, tasks)


def _verdicts(
    connection: Connection, view: View, metric: str, rows: list[int]
) -> tuple[Floats, NDArray[np.bool_]]:
    spec, s = view.spec, scores.c
    models = {model.name: index for index, model in enumerate(spec.models)}
    judges = {judge.model.name: index for index, judge in enumerate(spec.judges)}
    values = np.full((len(rows), len(models), spec.repeats, len(judges)), np.nan)
    unusable = np.zeros(values.shape[:3], bool)
    index_of = np.full(spec.manifest.size, -1)
    index_of[rows] = range(len(rows))
    query = select(
        *(s.row, case(models, value=s.model), s.repeat - 1, case(judges, value=s.judge)),
        *(cast(s.unusable, Integer), s[view.protocol]),
    ).where(s.run == view.run, s.metric == metric, s.model.in_(models), s.judge.in_(judges))
    query = query.where(s.row < spec.manifest.size, s.repeat <= spec.repeats)
    for batch in connection.execute(query.execution_options(yield_per=_BATCH)).partitions():
        found = np.array([*map(tuple, batch)], float)
        found = found[index_of[found[:, 0].astype(int)] >= 0]
        row, model, repeat, judge, is_unusable = found[:, :5].astype(int).T
        values[index_of[row], model, repeat, judge] = found[:, 5]
        unusable[index_of[row], model, repeat] = is_unusable
    return values, unusable
