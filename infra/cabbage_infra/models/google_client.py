"""Gemini's generateContent through the `google-genai` SDK."""

import json
from typing import Any

import aiohttp
from google import genai
from google.genai import errors, types

from cabbage_infra.models.capabilities import Parameters
from cabbage_infra.models.client import AttemptError, check_extra, media_type
from cabbage_infra.models.error_bodies import read_error
from cabbage_infra.models.google_replies import read_completion
from cabbage_infra.models.interface import CallError, Completion, ModelRequest
from cabbage_infra.models.providers import Target
from cabbage_infra.models.redaction import excerpt
from cabbage_infra.models.schemas import with_property_order

_RESERVED = (
    *("temperature", "max_output_tokens", "system_instruction", "candidate_count", "logprobs"),
    *("response_logprobs", "response_mime_type", "response_schema", "response_json_schema"),
    *("http_options", "should_return_http_response", "automatic_function_calling"),
)


class GoogleClient:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._sdk = genai.Client(
            # Left out, these two would be taken from os.environ.
            vertexai=False,
            api_key=target.key or "no-key",
            http_options=types.HttpOptions(
                base_url=target.url,
                # Preview models and aliases are served only there.
                api_version="v1beta",
                headers=dict(target.headers),
                # Without retry options, the SDK quietly repeats a call whose connection dropped.
                retry_options=types.HttpRetryOptions(attempts=1),
            ),
        )

    async def send(self, request: ModelRequest, parameters: Parameters) -> Completion:
        check_extra(request, _RESERVED)
        try:
            response = await self._sdk.aio.models.generate_content(
                model=self._target.model, contents=_contents(request), config=_config(request, parameters)
            )
        except errors.APIError as failure:
            raise read_error(failure.code, failure.details, failure.response.headers) from None
        except (aiohttp.ClientError, OSError, json.JSONDecodeError, UnicodeDecodeError) as failure:
            raise AttemptError(str(failure) or type(failure).__name__) from None
        except ValueError as failure:
            said = excerpt(str(failure), self._target.secrets)
            message = f"The Gemini SDK refuses the request ({said}). Check the model's name and its extra."
            raise CallError("setup", message, halts=True) from None
        body = response.sdk_http_response.body if response.sdk_http_response else None
        return read_completion((body or "").encode(), parameters.record(request))

    async def aclose(self) -> None:
        await self._sdk.aio.aclose()
        self._sdk.close()


def _contents(request: ModelRequest) -> list[types.ContentUnion]:
    contents: list[types.ContentUnion] = []
    for message in request.prompt.messages:
        if message.role != "system":
            images = [request.images[digest] for digest in message.images]
            parts = [types.Part.from_bytes(data=image, mime_type=media_type(image)) for image in images]
            role = "model" if message.role == "assistant" else "user"
            contents.append(types.Content(role=role, parts=[*parts, types.Part(text=message.text)]))
    return contents


def _config(request: ModelRequest, parameters: Parameters) -> types.GenerateContentConfig:
    system = "\n\n".join(message.text for message in request.prompt.messages if message.role == "system")
    config: dict[str, Any] = {
        "system_instruction": system or None,
        "temperature": parameters.temperature,
        "max_output_tokens": request.model.max_tokens,
        "automatic_function_calling": {"disable": True},
        "should_return_http_response": True,
    }
    if parameters.top_logprobs:
        config |= {"response_logprobs": True, "logprobs": parameters.top_logprobs}
    if parameters.structured != "none":
        config["response_mime_type"] = "application/json"
    if parameters.structured == "json_schema":
        config["response_json_schema"] = with_property_order(request.prompt.reply_schema or {})
    return types.GenerateContentConfig.model_validate(config | request.model.extra)
