"""How a run records the metrics that need no judge: those of its types of question, and the user's own."""

from typing import Self

from pydantic import Field, model_validator

from cabbage_contracts.values.base import Value, is_unset
from cabbage_contracts.values.rubrics import ScoreName

# The metric that is in the unit of its keys, so that those of different units can't be added up.
IN_UNITS = ("mae", "")


class MetricSpec(Value):
    name: ScoreName
    low: float = 0
    high: float = 1
    lower_is_better: bool = False
    is_mean: bool = Field(True, description="If not, a figure takes the code of the metric's package.")
    unbounded: bool = Field(
        False, exclude_if=is_unset, description="Whether values may exceed `high`, as an error may."
    )

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError("a metric's low must be below its high")
        return self


class TypeSpec(Value):
    version: int = 1
    metrics: tuple[MetricSpec, ...] = Field((), description="None where it takes a judge.")


# A spec leaves these out, which keeps the ids of runs from before there were other types.
FIRST_TYPES = {
    "choice": TypeSpec(metrics=(MetricSpec(name="accuracy"),)),
    "short": TypeSpec(metrics=(MetricSpec(name="exact_match"),)),
    "long": TypeSpec(),
    "procedure": TypeSpec(),
}


class ScorerSpec(Value):
    """A user's Python function that scores every answer."""

    metric: MetricSpec
    version: str = Field(description="A hash of its code.")
