"""What the trace of one question holds."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from cabbage_contracts.events import AnswerJudged, AnswerScored, Event, QuestionsIngested, RunPlanned
from cabbage_contracts.protocols import Protocol, expected_score
from cabbage_contracts.runs import PlannedQuestion, Slot, Status, TaskPlan

_HEADING = set(Event.model_fields)


@dataclass(frozen=True)
class TracedImage:
    name: str
    original: str
    blob: str
    place: str
    state: Literal["intact", "missing", "damaged", "unchecked"]
    fault: str | None = None


@dataclass(frozen=True)
class TracedAnswer:
    """`chain` has causes before their effects. `gaps` say what the run or the log lacks."""

    slot: Slot
    status: Literal["scored", "unusable", "missing"]
    chain: tuple[Event, ...]
    gaps: tuple[str, ...]


@dataclass(frozen=True)
class Trace:
    planned: RunPlanned
    status: Status
    page: QuestionsIngested
    source: PlannedQuestion
    images: tuple[TracedImage, ...]
    answers: tuple[TracedAnswer, ...]

    @property
    def task(self) -> TaskPlan:
        return next(task for task in self.planned.spec.manifest.tasks if self.source.row in task.rows)

    def scores(self, answer: TracedAnswer) -> list[dict[str, Any]]:
        return [
            {"metric": metric, "judge": getattr(event, "judge", None), "score": score}
            for event in answer.chain
            if event.run == self.planned.run
            for metric, score in scores_in(event, self.planned.spec.protocol).items()
        ]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "run": self.planned.run,
            "status": self.status,
            "protocol": self.planned.spec.protocol,
            "planned": self.planned.model_dump(mode="json", exclude={"spec"}),
            "source": {
                "event": self.page.model_dump(mode="json", include=_HEADING),
                "origin": self.task.origin,
                **self.source.model_dump(mode="json"),
            },
            "images": [asdict(image) for image in self.images],
            "answers": [
                {
                    "model": answer.slot.model,
                    "repeat": answer.slot.repeat,
                    "status": answer.status,
                    "scores": self.scores(answer),
                    "chain": [event.model_dump(mode="json") for event in answer.chain],
                    "gaps": list(answer.gaps),
                }
                for answer in self.answers
            ],
        }


def scores_in(event: Event, protocol: Protocol) -> dict[str, float]:
    if isinstance(event, AnswerScored) and event.metric and event.right:
        return {event.metric: float(event.right.get(protocol, False))}
    if isinstance(event, AnswerJudged):
        return {score.criterion: expected_score(score.distribution, protocol) for score in event.scores}
    return {}
