"""Gemini's generateContent through the `google-genai` SDK, from the Developer API or Vertex AI.

Replies are read from their raw bytes. Any field may be absent, as may any value that is zero.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import aiohttp
from google import genai
from google.auth.exceptions import GoogleAuthError, TransportError
from google.genai import types
from msgspec import Raw, Struct, field
from pydantic import JsonValue

from cabbage_contracts.values.calls import Reply
from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.capabilities import Parameters
from cabbage_infra.llm.interface import AttemptError, Completion, ModelRequest, TokenLogprobs
from cabbage_infra.llm.providers.client import (
    CONNECT_SECONDS,
    PLAIN_LIMIT,
    BatchReader,
    connection_error,
    media_type,
    read_body,
    read_failure,
    size_limit,
    system_text,
    with_property_order,
)
from cabbage_infra.llm.providers.errors import error_in_success
from cabbage_infra.llm.providers.registry import PROVIDERS
from cabbage_infra.llm.providers.responses import (
    Pair,
    concluded,
    decode,
    gemini_usage,
    token_bytes,
    token_logprobs,
)
from cabbage_infra.llm.providers.targets import Target
from cabbage_infra.redaction import excerpt

# The SDK passes nothing of a request on to its response.
_size_limit: ContextVar[int] = ContextVar("size_limit", default=PLAIN_LIMIT)


class GoogleClient(BatchReader):
    reserved = (
        *("temperature", "max_output_tokens", "system_instruction", "candidate_count", "logprobs"),
        *("response_logprobs", "response_mime_type", "response_schema", "response_json_schema"),
        *(
            "http_options",
            "should_return_http_response",
            "automatic_function_calling",
            "automatic_continuation",
        ),
    )

    def __init__(self, target: Target, _concurrency: int) -> None:
        super().__init__(target)
        self._session = aiohttp.ClientSession(
            connector=_Connector(limit=0), response_class=_Response, trust_env=True
        )
        try:
            self.sdk = _sdk(target, self._session)
        except Exception:
            # It has no connection yet, and would otherwise complain that nobody closed it.
            self._session.detach()
            raise

    async def _complete(
        self, request: ModelRequest, parameters: Parameters, sent: dict[str, JsonValue]
    ) -> Completion:
        _size_limit.set(size_limit(request, parameters))
        try:
            response = await self.sdk.aio.models.generate_content(
                model=self._target.model, contents=contents_of(request), config=config_of(request, parameters)
            )
        except (aiohttp.ClientError, OSError) as failure:
            raise connection_error(failure) from None
        except TransportError as failure:
            raise AttemptError(f"no token came from Google: {failure}") from None
        except GoogleAuthError as failure:
            said = excerpt(str(failure), self._target.secrets)
            message = (
                f"Your Google Cloud credentials can't be used ({said}). Run `gcloud auth application-default "
                "login`, or set GOOGLE_APPLICATION_CREDENTIALS or VERTEX_API_KEY."
            )
            raise CallError("auth", message, halts=True) from None
        except ValueError as failure:
            said = excerpt(str(failure), self._target.secrets)
            message = f"The Gemini SDK refuses the request ({said}). Check the model's name and its extra."
            raise CallError("setup", message, halts=True) from None
        http = response.sdk_http_response or types.HttpResponse()
        return self._read((http.body or "").encode(), http.headers or {}, request, sent)

    def _read(
        self, raw: bytes, headers: Mapping[str, str], request: ModelRequest, sent: dict[str, JsonValue]
    ) -> Completion:
        return _read_completion(raw, headers, request, sent)

    async def aclose(self) -> None:
        await self.sdk.aio.aclose()
        self.sdk.close()
        await self._session.close()


def _sdk(target: Target, session: aiohttp.ClientSession) -> genai.Client:
    is_vertex = target.api == "vertex"
    # The SDK knows the host of each region.
    is_regional = target.location and target.url == PROVIDERS["vertex"].default_url
    return genai.Client(
        # Left out, these would be taken from os.environ.
        vertexai=is_vertex,
        api_key=target.key or (None if target.project else "no-key"),
        project=target.project,
        location=target.location,
        http_options=types.HttpOptions(
            base_url=None if is_regional else target.url,
            # Preview models and aliases are served only there.
            api_version="v1beta1" if is_vertex else "v1beta",
            headers=dict(target.headers),
            # Without retry options, the SDK quietly repeats a call whose connection dropped.
            retry_options=types.HttpRetryOptions(attempts=1),
            aiohttp_client=session,
            # A redirect would take the key to another host.
            async_client_args={"allow_redirects": False},
        ),
    )


class _Response(aiohttp.ClientResponse):
    """A response of bounded size. The SDK reads a success with `text` and any other with `json`, whole."""

    async def text(self, *_args: Any, **_options: Any) -> str:
        async with self:
            return (await read_body(self.content.iter_any(), _size_limit.get())).decode(errors="replace")

    async def json(self, **_options: Any) -> Any:
        async with self:
            raise await read_failure(self.status, self.content.iter_any(), self.headers)


class _Connector(aiohttp.TCPConnector):
    """Limits the time to connect, which the SDK can't, or a request that was never sent would look billed."""

    async def connect(self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout) -> Any:
        return await super().connect(req, traces, aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS))


def contents_of(request: ModelRequest) -> list[types.ContentUnion]:
    contents: list[types.ContentUnion] = []
    for message in request.prompt.messages:
        if message.role != "system":
            images = [request.images[digest] for digest in message.images]
            parts = [types.Part.from_bytes(data=image, mime_type=media_type(image)) for image in images]
            role = "model" if message.role == "assistant" else "user"
            contents.append(types.Content(role=role, parts=[*parts, types.Part(text=message.text)]))
    return contents


def config_of(request: ModelRequest, parameters: Parameters) -> types.GenerateContentConfig:
    config: dict[str, Any] = {
        "system_instruction": system_text(request.prompt) or None,
        "temperature": parameters.temperature,
        "max_output_tokens": request.model.max_tokens,
        "automatic_function_calling": {"disable": True},
        # Each further request would be billed, and only one counted.
        "automatic_continuation": False,
        "should_return_http_response": True,
    }
    if parameters.top_logprobs:
        config |= {"response_logprobs": True, "logprobs": parameters.top_logprobs}
    if parameters.structured != "none":
        config["response_mime_type"] = "application/json"
    if parameters.structured == "json_schema":
        config["response_json_schema"] = with_property_order(request.prompt.reply_schema or {})
    return types.GenerateContentConfig.model_validate(config | request.model.extra)


class _Token(Struct, rename="camel", gc=False):
    token: str = ""
    # Protobuf writes a number that is not finite as a string.
    log_probability: float | str | None = 0.0

    def pair(self) -> Pair:
        return self.token, None if isinstance(self.log_probability, str) else self.log_probability


class _Alternatives(Struct):
    candidates: list[_Token] = field(default_factory=list)


class _Logprobs(Struct, rename="camel"):
    chosen_candidates: list[_Token] = field(default_factory=list)
    top_candidates: list[Raw] = field(default_factory=list)


class _Part(Struct):
    text: str | None = None
    thought: bool | None = None


class _Content(Struct):
    parts: list[_Part] | None = None


class _Candidate(Struct, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    logprobs_result: Raw = Raw(b"{}")


class _Feedback(Struct, rename="camel"):
    block_reason: str | None = None
    block_reason_message: str | None = None


class _Body(Struct, rename="camel"):
    candidates: list[_Candidate] | None = None
    prompt_feedback: _Feedback | None = None
    model_version: str | None = None
    usage_metadata: Any = None


def _read_logprobs(raw: Raw) -> TokenLogprobs | None:
    if not ((logprobs := decode(raw, _Logprobs)) and logprobs.chosen_candidates):
        return None
    chosen, top = [token.pair() for token in logprobs.chosen_candidates], logprobs.top_candidates

    def top_at(index: int) -> list[Pair]:
        others = decode(top[index], _Alternatives) if index < len(top) else None
        return [other.pair() for other in others.candidates] if others else []

    return token_logprobs([token_bytes(token) for token, _ in chosen], chosen, top_at)


def _read_completion(
    raw: bytes, headers: Mapping[str, str], request: ModelRequest, sent: dict[str, JsonValue]
) -> Completion:
    body = decode(raw, _Body) or _Body()
    candidate = body.candidates[0] if body.candidates else _Candidate()
    parts = (candidate.content.parts if candidate.content else None) or ()
    reply = Reply(
        text="".join(part.text for part in parts if part.text and not part.thought),
        finish="stop",
        served_model=body.model_version,
        usage=gemini_usage(body.usage_metadata),
        sent=sent,
    )
    if not body.candidates:
        if (feedback := body.prompt_feedback) and feedback.block_reason:
            text = feedback.block_reason_message or f"Blocked: {feedback.block_reason}"
            return Completion(reply.model_copy(update={"text": text, "finish": "refused"}))
        error = error_in_success(raw, headers)
        if body.usage_metadata:
            error.reply = reply.model_copy(update={"finish": "lost"})
        raise error
    reply = concluded(
        reply,
        candidate.finish_reason or "FINISH_REASON_UNSPECIFIED",
        request,
        thinking="".join(part.text for part in parts if part.text and part.thought),
        note=candidate.finish_message or "",
    )
    return Completion(reply, _read_logprobs(candidate.logprobs_result))
