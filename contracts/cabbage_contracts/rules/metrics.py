"""Metrics: the range of each, which way is better, and how answers add up to a figure."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from math import inf

from cabbage_contracts.errors import InputError
from cabbage_contracts.rules.aggregations import (
    MACRO_F1,
    OPTION_F1,
    REFERENCE_NMAE,
    WEIGHTED_F1,
    WEIGHTED_KAPPA,
    Aggregation as Aggregation,
    Terms as Terms,
)
from cabbage_contracts.rules.registry import Registry
from cabbage_contracts.rules.verdict_figures import OF_STATEMENTS, rounded_total
from cabbage_contracts.values.metrics import MetricSpec
from cabbage_contracts.values.protocols import Protocol
from cabbage_contracts.values.rubrics import FIVE_POINTS
from cabbage_contracts.values.runs import RunSpec


@dataclass(frozen=True)
class Metric:
    """A scale for each answer's value and for a model's figure, which without `aggregation` is the mean.

    An `unbounded` one is an error that may exceed `high`, which is then only the size of a large error.
    """

    name: str
    low: float = 0
    high: float = 1
    lower_is_better: bool = False
    aggregation: Aggregation | None = field(default=None, compare=False)
    unbounded: bool = False
    # How the reference protocol adds it up, where that differs.
    in_reference: Aggregation | None = field(default=None, compare=False, kw_only=True)

    def holds(self, value: float) -> bool:
        return self.low <= value < inf if self.unbounded else self.low <= value <= self.high

    def under(self, protocol: Protocol) -> "Metric":
        """Return the metric as a protocol adds it up."""
        is_other = self.in_reference and protocol == "reference"
        return replace(self, aggregation=self.in_reference) if is_other else self

    @property
    def worst(self) -> float:
        return self.high if self.lower_is_better else self.low

    @property
    def best(self) -> float:
        return self.low if self.lower_is_better else self.high

    @property
    def span(self) -> float:
        return self.high - self.low

    def is_right(self, value: float) -> bool:
        """Say whether an answer with that value is listed as right."""
        return value == self.best

    def normalised(self, value: float) -> float:
        """Return the value on a scale from 0 for the worst to 1 for the best."""
        return (value - self.worst) / (self.best - self.worst)

    def shortfall(self, figure: float | None) -> float:
        """Return how far a figure is from the best, as a key that sorts the best first and None last."""
        return inf if figure is None else abs(self.best - figure)

    def spec(self) -> MetricSpec:
        return MetricSpec(
            name=self.name,
            low=self.low,
            high=self.high,
            lower_is_better=self.lower_is_better,
            is_mean=self.aggregation is None,
            unbounded=self.unbounded,
        )


class _Criterion(Metric):
    def is_right(self, value: float) -> bool:
        # A weighted score is seldom the best, so the better half of the scale counts.
        return round(self.normalised(value), 9) >= 0.5


# The scale of a rubric's criterion, unless it has its own.
CRITERION: Metric = _Criterion("criterion", low=1, high=5)
METRICS = Registry[Metric]("metric", "cabbage.metrics", Metric.spec)
METRICS.register(Metric("accuracy"))
METRICS.register(Metric("exact_match"))
_OF_SCALES = {
    metric.name: METRICS.register(metric, replaceable=True)
    for metric in (
        Metric("macro_f1", aggregation=MACRO_F1),
        Metric("weighted_f1", aggregation=WEIGHTED_F1),
        Metric("weighted_kappa", low=-1, aggregation=WEIGHTED_KAPPA),
        Metric("within_tolerance"),
        Metric("mae", lower_is_better=True, unbounded=True),
        Metric("nmae", lower_is_better=True, unbounded=True, in_reference=REFERENCE_NMAE),
        Metric("option_f1", aggregation=OPTION_F1),
        Metric("rouge_l"),
    )
}


def metric_of(spec: RunSpec, name: str, judge: str | None = None) -> Metric:
    """Return a run's metric, or with a `judge` a rubric's criterion."""
    metric = metric_among(recorded_metrics(spec), name, judge)
    for rubric in spec.used_rubrics() if judge else ():
        if rubric.total == name and rubric.reference_digits is not None:
            return replace(metric, in_reference=rounded_total(rubric))
    return metric


def recorded_metrics(spec: RunSpec) -> tuple[MetricSpec, ...]:
    """Return what a run's spec says of its metrics, and of the criteria that have a scale of their own."""
    own = [metric for kind in spec.types for metric in spec.type_spec(kind).metrics]
    own += [mark for task in spec.manifest.tasks for mark in task.marks]
    scales = {c.name: c.ends for kind in spec.types for c in spec.criteria(kind) if c.ends != FIVE_POINTS}
    ratios = {rubric.criteria[0].name for rubric in spec.used_rubrics() if rubric.per_statement}
    criteria = [
        MetricSpec(name=name, low=low, high=high, is_mean=name not in ratios)
        for name, (low, high) in scales.items()
    ]
    return tuple({metric.name: metric for metric in (*own, *criteria)}.values())


def metric_among(recorded: Iterable[MetricSpec], name: str, judge: str | None = None) -> Metric:
    """Return a metric from its record. Its package is needed only once a non-mean figure is computed."""
    if judge:
        scale = next((metric for metric in recorded if metric.name == name), None)
        if scale is None:
            return replace(CRITERION, name=name)
        how = None if scale.is_mean else OF_STATEMENTS
        return replace(CRITERION, name=name, low=scale.low, high=scale.high, aggregation=how)
    found = next(metric for metric in recorded if metric.name == name)
    if (own := _OF_SCALES.get(name)) and METRICS[name] is own and own.spec() == found:
        return own

    def terms(value: float, key: str, answer: str | None) -> Terms:
        with METRICS.blame(name, "`terms`"):
            return {
                term: float(each) for term, each in aggregation_of(name).terms(value, key, answer).items()
            }

    def combine(means: Terms) -> float:
        # These two say that the figure is undefined.
        with METRICS.blame(name, "`combine`", ArithmeticError, ValueError):
            return float(aggregation_of(name).combine(means))

    aggregation = None if found.is_mean else Aggregation(terms, combine)
    return Metric(name, found.low, found.high, found.lower_is_better, aggregation, found.unbounded)


def aggregation_of(name: str) -> Aggregation:
    """Return the installed code of a metric that a run recorded as not being a mean."""
    if name in METRICS and (aggregation := METRICS[name].aggregation):
        return aggregation
    raise InputError(
        f"The metric {name!r} is not a mean, so its figures need the package that defined it. "
        "Install that package as it was. `cabbage export` gives each answer's value without it."
    )
