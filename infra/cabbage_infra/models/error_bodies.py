"""Reads the many shapes in which servers describe an error."""

import json
import re
from collections.abc import Mapping
from typing import Any

from cabbage_infra.models.client import AttemptError


def read_error(status: int, body: object, headers: Mapping[str, str]) -> AttemptError:
    """`body` is text or decoded JSON, in the layout of OpenAI, Gemini, vLLM, Ollama or FastAPI."""
    error = _innermost(body)
    details = _objects(error.get("details"))
    quotas = [quota for detail in details for quota in _objects(detail.get("violations"))]
    labels = [error.get("code"), error.get("type")]
    labels += [detail.get("reason") for detail in details] + [quota.get("quotaId") for quota in quotas]
    delays = [re.fullmatch(r"(\d+(?:\.\d+)?)s", str(detail.get("retryDelay"))) for detail in details]
    return AttemptError(
        message=_message(error),
        status=status,
        param=str(error.get("param") or ""),
        labels=frozenset(label for label in labels if isinstance(label, str)),
        headers={name.lower(): value for name, value in headers.items()},
        delay=next((float(delay[1]) for delay in delays if delay), None),
    )


def not_a_completion(body: bytes) -> AttemptError:
    said = read_error(200, body.decode(errors="replace"), {}).message
    return AttemptError(f"not a completion: {said or 'an empty body'}", status=200)


def _innermost(body: object) -> Mapping[str, Any]:
    if isinstance(body, str):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return {"message": body}
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {"message": str(body)}
    return body["error"] if isinstance(body.get("error"), dict) else body


def _message(error: Mapping[str, Any]) -> str:
    said = error.get("message") or error.get("detail") or error.get("error")
    # A validation error also echoes the request, whose parameters must not read as complaints.
    if problems := _objects(said.get("detail") if isinstance(said, dict) else said):
        return "; ".join(f"{problem.get('loc', '')} {problem.get('msg', '')}" for problem in problems)
    return said if isinstance(said, str) else json.dumps(said or error)


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
