"""The event loop's side of a local model."""

import os
from functools import partial
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from cabbage_infra.models.capabilities import Parameters
from cabbage_infra.models.interface import CallError, Completion, ModelRequest
from cabbage_infra.models.local.worker import shared_worker
from cabbage_infra.models.providers import Target
from cabbage_infra.models.redaction import excerpt
from cabbage_infra.models.schemas import bounded

if TYPE_CHECKING:
    from cabbage_infra.models.local.engine import Engine


class _Extra(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    max_chars: PositiveInt = 400
    max_items: PositiveInt = 6


class LocalClient:
    def __init__(self, target: Target) -> None:
        # Otherwise the hub's client goes online to build its user agent, even for a cached model.
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        self._model = target.model
        self._worker = shared_worker()
        self._engine: Engine | None = None

    async def send(self, request: ModelRequest, parameters: Parameters) -> Completion:
        try:
            extra = _Extra.model_validate(request.model.extra)
        except ValidationError:
            message = "A local model's extra takes only max_chars and max_items, both positive integers."
            raise CallError("setup", message, halts=True) from None
        return await self._worker.run(partial(self._complete, request, parameters, extra))

    async def aclose(self) -> None:
        self._engine = None

    def _complete(self, request: ModelRequest, parameters: Parameters, extra: _Extra) -> Completion:
        engine = self._engine = self._engine or self._load()
        # JSON mode could not be bounded, so any structure means the whole schema.
        schema = request.prompt.reply_schema if parameters.structured != "none" else None
        temperature = parameters.temperature or 0.0
        sent = parameters.record(request) | {
            "temperature": temperature,
            "structured": "json_schema" if schema else "none",
            "extra": extra.model_dump(),
        }
        schema = bounded(schema, extra.max_chars, extra.max_items) if schema else None
        try:
            return engine.complete(request, schema, temperature, parameters.top_logprobs, sent)
        except CallError:
            raise
        except Exception as error:
            said = excerpt(f"{type(error).__name__}: {error}")
            message = f"The model failed on this request ({said}). Check the question and the free memory."
            raise CallError("bad_request", message) from error

    def _load(self) -> "Engine":
        try:
            from cabbage_infra.models.local.engine import load

            return load(self._model, self._worker.checkpoint)
        except CallError:
            raise
        except Exception as error:
            said = excerpt(f"{type(error).__name__}: {error}")
            message = (
                f"{self._model} can't be loaded ({said}). Check its name, and the network for a download."
            )
            raise CallError("setup", message, halts=True) from None
