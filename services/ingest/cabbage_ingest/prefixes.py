"""The ledger of a run with a precision. It decides each task's cut-off, and then lacks nothing beyond it."""

from array import array
from collections import Counter, defaultdict
from collections.abc import AsyncIterable, Hashable
from math import inf, isnan, nan
from statistics import fmean

from cabbage_contracts.events import AnswerJudged, AnswerScored, Event
from cabbage_contracts.protocols import RULES, expected_score
from cabbage_contracts.questions import JUDGED_TYPES
from cabbage_contracts.runs import Attempt, RunSpec, Slot, TaskPlan
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.runs import RunLookup
from cabbage_ingest.ledger import Ledger
from cabbage_ingest.precision import BLOCK, JUDGED, MATCHED, Prefix, Scores

_ABSENT, _UNCOUNTED = nan, inf


class PrefixLedger(Ledger):
    """The run's rows are in the sample's order, so a task's prefix is its first rows.

    A block counts once all of it was tried. So a failure doesn't hold up the asking, but it stays lacking,
    and the next attempt decides anew.
    """

    def __init__(self, bus: Bus, spec: RunSpec, attempt: Attempt) -> None:
        super().__init__(spec, attempt)
        self._lookup = RunLookup(bus)
        self.prefixes = {task.name: _prefix_of(spec, task) for task in spec.manifest.tasks}
        self._judged = Counter[str]()
        # By a block's first row, then by metric, judge and model: a score for each row and repeat.
        self._waiting: dict[int, dict[tuple[str, str, str], array[float]]] = defaultdict(dict)

    def apply(self, event: Event) -> None:
        protocol = self.spec.protocol
        match event:
            case AnswerScored(metric=str(metric), right=dict(right)):
                self._keep(event.slot, metric, "", float(right.get(protocol, False)), bool(event.unusable))
            case AnswerJudged():
                for each in event.scores:
                    score = expected_score(each.distribution, protocol)
                    self._keep(event.slot, each.criterion, event.judge, score, each.method == "unusable")
        super().apply(event)

    async def catch_up(self, batches: AsyncIterable[list[Event]]) -> None:
        await super().catch_up(batches)
        for task in self.spec.manifest.tasks:
            prefix = self.prefixes[task.name]
            while not prefix.is_final and self.were_all_tried(task.rows[prefix.size : prefix.next_size]):
                await self._extend(task, prefix)

    def cutoffs(self) -> dict[str, int]:
        """Of the tasks that have stopped before their last question."""
        each = ((task, self.prefixes[task.name]) for task in self.spec.manifest.tasks)
        return {task.name: p.size for task, p in each if p.is_final and p.size < len(task.rows)}

    def _keep(self, slot: Slot, metric: str, judge: str, score: float, is_unusable: bool) -> None:
        spec = self.spec
        if not slot.is_in(spec):
            return
        task = next(task for task in spec.manifest.tasks if slot.row in task.rows)
        prefix, place = self.prefixes[task.name], slot.row - task.first_row
        if prefix.is_final or place < prefix.size:
            return
        block, cell = self._waiting[slot.row - place % BLOCK], (metric, judge, slot.model)
        if cell not in block:
            block[cell] = array("d", [_ABSENT]) * (BLOCK * spec.repeats)
        # Of two copies the first counts, as it does in reports.
        if isnan(block[cell][index := place % BLOCK * spec.repeats + slot.repeat - 1]):
            counts = RULES[spec.protocol].counts_unusable or not is_unusable
            block[cell][index] = score if counts else _UNCOUNTED

    async def _extend(self, task: TaskPlan, prefix: Prefix) -> None:
        rows = task.rows[prefix.size : prefix.next_size]
        planned = [await self._lookup.question(self.spec.manifest, row) for row in rows]
        prefix.extend([each.cluster for each in planned], self._question_means(task, rows))
        self._judged[task.name] += sum(each.question.type in JUDGED_TYPES for each in planned)
        if prefix.is_final and (beyond := task.rows[prefix.size :]):
            judged = sum(task.types.get(kind, 0) for kind in JUDGED_TYPES)
            self.leave_out(beyond, judged - self._judged[task.name])
            self.notice(f"{task.name} is precise enough after {prefix.size:,} questions.")
            for first in beyond[::BLOCK]:
                self._waiting.pop(first, None)

    def _question_means(self, task: TaskPlan, rows: range) -> dict[Hashable, Scores]:
        """As a report has them: repeats averaged, on the questions that all models have."""
        block, repeats = self._waiting.pop(rows.start, {}), self.spec.repeats
        means: dict[Hashable, Scores] = {}
        for metric in _metrics_of(self.spec, task):
            cells = [(*metric, model.name) for model in self.spec.models]
            if not all(cell in block for cell in cells):
                continue
            places = range(0, len(rows) * repeats, repeats)
            scores = {cell: [block[cell][at : at + repeats] for at in places] for cell in cells}
            whole = [not any(isnan(sum(own)) for own in row) for row in zip(*scores.values(), strict=True)]
            for cell, each in scores.items():
                counted = ([score for score in own if score != _UNCOUNTED] for own in each)
                means[cell] = [
                    fmean(own) if own and ok else None for own, ok in zip(counted, whole, strict=True)
                ]
        return means


def ledger_for(bus: Bus, spec: RunSpec, attempt: Attempt) -> Ledger:
    return PrefixLedger(bus, spec, attempt) if spec.may_stop_early else Ledger(spec, attempt)


def _metrics_of(spec: RunSpec, task: TaskPlan) -> set[tuple[str, str]]:
    return {metric for kind in task.types for metric in spec.metrics(kind)}


def _prefix_of(spec: RunSpec, task: TaskPlan) -> Prefix:
    ranges: dict[Hashable, tuple[int, int]] = {
        (metric, judge, model.name): JUDGED if judge else MATCHED
        for metric, judge in _metrics_of(spec, task)
        for model in spec.models
    }
    return Prefix(len(task.rows), spec.precision or 0, ranges)
