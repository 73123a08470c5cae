"""Reads the many shapes of servers' errors, decides what each means, and words it for the user."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import JsonValue

from cabbage_contracts.values.calls import FailureCause, Reply, Usage
from cabbage_infra.llm.interface import AttemptError
from cabbage_infra.llm.providers.targets import Target
from cabbage_infra.redaction import excerpt, is_distinctive, without, without_address

_LONGEST_MESSAGE = 64_000
_DEEPEST_NESTING = 4
# A gateway gave up on the model, which may have finished all the same.
_MAYBE_BILLED = {502, 504, 520, 524, 598, 599}
# For an error that comes inside a 200 with no status of its own.
_STATUS_BY_LABEL = (
    (re.compile(r"invalid_api_key|authentication_error|UNAUTHENTICATED"), 401),
    (re.compile(r"permission_error|PERMISSION_DENIED"), 403),
    (re.compile(r"(model_)?not_found(_error)?|NOT_FOUND"), 404),
    (re.compile(r"rate_limit\w*|insufficient_quota|RESOURCE_EXHAUSTED"), 429),
    (re.compile(r"invalid_\w+|\w*image\w*|context_length_exceeded|INVALID_ARGUMENT"), 400),
)

# The label of a reply that Ollama gave through its OpenAI-style API, which may have cut the prompt.
BY_OLLAMA = "fp_ollama"
# The label of an error which shows that a gateway before Ollama doesn't pass its own API on.
OLLAMA_HIDDEN = "ollama_api_hidden"

RETRYABLE: frozenset[FailureCause] = frozenset({"rate_limit", "outage"})
# Every further call to the model would fail too. After any other cause, only that question is missing.
HALTING: frozenset[FailureCause] = frozenset({"auth", "quota", "not_found", "setup"})

_QUOTA_LABELS = {
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit_reached",
    "billing_not_active",
    "credit_balance_exhausted",
    "enforced_spend_limit_reached",
    "organization_usage_limit_exceeded",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "budget_exceeded",
    "payment_required",
}
_REGION_LABELS = {"FAILED_PRECONDITION", "data_residency_mismatch", "unsupported_country_region_territory"}
_BLOCK_LABELS = {
    "content_filter",
    "content_policy_violation",
    "image_content_policy_violation",
    "misalignment_policy_violation",
    "bio_policy",
    "cyber_policy",
    "moderation_blocked",
    "data_inspection_failed",
    "ResponsibleAIPolicyViolation",
    "flagged_input",
    "refusal",
}


def _words(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


# For what has no label of its own. An error may quote the question, so no phrase is an everyday one.
_BAD_KEY = _words("API key (not valid|expired)", "Incorrect API key provided")
_NO_CREDIT = _words(
    "Your credit balance is too low",
    r"reached your specified (\w+ )?API usage limits",
    "prepayment credits are depleted",
    "exceeded its (monthly )?spend(ing)? cap",
    "used all available credits",
    "^Key limit exceeded",
    "free-models-per-day",
    r"Quota exceeded for metric: \S+, limit: 0\b",
)
_ROLLING_LIMIT = _words("spend(ing)?[- ](based|rate)", r"\brolling\b", "(10|ten)[- ]minute")
_BLOCKED = _words(
    "flagged as potentially violating",
    "limited access to this content for safety reasons",
    "blocked by content filtering policy",
    "requires moderation .{0,80}input was flagged",
    "^Content Exists Risk",
)
# `invalid_prompt` has other uses, such as a prompt that can't be parsed.
_ABOUT_SAFETY = _words("flagged", "safety", "usage polic", "content polic")
_CUT_OFF = _words("max_tokens or model output limit was reached", "max completion tokens reached before")
# One request needs more tokens than the account may use in a minute, so no wait helps.
_ABOVE_THE_RATE = _words("Request too large for ")
_NO_VISION = _words(
    "image input is not supported", "provide the mmproj", "No endpoints found that support image"
)
# Some servers answer these with a 500, though the same request will always fail.
_UNFIT_REQUEST = _words("Failed to load image", "exceeds the available context size")
_NEEDS_RESPONSES = _words(
    "v1/responses",
    "Responses API",
    "not supported in the v1/chat/completions",
    "chatCompletion operation does not work",
)
_TOO_LONG = _words(
    "context[_ ](length|size|window)", "(prompt|input) is too long", "image.{0,40}(too large|exceeds)"
)


def classify(error: AttemptError) -> FailureCause:
    status, labels, message = error.status, error.labels, error.message
    if error.cause:
        return error.cause
    if status is None:
        return "outage"
    if _is_out_of_credit(error):
        return "quota"
    if labels & _REGION_LABELS:
        return "setup"
    if _NO_VISION.search(message) or _UNFIT_REQUEST.search(message) or _ABOVE_THE_RATE.search(message):
        return "bad_request"
    if status < 300:
        return "outage"
    if status == 403 and "logprobs" in message:
        # It is the parameter that is forbidden, and the key is fine.
        return "bad_request"
    if status in (401, 403, 407) or "API_KEY_INVALID" in labels or _BAD_KEY.match(message):
        return "auth"
    if status < 400 or status in (404, 405, 410) or "model_not_found" in labels:
        return "not_found"
    if status == 429:
        return "rate_limit"
    return "outage" if status in (408, 409, 425, 498, 499) or status >= 500 else "bad_request"


def _is_out_of_credit(error: AttemptError) -> bool:
    if error.labels & _QUOTA_LABELS or any("PerDay" in label for label in error.labels):
        return True
    if error.status == 429 and _ROLLING_LIMIT.search(error.message):
        return False
    return error.status == 402 or bool(_NO_CREDIT.search(error.message))


def is_about_the_question(error: AttemptError) -> bool:
    """Say whether a rejection is of what one question holds, so that others may well be answered."""
    patterns = (_NO_VISION, _UNFIT_REQUEST, _ABOVE_THE_RATE, _TOO_LONG)
    return classify(error) == "bad_request" and any(each.search(error.message) for each in patterns)


def is_for_another_api(error: AttemptError, target: Target) -> bool:
    """Say whether a rejection shows that the model is served through the target's other API."""
    if target.other_api == "responses":
        return error.status in (400, 404) and bool(_NEEDS_RESPONSES.search(error.message))
    # A gateway may lack the route. The provider itself labels what it can't find.
    is_labelled = error.labels & {"not_found_error", "model_not_found"}
    return target.other_api is not None and error.status in (404, 405) and not is_labelled


def reply_in(error: AttemptError, sent: dict[str, JsonValue], secrets: Sequence[str]) -> Reply | None:
    """Return the refusal or the cut-off that a server has sent as an error, if that is what it is."""
    if error.cause or error.status is None:
        return None
    reply = error.reply or Reply(text="", finish="lost", sent=sent)
    if _is_block(error):
        # A prompt that is turned away at the door is not billed, so no estimate is to stand in for it.
        usage = (
            reply.usage
            if error.billed or error.reply
            else Usage(input_tokens=0, output_tokens=0, estimated=True)
        )
        return reply.model_copy(
            update={"text": excerpt(error.message, secrets), "finish": "refused", "usage": usage}
        )
    if _CUT_OFF.search(error.message):
        return reply.model_copy(update={"finish": "length"})
    return None


def _is_block(error: AttemptError) -> bool:
    if error.labels & _BLOCK_LABELS or _BLOCKED.search(error.message):
        return True
    return "invalid_prompt" in error.labels and bool(_ABOUT_SAFETY.search(error.message))


def explain_failure(error: AttemptError, target: Target) -> str:
    """Word a failure for the log, which holds no address."""
    message = without_address(error.message, target.url)
    if error.cause:
        message = without(message, filter(is_distinctive, target.secrets))
        said = excerpt(without_address(error.said, target.url), target.secrets)
        return f"{message} The server said: {said}." if said else message
    said = excerpt(message, target.secrets)
    if target.api == "plugin":
        if error.timed_out:
            return f"The plug-in gave {said}. Raise timeout in the config file, or lower --concurrency."
        return f"The plug-in asks to try later ({said or 'no reason given'}). Do so, or raise --max-retries."
    said = f"HTTP {error.status}: {said}" if error.status else said
    match classify(error):
        case "auth":
            return f"Access was refused ({said}). {'Check' if target.key else 'Set'} {target.key_variable}."
        case "quota":
            return f"The quota is used up ({said}). Add credit, raise the limit, or wait until it resets."
        case "setup":
            return f"This account or region is not served ({said}). Check the account's billing and region."
        case "not_found":
            return (
                f"The server does not serve {target.model} ({said}). "
                f"Check the model's name, and {target.url_setting} with its path."
            )
        case "rate_limit":
            return f"The rate limit was hit ({said}). Lower --concurrency, or try again later."
        case "bad_request" if _NO_VISION.search(error.message):
            return f"The model takes no photos ({said}). Use a vision model; llama.cpp also needs --mmproj."
        case "bad_request" if _ABOVE_THE_RATE.search(error.message):
            return f"The request alone is above the rate limit ({said}). Lower --max-tokens."
        case "bad_request":
            return f"The request was rejected ({said}). Check the question and the model's settings."
        case _ if error.timed_out:
            return f"The server gave {said}. Raise timeout in the config file, or lower --concurrency."
        case _ if error.status is None and error.billed:
            return f"The server gave no whole reply ({said}). Try again later, or check the server's log."
        case _ if error.status is None:
            return f"The server can't be reached ({said}). Start it, or check {target.url_setting}."
        case _:
            return f"The server is failing ({said}). Try again later, or check {target.url_setting}."


def read_error(status: int, body: object, headers: Mapping[str, str]) -> AttemptError:
    """Read text or decoded JSON in the layout of OpenAI, Gemini, OpenRouter, vLLM, Ollama or FastAPI."""
    errors = list(_nested(body))
    labels = frozenset(label for error in errors for label in _labels(error) if isinstance(label, str))
    details = [detail for error in errors for detail in _objects(error.get("details"))]
    delays = [re.fullmatch(r"(\d+(?:\.\d+)?)s", str(detail.get("retryDelay"))) for detail in details]
    if status < 300:
        status = _implied_status(errors, labels) or status
    return AttemptError(
        message=": ".join(filter(None, map(_message, errors)))[:_LONGEST_MESSAGE],
        status=status,
        param=next((str(error["param"]) for error in errors if error.get("param")), ""),
        labels=labels,
        headers={name.lower(): value for name, value in headers.items()},
        delay=next((float(delay[1]) for delay in delays if delay), None),
        billed=status < 300 or status in _MAYBE_BILLED,
    )


def error_in_success(body: object, headers: Mapping[str, str]) -> AttemptError:
    """Read a 200 that holds no completion. Unless it tells of a rejection, it may have been billed."""
    error = read_error(200, body.decode(errors="replace") if isinstance(body, bytes) else body, headers)
    if error.status == 200:
        error.message = f"not a completion: {error.message or 'an empty body'}"
    elif error.status and error.status >= 500:
        error.billed = True
    return error


def _implied_status(errors: list[Mapping[str, Any]], labels: frozenset[str]) -> int | None:
    for error in errors:
        if re.fullmatch(r"[45][0-9][0-9]", code := str(error.get("code"))):
            return int(code)
    return next((status for label, status in _STATUS_BY_LABEL if any(map(label.fullmatch, labels))), None)


def _nested(body: object) -> Iterator[Mapping[str, Any]]:
    """Yield the error, and then each upstream error that a gateway has wrapped in it."""
    for _ in range(_DEEPEST_NESTING):
        yield (error := _unwrapped(body))
        if not (body := _object(error.get("metadata")).get("raw")):
            return


def _unwrapped(body: object) -> Mapping[str, Any]:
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


def _labels(error: Mapping[str, Any]) -> Iterator[object]:
    metadata = _object(error.get("metadata"))
    yield from (error.get("code"), error.get("type"), error.get("status"))
    yield from (metadata.get("error_type"), metadata.get("provider_code"))
    if "flagged_input" in metadata or "patterns" in metadata:
        yield "flagged_input"
    yield _object(error.get("details")).get("error_code")
    yield _object(error.get("innererror")).get("code")
    for detail in _objects(error.get("details")):
        yield detail.get("reason")
        yield from (quota.get("quotaId") for quota in _objects(detail.get("violations")))


def _message(error: Mapping[str, Any]) -> str:
    if error.keys() == {"message"} and error["message"] == "":
        return ""
    said = error.get("message") or error.get("detail") or error.get("error")
    # A validation error also echoes the request, whose parameters must not read as complaints.
    if problems := _objects(said.get("detail") if isinstance(said, dict) else said):
        return "; ".join(f"{problem.get('loc', '')} {problem.get('msg', '')}" for problem in problems)
    return said if isinstance(said, str) else json.dumps(said or error)


def _object(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
