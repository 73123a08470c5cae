"""One call to a model: what was asked, and what came back."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, JsonValue, SerializationInfo, SerializerFunctionWrapHandler, model_serializer

from cabbage_contracts.values.base import FOR_KEY, Digest, ModelName, Value

# Only a discarded reply can be `lost`: its request was sent, and nothing whole came back.
Finish = Literal["stop", "length", "refused", "lost"]
Discard = Literal["duplicate", "refused", "cut_off", "unreadable", "failed"]
Role = Literal["answer", "judge"]
FailureCause = Literal[
    "auth",
    "quota",
    "not_found",
    "rate_limit",
    "outage",
    "bad_request",
    "bad_verdict",
    "scoring",
    "setup",
    "storage",
    "not_given",
    "cost_cap",
    "bad_shuffle",
    "cut_off",
    "refused",
    "truncated",
    "bad_reply",
    "other_model",
]
# Open on the wire, so that a new cause doesn't break a reader.
Failure = Annotated[str, Field(max_length=40, examples=list(get_args(FailureCause)))]


# Where the user chose no cap, a reply has the first room, and after each cut-off the next.
ROOMS = (4096, 16_384, 65_536)
FIRST_ROOM = ROOMS[0]
# In `Reply.sent`, the mark of an application's reply. Its value is a hash of the request's template.
APPLICATION = "application"
# The first key of `Reply.sent`, where the reply came in a batch. Its value is the batch's name.
BATCH = "batch"


class Message(Value):
    role: Literal["system", "user", "assistant"]
    text: str
    images: tuple[Digest, ...] = Field((), description="JPEG or PNG blobs, shown before the text.")


class Prompt(Value):
    messages: tuple[Message, ...]
    reply_schema: dict[str, JsonValue] | None = Field(
        None, description="A JSON Schema to enforce where possible. The messages describe it too."
    )


def object_schema(fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """Return the reply schema of an object that has all these fields, and no other."""
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


class ModelSpec(Value):
    name: ModelName
    temperature: float | None = Field(None, ge=0, description="Null leaves it to the provider.")
    max_tokens: int = Field(gt=0)
    extra: dict[str, JsonValue] = Field(default_factory=dict, description="Provider-specific parameters.")
    ceiling: int | None = Field(
        None, gt=0, description="Where the user chose no cap, a cut-off is asked again with room up to this."
    )
    deployment: str | None = Field(
        None, max_length=64, description="Tells apart models that have one name. It reveals no address."
    )

    def capped(self, cap: int | None) -> Self:
        """Return this model with the user's cap, or for None with room that grows."""
        return self.model_copy(
            update={"max_tokens": cap or FIRST_ROOM, "ceiling": None if cap else ROOMS[-1]}
        )

    @property
    def most_tokens(self) -> int:
        return self.ceiling or self.max_tokens

    def is_recapped(self, other: "ModelSpec") -> bool:
        """Say whether another spec differs from this one in its cap, and in nothing else."""
        return other != self and other.capped(None) == self.capped(None)

    def recapped_among(self, others: Iterable["ModelSpec"]) -> list["ModelSpec"]:
        return list({(m.max_tokens, m.ceiling): m for m in others if self.is_recapped(m)}.values())

    def can_reuse(self, recorded: "ModelSpec", reply: "Reply") -> bool:
        """Say whether a reply stands for this model's: under a cap as high, it would have been the same."""
        if not self.is_recapped(recorded):
            return recorded == self
        sent = reply.sent.get("token_limit") if recorded.ceiling else None
        room = sent if isinstance(sent, int) else recorded.max_tokens
        if reply.finish == "length" and not reply.at_own_limit:
            return self.ceiling is None and room == self.max_tokens
        return self.ceiling is not None or room <= self.max_tokens

    def was_denied_room(self, reply: "Reply") -> bool:
        """Say whether a cap that the user did not choose cut this reply off."""
        return self.ceiling is not None and reply.finish == "length" and not reply.at_own_limit

    @model_serializer(mode="wrap")
    def _without_our_cap_in_keys(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        fields = dump(self)
        if self.ceiling and info.context is FOR_KEY:
            del fields["max_tokens"], fields["ceiling"]
        return fields


class Usage(Value):
    """A call's tokens. Null is unknown. Input includes the cache's, and output includes reasoning."""

    input_tokens: int | None = Field(None, ge=0, lt=2**31)
    output_tokens: int | None = Field(None, ge=0, lt=2**31)
    cached_tokens: int | None = Field(None, ge=0, lt=2**31)
    reasoning_tokens: int | None = Field(None, ge=0, lt=2**31)
    cache_write_tokens: int | None = Field(None, ge=0, lt=2**31)
    estimated: bool = Field(False, description="Whether a count is ours, since the server gave none.")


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
    at_own_limit: bool = Field(
        False, description="Whether a cut-off came from the model's limit, not the cap."
    )

    @property
    def fault(self) -> Literal["cut_off", "refused"] | None:
        return None if self.finish == "stop" else "cut_off" if self.finish == "length" else "refused"
