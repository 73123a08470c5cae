"""A run's scores as arrays, with a number for each model and question. The database averages repeats."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cabbage_report.comparing.paired import Floats, Integers, Pairs, pairwise
from cabbage_report.queries import Queries, View

STREAMED = {"yield_per": 5000}


class Heat(NamedTuple):
    """What models are ranked within."""

    task: str
    group: str
    metric: str
    judge: str


@dataclass(frozen=True)
class Contest:
    """`scores` and `missing`, which counts answers, are models by questions. `rows` ascend."""

    rows: Integers
    clusters: Integers
    scores: Floats
    missing: NDArray[np.int32]
    span: float
    strata: Integers | None = None

    def tested(self) -> Pairs:
        return pairwise(self.scores, self.clusters, self.span, self.strata)

    def at(self, places: Integers) -> "Contest":
        return Contest(
            self.rows[places],
            self.clusters[places],
            self.scores[:, places],
            self.missing[:, places],
            self.span,
        )


def contests_of(connection: Connection, view: View) -> dict[Heat, Contest]:
    """The models are in the order of the run's."""
    queries, spec = Queries(view), view.spec
    metrics = {kind: spec.metrics(kind) for task in spec.manifest.tasks for kind in task.types}
    asked: dict[tuple[str, ...], array[int]] = defaultdict(lambda: array("q"))
    for task, group, kind, row, cluster in connection.execute(queries.asked(), execution_options=STREAMED):
        for metric, judge in metrics[kind]:
            asked[task, group, metric, judge].extend((row, cluster))
    given: dict[tuple[str, ...], array[float]] = defaultdict(lambda: array("d"))
    for found in connection.execute(queries.question_means(), execution_options=STREAMED):
        task, group, metric, judge, model, row, answered, mean = found
        given[task, group, metric, judge, model].extend((row, answered, nan if mean is None else mean))

    contests = {}
    for key, planned in asked.items():
        heat, (rows, clusters) = Heat(*key), np.array(planned).reshape(-1, 2).T
        scores = np.full((len(spec.models), len(rows)), nan)
        missing = np.full(scores.shape, spec.repeats, np.int32)
        for index, model in enumerate(spec.models):
            its_rows, answered, means = np.array(given.pop((*key, model.name), ())).reshape(-1, 3).T
            places = np.searchsorted(rows, its_rows)
            scores[index, places], missing[index, places] = means, spec.repeats - answered
        contests[heat] = Contest(rows, clusters, scores, missing, span=4 if heat.judge else 1)
    return contests


def evened(contests: dict[Heat, Contest], groups: Collection[str], name: str) -> dict[Heat, Contest]:
    """For each metric, the group `name`, in which each of the `groups` weighs the same."""
    parts = defaultdict(list)
    for heat, contest in contests.items():
        if heat.group in groups:
            parts[heat._replace(group=name)].append(contest)
    return {heat: _stratified(some) for heat, some in parts.items()}


def _stratified(parts: Sequence[Contest]) -> Contest:
    whole = Contest(
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.clusters for part in parts]),
        np.hstack([part.scores for part in parts]),
        np.hstack([part.missing for part in parts]),
        parts[0].span,
    )
    strata = np.repeat(np.arange(len(parts)), [len(part.rows) for part in parts])
    order = np.argsort(whole.rows)
    return replace(whole.at(order), strata=strata[order])
