"""The mean of several judges, and how well they agree. docs/panels.md gives the method."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cabbage_contracts.protocols import RULES
from cabbage_report.intervals import interval, moments_of
from cabbage_report.panel_leniency import Shift, shifts_of
from cabbage_report.panel_results import Agreement, PanelResult
from cabbage_report.panel_scores import Contest, contests_in
from cabbage_report.queries import View
from cabbage_report.self_judging import own_models
from cabbage_report.studies.estimates import Floats, correlation

_LOW, _HIGH = 1.0, 5.0
_DIGITS = 12
_Figure = tuple[float | None, tuple[float, float] | None]


def panel_of(connection: Connection, view: View) -> tuple[list[PanelResult], list[Agreement]]:
    tasks = {task.name: place for place, task in enumerate(view.spec.manifest.tasks)}
    metrics = [metric for metric, _ in view.spec.all_metrics()]

    def place(row: PanelResult | Agreement) -> tuple[int, str, int]:
        return tasks.get(row.task, 0), row.group or "", metrics.index(row.metric)

    means: list[PanelResult] = []
    pairs: list[Agreement] = []
    for contest in contests_in(connection, view):
        means += _means(view, contest)
        pairs += _agreement(view, contest)
    means.sort(key=lambda r: (place(r), r.missing > 0 and not view.accept_missing, -(r.mean or 0), r.model))
    return means, sorted(pairs, key=place)


def _in_view(view: View, present: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return present & present.all(axis=(1, 2), keepdims=True) if view.accept_missing else present


def _means(view: View, contest: Contest) -> Iterator[PanelResult]:
    spec, values = view.spec, contest.values
    judges = [judge.model.name for judge in spec.judges]
    own = np.array([[model.name in own_models(spec, judge) for judge in judges] for model in spec.models])
    present = np.all(~np.isnan(values), axis=3)
    usable = _in_view(view, present) & ~contest.unusable
    counted = _in_view(view, present) if RULES[view.protocol].counts_unusable else usable
    shifts = shifts_of(values, usable, own) if own.any() else []
    figure = partial(_figure, clusters=contest.clusters, tasks=contest.tasks)
    for m, model in enumerate(spec.models):
        whole = without_self = levelled = figure(values[:, m].mean(axis=2), counted[:, m])
        if own[m].any():
            without_self = levelled = (None, None)
        if own[m].any() and not own[m].all():
            others = values[:, m][..., ~own[m]].mean(axis=2)
            without_self = figure(others, counted[:, m])
            if shift := shifts[m]:
                levelled = figure(others, counted[:, m], shifted=(shift, usable[:, m]))
        answered, unusable = int(present[:, m].sum()), int((present & contest.unusable)[:, m].sum())
        yield PanelResult(
            model=model.name,
            task=contest.task,
            group=contest.group,
            metric=contest.metric,
            mean=whole[0],
            ci95=whole[1],
            planned=present[:, m].size,
            scored=answered - unusable,
            unusable=unusable,
            missing=present[:, m].size - answered,
            questions=int(counted[:, m].any(axis=1).sum()),
            own_judges=tuple(judge for judge, is_own in zip(judges, own[m], strict=True) if is_own),
            without_self=without_self[0],
            without_self_ci95=without_self[1],
            levelled=levelled[0],
            levelled_ci95=levelled[1],
        )


def _figure(
    values: Floats,
    counted: NDArray[np.bool_],
    clusters: NDArray[np.intp],
    shifted: tuple[Shift, NDArray[np.bool_]] | None = None,
    tasks: NDArray[np.intp] | None = None,
) -> _Figure:
    """Repeats are averaged first. A shift moves the usable answers only: the others met no judge."""
    repeats = counted.sum(axis=1)
    if not repeats.any():
        return None, None
    each = np.where(counted, values, 0).sum(axis=1) / np.maximum(repeats, 1)
    known = repeats > 0
    weights = known.astype(float)
    if tasks is not None:
        weights /= np.maximum(np.bincount(tasks, known), 1)[tasks]
        weights *= known.sum() / weights.sum()
    if shifted:
        shift, usable = shifted
        moved = usable.sum(axis=1) / np.maximum(repeats, 1)
        each += shift.size * moved + shift.errors * moved.sum()
        # A shift can pass an end of the scale. The mean then stops there, and keeps its spread.
        reached = np.average(each, weights=weights)
        each[known] += np.clip(reached, _LOW, _HIGH) - reached
    moments = moments_of(np.bincount(clusters, weights), np.bincount(clusters, weights * each))
    low, high = interval(moments, min(float(each[known].min()), _LOW), max(float(each[known].max()), _HIGH))
    return moments.mean, (max(low, _LOW), min(high, _HIGH))


def _agreement(view: View, contest: Contest) -> Iterator[Agreement]:
    for (a, first), (b, second) in combinations(enumerate(view.spec.judges), 2):
        one, other = contest.values[..., a], contest.values[..., b]
        # Every judge gives an unusable answer a 1 unseen, which is no agreement.
        both = _in_view(view, ~np.isnan(one + other)) & ~contest.unusable
        one, other = one[both], other[both]
        yield Agreement(
            task=contest.task,
            group=contest.group,
            metric=contest.metric,
            judge_a=first.model.name,
            judge_b=second.model.name,
            answers=len(one),
            spearman=_rounded(correlation(one, other).rho),
            difference=_rounded((one - other).mean() if len(one) else None),
            absolute_difference=_rounded(abs(one - other).mean() if len(one) else None),
        )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(float(value), _DIGITS) + 0.0
