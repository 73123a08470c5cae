"""Calls a plug-in's class, and turns whatever it does into a reply or a failure."""

import asyncio
import inspect
import math
import operator
from copy import deepcopy
from dataclasses import replace
from typing import Any

from pydantic import JsonValue

from cabbage_contracts.values import calls
from cabbage_contracts.values.base import well_formed
from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.capabilities import Parameters
from cabbage_infra.llm.interface import AttemptError, Completion, ModelRequest
from cabbage_infra.llm.plugins.interface import (
    BadRequestError,
    Message,
    Reply,
    Request,
    RetryError,
    StopError,
)
from cabbage_infra.llm.providers.responses import token_count
from cabbage_infra.llm.providers.targets import Target
from cabbage_infra.redaction import described, excerpt, words_of
from cabbage_infra.threads import DaemonThreads, LoopThread, Raised


class PluginClient:
    def __init__(self, target: Target, concurrency: int) -> None:
        assert target.plugin is not None
        self._target = target
        self._class = target.plugin
        self._is_async = inspect.iscoroutinefunction(self._class.complete)
        self._threads = DaemonThreads("cabbage-plugin", concurrency)
        self._loop = LoopThread()
        self._building: asyncio.Task[object] | None = None

    async def send(self, request: ModelRequest, parameters: Parameters) -> Completion:
        model, asked = await self._model(), _asked(request, parameters)
        if self._is_async:
            outcome = await self._loop.run(lambda: model.complete(asked))
        else:
            outcome = await self._threads.run(lambda: model.complete(asked))
        # A decorator can make an async method look plain.
        if inspect.isawaitable(pending := outcome):
            outcome = await self._loop.run(lambda: pending)
        if isinstance(outcome, Raised):
            error = outcome.error
            raise self._meant(error) or self._fault(f"raised {described(error, self._target.secrets)}")
        if flaw := _flaw(outcome):
            raise self._fault(f"returned {flaw}")
        reply = outcome if isinstance(outcome, Reply) else Reply(str(outcome))
        return Completion(_recorded(reply, replace(parameters, top_logprobs=0).record(request)))

    async def aclose(self) -> None:
        if self._building:
            self._building.cancel()
        self._threads.close()
        self._loop.close()

    async def _model(self) -> Any:
        """Return the model, built once. A call that times out leaves the building to go on for the next."""
        building = self._building = self._building or asyncio.create_task(self._build())
        built = await asyncio.shield(building)
        if not isinstance(built, Raised):
            return built
        if self._building is building:
            self._building = None
        if isinstance(built.error, RetryError):
            raise _retry(built.error)
        said = described(built.error, self._target.secrets)
        message = (
            f"{self._target.name} can't start ({said}). Check the model's name, and what its plug-in needs."
        )
        raise CallError("setup", message, halts=True)

    async def _build(self) -> object:
        # Async clients want to be made on the loop that they will be used on.
        async def on_its_loop() -> object:
            return self._class(self._target.model)

        if self._is_async:
            return await self._loop.run(on_its_loop)
        return await self._threads.run(lambda: self._class(self._target.model))

    def _meant(self, error: BaseException) -> Exception | None:
        said = excerpt(words_of(error), self._target.secrets) or "no reason given"
        match error:
            case RetryError():
                return _retry(error)
            case BadRequestError():
                message = f"The request was rejected ({said}). Check the question and the model's settings."
                return CallError("bad_request", message)
            case StopError():
                return CallError("setup", f"Its plug-in says to stop ({said}).", halts=True)
        return None

    def _fault(self, what: str) -> CallError:
        message = f"The plug-in {what}. Correct it; `cabbage conform {self._target.name}` checks it."
        return CallError("setup", message)


def _asked(request: ModelRequest, parameters: Parameters) -> Request:
    """Return the plug-in's request, with copies, so that it can't change what is recorded as asked."""
    return Request(
        messages=tuple(
            Message(role=each.role, text=each.text, images=tuple(request.images[i] for i in each.images))
            for each in request.prompt.messages
        ),
        schema=None if parameters.structured == "none" else deepcopy(request.prompt.reply_schema),
        temperature=parameters.temperature,
        max_tokens=request.model.max_tokens,
        extra=deepcopy(request.model.extra),
    )


def _retry(error: RetryError) -> AttemptError:
    """Put a plug-in's wish to retry in HTTP's terms, which the endpoint judges."""
    after = getattr(error, "after", None)
    delay = float(after) if isinstance(after, int | float) and 0 <= after < math.inf else None
    return AttemptError(words_of(error), status=503 if after is None else 429, delay=delay)


def _flaw(returned: object) -> str | None:
    if isinstance(returned, str):
        return None
    if not isinstance(returned, Reply):
        return f"a {type(returned).__name__}, not a str or a cabbage.models.Reply"
    if not isinstance(returned.text, str):
        return f"a Reply whose text is a {type(returned.text).__name__}, not a str"
    if not isinstance(returned.finish, str) or returned.finish not in ("stop", "length", "refused"):
        return "a Reply whose finish is not stop, length or refused"
    return None


def _recorded(reply: Reply, sent: dict[str, JsonValue]) -> calls.Reply:
    usage = calls.Usage(input_tokens=_count(reply.input_tokens), output_tokens=_count(reply.output_tokens))
    return calls.Reply(text=well_formed(reply.text), finish=reply.finish, usage=usage, sent=sent)


def _count(given: Any) -> int | None:
    """Return a count of tokens, which may be one of NumPy's integers, or None if it is odd."""
    try:
        return token_count(operator.index(given))
    except TypeError:
        return None
