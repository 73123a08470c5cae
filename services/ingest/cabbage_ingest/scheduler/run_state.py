"""What a run has and lacks, folded from its events at one byte for each answer and verdict."""

from array import array
from collections import defaultdict
from collections.abc import AsyncIterable, Collection, Mapping
from dataclasses import dataclass, field
from math import fsum, isnan, nan

from cabbage_contracts.messages.events import (
    AnswerJudged,
    AnswerScored,
    CapabilityLearnt,
    Event,
    ModelHalted,
    WorkFailed,
)
from cabbage_contracts.messages.work import LaneProgress, RunProgress
from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.values.budget import Allowance
from cabbage_contracts.values.calls import Role
from cabbage_contracts.values.manifests import TaskPlan
from cabbage_contracts.values.metrics import MetricSpec
from cabbage_contracts.values.protocols import LABELLED_TYPES
from cabbage_contracts.values.runs import Attempt, EarlyStop, RunSpec, Slot

# A state only ever moves to the right.
_OPEN, _FAILED_BEFORE, _FAILED, _DONE, _DONE_BUT_FOR_VERDICTS, _LEFT_OUT = range(6)
_NOTICES = 20


@dataclass
class _Tally:
    total: int
    states: dict[str, bytearray]
    done: int = 0
    failed: int = 0
    retries: int = 0
    score_sum: float = 0
    score_count: int = 0


@dataclass
class Snapshot:
    """What a later attempt takes over from a state."""

    answers: dict[str, _Tally]
    verdicts: dict[str, _Tally]
    to_judge: int


@dataclass
class RunState:
    """The state of each answer and verdict of a run, as one attempt sees it."""

    spec: RunSpec
    attempt: Attempt
    halted: set[tuple[str, str]] = field(default_factory=set)
    after: int = 0  # The run has withdrawn its results up to this sequence.
    allowance: Allowance | None = None  # the limits that go with the attempt's work

    def __post_init__(self) -> None:
        spec = self.spec
        slots = spec.manifest.size * spec.repeats
        self._to_judge = 0
        # Progress is shown as a share that is right, which an error or a figure such as F1 is not.
        self._shares = {
            metric.name
            for kind in spec.types
            for metric in spec.type_spec(kind).metrics
            if metric == MetricSpec(name=metric.name)
        }
        # A run that stops early takes back the scores beyond its cut-offs. They are by judge and model.
        self._scores: dict[tuple[str | None, str], array[float]] | None = None
        if kind_of(spec).stops_early:
            self._scores = defaultdict(lambda: array("d", [nan]) * slots)
        self._notices: dict[str, None] = {}
        self._answers = {m.name: _Tally(slots, {m.name: bytearray(slots)}) for m in spec.models}
        to_judge = spec.manifest.count(spec.judged_types) * spec.repeats * len(spec.models)
        self._verdicts = {
            judge.model.name: _Tally(to_judge, {m.name: bytearray(slots) for m in spec.models})
            for judge in spec.judges
        }
        for model in self._answers.keys() & spec.dropped:
            for task, kept in zip(spec.manifest.tasks, spec.tasks_for(model), strict=True):
                self.leave_out(task, kept.types, [model])

    def apply(self, event: Event) -> None:
        """Take an event into account. Events may come twice, and in any order."""
        protocol = self.spec.protocol
        match event:
            case AnswerScored() if not event.takes_a_judge:
                shares = (score for name, score in event.scores(protocol).items() if name in self._shares)
                counts = not event.unusable or self.counts_unusable(event.slot, event.values)
                self._mark(event.slot, None, _DONE, next(shares, None) if counts else None)
            case AnswerScored():
                self._mark(event.slot, None, _DONE_BUT_FOR_VERDICTS)
            case AnswerJudged():
                first = event.scores[0]
                counts = first.method != "unusable" or self.counts_unusable(event.slot)
                self._mark(event.slot, event.judge, _DONE, first.value(protocol) if counts else None)
            case WorkFailed():
                state = _FAILED if event.attempt == self.attempt else _FAILED_BEFORE
                self._mark(event.slot, event.judge, state)
            case ModelHalted() if event.attempt == self.attempt:
                self.halted.add((event.role, event.model))
                is_capped = event.failure == "cost_cap"
                self.notice(event.message if is_capped else f"{event.model} stopped: {event.message}")
            case CapabilityLearnt():
                self.notice(event.message)

    def counts_unusable(self, slot: Slot, metrics: Collection[str] = ()) -> bool:
        """Say whether an unusable answer enters a report's mean. Its metrics tell its question's type."""
        spec = self.spec
        task = next((task for task in spec.manifest.tasks if slot.row in task.rows), None)
        if task is None or task.counts_unusable(spec.protocol):
            return True
        labelled = (spec.type_spec(kind) for kind in LABELLED_TYPES if kind in task.types)
        return any(all(metric.name in metrics for metric in kind.metrics) for kind in labelled)

    async def catch_up(self, batches: AsyncIterable[list[Event]]) -> None:
        async for events in batches:
            for event in events:
                self.apply(event)

    def snapshot(self) -> Snapshot:
        return Snapshot(self._answers, self._verdicts, self._to_judge)

    def restore(self, earlier: Snapshot) -> None:
        """Go on from an earlier attempt's state. What failed in that attempt is to be tried again."""
        self._answers, self._verdicts, self._to_judge = earlier.answers, earlier.verdicts, earlier.to_judge
        for tally in (*self._answers.values(), *self._verdicts.values()):
            tally.failed = tally.retries = 0
            for states in tally.states.values():
                states[:] = states.replace(bytes([_FAILED]), bytes([_FAILED_BEFORE]))

    def notice(self, text: str) -> None:
        if len(self._notices) < _NOTICES:
            self._notices[text] = None

    def count_retry(self, model: str, role: Role | None) -> None:
        """Count a retry on the line of its role, which a worker of an earlier release doesn't give."""
        # A retry doesn't say which variant of the model it is for, so the first one's line counts it.
        answering = next((each for name, each in self._answers.items() if self._called(name) == model), None)
        judging = self._verdicts.get(model)
        if tally := {"answer": answering, "judge": judging, None: answering or judging}[role]:
            tally.retries += 1

    def has(self, slot: Slot, judge: str | None = None) -> bool:
        """Whether the run has that answer, or that judge's verdict on it."""
        return self._state(slot, judge) >= _DONE

    def was_tried(self, slot: Slot, judge: str | None = None) -> bool:
        """Whether the run has an answer or verdict, or failed to get it in this attempt."""
        return self._state(slot, judge) >= _FAILED

    def failed_before(self, slot: Slot, judge: str | None = None) -> bool:
        return self._state(slot, judge) == _FAILED_BEFORE

    def lacking(self) -> int:
        return sum(tally.total - tally.done for tally in (*self._answers.values(), *self._verdicts.values()))

    def is_halted(self, model: str) -> bool:
        """Whether a model has halted. A team halts with any of its members."""
        seats = self.spec.teams[model].seats.values() if model in self.spec.teams else ()
        names = (self._called(model), *(seat.name for seat in seats))
        return any(("answer", name) in self.halted for name in names)

    def all_answers_were_tried(self) -> bool:
        return all(tally.done + tally.failed == tally.total for tally in self._answers.values())

    def all_was_tried(self) -> bool:
        """Whether all that is lacking failed by itself, rather than being left by a halt or a stop."""
        return self.all_answers_were_tried() and all(
            tally.done + tally.failed >= self._to_judge for tally in self._verdicts.values()
        )

    def were_answers_tried(self, model: str, rows: range) -> bool:
        return min(self._answers[model].states[model][self._span(rows)]) >= _FAILED

    def were_all_tried(self, rows: range) -> bool:
        """Whether every answer to these questions was tried, and every verdict on those that came."""
        span = self._span(rows)
        for model, tally in self._answers.items():
            if min(answers := tally.states[model][span]) < _FAILED:
                return False
            for judge in self._verdicts.values():
                pairs = zip(answers, judge.states[model][span], strict=True)
                if any(answer == _DONE_BUT_FOR_VERDICTS and verdict < _FAILED for answer, verdict in pairs):
                    return False
        return True

    def leave_out(self, task: TaskPlan, kept: Mapping[str, int], models: Collection[str]) -> None:
        """Have those models do without all but a task's first questions, which `kept` counts by type."""
        rows = task.rows[sum(kept.values()) :]
        judged = sum(task.types.get(kind, 0) - kept.get(kind, 0) for kind in self.spec.judged_types)
        span = self._span(rows)
        for tallies, questions in ((self._answers, len(rows)), (self._verdicts, judged)):
            for name, tally in tallies.items():
                for model in tally.states.keys() & models:
                    states = tally.states[model]
                    self._take_back_scores(tally, (name if tallies is self._verdicts else None, model), span)
                    before, states[span] = states[span], bytes([_LEFT_OUT]) * (span.stop - span.start)
                    tally.total -= questions * self.spec.repeats
                    tally.done -= before.count(_DONE) + before.count(_DONE_BUT_FOR_VERDICTS)
                    tally.failed -= before.count(_FAILED)
                    self._to_judge -= before.count(_DONE_BUT_FOR_VERDICTS)

    def early_stop(self) -> EarlyStop | None:
        """Return what the run keeps, if it has stopped before its last question."""
        return None

    def has_common_questions(self) -> bool:
        return all(any(map(self._everyone_has, task.rows)) for task in self.spec.manifest.tasks)

    def progress(self) -> RunProgress:
        lanes = tuple(
            LaneProgress(
                name=name,
                is_judge=tallies is self._verdicts,
                total=tally.total,
                done=tally.done,
                failed=tally.failed,
                retries=tally.retries,
                score=tally.score_sum / tally.score_count if tally.score_count else None,
            )
            for tallies in (self._answers, self._verdicts)
            for name, tally in tallies.items()
        )
        return RunProgress(run=self.attempt.run, lanes=lanes, notices=tuple(self._notices))

    def _take_back_scores(self, tally: _Tally, whose: tuple[str | None, str], span: slice) -> None:
        if self._scores and (scores := self._scores.get(whose)):
            given = [score for score in scores[span] if not isnan(score)]
            scores[span] = array("d", [nan]) * (span.stop - span.start)
            tally.score_sum -= fsum(given)
            tally.score_count -= len(given)

    def _called(self, model: str) -> str:
        return self.spec.variants[model].model if model in self.spec.variants else model

    def _everyone_has(self, row: int) -> bool:
        def is_whole(model: str, index: int) -> bool:
            state = self._answers[model].states[model][index]
            if state == _DONE_BUT_FOR_VERDICTS:
                return all(tally.states[model][index] == _DONE for tally in self._verdicts.values())
            return state == _DONE

        repeats = range(1, self.spec.repeats + 1)
        return all(is_whole(model, self._index(row, repeat)) for model in self._answers for repeat in repeats)

    def _mark(self, slot: Slot, judge: str | None, state: int, score: float | None = None) -> None:
        tally = self._verdicts.get(judge) if judge else self._answers.get(slot.model)
        if tally is None or not slot.is_in(self.spec):
            return
        states, index = tally.states[slot.model], self._index(slot.row, slot.repeat)
        before = states[index]
        if before >= _DONE or before >= state:
            return
        states[index] = state
        tally.failed += (state == _FAILED) - (before == _FAILED)
        tally.done += state >= _DONE
        self._to_judge += state == _DONE_BUT_FOR_VERDICTS
        if score is not None:
            tally.score_sum += score
            tally.score_count += 1
            if self._scores is not None:
                self._scores[judge, slot.model][index] = score

    def _state(self, slot: Slot, judge: str | None) -> int:
        tally = self._verdicts[judge] if judge else self._answers[slot.model]
        return tally.states[slot.model][self._index(slot.row, slot.repeat)]

    def _span(self, rows: range) -> slice:
        return slice(self._index(rows.start, 1), self._index(rows.stop, 1))

    def _index(self, row: int, repeat: int) -> int:
        return row * self.spec.repeats + repeat - 1
