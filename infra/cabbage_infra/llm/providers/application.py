"""A user's own application behind HTTP, called as a model is."""

import json
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

import aiohttp
import httpx2
import openai
import pybase64

from cabbage_contracts.values.base import well_formed
from cabbage_contracts.values.calls import APPLICATION, Message, Reply
from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.capabilities import Parameters
from cabbage_infra.llm.interface import AttemptError, Completion, ModelRequest
from cabbage_infra.llm.providers.client import (
    CONNECT_SECONDS,
    check_extra,
    connection_error,
    media_type,
    read_body,
    read_failure,
    size_limit,
)
from cabbage_infra.llm.providers.endpoint_tables import PHOTO_FIELDS, at_path, fields_in, filled
from cabbage_infra.llm.providers.targets import Target

# An event holds 1 MB, and the answer is written in it beside the prompt.
_LONGEST_ANSWER = 100_000


class ApplicationClient:
    def __init__(self, target: Target, concurrency: int) -> None:
        assert target.application
        self._target, self._config = target, target.application
        self._table = f"[endpoints.{target.provider}]"
        self._fields = fields_in(self._config.request)
        # Borrowed from the SDK, so that proxies and certificates work as they do for other servers.
        self._http = openai.DefaultAioHttpClient(
            headers=target.headers,
            params=target.query,
            # The endpoint limits the whole attempt.
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=concurrency),
            # A redirect would take the key to an address that its owner did not choose.
            follow_redirects=False,
        )

    async def send(self, request: ModelRequest, parameters: Parameters) -> Completion:
        check_extra(request.model.extra, self._config.request)
        self._check_can_carry(request)
        body = filled(self._config.request, partial(self._value, request, parameters)) | request.model.extra
        content: dict[str, Any] = {"files": _form_parts(body)} if self._config.form else {"json": body}
        try:
            async with (
                self._http.stream("POST", self._target.url, **content) as response,
                aclosing(response.aiter_bytes()) as chunks,
            ):
                if not response.is_success:
                    raise await read_failure(response.status_code, chunks, response.headers)
                raw = await read_body(chunks, size_limit(request, parameters))
        except (httpx2.RequestError, aiohttp.ClientError) as failure:
            raise connection_error(failure) from None
        text, version = self._read(raw.decode(response.encoding or "utf-8", "replace"), response.headers)
        sent = {
            APPLICATION: self._config.fingerprint,
            "temperature": parameters.temperature,
            "extra": request.model.extra,
        }
        return Completion(Reply(text=text, finish="stop", served_model=version, sent=sent))

    async def aclose(self) -> None:
        await self._http.aclose()

    def _check_can_carry(self, request: ModelRequest) -> None:
        """Refuse a prompt of which the template would drop a part, since the answer would be to less."""
        if "messages" in self._fields:
            return
        *before, last = request.prompt.messages
        parts = {
            "a system prompt": (any(each.role == "system" for each in before), ("system",)),
            "examples": (any(each.role != "system" for each in before), ("messages",)),
            "photos": (bool(last.images), PHOTO_FIELDS),
            "no photo": (not last.images, ("question",)),
        }
        for part, (is_there, fields) in parts.items():
            if is_there and self._fields.isdisjoint(fields):
                message = f"A question has {part}, and request in {self._table} lacks {{{{{fields[0]}}}}}."
                advice = "Add it, or pass --no-images." if part == "photos" else "Add it."
                raise CallError("setup", f"{message} {advice}", halts=True)
        if len(last.images) > 1 and self._fields.isdisjoint(("photos", "photo_urls")):
            raise CallError(
                "bad_request",
                f"The question has several photos, and request in {self._table} takes one. "
                "Use {{photos}}, or a variant with images = 1.",
            )

    def _value(self, request: ModelRequest, parameters: Parameters, field: str) -> object:
        messages = request.prompt.messages
        match field:
            case "question":
                return messages[-1].text
            case "system":
                return "\n\n".join(each.text for each in messages if each.role == "system")
            case "messages":
                return [_chat_message(each, request.images) for each in messages]
            case "model":
                return self._target.model
            case "temperature":
                return parameters.temperature
        encode = _data_url if "url" in field else bytes if self._config.form else pybase64.b64encode_as_string
        photos = [encode(request.images[blob]) for blob in messages[-1].images]
        return photos if field.endswith("s") else next(iter(photos), None)

    def _read(self, text: str, headers: Mapping[str, str]) -> tuple[str, str | None]:
        """Return the answer and the application's version. A reply without the answer is no wrong answer."""
        if "html" in headers.get("content-type", "") and text.lstrip().startswith("<"):
            raise self._bad_reply("The reply is a web page", "base_url", text)
        answer = self._at(text, self._config.reply, "reply") if self._config.reply else text
        if len(answer) > _LONGEST_ANSWER:
            raise self._bad_reply(f"The answer has more than {_LONGEST_ANSWER:,} characters", "reply", "")
        return answer, self._at(text, self._config.version, "version") if self._config.version else None

    def _at(self, text: str, path: str, setting: str) -> str:
        try:
            return _as_text(at_path(json.loads(text.removeprefix("\ufeff")), path))
        except (ValueError, RecursionError):
            raise self._bad_reply("The reply is not JSON", setting, text) from None
        except LookupError:
            raise self._bad_reply(f"The reply has nothing at {path}", setting, text) from None

    def _bad_reply(self, fault: str, setting: str, said: str) -> AttemptError:
        message = f"{fault}. Check the application, and {setting} in {self._table}."
        return AttemptError(message, status=200, cause="bad_reply", said=said, billed=True)


def _as_text(value: object) -> str:
    return well_formed(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _data_url(image: bytes) -> str:
    return f"data:{media_type(image)};base64,{pybase64.b64encode_as_string(image)}"


def _chat_message(message: Message, images: Mapping[str, bytes]) -> dict[str, object]:
    photos = [{"type": "image_url", "image_url": {"url": _data_url(images[blob])}} for blob in message.images]
    content = [*photos, {"type": "text", "text": message.text}] if photos else message.text
    return {"role": message.role, "content": content}


def _form_parts(body: Mapping[str, Any]) -> list[tuple[str, tuple[str | None, bytes, str | None]]]:
    """Return a multipart form's parts. A list repeats its name, and a file's name tells nothing of it."""
    parts: list[tuple[str, tuple[str | None, bytes, str | None]]] = []
    for name, value in body.items():
        is_repeated = isinstance(value, list) and not any(isinstance(each, dict) for each in value)
        for number, each in enumerate(value if is_repeated else [value], 1):
            if isinstance(each, bytes):
                kind = media_type(each)
                parts.append((name, (f"photo-{number}.{'png' if 'png' in kind else 'jpg'}", each, kind)))
            elif each is not None:
                parts.append((name, (None, _as_text(each).encode(), None)))
    return parts
