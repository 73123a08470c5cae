"""What a run has and lacks, folded from its events at one byte for each answer and verdict."""

from dataclasses import dataclass, field

from cabbage_contracts.events import (
    AnswerJudged,
    AnswerScored,
    CapabilityLearnt,
    Event,
    ModelHalted,
    WorkFailed,
)
from cabbage_contracts.protocols import expected_score
from cabbage_contracts.runs import Attempt, RunSpec, Slot
from cabbage_contracts.work import LaneProgress, RunProgress

_OPEN, _FAILED, _DONE, _DONE_BUT_FOR_VERDICTS = range(4)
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
class Ledger:
    spec: RunSpec
    attempt: Attempt
    halted: set[tuple[str, str]] = field(default_factory=set)

    def __post_init__(self) -> None:
        spec = self.spec
        slots = spec.manifest.size * spec.repeats
        self._notices: dict[str, None] = {}
        self._answers = {m.name: _Tally(slots, {m.name: bytearray(slots)}) for m in spec.models}
        self._verdicts = {
            judge.model.name: _Tally(
                spec.planned_verdicts // len(spec.judges), {m.name: bytearray(slots) for m in spec.models}
            )
            for judge in spec.judges
        }

    def apply(self, event: Event) -> None:
        """Events may come twice, and in any order."""
        protocol = self.spec.protocol
        match event:
            case AnswerScored(right=None):
                self._mark(event.slot, None, _DONE_BUT_FOR_VERDICTS)
            case AnswerScored(right=dict(right)):
                self._mark(event.slot, None, _DONE, float(right.get(protocol, False)))
            case AnswerJudged():
                self._mark(
                    event.slot, event.judge, _DONE, expected_score(event.scores[0].distribution, protocol)
                )
            case WorkFailed() if event.attempt == self.attempt:
                self._mark(event.slot, event.judge, _FAILED)
            case ModelHalted() if event.attempt == self.attempt:
                self.halted.add((event.role, event.model))
                self._notice(f"{event.model} stopped: {event.message}")
            case CapabilityLearnt():
                self._notice(event.message)

    def count_retry(self, model: str) -> None:
        if tally := self._answers.get(model) or self._verdicts.get(model):
            tally.retries += 1

    def has_answer(self, row: int, model: str, repeat: int) -> bool:
        return self._answers[model].states[model][self._index(row, repeat)] >= _DONE

    def has_verdict(self, slot: Slot, judge: str) -> bool:
        return self._verdicts[judge].states[slot.model][self._index(slot.row, slot.repeat)] == _DONE

    def lacks_nothing(self) -> bool:
        return all(tally.done == tally.total for tally in (*self._answers.values(), *self._verdicts.values()))

    def has_enough(self) -> bool:
        """Whether a run that accepts missing answers has something to rank in every task."""
        # A halt (a bad key, no quota) can be mended, so it is never accepted for good.
        if not self.spec.accept_missing or self.halted:
            return False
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
        if before >= _DONE or before == state:
            return
        states[index] = state
        tally.failed += (state == _FAILED) - (before == _FAILED)
        tally.done += state >= _DONE
        if score is not None:
            tally.score_sum += score
            tally.score_count += 1

    def _index(self, row: int, repeat: int) -> int:
        return row * self.spec.repeats + repeat - 1

    def _notice(self, text: str) -> None:
        if len(self._notices) < _NOTICES:
            self._notices[text] = None
