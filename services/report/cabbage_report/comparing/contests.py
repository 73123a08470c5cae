"""A run's scores as arrays, with a number for each model and question. The database averages repeats."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cabbage_report import intervals
from cabbage_report.comparing.judging import Manners, Tally, judged_as, manners_of, tally_of
from cabbage_report.comparing.paired import Floats, Integers, Pairs, pairwise
from cabbage_report.intervals import Moments
from cabbage_report.queries import STREAMED, Queries, View


class Heat(NamedTuple):
    """What models are ranked within."""

    task: str
    group: str
    metric: str
    judge: str


@dataclass(frozen=True)
class Contest:
    """`scores`, `manners` and `missing`, which counts answers, are models by questions. `rows` ascend.

    With `strata`, each stratum weighs the same. Only a judge's scores have `manners`.
    """

    rows: Integers
    clusters: Integers
    scores: Floats
    missing: NDArray[np.int32]
    span: float
    strata: Integers | None = None
    manners: Manners | None = None

    @cached_property
    def tallies(self) -> list[Tally]:
        """How each model was judged."""
        return [{} for _ in self.scores] if self.manners is None else [*map(tally_of, self.manners)]

    @cached_property
    def judged_as(self) -> list[str | None]:
        """Each model's group of those that were judged alike."""
        return judged_as(self.tallies)

    def families(self, models: Sequence[int]) -> Iterator[Pairs]:
        """Test the pairs among those models, as one Holm family for each group that was judged alike."""
        for group in dict.fromkeys(self.judged_as[model] for model in models):
            alike = [model for model in models if self.judged_as[model] == group]
            pairs = pairwise(self.scores[alike], self.clusters, self.span, self.strata)
            yield {(alike[a], alike[b]): difference for (a, b), difference in pairs.items()}

    def tested(self, models: Sequence[int]) -> Pairs:
        """Return the pairs of all the families among those models."""
        return {pair: found for family in self.families(models) for pair, found in family.items()}

    def at(self, places: Integers) -> "Contest":
        return Contest(
            self.rows[places],
            self.clusters[places],
            self.scores[:, places],
            self.missing[:, places],
            self.span,
            None if self.strata is None else self.strata[places],
            None if self.manners is None else self.manners[:, places],
        )


def score_moments(scores: Floats, members: Integers, strata: Integers | None = None) -> Moments | None:
    """Sum one model's scores by cluster. `members` number the clusters from 0, and NaN is no score."""
    known = ~np.isnan(scores)
    if not (count := int(known.sum())):
        return None
    weights = np.ones(count) if strata is None else 1 / np.bincount(strata[known])[strata[known]]
    weights *= count / weights.sum()
    sizes = np.bincount(members[known], weights)
    return intervals.moments_of(sizes, np.bincount(members[known], weights * scores[known]))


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

    contests, manners = {}, manners_of(connection, view)
    for key, planned in asked.items():
        heat, (rows, clusters) = Heat(*key), np.array(planned).reshape(-1, 2).T
        scores = np.full((len(spec.models), len(rows)), nan)
        missing = np.full(scores.shape, spec.repeats, np.int32)
        for index, model in enumerate(spec.models):
            its_rows, answered, means = np.array(given.pop((*key, model.name), ())).reshape(-1, 3).T
            places = np.searchsorted(rows, its_rows)
            scores[index, places], missing[index, places] = means, spec.repeats - answered
        contests[heat] = Contest(rows, clusters, scores, missing, span=1)
        if heat.judge:
            each = [manners[heat.metric, heat.judge, model.name][rows] for model in spec.models]
            contests[heat] = replace(contests[heat], span=4, manners=np.array(each))
    return evened(contests, {heat.group for heat in contests}, "") if view.by == "model" else contests


def evened(contests: dict[Heat, Contest], groups: Collection[str], name: str) -> dict[Heat, Contest]:
    """For each metric, the group `name`, in which each of the `groups` weighs the same."""
    parts = defaultdict(list)
    for heat, contest in contests.items():
        if heat.group in groups:
            parts[heat._replace(group=name)].append(contest)
    return {heat: _stratified(some) for heat, some in parts.items()}


def _stratified(parts: Sequence[Contest]) -> Contest:
    manners = [part.manners for part in parts if part.manners is not None]
    whole = Contest(
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.clusters for part in parts]),
        np.hstack([part.scores for part in parts]),
        np.hstack([part.missing for part in parts]),
        parts[0].span,
        np.repeat(np.arange(len(parts)), [len(part.rows) for part in parts]),
        np.hstack(manners) if manners else None,
    )
    return whole.at(np.argsort(whole.rows))
