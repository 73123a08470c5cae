"""The events of `--batch`. From them a later command finds a batch again, so that it is never sent twice."""

from typing import Literal

from pydantic import Field, JsonValue

from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.events import RunNote
from cabbage_contracts.values.base import Digest, ModelName, Token, Value

BatchState = Literal["planned", "submitted", "cancelled", "ended", "collected", "refused", "lost"]
# The provider has nothing more for a batch in one of these.
CLOSED: tuple[BatchState, ...] = ("collected", "refused", "lost")
# So many fit into one event.
MOST_REQUESTS = 10_000


class BatchPart(Value):
    """The requests of a batch that have the same parameters."""

    sent: dict[str, JsonValue] = Field(description="As their replies will record them.")
    keys: tuple[Digest, ...]
    most_input_tokens: int = Field(0, ge=0, description="A bound on the tokens of each prompt.")


class BatchEvent(RunNote):
    batch: Token = Field(description="Our own random name for it, which the provider is given too.")

    def subject(self) -> str:
        return subjects.batches(self.run)


class BatchPlanned(BatchEvent):
    """A batch is about to be created. From now on, the provider may have it."""

    type: Literal["batch.planned.v1"] = "batch.planned.v1"
    model: ModelName
    api: str = Field(description="The API whose requests it holds.")
    server: str = Field(description="A short hash of the provider's address.")
    parts: tuple[BatchPart, ...]
    most_cost: float | None = Field(None, ge=0, description="In US dollars, or 0 where no price is known.")


class BatchChanged(BatchEvent):
    """A batch has come a step further.

    One that is `refused` never ran, and cost nothing. One that is `lost` counts as the most that it can cost.
    """

    type: Literal["batch.changed.v1"] = "batch.changed.v1"
    state: BatchState
    provider_id: str | None = Field(None, max_length=500, description="The provider's name for it.")
