"""Ollama's own API. Its OpenAI-style API can't set the context, and cuts what does not fit.

Each change of the context's size reloads the model, so it grows in steps.
"""

import asyncio
import re
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

import aiohttp
import httpx2
import msgspec
import openai
import pybase64
from msgspec import Struct
from pydantic import JsonValue

from cabbage_contracts.values.calls import FailureCause, Message, Reply, Usage
from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.capabilities import Parameters
from cabbage_infra.llm.interface import AttemptError, Completion, ModelRequest
from cabbage_infra.llm.providers.client import (
    CONNECT_SECONDS,
    check_extra,
    connection_error,
    read_body,
    read_failure,
    size_limit,
)
from cabbage_infra.llm.providers.errors import OLLAMA_HIDDEN, error_in_success
from cabbage_infra.llm.providers.openai import Token, listed_logprobs
from cabbage_infra.llm.providers.responses import concluded, decode, token_count
from cabbage_infra.llm.providers.targets import Target
from cabbage_infra.llm.providers.truncation import OLLAMAS_CONTEXT, PromptCheck, fewest_tokens, likely_tokens

# For a server that does not tell the model's limit. Ollama lowers a larger context to that limit itself.
_LARGEST = 2**20
_OWN_CONTEXT = re.compile(r"^num_ctx +(\d{1,9})$", re.MULTILINE)

_RESERVED = (
    *("model", "messages", "stream", "n", "temperature", "max_tokens", "max_completion_tokens"),
    *("num_predict", "format", "response_format", "logprobs", "top_logprobs", "truncate", "shift"),
)
_BESIDE_OPTIONS = ("think", "keep_alive", "tools")

# Ollama's errors have no codes, and several that can never pass come with a 500.
_TOO_LONG = re.compile("exceeds the (available )?context (length|size)|longer than the context length")
_NO_MEMORY = re.compile("requires more .{0,20}memory|out of memory|memory layout cannot be allocated")
_NO_MODEL = re.compile("model .+ not found")
_BAD_SCHEMA = re.compile("invalid JSON schema|invalid format")
_FINAL: tuple[tuple[re.Pattern[str], FailureCause, str], ...] = (
    (_NO_MODEL, "not_found", "Ollama lacks this model. Check its name, or run: ollama pull {model}."),
    (_NO_MEMORY, "setup", "Ollama lacks the memory for {model}. Use a smaller model or a smaller num_ctx."),
    (
        re.compile('option ".+" must be|does not support (thinking|tools)|think(ing)? (value|must be)'),
        "setup",
        "Ollama rejects a setting. Correct this model's extra in the config file.",
    ),
    (re.compile("does not support chat"), "setup", "{model} can't chat. Name another model."),
    (
        re.compile("only supports one image|missing data required for image input"),
        "bad_request",
        "{model} can't take this question's photos. Use another vision model.",
    ),
    (
        re.compile("invalid image index"),
        "bad_request",
        "Ollama takes text such as [img-0] for a photo's place. Reword the question.",
    ),
)

# With less room than this beside it, a prompt does not really fit, and a cut-off is not the model's doing.
_FAIR_ROOM = 1024
# How a gateway that passes on only the chat answers a request for a model's facts.
_NOT_OFFERED = (400, 403, 404, 405, 501)
# How one answers that keeps the whole API to itself, or behind another login.
_HIDDEN = (*range(300, 400), 401, 403, 404, 405, 501)


class _Shown(Struct):
    model_info: dict[str, Any] | None = None
    capabilities: list[str] | None = None
    parameters: str | None = None


class ContextWindow:
    """The context of one model. It shrinks only when the server lacks the memory for it."""

    def __init__(self, shown: _Shown) -> None:
        """Start from a reply of /api/show. What it leaves out restricts nothing."""
        info = shown.model_info or {}
        self.limit = token_count(info, f"{info.get('general.architecture')}.context_length") or _LARGEST
        self.most = self.limit
        self.takes_photos = not shown.capabilities or "vision" in shown.capabilities
        in_modelfile = _OWN_CONTEXT.search(shown.parameters or "")
        self._size = int(in_modelfile[1]) if in_modelfile else 0

    def holding(self, tokens: int) -> int:
        """Return the context for a request of this size, or the largest one if none holds it."""
        if tokens > self._size:
            self._size = max(OLLAMAS_CONTEXT, 1 << (tokens - 1).bit_length())
        return min(self._size, self.most)

    def give_up(self, size: int) -> bool:
        """Note that a context does not fit in memory, and say whether a smaller one is worth a try."""
        if size <= OLLAMAS_CONTEXT:
            return False
        self.most = min(self.most, max(size // 2, OLLAMAS_CONTEXT))
        return True


class OllamaClient:
    def __init__(self, target: Target, concurrency: int) -> None:
        self._target = target
        self._prompts = PromptCheck(target)
        self._context: ContextWindow | None = None
        self._looking = asyncio.Lock()
        # Borrowed from the SDK, so that proxies and certificates work as they do for other servers.
        self._http = openai.DefaultAioHttpClient(
            headers={"Content-Type": "application/json", **target.headers_with_key},
            params=target.query,
            # The endpoint limits the whole attempt.
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=concurrency),
            follow_redirects=False,
        )

    async def send(self, request: ModelRequest, parameters: Parameters) -> Completion:
        try:
            completion = await self._chat(request, parameters)
        except AttemptError as error:
            raise _classified(error, self._target) from None
        self._prompts.verify(request, completion.reply)
        return completion

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _chat(self, request: ModelRequest, parameters: Parameters) -> Completion:
        """Send the request in larger contexts until one holds it. A rejection costs nothing."""
        body, limit = _chat_body(self._target.model, request, parameters), size_limit(request, parameters)
        chosen: int | None = body["options"].get("num_ctx")
        context = self._context or await self._look_up(limit)
        self._check_can_read(request, context, chosen)
        # Only a first guess: a prompt that turns out longer is rejected at no cost, and sent again.
        needed = likely_tokens(request.prompt) + request.model.max_tokens
        while True:
            size = min(chosen, context.limit) if chosen else context.holding(needed)
            body["options"]["num_ctx"] = size
            try:
                raw, headers = await self._post("chat", body, limit)
            except AttemptError as error:
                if not _TOO_LONG.search(error.message):
                    if chosen or not (_NO_MEMORY.search(error.message) and context.give_up(size)):
                        raise
                elif chosen or size >= context.most:
                    raise _does_not_fit("The prompt does not fit", size, context, chosen) from None
                else:
                    needed = size + 1
            else:
                break
        reply, chat = _read_chat(raw, headers, parameters.record(request) | {"num_ctx": size})
        reason = chat.done_reason or "stop"
        reply = _within(reply, reason, size, request, context, chosen)
        thinking = chat.message.thinking if chat.message else None
        tokens = decode(chat.logprobs, list[Token])
        return Completion(
            concluded(reply, reason, request, thinking=thinking or ""),
            listed_logprobs(tokens) if tokens else None,
        )

    async def _look_up(self, limit: int) -> ContextWindow:
        async with self._looking:
            if self._context is None:
                try:
                    raw, _ = await self._post("show", {"model": self._target.model}, limit)
                except AttemptError as error:
                    if error.status not in _NOT_OFFERED or _NO_MODEL.search(error.message):
                        raise replace(error, billed=False) from None
                    raw = b""
                shown = decode(raw, _Shown) or _Shown()
                if self._target.turned_from and shown == _Shown():
                    raise AttemptError("this is not Ollama's API", status=404)
                self._context = ContextWindow(shown)
            return self._context

    def _check_can_read(self, request: ModelRequest, context: ContextWindow, chosen: int | None) -> None:
        messages, limit = request.prompt.messages, context.limit
        # Ollama would leave them out, and answer all the same.
        if not context.takes_photos and any(message.images for message in messages):
            sentence = f"{self._target.model} takes no photos. Use a vision model, or pass --no-images."
            raise AttemptError(sentence, status=200, cause="bad_request")
        # Trying would load the model with its largest context, for nothing.
        text = "\n".join(message.text for message in messages)
        if len(text) > limit and fewest_tokens(text) > limit:
            raise _does_not_fit("The prompt does not fit", limit, context, chosen)

    async def _post(self, path: str, body: Mapping[str, Any], limit: int) -> tuple[bytes, Mapping[str, str]]:
        url, content = f"{self._target.url}/api/{path}", msgspec.json.encode(body)
        try:
            async with (
                self._http.stream("POST", url, content=content) as response,
                aclosing(response.aiter_bytes()) as chunks,
            ):
                if not response.is_success:
                    raise await read_failure(response.status_code, chunks, response.headers)
                return await read_body(chunks, limit), response.headers
        except (httpx2.RequestError, aiohttp.ClientError) as failure:
            raise connection_error(failure) from None


def _within(
    reply: Reply, reason: str, size: int, request: ModelRequest, context: ContextWindow, chosen: int | None
) -> Reply:
    """Return the reply, or raise `AttemptError` if the size of its context may have decided it."""
    read, written = reply.usage.input_tokens or 0, reply.usage.output_tokens or 0
    is_stopped = reason == "length" and written < request.model.max_tokens and read + written >= size - 1
    # An older Ollama ignores `truncate` and `shift`, and only its counts show that it dropped something.
    is_overrun = read + written > size + 1 or read >= size
    if not (is_stopped or is_overrun):
        return reply
    lost = reply.model_copy(update={"finish": "lost"})
    if not chosen and size < context.most:
        larger = context.holding(max(read + request.model.max_tokens, size + 1))
        sentence = f"A context of {size:,} tokens was too small. The next try gets {larger:,}."
        raise AttemptError(sentence, status=200, cause="outage", reply=lost)
    if is_overrun or size < context.limit or size - read < _FAIR_ROOM:
        raise _does_not_fit("The prompt and its reply do not fit", size, context, chosen, lost)
    return reply.model_copy(update={"at_own_limit": True})


def _does_not_fit(
    what: str, size: int, context: ContextWindow, chosen: int | None, reply: Reply | None = None
) -> AttemptError:
    if size >= context.limit:
        advice = "which is the model's limit. Shorten the prompt, or use a model with a larger context"
    elif chosen:
        advice = "which num_ctx sets. Raise or remove num_ctx in this model's extra in the config file"
    else:
        advice = "which is all that Ollama has memory for. Free some, or use a smaller model"
    sentence = f"{what} in a context of {size:,} tokens, {advice}."
    return AttemptError(sentence, status=200, cause="truncated", reply=reply)


def _chat_body(model: str, request: ModelRequest, parameters: Parameters) -> dict[str, Any]:
    """Return the body. Its options have a `num_ctx` only if the user chose one."""
    options = _extra(request)
    body = {name: options.pop(name) for name in _BESIDE_OPTIONS if name in options}
    options["num_predict"] = request.model.max_tokens
    if parameters.temperature is not None:
        options["temperature"] = parameters.temperature
    if parameters.top_logprobs:
        body |= {"logprobs": True, "top_logprobs": parameters.top_logprobs}
    if parameters.structured != "none":
        body["format"] = request.prompt.reply_schema if parameters.structured == "json_schema" else "json"
    return body | {
        "model": model,
        "messages": [_message(message, request) for message in request.prompt.messages],
        "options": options,
        "stream": False,
        # Left on, these drop a part of the prompt without a word: before the reply, and during it.
        "truncate": False,
        "shift": False,
    }


def _message(message: Message, request: ModelRequest) -> dict[str, Any]:
    written: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.images:
        encoded = (pybase64.b64encode(request.images[digest]) for digest in message.images)
        written["images"] = [msgspec.Raw(b'"%b"' % image) for image in encoded]
    return written


def _extra(request: ModelRequest) -> dict[str, Any]:
    """Return the model's extra as one table, with the other APIs' spellings turned into Ollama's."""
    extra: dict[str, Any] = dict(request.model.extra)
    if not isinstance(options := extra.pop("options", {}), dict):
        raise _bad_extra("options must be a table, such as { top_k = 20 }")
    extra |= options
    check_extra(extra, _RESERVED)
    if "num_ctx" in extra and not (type(extra["num_ctx"]) is int and extra["num_ctx"] > 0):
        raise _bad_extra("num_ctx must be a whole number of tokens, such as 16384")
    if isinstance(extra.get("stop"), str):
        extra["stop"] = [extra["stop"]]
    reasoning, effort = extra.pop("reasoning", None), extra.pop("reasoning_effort", None)
    if effort := reasoning.get("effort") if isinstance(reasoning, dict) else effort:
        extra.setdefault("think", False if effort == "none" else effort)
    if isinstance(thinking := extra.pop("thinking", None), dict):
        extra.setdefault("think", thinking.get("type") != "disabled")
    return extra


def _bad_extra(rule: str) -> CallError:
    return CallError("setup", f"In this model's extra in the config file, {rule}.", halts=True)


class _Message(Struct):
    content: str | None = None
    thinking: str | None = None


class _Body(Struct):
    message: _Message | None = None
    model: str | None = None
    done: bool = False
    done_reason: str | None = None
    # Read apart, since logprobs of another shape are no reason to lose the reply.
    logprobs: msgspec.Raw = msgspec.Raw(b"null")
    prompt_eval_count: Any = None
    prompt_eval_cached_count: Any = None
    eval_count: Any = None
    error: Any = None


def _read_chat(raw: bytes, headers: Mapping[str, str], sent: dict[str, JsonValue]) -> tuple[Reply, _Body]:
    """Return a reply whose finish is still to be judged, and the body that it came in."""
    body = decode(raw, _Body)
    if body is None or body.error or body.message is None:
        raise error_in_success(raw, headers)
    usage = Usage(
        input_tokens=token_count(body.prompt_eval_count),
        # It includes the thinking, which is not counted apart.
        output_tokens=token_count(body.eval_count),
        cached_tokens=token_count(body.prompt_eval_cached_count),
    )
    reply = Reply(
        text=body.message.content or "", finish="stop", served_model=body.model, usage=usage, sent=sent
    )
    if not body.done:
        said = "Ollama broke the reply off, as it does when a model repeats one token"
        raise AttemptError(said, status=200, reply=reply.model_copy(update={"finish": "lost"}))
    return reply, body


def _classified(error: AttemptError, target: Target) -> AttemptError:
    """Return the error with its class and its fix, where Ollama's status alone would mislead."""
    if error.cause:
        return error
    if _BAD_SCHEMA.search(error.message):
        # As a rejection that names the schema, it is tried again with plain JSON.
        return replace(error, status=400, param="schema")
    for words, cause, sentence in _FINAL:
        if words.search(error.message):
            message = sentence.format(model=target.model)
            return replace(error, message=message, cause=cause, said=error.message)
    if target.turned_from and error.status in _HIDDEN:
        return replace(error, labels=frozenset({OLLAMA_HIDDEN}))
    return error
