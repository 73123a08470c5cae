"""What an attempt may spend, and how fast. None of it enters a key or a run's id."""

from pydantic import Field

from cabbage_contracts.base import ModelName, Value
from cabbage_contracts.calls import Usage


class Price(Value):
    """In US dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0, description="Null where it is that of other input.")

    @property
    def is_free(self) -> bool:
        return not (self.input or self.output or self.cached_input)

    def of(self, usage: Usage) -> float | None:
        """None where the server gave no counts."""
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        return self.of_tokens(usage.input_tokens, usage.output_tokens, usage.cached_tokens or 0)

    def of_tokens(self, read: float, written: float, cached: float = 0) -> float:
        saving = 0 if self.cached_input is None else min(cached, read) * (self.input - self.cached_input)
        return (read * self.input - saving + written * self.output) / 1e6


class Rate(Value):
    """For one model, over all workers together."""

    requests_per_minute: float | None = Field(None, gt=0)
    tokens_per_minute: float | None = Field(None, gt=0)


class Allowance(Value):
    prices: dict[ModelName, Price] = Field(default_factory=dict, description="An unknown price is absent.")
    rates: dict[ModelName, Rate] = Field(default_factory=dict)
    max_cost: float | None = Field(None, ge=0, description="In US dollars, for the run's paid calls.")
    spent_before: float = Field(0, ge=0, description="What its earlier attempts paid, where there is a cap.")
