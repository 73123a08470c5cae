"""Rate limits, and a deadline that stands still while a search waits for its turn."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from cabbage_agents.tools.interface import ToolError

SEARCH_SECONDS = 30.0

_LONGEST_WAIT = 600.0
_deadline: ContextVar[asyncio.Timeout] = ContextVar("deadline")


class Rate(NamedTuple):
    calls: int
    seconds: float


class Pace:
    """Lets calls through in the order they came, so that no span of time has more than its rate allows."""

    def __init__(self, *rates: Rate) -> None:
        self._recent = {rate: deque[float](maxlen=rate.calls) for rate in rates}
        self._queue = asyncio.Lock()
        self._held_until = 0.0

    def hold(self, seconds: float) -> None:
        self._held_until = max(self._held_until, _now() + seconds)

    async def turn(self, calls: int = 1) -> None:
        with _clock_stopped():
            async with self._queue:
                while (wait := self._free_at(calls) - _now()) > 0:
                    if wait > _LONGEST_WAIT:
                        raise ToolError("today's allowance of calls is used up")
                    await asyncio.sleep(wait)
                for times in self._recent.values():
                    times.extend([_now()] * calls)

    def _free_at(self, calls: int) -> float:
        at = self._held_until
        for rate, times in self._recent.items():
            if (excess := len(times) + calls - rate.calls) > 0:
                at = max(at, times[excess - 1] + rate.seconds)
        return at


@asynccontextmanager
async def deadline() -> AsyncIterator[None]:
    timeout = asyncio.timeout(SEARCH_SECONDS)
    token = _deadline.set(timeout)
    try:
        async with timeout:
            yield
    except TimeoutError:
        if not timeout.expired():
            raise
        raise ToolError(f"it gave no answer within {SEARCH_SECONDS:g} seconds") from None
    finally:
        _deadline.reset(token)


@contextmanager
def _clock_stopped() -> Iterator[None]:
    timeout = _deadline.get(None)
    if timeout is None or timeout.expired() or (when := timeout.when()) is None:
        yield
        return
    left = when - _now()
    timeout.reschedule(None)
    try:
        yield
    finally:
        timeout.reschedule(_now() + left)


def _now() -> float:
    return asyncio.get_running_loop().time()
