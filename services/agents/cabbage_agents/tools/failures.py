"""What a tool's exception means: whether to try again, and what to say."""

import math
import re
import time
from collections.abc import Iterable, Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

from cabbage_agents.tools.interface import ToolError
from cabbage_infra.errors import CabbageError
from cabbage_infra.models.redaction import excerpt
from cabbage_infra.urls import public

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)


def secrets_in(env: Mapping[str, str]) -> list[str]:
    return [value.strip() for name, value in env.items() if _SECRET_NAME.search(name) and value.strip()]


def reason(error: BaseException, secrets: Iterable[str]) -> str:
    """One line without a full stop, and without keys, which a URL's query may also hold."""
    try:
        text = str(error)
    except Exception:
        text = ""
    if not text or not isinstance(error, ToolError | CabbageError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return excerpt(re.sub(r"\S*(://|\?\w+=)\S+", lambda url: public(url[0]), text[:4000]), secrets)


def retry_after(error: BaseException) -> float | None:
    """The seconds to wait before another try, or None where there is no use in one."""
    if isinstance(error, ToolError):
        seconds = getattr(error, "retry_after", None)
        return seconds if isinstance(seconds, int | float) and seconds >= 0 else None
    # What `raise_for_status` of httpx and requests raises, and then that of aiohttp and urllib.
    response = getattr(error, "response", error)
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    headers = getattr(response, "headers", None) or {}
    return asked_delay(status, str(headers.get("Retry-After", ""))) if isinstance(status, int) else None


def asked_delay(status: int, header: str) -> float | None:
    if status != 429 and status < 500:
        return None
    try:
        seconds = float(header)
    except ValueError:
        try:
            date = parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return 0.0
        seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return max(seconds, 0.0) if math.isfinite(seconds) else 0.0
