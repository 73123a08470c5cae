"""Each benchmark's figure as its authors define it, as a whole and by language."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations
from math import comb
from statistics import fmean
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from cabbage_contracts.values.headlines import Headline
from cabbage_contracts.values.manifests import TaskPlan
from cabbage_contracts.values.runs import RunSpec
from cabbage_report.results.leaderboard import Scoreboard
from cabbage_report.results.score_matrix import ScoreMatrix, evened, score_matrices
from cabbage_report.results.types import HeadlineScore
from cabbage_report.stats.groups import grouped
from cabbage_report.stats.intervals import Floats, Integers, interval_within, moments_of, numbered
from cabbage_report.stats.ranking import Pairs, holm_family, ranks
from cabbage_report.store.queries import NO_GROUP, MetricKey

_Matrices = dict[MetricKey, ScoreMatrix]
_Estimate = tuple[float, tuple[float, float] | None]


@dataclass(frozen=True)
class Part:
    """A task, or one group of its questions, with the weight of each metric and judge that counts."""

    task: TaskPlan
    group: str
    weighted: Sequence[tuple[float, ScoreMatrix]]

    @property
    def first(self) -> ScoreMatrix:
        return self.weighted[0][1]

    @cached_property
    def shares(self) -> Floats:
        """Models by questions, with each metric on a scale from 0 to 1."""
        scaled = [(each.linear - each.metric.low) / each.metric.span for _, each in self.weighted]
        shares: Floats = np.average(scaled, axis=0, weights=[weight for weight, _ in self.weighted])
        return shares

    @property
    def size(self) -> float:
        """How many of the benchmark's questions it stands for, also if two runs share only a few."""
        whole = self.task.sampled_from or len(self.task.rows)
        return whole * len(self.first.rows) / len(self.task.rows) if self.group else whole

    def gaps(self, a: int, b: int) -> Floats:
        """Return a - b on each question, on the scale of `shares`."""
        scaled = [each.gaps(a, b) / each.metric.span for _, each in self.weighted]
        gaps: Floats = np.average(scaled, axis=0, weights=[weight for weight, _ in self.weighted])
        return gaps


class Figure(NamedTuple):
    """One figure of a benchmark, with each of a run's tasks that has a part in it."""

    benchmark: str
    headline: Headline
    members: Sequence[tuple[TaskPlan, Mapping[str, float]]]

    def parts(self, matrices: _Matrices) -> list[Part]:
        return [part for task, metrics in self.members for part in _parts(task, metrics, matrices)]


def figures_of(spec: RunSpec) -> Iterator[Figure]:
    by_name = grouped(
        (((task.benchmark or task.name).partition("/")[0], headline.name), (task, headline))
        for task in spec.manifest.tasks
        for headline in task.headlines
    )
    for (benchmark, _), own in by_name.items():
        members = [(task, h.metrics or dict.fromkeys(spec.main_metrics(task)[:1], 1.0)) for task, h in own]
        yield Figure(benchmark, own[0][1], members)


def headline_scores(connection: Connection, board: Scoreboard) -> Iterator[HeadlineScore]:
    """Yield the figures of the benchmarks that a run has. `board` is the run's by task."""
    view = board.view
    by_language = score_matrices(connection, replace(view, by="language"))
    by_category = cache(lambda: score_matrices(connection, replace(view, by="category")))
    for figure in figures_of(view.spec):
        headline = figure.headline
        of_categories = headline.mean_of == "categories"
        whole = figure.parts(by_category() if of_categories else board.matrices)
        languages = grouped((part.group, part) for part in figure.parts(by_language))
        # A mean of categories is given only as a whole.
        is_split = len(languages) > 1 and not of_categories
        only = min(languages) if len(languages) == 1 and NO_GROUP not in languages else None
        for language, parts in [(only, whole), *(sorted(languages.items()) if is_split else ())]:
            if not parts:
                continue
            tasks = len({part.task.name for part in parts})
            # A language may well be one task of those whose questions are pooled.
            is_whole = parts is not whole and headline.mean_of == "questions"
            places = _ranks(parts, headline, view.accept_missing)
            for index, model in enumerate(view.spec.models):
                mean, ci95 = _estimate(parts, headline, index) or (None, None)
                yield HeadlineScore(
                    model=model.name,
                    benchmark=figure.benchmark,
                    name=headline.name,
                    language=language,
                    mean=mean,
                    ci95=ci95,
                    rank=places.get(index),
                    lower_is_better=parts[0].first.metric.lower_is_better,
                    questions=sum(len(part.first.rows) for part in parts),
                    missing=sum(_missing(part, index) for part in parts),
                    tasks=tasks,
                    of_tasks=tasks if is_whole else headline.tasks,
                )


def headline_pairs(
    parts: Sequence[Part], headline: Headline, pairs: Iterable[tuple[int, int]], clusters: Integers
) -> Pairs:
    """Test the pairs of models on a figure, as one Holm family. `clusters` run through all the parts.

    A pair is left out if it has nothing in common in some part, or was not judged alike.
    """
    is_pooled, matrices = _is_pooled(parts, headline), [each for part in parts for _, each in part.weighted]

    def gaps() -> Iterator[tuple[tuple[int, int], Floats]]:
        for a, b in pairs:
            each = [part.gaps(a, b) for part in parts]
            known = [np.count_nonzero(~np.isnan(own)) for own in each]
            if not all(known) or any(matrix.judged_as[a] != matrix.judged_as[b] for matrix in matrices):
                continue
            if is_pooled:
                shares = np.array([part.size for part in parts]) / sum(part.size for part in parts)
                each = [own * weight for own, weight in zip(each, shares * sum(known) / known, strict=True)]
            yield (a, b), np.hstack(each)

    def margins(a: int, b: int) -> tuple[float, float]:
        down, up = np.mean([matrix.margins(a, b) for matrix in matrices], axis=0)
        return float(down), float(up)

    numbers = np.repeat(np.arange(len(parts)), [len(part.first.rows) for part in parts])
    return holm_family(
        gaps(),
        clusters,
        max(matrix.span / matrix.metric.span for matrix in matrices),
        None if is_pooled or len(parts) == 1 else numbers,
        unbounded=any(matrix.metric.unbounded for matrix in matrices),
        margins=margins,
    )


def _ranks(parts: Sequence[Part], headline: Headline, accept_missing: bool) -> dict[int, int]:
    """Rank the models that have all their scores, if each can be tested against every other."""
    whole = [
        model
        for model in range(len(parts[0].shares))
        if not any(
            np.isnan(p.shares[model]).all() or (_missing(p, model) and not accept_missing) for p in parts
        )
    ]
    clusters = np.hstack([part.first.clusters for part in parts])
    tested = headline_pairs(parts, headline, combinations(whole, 2), clusters)
    if len(tested) < comb(len(whole), 2):
        return {}
    return ranks(tested, whole, lower_is_better=parts[0].first.metric.lower_is_better)


def _is_pooled(parts: Sequence[Part], headline: Headline) -> bool:
    return headline.mean_of == "questions" and len(parts) > 1


def _parts(task: TaskPlan, metrics: Mapping[str, float], matrices: _Matrices) -> Iterator[Part]:
    """Yield each group of a task that has all of the metrics."""
    own = ((key.group, key) for key in matrices if key.task == task.name and key.metric in metrics)
    for group, keys in grouped(own).items():
        judges = grouped((key.metric, key.judge) for key in keys)
        if judges.keys() == metrics.keys():
            yield Part(task, group, [(metrics[k.metric] / len(judges[k.metric]), matrices[k]) for k in keys])


def _missing(part: Part, model: int) -> int:
    return int(np.max([matrix.missing[model] for _, matrix in part.weighted], axis=0).sum())


def _estimate(parts: Sequence[Part], headline: Headline, model: int) -> _Estimate | None:
    """Return a model's figure and its interval, or None if some part has no score."""
    if any(np.isnan(part.shares[model]).all() for part in parts):
        return None
    is_pooled = _is_pooled(parts, headline)
    metrics = [matrix.metric for part in parts for _, matrix in part.weighted]
    if is_pooled or len(metrics) > len(parts) or len({*metrics}) > 1:
        return _weighted_mean(parts, model, is_pooled)
    # With one metric, its own interval applies, which allows for rare classes and for large errors.
    matrices = {MetricKey("", str(number), "", ""): part.first for number, part in enumerate(parts)}
    [matrix] = (
        evened(matrices, [key.group for key in matrices], "").values() if parts[1:] else matrices.values()
    )
    if not (moments := matrix.moments(model)):
        return None
    low, span, ends = matrix.metric.low, matrix.metric.span, matrix.ci95(model)
    return (moments.mean - low) / span, ends and ((ends[0] - low) / span, (ends[1] - low) / span)


def _weighted_mean(parts: Sequence[Part], model: int, is_pooled: bool) -> _Estimate:
    """Give each part the same weight, or if pooled, that of all the questions that it was sampled from."""
    scores, clusters, weights = [], [], []
    for part in parts:
        known = ~np.isnan(part.shares[model])
        scores.append(part.shares[model][known])
        clusters.append(part.first.clusters[known])
        weights.append(np.full(known.sum(), (part.size if is_pooled else 1) / known.sum()))
    members, score, weight = numbered(np.hstack(clusters)), np.hstack(scores), np.hstack(weights)
    weight /= fmean(weight)
    moments = moments_of(np.bincount(members, weight), np.bincount(members, weight * score))
    return moments.mean, interval_within(moments, score, 0, 1)
