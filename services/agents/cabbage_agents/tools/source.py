"""A tool with its limits: turns, retries, a deadline, and a pause when it keeps failing."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from cabbage_agents.tools.failures import retry_after
from cabbage_agents.tools.interface import Query, QueryError, Tool, ToolError
from cabbage_agents.tools.pacing import Pace, deadline
from cabbage_agents.tools.passages import tidied
from cabbage_contracts.teams import Passage

RETRY_DELAYS = (0.5, 2.0)
FIRST_PAUSE = 30.0

_LONGEST_RETRY_DELAY = 40.0
_LONGEST_PAUSE = 900.0
_FAILURES_BEFORE_PAUSE = 3
# The most that Wikimedia allows, and polite to the others.
_AT_ONCE = 3


@dataclass
class Pause:
    """After a pause one search is let through. If that fails too, the next pause is twice as long."""

    failures: int = 0
    until: float = 0.0
    probing: bool = False
    cause: BaseException | None = None

    def holds(self, now: float) -> bool:
        return self.probing or now < self.until

    def failed(self, cause: BaseException, now: float, asked: float) -> None:
        self.cause = cause
        seconds = asked if asked > _LONGEST_RETRY_DELAY else 0.0
        # Searches that were in flight when the pause began don't lengthen it.
        if now >= self.until:
            self.failures += 1
            if (beyond := self.failures - _FAILURES_BEFORE_PAUSE) >= 0:
                seconds = max(seconds, FIRST_PAUSE * 2 ** min(beyond, 10))
        self.until = max(self.until, now + min(seconds, _LONGEST_PAUSE))

    def worked(self, now: float) -> None:
        if now >= self.until:
            self.failures = 0


class PausedError(ToolError):
    """Its `__cause__` is the last failure."""


@dataclass
class Source:
    tool: Tool
    origin: str  # a base URL or a version: results from another are not reused
    pace: Pace
    lifetime: Callable[[Query], float]  # of a cached result, in seconds
    _pause: Pause = field(default_factory=Pause)
    _slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_AT_ONCE))

    async def search(self, query: Query) -> tuple[Passage, ...]:
        self._refuse_if_paused()
        async with self._slots:
            self._refuse_if_paused()
            pause = self._pause
            probe = pause.probing = pause.failures >= _FAILURES_BEFORE_PAUSE
            try:
                async with deadline():
                    passages = await self._with_retries(query)
            except QueryError:
                raise
            except Exception as error:
                pause.failed(error, time.monotonic(), retry_after(error) or 0.0)
                raise
            finally:
                if probe:
                    pause.probing = False
            pause.worked(time.monotonic())
            return passages

    def _refuse_if_paused(self) -> None:
        if self._pause.holds(time.monotonic()):
            raise PausedError from self._pause.cause

    async def _with_retries(self, query: Query) -> tuple[Passage, ...]:
        delays = list(RETRY_DELAYS)
        while True:
            try:
                return tidied(await self.tool.search(query))
            except Exception as error:
                asked = retry_after(error)
                if asked is None or asked > _LONGEST_RETRY_DELAY:
                    raise
                # Every search of this source waits, since a request to slow down is meant for all.
                self.pace.hold(asked)
                if not delays:
                    raise
                self.pace.hold(delays.pop(0))
