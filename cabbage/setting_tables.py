"""The tables of a config file that are about one model, judge or variant, and the ranges of settings."""

import re
from collections.abc import Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    model_validator,
)

from cabbage_contracts.errors import near_match
from cabbage_contracts.values.budget import Price
from cabbage_contracts.values.runs import JudgeStyle
from cabbage_infra.llm.capabilities import Capabilities

Count = Annotated[int, Field(ge=1, lt=2**31)]
Temperature = Annotated[float, Field(ge=0, le=2)]
Concurrency = Annotated[int, Field(ge=1, le=10_000)]
PerMinute = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Samples = Annotated[int, Field(ge=1, le=100)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Name = Annotated[str, Field(max_length=200)]
Shots = Annotated[int, Field(ge=0, le=100)]
Side = Annotated[int, Field(ge=16, le=8192)]
SystemPrompt = Annotated[str, Field(max_length=50_000)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

_MOST_VARIANTS = 100


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
    # Settings that a mistyped key is never taken to mean.
    unlisted: ClassVar[frozenset[str]] = frozenset()

    @model_validator(mode="before")
    @classmethod
    def _has_no_mistyped_key(cls, table: object) -> object:
        known = cls.model_fields.keys()
        for key in table if isinstance(table, dict) else ():
            if key not in known and (hint := near_match(key, known - cls.unlisted)):
                raise ValueError(f"{key}: there is no such setting.{hint}")
        return table


class _Parameters(Table):
    temperature: Temperature | None = None
    max_tokens: Count | None = None
    extra: dict[str, JsonValue] = {}


class ModelSettings(_Parameters):
    """The settings of one model. A judge takes only its pace, `supports` and `price` from here.

    Attributes:
        temperature, max_tokens, concurrency, requests_per_minute, tokens_per_minute: As for all models.
        extra: Further parameters for the request, such as `{ top_p = 0.9 }`.
        supports: What the server accepts, where cabbage should not find it out: `structured`,
            `top_logprobs`, `temperature`, `token_limit_field` and `prompt_count`.
        price: US dollars for a million tokens: `input`, `output`, `cached_input`, `cache_write` and `tiers`.
    """

    concurrency: Concurrency | None = None
    supports: Capabilities | None = None
    requests_per_minute: PerMinute | None = None
    tokens_per_minute: PerMinute | None = None
    price: Price | None = None


class JudgeSettings(_Parameters):
    """The settings of one judge.

    Attributes:
        style, samples, per_criterion: As `judge_style`, `judge_samples` and `judge_per_criterion`.
        temperature, max_tokens, reasoning_effort, extra: The parameters of its calls. The flags of these
            names are only for the models that answer.
    """

    reasoning_effort: Effort | None = None
    style: JudgeStyle | None = None
    samples: Samples | None = None
    per_criterion: bool | None = None


class VariantSettings(Table):
    """A `[variant.NAME]` table: one model or team with its own settings, which has its own row.

    What it doesn't set is the run's. A list of values makes a variant for each, such as `NAME:shots=2`.

    Attributes:
        model: The model or team that is called, as provider/model.
        system: Its system prompt. An empty text means none.
        prompt: Its template file. An empty text means the usual prompt.
        raw: Whether the question goes alone, with no JSON instruction.
        shots: How many worked examples come before each question.
        temperature, max_tokens, reasoning_effort: As the settings of the same names.
        image_size: The longest side of a photo as it is sent, in pixels.
        images: How many of each question's photos are sent, from the first. It may be 0.
        extra: A table of parameters for the provider, which is added to the model's own.
    """

    model: Name = ""
    system: SystemPrompt | None = None
    prompt: str | None = None
    raw: bool | None = None
    shots: Shots | None = None
    temperature: Temperature | None = None
    max_tokens: Count | None = None
    reasoning_effort: Effort | None = None
    image_size: Side | None = None
    images: Annotated[int, Field(ge=0)] | None = None
    extra: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _names_a_model(self) -> "VariantSettings":
        if not self.model:
            raise ValueError('it names no model; add model = "provider/model"')
        return self


def expanded(name: str, table: object) -> dict[str, object]:
    """Return a variant for each combination of the values that a table lists."""
    if not isinstance(table, dict):
        return {name: table}
    if not re.fullmatch(r"\w[\w.+ -]{0,59}", name):
        raise ValueError(f"{name!r} can't name a variant; use at most 60 letters, digits, spaces and _ . + -")
    lists = {key: values for key, values in table.items() if isinstance(values, list | tuple)}
    if not 0 < prod(map(len, lists.values())) <= _MOST_VARIANTS:
        raise ValueError(f"the lists of {name} must make from 1 to {_MOST_VARIANTS} variants")
    variants: dict[str, object] = {}
    for chosen in product(*(_labelled(key, values).items() for key, values in lists.items())):
        own = dict(zip(lists, chosen, strict=True))
        suffix = ",".join(f"{key}={label}" for key, (label, _) in own.items() if len(lists[key]) > 1)
        variants[f"{name}:{suffix}" if suffix else name] = table | {key: v for key, (_, v) in own.items()}
    return variants


def _labelled(key: str, values: Sequence[object]) -> dict[str, object]:
    """Return a list's values by a short name. Where they have none, it is their place in the list."""
    labels = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
    if len(set(labels)) < len(labels):
        raise ValueError(f"{key} lists one value twice")
    if key in ("model", "prompt"):
        labels = [(Path(each).name if key == "model" else Path(each).stem) or "default" for each in labels]
    if len(set(labels)) < len(labels) or not all(re.fullmatch(r"[\w.:-]{1,30}", each) for each in labels):
        labels = [str(place) for place in range(1, len(values) + 1)]
    return dict(zip(labels, values, strict=True))
