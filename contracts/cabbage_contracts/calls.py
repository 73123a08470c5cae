"""One call to a model: what was asked, and what came back."""

from typing import Annotated, Literal, get_args

from pydantic import Field, JsonValue

from cabbage_contracts.base import Digest, ModelName, Value

Finish = Literal["stop", "length", "refused"]
Role = Literal["answer", "judge"]
FailureCause = Literal[
    "auth",
    "quota",
    "not_found",
    "rate_limit",
    "outage",
    "bad_request",
    "bad_verdict",
    "setup",
    "storage",
    "not_given",
    "cost_cap",
    "bad_shuffle",
]
# Open on the wire, so that a new cause doesn't break a reader.
Failure = Annotated[str, Field(max_length=40, examples=list(get_args(FailureCause)))]


class Message(Value):
    role: Literal["system", "user", "assistant"]
    text: str
    images: tuple[Digest, ...] = Field((), description="JPEG or PNG blobs, shown before the text.")


class Prompt(Value):
    messages: tuple[Message, ...]
    reply_schema: dict[str, JsonValue] | None = Field(
        None, description="A JSON Schema to enforce where possible. The messages describe it too."
    )


class ModelSpec(Value):
    name: ModelName
    temperature: float | None = Field(None, ge=0, description="Null leaves it to the provider.")
    max_tokens: int = Field(gt=0)
    extra: dict[str, JsonValue] = Field(default_factory=dict, description="Provider-specific parameters.")


class Usage(Value):
    """Null is unknown, not zero. Input includes cached tokens, and output includes reasoning."""

    input_tokens: int | None = Field(None, ge=0, lt=2**31)
    output_tokens: int | None = Field(None, ge=0, lt=2**31)
    cached_tokens: int | None = Field(None, ge=0, lt=2**31)
    reasoning_tokens: int | None = Field(None, ge=0, lt=2**31)


class Candidate(Value):
    token: str
    logprob: float


class Reply(Value):
    text: str = Field(description="The raw reply, or the words of a refusal.")
    finish: Finish
    served_model: str | None = Field(None, description="The model name that the reply carried.")
    usage: Usage = Field(default_factory=Usage)
    sent: dict[str, JsonValue] = Field(
        default_factory=dict, description="The parameters really sent, after adapting to the endpoint."
    )
    seconds: float | None = None

    @property
    def fault(self) -> Literal["cut_off", "refused"] | None:
        return None if self.finish == "stop" else "cut_off" if self.finish == "length" else "refused"
