"""The event loop's side of a local model. Every such model loads and runs on one thread, a call at a time."""

import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.capabilities import Parameters
from cabbage_infra.llm.interface import Completion, ModelRequest
from cabbage_infra.llm.providers.client import bounded
from cabbage_infra.llm.providers.targets import Target
from cabbage_infra.redaction import described
from cabbage_infra.threads import DaemonThreads, Raised

if TYPE_CHECKING:
    from cabbage_infra.llm.local.engine import Engine


T = TypeVar("T")


_EXIT_GRACE = 3.0


class _Extra(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    max_chars: PositiveInt = 400
    max_items: PositiveInt = 6


class LocalClient:
    def __init__(self, target: Target, _concurrency: int) -> None:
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
        parameters = replace(
            parameters,
            temperature=parameters.temperature or 0.0,
            structured="json_schema" if schema else "none",
        )
        # The reply records the bounds that held, also where they are the defaults.
        request = replace(request, model=request.model.model_copy(update={"extra": extra.model_dump()}))
        schema = bounded(schema, extra.max_chars, extra.max_items) if schema else None
        try:
            return engine.complete(request, parameters, schema)
        except CallError:
            raise
        except Exception as error:
            said = described(error)
            message = f"The model failed on this request ({said}). Check the question and the free memory."
            raise CallError("bad_request", message) from error

    def _load(self) -> "Engine":
        try:
            from cabbage_infra.llm.local.engine import load

            return load(self._model, self._worker.checkpoint)
        except CallError:
            raise
        except Exception as error:
            said = described(error)
            message = (
                f"{self._model} can't be loaded ({said}). Check its name, and the network for a download."
            )
            raise CallError("setup", message, halts=True) from None


class AbandonedError(Exception):
    """Nobody waits for this job any more."""


class Worker:
    """The one thread of all local models. A job ends at its next checkpoint once nobody waits for it."""

    def __init__(self) -> None:
        self._thread = DaemonThreads("cabbage-local-model", 1)
        self._busy = threading.Lock()
        self._abandoned = threading.Event()
        # This runs at exit. Unlike atexit, it also runs the finalizers of a torch that is still importing.
        weakref.finalize(self, self._settle)

    async def run(self, job: Callable[[], T]) -> T:
        abandoned = threading.Event()

        def start() -> T:
            with self._busy:
                self._abandoned = abandoned
                return job()

        try:
            outcome = await self._thread.run(start)
        finally:
            abandoned.set()
        if isinstance(outcome, Raised):
            raise outcome.error
        return outcome

    def checkpoint(self) -> None:
        """Raise `AbandonedError` if the job's task was cancelled. Jobs call this often."""
        if self._abandoned.is_set():
            raise AbandonedError

    def _settle(self) -> None:
        # A thread that is still inside torch when the interpreter ends can abort the process.
        self._abandoned.set()
        self._busy.acquire(timeout=_EXIT_GRACE)


@cache
def shared_worker() -> Worker:
    return Worker()
