"""All the diagnostics of a run, from one pass over its answers."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import Connection

from cabbage_contracts.protocols import RULES
from cabbage_contracts.questions import Question
from cabbage_contracts.runs import RunSpec
from cabbage_report.diagnosing.keys import KeyCount, Keys
from cabbage_report.diagnosing.positions import PositionCount, Positions
from cabbage_report.diagnosing.reading import answered_questions
from cabbage_report.diagnosing.stability import Spread, Stability, StabilityCount, spreads_of
from cabbage_report.reports import RunRecord, coverage_of

# Ingest's `shown_options`, of a question, seed and repeat. Stored orders can't stand in for it: a shuffle
# may leave the options as they were, and taking those questions for unshuffled would skew the rest.
Shuffle = Callable[[Question, int, int], tuple[str, ...]]


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    run: str
    repeats: int
    missing: int
    positions: list[Positions]
    stability: list[Stability]
    spread: list[Spread]
    keys: Keys


def diagnosis_of(connection: Connection, record: RunRecord, shuffle: Shuffle) -> Diagnosis:
    spec = record.spec
    positions, stability, keys = PositionCount(), StabilityCount(spec), KeyCount(spec)
    for answered in answered_questions(connection, record):
        positions.add(answered, _movable(spec, answered.planned.question, shuffle))
        stability.add(answered)
        keys.add(answered)
    return Diagnosis(
        run=record.run,
        repeats=spec.repeats,
        missing=sum(each.planned - each.done for each in coverage_of(connection, record)),
        positions=positions.results([model.name for model in spec.models]),
        stability=stability.results(),
        spread=spreads_of(connection, record),
        keys=keys.results(),
    )


def _movable(spec: RunSpec, question: Question, shuffle: Shuffle) -> int:
    """Every option that is shuffled at all moves between two repeats."""
    if spec.imported or not RULES[spec.protocol].shuffles_options or not question.options:
        return 0
    first, second = (shuffle(question, spec.seed, repeat) for repeat in (1, 2))
    return sum(one != other for one, other in zip(first, second, strict=True))
