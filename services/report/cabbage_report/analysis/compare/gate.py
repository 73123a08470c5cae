"""The gate: whether a new run is shown to be no more than a margin worse than a base run.

Every check must pass, so a gate is wrong no more often than one check is, however many there are.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sqlalchemy import Connection, select

from cabbage_contracts.errors import InputError
from cabbage_contracts.rules.metrics import Metric
from cabbage_contracts.values.calls import APPLICATION
from cabbage_contracts.values.manifests import TaskPlan
from cabbage_contracts.values.protocols import LABELLED_TYPES
from cabbage_contracts.values.runs import RunSpec
from cabbage_report.analysis.compare.checks import ALL_TASKS, Check, GateResult, result_of
from cabbage_report.analysis.compare.overall import main_metrics, overall_difference, race_refusal
from cabbage_report.results.score_matrix import ScoreMatrix
from cabbage_report.results.standings import Matching, Standing, match_questions, standings_across
from cabbage_report.stats.ranking import Difference
from cabbage_report.store.queries import MetricKey, View, breakdown_named
from cabbage_report.store.runs import RunRecord, check_questions
from cabbage_report.store.tables import answers, calls
from cabbage_report.text import listed

_OVERALL = Metric("overall")


@dataclass(frozen=True)
class Margin:
    """The loss that is tolerated: in a metric's own units, or as a share of its range."""

    amount: float
    is_share: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+) ?(%?)", text.strip())):
            raise InputError(
                f"--gate takes the loss that you tolerate, such as 0.05 or 5%, and not {text!r}."
            )
        return cls(float(found[1]) / 100, is_share=True) if found[2] else cls(float(found[1]))

    def on(self, metric: Metric) -> float:
        if not _has_a_range(metric):
            if self.is_share:
                raise InputError(
                    f"{metric.name} has no upper end, so give --gate in its own units, without %."
                )
            return self.amount
        margin = round(self.amount * metric.span, 12) if self.is_share else self.amount
        if margin >= metric.span:
            raise InputError(
                f"{metric.name} goes from {metric.low:g} to {metric.high:g}, so any model is within "
                f"{margin:g} of any other. For five points in a hundred, write --gate 5%."
            )
        return margin


def _has_a_range(metric: Metric) -> bool:
    # It may exceed 1, but nmae is itself a share of the scale or of the keys' range.
    return not metric.unbounded or metric.name == "nmae"


def gate(
    connection: Connection,
    base: RunRecord,
    new: RunRecord | None,
    margin: Margin,
    *,
    models: Sequence[str] = (),
    tasks: Collection[str] = (),
    metrics: Collection[str] = (),
    by: str = "task",
    accept_missing: bool = False,
    is_damaged: bool = False,
) -> GateResult:
    """Check each model of `new` against its counterpart in `base`, on each task's main metrics.

    Without `new`, `models` names the base and the new model of one run.
    """
    if new is None and len(set(models)) != 2:
        raise InputError(
            "--gate needs two runs, the base and then the new one. "
            "Within one run, name the two models in that order: --model BASE --model NEW."
        )
    new = new or base
    for record in (base, new):
        check_questions(connection, record.run, record.spec)
    planned = _planned(base.spec, tasks, metrics)
    by = breakdown_named(connection, base.spec, by)
    matched = match_questions(connection, base, new)

    def standings(by: str) -> list[Standing]:
        # The reference protocol drops unusable answers, so that a model which gave no other would pass.
        views = [View(record.run, record.spec, "paper", by) for record in (base, new)]
        found = standings_across(connection, views[0], views[1], matched.partners)
        return [each for each in found if not tasks or each.key.task in tasks]

    by_task = standings("task")
    by_group = [] if by in ("task", "model") else standings(by)
    checks: list[Check] = []
    for pair in _pairs(base, new, models):
        checker = _Checker(connection, base, new, *pair, margin, matched, accept_missing)
        checks += checker.checks(planned, by_task, by_group, pooled=by == "model", vetoes=not metrics)
    if is_damaged:
        reason = "The log has lost part of a run. Run its command again to mend it."
        checks = [check.failed("missing", reason) for check in checks]
    notes = list(_notes(base, new, matched, checks, accept_missing))
    return result_of(base.run, new.run, checks, notes)


def _planned(spec: RunSpec, tasks: Collection[str], metrics: Collection[str]) -> list[MetricKey]:
    """Return what must be checked. It comes from the base's spec, so nothing passes by being absent."""
    every = dict.fromkeys(
        MetricKey(task.name, "", *metric)
        for task in spec.manifest.tasks
        for kind in spec.types
        if task.types.get(kind)
        for metric in spec.metrics(kind, task.name)
    )
    _check_known("task", tasks, {key.task for key in every})
    chosen = [key for key in every if not tasks or key.task in tasks]
    _check_known("metric", metrics, {key.metric for key in chosen})
    main = main_metrics(spec)
    return [key for key in chosen if (key.metric in metrics if metrics else (key.task, key.metric) in main)]


def _check_known(flag: str, wanted: Collection[str], there: Collection[str]) -> None:
    if unknown := sorted({*wanted} - {*there}):
        raise InputError(
            f"--{flag} {unknown[0]} is not in this comparison, which has {listed(sorted(there))}."
        )


def _pairs(base: RunRecord, new: RunRecord, named: Sequence[str]) -> list[tuple[str, str]]:
    """Pair each new model with its namesake, or with the only base model. Two `named` ones are a pair."""
    old, fresh = ([model.name for model in record.spec.models] for record in (base, new))
    _check_known("model", named, {*old, *fresh})
    if len(named) == 2 and named[0] in old and named[1] in fresh:
        return [(named[0], named[1])]
    candidates = [name for name in old if name in named] or old
    checked = [name for name in fresh if name in named] or fresh
    if len(named) > 1 or (len(candidates) > 1 and not {*checked} <= {*candidates}):
        raise InputError(
            f"It is unclear which models to compare: the base has {listed(old)}, and the new run "
            f"{listed(fresh)}. Name one of each, in that order: --model BASE --model NEW."
        )
    return [(name if name in candidates else candidates[0], name) for name in checked]


@dataclass
class _Checker:
    """Makes the checks of one new model against one base model."""

    connection: Connection
    base: RunRecord
    new: RunRecord
    base_model: str
    new_model: str
    margin: Margin
    matched: Matching
    accept_missing: bool

    def __post_init__(self) -> None:
        old, fresh = ([model.name for model in record.spec.models] for record in (self.base, self.new))
        # Their places in a standing.
        self._old, self._new = old.index(self.base_model), len(old) + fresh.index(self.new_model)
        self._metrics = View(self.base.run, self.base.spec, "paper").metrics
        self._tasks = {task.name: task for task in self.base.spec.manifest.tasks}
        self._is_stale = self._has_stale_replies()

    def checks(
        self,
        planned: Sequence[MetricKey],
        by_task: Sequence[Standing],
        by_group: Sequence[Standing],
        *,
        pooled: bool,
        vetoes: bool,
    ) -> Iterator[Check]:
        """Yield the checks. With `vetoes`, any other metric fails the gate if it is shown to be worse."""
        found = {each.key: each for each in by_task}
        checks = [self._check(key, found.get(key), self.margin) for key in planned]
        if pooled:
            failures = [check for check in checks if check.outcome not in ("passed", "too_few")]
            yield from failures
            if all(check.outcome == "worse" for check in failures):
                yield self._overall([found[key] for key in planned])
        else:
            yield from checks
        for each in by_group:
            if each.key._replace(group="") in planned:
                yield self._check(each.key, each, self.margin)
        # Other metrics have other units, so they get the same share of their range.
        shares = {c.task: c.margin / c.scale.span for c in reversed(checks) if not c.scale.unbounded}
        for key, each in found.items():
            if vetoes and key not in planned and key.task in shares and _has_a_range(each.matrix.metric):
                check = self._check(key, each, Margin(shares[key.task], is_share=True))
                if check.outcome == "worse":
                    yield check

    def _check(self, key: MetricKey, standing: Standing | None, margin: Margin) -> Check:
        metric = self._metrics[key.metric, key.judge]
        check = Check(self.base_model, self.new_model, key, metric, margin.on(metric))
        if reason := self._obstacle(key):
            return check.failed("not_comparable", reason)
        if standing is None:
            return check.failed("not_comparable", "The new run lacks this metric. Score both runs alike.")
        matrix, pair = standing.matrix, [self._old, self._new]
        if matrix.missing[pair].any():
            if not self.accept_missing or metric.aggregation or metric.unbounded:
                return check.failed("missing", self._lack(matrix))
            matrix = self._at_worst(matrix)
        if matrix.judged_as[self._old] != matrix.judged_as[self._new]:
            manners = " and ".join(f"({matrix.judged_as[at]})" for at in pair)
            return check.failed("not_comparable", f"The judge scored the two in different ways: {manners}.")
        tested: Difference | None = matrix.tested(pair).get((self._old, self._new))
        if tested is None:
            return check.failed("not_comparable", f"{key.metric} is undefined for one of the two.")
        return check.decided(tested.reversed())

    def _overall(self, standings: Sequence[Standing]) -> Check:
        if unbounded := [each.key.metric for each in standings if each.matrix.metric.unbounded]:
            raise InputError(
                f"{unbounded[0]} has no upper end, so tasks can't be pooled. Leave out --by model."
            )
        key = MetricKey(ALL_TASKS, "", _OVERALL.name, "")
        check = Check(self.base_model, self.new_model, key, _OVERALL, self.margin.on(_OVERALL))
        whole = [replace(each, matrix=self._at_worst(each.matrix)) for each in standings]
        specs = {record.run: record.spec for record in (self.base, self.new)}
        found = overall_difference(self.connection, specs, whole, self._new, self._old)
        assert found, "each task has a difference"
        return check.decided(found.difference)

    def _at_worst(self, matrix: ScoreMatrix) -> ScoreMatrix:
        """Fill in missing answers in the way that is worst for the new model, so that none can help it."""
        scores, metric = matrix.scores.copy(), matrix.metric
        for at, record, value in ((self._old, self.base, metric.best), (self._new, self.new, metric.worst)):
            if (absent := matrix.missing[at] / record.spec.repeats).any():
                scores[at] = np.nan_to_num(scores[at]) * (1 - absent) + value * absent
        return replace(matrix, scores=scores)

    def _lack(self, matrix: ScoreMatrix) -> str:
        sides = (("base", self._old), ("new run", self._new))
        lacks = [f"the {side} lacks {count:,}" for side, at in sides if (count := matrix.missing[at].sum())]
        advice = "Run the same command again to get them"
        if not (matrix.metric.aggregation or matrix.metric.unbounded):
            advice += ", or add --accept-missing to count them against the new model"
        return f"Scores are missing: {listed(lacks)}. {advice}."

    def _obstacle(self, key: MetricKey) -> str | None:
        """Return why the two runs' scores can't show anything here, if that is so."""
        if refusal := race_refusal(self.base) or race_refusal(self.new):
            return refusal
        if self._is_stale:
            return (
                "The new run reuses the base's replies, so it says nothing of the application as it is now. "
                "Give each version a name of its own, such as PROVIDER/COMMIT, or run it with --fresh."
            )
        task = self._tasks[key.task]
        if absent := self._absent(task):
            return (
                f"The new run lacks {absent:,} of the base's {len(task.rows):,} questions, or has them with "
                "other words or keys. Run both on the same questions; recorded answers cost nothing."
            )
        if _scoring(self.base.spec, key, task.first_row) != _scoring(
            self.new.spec, key, int(self.matched.partners[task.rows].max())
        ):
            return (
                "The runs were not scored alike: their judge, rubric, scorer, protocol or release differs. "
                "Run the base again with the new run's scoring; its answers cost nothing."
            )
        return None

    def _absent(self, task: TaskPlan) -> int:
        """Count the task's questions that the new run lacks, unless it is a sample of the base's."""
        partners, manifest = self.matched.partners[task.rows], self.new.spec.manifest
        if (last := int(partners.max())) >= 0:
            theirs = next(each for each in manifest.tasks if last in each.rows)
            if theirs.sampled_from and (partners >= 0).sum() == len(theirs.rows):
                return 0
        return int((partners < 0).sum())

    def _has_stale_replies(self) -> bool:
        """Say whether both hold one reply of an application, which can change behind its name and address."""
        a, there = answers.c, answers.alias().c
        keys = select(there.key).where(there.run == self.base.run, there.model == self.base_model)
        shared = (
            select(calls.c.sent)
            .join_from(answers, calls, calls.c.key == a.key)
            .where(a.run == self.new.run, a.model == self.new_model, a.key.in_(keys))
        )
        return (
            self.connection.scalar(shared.where(calls.c.sent.contains(f'"{APPLICATION}"')).limit(1))
            is not None
        )


def _scoring(spec: RunSpec, key: MetricKey, row: int) -> object:
    """Return all that decides how the answers of the task with that row get that metric."""
    task = next(each for each in spec.manifest.tasks if row in each.rows)
    kinds = [k for k in spec.types if task.types.get(k) and key[2:] in spec.metrics(k, task.name)]
    if not key.judge:
        scorers = [scorer for scorer in spec.scorers if scorer.metric.name == key.metric]
        # The protocols read a label differently, and a run stores one reading.
        reading = spec.protocol if {*kinds} & {*LABELLED_TYPES} else None
        return spec.scorer_version, reading, scorers, {spec.type_spec(kind).version for kind in kinds}
    judges = [
        judge.model_copy(update={"model": judge.model.capped(None)})
        for judge in spec.judges
        if judge.model.name == key.judge
    ]
    return spec.scorer_version, spec.protocol, judges, [spec.rubric(kind, task.name) for kind in kinds]


def _notes(
    base: RunRecord, new: RunRecord, matched: Matching, checks: Sequence[Check], accept_missing: bool
) -> Iterator[str]:
    if base.run == new.run and any(check.base == check.new for check in checks):
        yield "Both names are of one run, so nothing has changed between them."
    if matched.only_second:
        yield f"Questions that only the new run has are not checked: {matched.only_second:,}."
    dropped = {model.name for model in base.spec.models} - {check.base for check in checks}
    if dropped and base.run != new.run:
        yield f"Nothing was checked against {listed(sorted(dropped))}."
    if accept_missing:
        yield "A missing score counts as the worst for the new model, and as the best for the base."
    if "reference" in (base.spec.protocol, new.spec.protocol):
        yield "The gate scores by the paper protocol, under which an unusable answer counts."
