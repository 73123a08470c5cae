"""Decides when a run has asked enough: for a precision, or to know the best model. See docs/costs.md."""

from abc import ABC, abstractmethod
from array import array
from collections import Counter, defaultdict
from collections.abc import AsyncIterable, Hashable, Iterator, Mapping, Sequence
from math import inf, isnan, nan
from statistics import fmean
from typing import NamedTuple

from cabbage_contracts.messages.events import AnswerJudged, AnswerScored, Event
from cabbage_contracts.rules.intervals import Moments, interval
from cabbage_contracts.rules.metrics import METRICS, metric_of
from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.values.manifests import PlannedQuestion, TaskPlan
from cabbage_contracts.values.protocols import LABELLED_TYPES
from cabbage_contracts.values.runs import Attempt, EarlyStop, RunSpec, Slot
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.runs import RunLookup
from cabbage_ingest.scheduler.run_state import RunState

BLOCK = 100
_LEAST_AHEAD, _MOST_AHEAD = 100, 1000
_RIGHT_OR_WRONG = (METRICS["accuracy"], METRICS["exact_match"])
# Graded scores, such as 1-5, look precise until the first of their rare 1s turns up. So a task with any goes
# on until a score that comes with a chance of the precision is expected this many times.
_RARE_SCORES = 8
_ABSENT, _UNCOUNTED = nan, inf

# For each question of a block, its score with repeats averaged. None where it stays out of the mean.
Scores = Sequence[float | None]


class Frontier(NamedTuple):
    """How many of a task's first questions have been counted, and how many may be asked by now."""

    size: int
    horizon: int
    is_final: bool


class _Sums:
    """The moments of one leaderboard cell, as its questions come in."""

    def __init__(self) -> None:
        self._sizes, self._totals = array("i"), array("d")
        self.moments = Moments(0, 0, 0, 0, 0, 0)

    def add(self, clusters: Sequence[int], scores: Scores, count: int) -> None:
        """Add a block's scores. Clusters are numbered from 0, and there are `count` so far."""
        sizes, totals, m = self._sizes, self._totals, self.moments
        sizes.extend([0] * (count - len(sizes)))
        totals.extend([0] * (count - len(totals)))
        known, size, total = m.clusters, m.size, m.total
        size_squared, total_squared, size_by_total = m.size_squared, m.total_squared, m.size_by_total
        largest = m.largest or 0
        for cluster, score in zip(clusters, scores, strict=True):
            if score is not None:
                n, t = sizes[cluster], totals[cluster]
                sizes[cluster], totals[cluster] = n + 1, t + score
                known, size, total = known + (not n), size + 1, total + score
                largest = max(largest, n + 1)
                size_squared += 2 * n + 1
                total_squared += score * (2 * t + score)
                size_by_total += t + score * (n + 1)
        self.moments = Moments(known, size, total, size_squared, total_squared, size_by_total, largest)


class Prefix:
    """A task's first questions, taken a block at a time until the intervals on them are narrow enough.

    `ranges` has the lowest and highest score of each of its cells: a model, a metric and a judge.
    """

    def __init__(
        self,
        questions: int,
        precision: float,
        ranges: Mapping[Hashable, tuple[float, float]],
        *,
        is_graded: bool = False,
    ) -> None:
        self.size = 0
        self._questions, self._precision, self._ranges = questions, precision, ranges
        self._reach = 1.0
        self._fewest = _RARE_SCORES / precision if is_graded else 0
        self._clusters: dict[int, int] = {}
        self._sums = {cell: _Sums() for cell in ranges}

    @property
    def is_final(self) -> bool:
        is_precise = self._reach <= self._precision and self.size >= self._fewest
        return is_precise or self.size == self._questions

    @property
    def next_size(self) -> int:
        """Its size with the block that the next decision waits for."""
        return self.size if self.is_final else min(self.size + BLOCK, self._questions)

    @property
    def horizon(self) -> int:
        """How many questions may be asked by now. It changes what is paid for, and never the cut-off."""
        if self.is_final:
            return self.size
        # An interval narrows with the root of the count. Half of the way there is seldom too far.
        to_go = self.size * (min(self._reach / self._precision, self._questions) ** 2 - 1)
        return min(self.next_size + int(min(max(to_go / 2, _LEAST_AHEAD), _MOST_AHEAD)), self._questions)

    def extend(self, clusters: Sequence[int], scores: Mapping[Hashable, Scores]) -> None:
        numbers = [self._clusters.setdefault(cluster, len(self._clusters)) for cluster in clusters]
        for cell, of_cell in scores.items():
            self._sums[cell].add(numbers, of_cell, len(self._clusters))
        self.size += len(clusters)
        self._reach = max(map(self._reach_of, self._ranges))

    def interval_of(self, cell: Hashable) -> tuple[float, float]:
        moments, whole = self._sums[cell].moments, self._ranges[cell]
        return interval(moments, *whole) if moments.size else whole

    def _reach_of(self, cell: Hashable) -> float:
        """Return the longer side of a cell's interval, as a share of its range."""
        moments, (lowest, highest) = self._sums[cell].moments, self._ranges[cell]
        if not moments.size:
            return 1
        low, high = self.interval_of(cell)
        return max(moments.mean - low, high - moments.mean) / (highest - lowest)


class EarlyStopping(RunState, ABC):
    """The state of a run that decides its own cut-offs, and then lacks nothing beyond them.

    The run's rows are in the sample's order, so a task's prefix is its first rows. A block counts once all of
    it was tried. So a failure doesn't hold up the asking, but it stays lacking, and the next attempt decides
    anew.
    """

    def __init__(self, bus: Bus, spec: RunSpec, attempt: Attempt) -> None:
        super().__init__(spec, attempt)
        self._lookup = RunLookup(bus)
        self._models = [model.name for model in spec.models]
        # By task, the types of the questions that have been counted.
        self._counted = {task.name: Counter[str]() for task in spec.manifest.tasks}
        # By a block's first row, then by metric, judge and model: a score for each row and repeat.
        self._waiting: dict[int, dict[tuple[str, str, str], array[float]]] = defaultdict(dict)

    @abstractmethod
    def frontier(self, task: TaskPlan) -> Frontier:
        """Say how far a task has come."""

    @abstractmethod
    async def _advance(self) -> None:
        """Count every further block that has been tried, and stop what has been asked enough."""

    def apply(self, event: Event) -> None:
        protocol = self.spec.protocol
        match event:
            case AnswerScored():
                counts = not event.unusable or self.counts_unusable(event.slot, event.values)
                for metric, score in event.scores(protocol).items():
                    self._keep(event.slot, metric, "", score if counts else _UNCOUNTED)
            case AnswerJudged():
                for each in event.scores:
                    counts = each.method != "unusable" or self.counts_unusable(event.slot)
                    score = each.value(protocol) if counts else _UNCOUNTED
                    self._keep(event.slot, each.criterion, event.judge, score)
        super().apply(event)

    async def catch_up(self, batches: AsyncIterable[list[Event]]) -> None:
        await super().catch_up(batches)
        await self._advance()

    def early_stop(self) -> EarlyStop | None:
        each = ((task, self.frontier(task)) for task in self.spec.manifest.tasks)
        cutoffs = {task.name: at.size for task, at in each if at.is_final and at.size < len(task.rows)}
        return EarlyStop(of=self.spec.run_id, cutoffs=cutoffs) if cutoffs else None

    def _keep(self, slot: Slot, metric: str, judge: str, score: float) -> None:
        spec = self.spec
        if not slot.is_in(spec):
            return
        task = next(task for task in spec.manifest.tasks if slot.row in task.rows)
        if (place := slot.row - task.first_row) < self._counted[task.name].total():
            return
        block, cell = self._waiting[slot.row - place % BLOCK], (metric, judge, slot.model)
        if cell not in block:
            block[cell] = array("d", [_ABSENT]) * (BLOCK * spec.repeats)
        # Of two copies the first counts, as it does in reports.
        if isnan(block[cell][index := place % BLOCK * spec.repeats + slot.repeat - 1]):
            block[cell][index] = score

    async def _questions(self, rows: range) -> list[PlannedQuestion]:
        return [await self._lookup.question(self.spec.manifest, row) for row in rows]

    def _question_means(self, task: TaskPlan, planned: PlannedQuestion, metric: str, judge: str) -> Scores:
        """Return each model's score as a report has it: repeats averaged, where all models have them."""
        place, repeats = (planned.row - task.first_row) % BLOCK, self.spec.repeats
        block, own = self._waiting.get(planned.row - place, {}), slice(place * repeats, (place + 1) * repeats)
        scores = [block.get((metric, judge, model), array("d"))[own] for model in self._models]
        if not all(scores) or isnan(sum(map(sum, scores))):
            return [None] * len(scores)
        counted = [[score for score in each if score != _UNCOUNTED] for each in scores]
        if planned.question.type in LABELLED_TYPES:
            # There, an unusable answer counts under every protocol.
            worst = metric_of(self.spec, metric, judge).worst
            counted = [each + [worst] * (repeats - len(each)) for each in counted]
        return [fmean(each) if each else None for each in counted]

    def _count(self, task: TaskPlan, planned: Sequence[PlannedQuestion]) -> None:
        """Add questions to a task's prefix, and forget the blocks that it then covers."""
        counted = self._counted[task.name]
        before = counted.total()
        counted.update(each.question.type for each in planned)
        for first in task.rows[::BLOCK][before // BLOCK : counted.total() // BLOCK]:
            self._waiting.pop(first, None)


class UntilPrecise(EarlyStopping):
    """Stops each task once its intervals are narrow enough."""

    def __init__(self, bus: Bus, spec: RunSpec, attempt: Attempt) -> None:
        super().__init__(bus, spec, attempt)
        self._prefixes = {task.name: _prefix_of(spec, task) for task in spec.manifest.tasks}

    def frontier(self, task: TaskPlan) -> Frontier:
        prefix = self._prefixes[task.name]
        return Frontier(prefix.size, prefix.horizon, prefix.is_final)

    async def _advance(self) -> None:
        for task in self.spec.manifest.tasks:
            prefix = self._prefixes[task.name]
            while not prefix.is_final and self.were_all_tried(task.rows[prefix.size : prefix.next_size]):
                await self._extend(task, prefix)

    async def _extend(self, task: TaskPlan, prefix: Prefix) -> None:
        planned = await self._questions(task.rows[prefix.size : prefix.next_size])
        scores: dict[Hashable, Scores] = {}
        for metric in _metrics_of(self.spec, task):
            by_model = zip(*(self._question_means(task, each, *metric) for each in planned), strict=True)
            scores |= {(*metric, model): own for model, own in zip(self._models, by_model, strict=True)}
        prefix.extend([each.cluster for each in planned], scores)
        self._count(task, planned)
        if prefix.is_final and prefix.size < len(task.rows):
            self.leave_out(task, self._counted[task.name], self._models)
            self.notice(f"{task.name} is precise enough after {prefix.size:,} questions.")


class UntilDecided(EarlyStopping):
    """Stops asking a model once another is shown to be better, and all of them once the best is known."""

    def __init__(self, bus: Bus, spec: RunSpec, attempt: Attempt, margin: float) -> None:
        # It brings NumPy, which no other run should wait for.
        from cabbage_contracts.rules.race import Race

        super().__init__(bus, spec, attempt)
        self._race = Race([len(task.rows) for task in spec.manifest.tasks], len(spec.models), margin)
        self._dropped: dict[str, dict[str, dict[str, int]]] = {}

    def frontier(self, task: TaskPlan) -> Frontier:
        race, size = self._race, len(task.rows)
        horizon = race.horizon(in_rounds=bool(self.allowance and self.allowance.batch))
        return Frontier(min(race.depth, size), min(horizon, size), race.is_over)

    def early_stop(self) -> EarlyStop | None:
        stop = super().early_stop()
        if not self._dropped:
            return stop
        return EarlyStop(of=self.spec.run_id, cutoffs=stop.cutoffs if stop else {}, dropped=self._dropped)

    async def _advance(self) -> None:
        race, tasks = self._race, self.spec.manifest.tasks
        while not race.is_over:
            blocks = [task.rows[race.depth : race.next_depth] for task in tasks]
            if not all(self.were_all_tried(rows) for rows in blocks if rows):
                return
            planned = [await self._questions(rows) for rows in blocks]
            found = (
                (shares, each.cluster, number)
                for number, task in enumerate(tasks)
                for each in planned[number]
                for shares in self._shares_of(task, each)
            )
            shares, clusters, numbers = zip(*found, strict=True)
            race.look(list(zip(*shares, strict=True)), clusters, numbers)
            for task, questions in zip(tasks, planned, strict=True):
                self._count(task, questions)
            self._stop_asking()

    def _shares_of(self, task: TaskPlan, planned: PlannedQuestion) -> Iterator[list[float]]:
        """Yield what a question adds to the overall score of each of the run's models, judges averaged."""
        spec = self.spec
        metrics = spec.metrics(planned.question.type, task.name)
        for name in spec.main_metrics(task):
            if judges := [judge for metric, judge in metrics if metric == name]:
                metric = metric_of(spec, name, judges[0])
                each = zip(*(self._question_means(task, planned, name, j) for j in judges), strict=True)
                shares = {
                    model: nan if None in own else metric.normalised(fmean(own))
                    for model, own in zip(self._models, each, strict=True)
                }
                yield [shares.get(model.name, nan) for model in spec.models]

    def _stop_asking(self) -> None:
        race, asked = self._race, self._models
        self._models = [self.spec.models[at].name for at in race.running]
        beaten = [model for model in asked if model not in self._models]
        for task in self.spec.manifest.tasks:
            self.leave_out(task, self._counted[task.name], asked if race.is_over else beaten)
        for model in () if race.is_over else beaten:
            self._dropped[model] = {task: dict(sorted(n.items())) for task, n in self._counted.items()}
            self.notice(f"{model} is shown not to be best after {race.questions:,} questions.")


def run_state_for(bus: Bus, spec: RunSpec, attempt: Attempt) -> RunState:
    if not kind_of(spec).stops_early:
        return RunState(spec, attempt)
    if spec.margin is None:
        return UntilPrecise(bus, spec, attempt)
    return UntilDecided(bus, spec, attempt, spec.margin)


def _metrics_of(spec: RunSpec, task: TaskPlan) -> set[tuple[str, str]]:
    return {metric for kind in task.types for metric in spec.metrics(kind, task.name)}


def _prefix_of(spec: RunSpec, task: TaskPlan) -> Prefix:
    metrics = {(name, judge): metric_of(spec, name, judge) for name, judge in _metrics_of(spec, task)}
    ranges: dict[Hashable, tuple[float, float]] = {
        (*key, model.name): (metric.low, metric.high)
        for key, metric in metrics.items()
        for model in spec.models
    }
    is_graded = any(metric not in _RIGHT_OR_WRONG for metric in metrics.values())
    return Prefix(len(task.rows), spec.precision or 0, ranges, is_graded=is_graded)
