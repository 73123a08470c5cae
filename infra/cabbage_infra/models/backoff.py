"""How long to wait before another attempt."""

import math
from datetime import UTC
from email.utils import parsedate_to_datetime

from cabbage_infra.models.client import AttemptError

LONGEST_NAMED_DELAY = 120.0
_FIRST_DELAY = 0.5
_LONGEST_DELAY = 60.0


def backoff(retries: int, jitter: float) -> float:
    """Full jitter: `jitter` is uniform from 0 to 1, and `retries` counts those already made."""
    return jitter * min(_FIRST_DELAY * 2.0 ** min(retries, 32), _LONGEST_DELAY)


def named_delay(error: AttemptError, now: float) -> float | None:
    """The seconds that the server asks for, if it does. `now` is Unix time."""
    if (milliseconds := _number(error.headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    retry_after = error.headers.get("retry-after", "")
    if (seconds := _number(retry_after)) is not None:
        return seconds
    try:
        date = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return error.delay
    return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now)


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and number >= 0 else None
