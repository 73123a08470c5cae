"""Rubrics: what a judge is told to look for, and the scores that it gives."""

from collections.abc import Sequence
from functools import cache
from math import fsum
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from cabbage_contracts.values.base import Value
from cabbage_contracts.values.protocols import RULES, Protocol
from cabbage_contracts.values.questions import NAME

ScoreName = Annotated[str, Field(pattern=NAME)]
Probability = Annotated[float, Field(ge=0, le=1)]
# No judge is asked about an `unusable` answer, or about one that `matched` its key.
Method = Literal["logprobs", "sampled", "stated", "unusable", "matched"]
Scale = tuple[float, float]
FIVE_POINTS: Scale = (1, 5)
PASS_OR_FAIL = ("Fail. The answer does not meet this criterion.", "Pass. The answer meets this criterion.")

# A score is read from one token, so it is one digit.
_DIGITS = range(10)
_RESERVED = ("accuracy", "exact_match", "candidate", "question", "expert")


def optional(default: object, description: str) -> Any:
    """Return a field that is written only where it is set, so that runs without it keep their seals."""
    options: dict[str, Any] = {"description": description, "exclude_if": lambda value: value == default}
    # pydantic would make a deep copy of a dict for every message.
    return Field(default_factory=dict, **options) if default == {} else Field(default, **options)


class Criterion(Value):
    """One thing that a judge scores. Without `levels`, an answer passes (1) or fails (0)."""

    name: ScoreName
    description: str
    levels: tuple[str, ...] = Field(
        PASS_OR_FAIL, min_length=2, max_length=10, description="What earns each score, from the worst up."
    )
    step: str = Field(
        "What in the candidate's answer bears on this criterion.",
        description="How the judge analyses this criterion.",
    )
    scale: Scale | None = optional(
        None,
        "The scores of the first and last levels, with the others evenly between. "
        "By default two levels score 0 and 1, and more score 1, 2, 3 and so on.",
    )
    weighted: bool | None = optional(
        None,
        "Whether a score is weighted by the judge's probabilities, or is the one that it states. "
        "By default it is weighted where there are more than two levels.",
    )
    weight: PositiveFloat = optional(1, "How much it counts in its rubric's `total`.")

    @model_validator(mode="after")
    def _scale_rises(self) -> Self:
        if self.ends[0] >= self.ends[1]:
            raise ValueError("a criterion's scale goes from the worst score up to the best, such as [0, 4]")
        return self

    @property
    def ends(self) -> Scale:
        return self.scale or ((0, 1) if len(self.levels) == 2 else (1, len(self.levels)))

    @property
    def marks(self) -> range:
        """The digits by which a judge names the levels. They are the scores, where those are digits."""
        low, high = self.ends
        are_digits = low in _DIGITS and high in _DIGITS and high - low + 1 == len(self.levels)
        first = int(low) if are_digits else 0
        return range(first, first + len(self.levels))

    @property
    def is_weighted(self) -> bool:
        return len(self.levels) > 2 if self.weighted is None else self.weighted


@cache
def _total_named(name: str | None) -> tuple[Criterion, ...]:
    return (Criterion(name=name, description="The weighted mean of the other criteria."),) if name else ()


class WorkedExample(Value):
    question: str
    expert: str = ""
    candidate: str
    scores: dict[str, int]


class Rubric(Value):
    """What a judge is told. Only `name` and `criteria` are needed."""

    name: str
    task: str = Field(
        "You grade a candidate's answer to a question on agriculture. "
        "Write your analysis first, then score each criterion by its scale.",
        description="The opening of the judge's instructions.",
    )
    question_step: str | None = Field(None, description="How the judge analyses the question, if it does.")
    expert_step: str | None = Field(None, description="How the judge analyses the reference, if it does.")
    candidate_step: str = Field(
        "What the candidate's answer says.", description="How the judge analyses the answer."
    )
    criteria: tuple[Criterion, ...] = Field(min_length=1)
    examples: tuple[WorkedExample, ...] = Field((), description="Shown only to a simple-style judge.")
    needs_reference: bool = optional(True, "If not, the judge sees no reference, and a row needs none.")
    exact_match_passes: bool = optional(
        False, "If so, an answer that matches its key gets the best scores, and no judge is asked."
    )
    total: ScoreName | None = optional(
        None, "The name of a further score: the criteria's weighted mean, with each on a scale from 0 to 1."
    )
    per_statement: bool = optional(
        False, "If so, each line of the reference is graded by itself, and the figure is AgMMU's ratio."
    )
    reference_temperature: float | None = optional(None, "The judge's, under the `reference` protocol.")
    reference_digits: int | None = optional(
        None, "Under that protocol, the decimals to which the criteria's means are rounded for the `total`."
    )

    @property
    def scored(self) -> tuple[Criterion, ...]:
        """What a verdict has scores for. The total leads, so that it decides a task's ranking."""
        return (*_total_named(self.total), *self.criteria)

    def total_of(self, scores: Sequence[float]) -> float:
        """Return the total, from 0 to 1, given a score for each criterion."""
        pairs = zip(self.criteria, scores, strict=True)
        weighted = (c.weight * (score - c.ends[0]) / (c.ends[1] - c.ends[0]) for c, score in pairs)
        return round(fsum(weighted) / fsum(c.weight for c in self.criteria), 12)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        marks = {criterion.name: criterion.marks for criterion in self.criteria}
        if len(names := {each.name for each in self.scored}) < len(self.scored) or names & {*_RESERVED}:
            raise ValueError(f"each criterion needs a name of its own, other than {', '.join(_RESERVED)}")
        shape = [(len(each.levels), each.ends) for each in self.scored]
        if self.per_statement and (shape != [(3, (0, 1))] or not self.needs_reference):
            raise ValueError(
                "per_statement needs a reference, no total, and one criterion with the scale [0, 1] "
                "and three levels: wrong, partly right and right"
            )
        for scores in (example.scores for example in self.examples):
            if scores.keys() != marks.keys() or any(scores[name] not in marks[name] for name in marks):
                raise ValueError("each example needs one score for each criterion, on its scale")
        if not self.needs_reference and (self.expert_step or self.exact_match_passes):
            raise ValueError("a rubric that needs no reference can't have expert_step or exact_match_passes")
        return self


class CriterionScore(Value):
    criterion: str
    distribution: tuple[Probability, ...] = Field(
        min_length=2, max_length=10, description="The probability of each level, from the worst up."
    )
    method: Method
    reasoning: str | None = None
    scale: Scale = optional(FIVE_POINTS, "The scores of the first and last levels.")
    exact: float | None = optional(
        None, "The score under every protocol, where the distribution holds shares and not probabilities."
    )

    @model_validator(mode="after")
    def _sums_to_one(self) -> Self:
        if abs(sum(self.distribution) - 1) > 1e-6:
            raise ValueError("the distribution must sum to 1")
        return self

    @property
    def points(self) -> list[float]:
        """The score of each level."""
        (low, high), steps = self.scale, len(self.distribution) - 1
        return [low + (high - low) * level / steps for level in range(steps + 1)]

    def value(self, protocol: Protocol) -> float:
        """Return G-Eval's score: the levels' scores, weighted by their probabilities."""
        if self.exact is not None:
            return self.exact
        weights = [p ** RULES[protocol].weight_exponent for p in self.distribution]
        return fsum(point * weight for point, weight in zip(self.points, weights, strict=True)) / fsum(
            weights
        )


# A verdict that was made elsewhere: by criterion, the share of each level, from the worst up.
GivenVerdict = dict[ScoreName, tuple[Probability, ...]]
