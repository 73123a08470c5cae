"""Where calls wait before they are sent, and what cuts those waits short."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from cabbage_infra.models.interface import CallError, StoppingError

HEAD_START = 2.0


class Gate:
    """Lets one call go first, so that a mistake common to all of them costs one request."""

    def __init__(self) -> None:
        self._leader: object | None = None
        self._open = asyncio.Event()

    async def enter(self, call: object) -> None:
        if self._leader is None:
            self._leader = call
        else:
            await self._open.wait()

    def sent(self, call: object) -> None:
        if call is self._leader and not self._open.is_set():
            asyncio.get_running_loop().call_later(HEAD_START, self._open.set)

    def leave(self, call: object, *, close_again: bool) -> None:
        if call is self._leader:
            self._open.set()
            if close_again:
                self._leader, self._open = None, asyncio.Event()


class Cohort:
    """The calls that have begun since the last halt. The next halt, or a stop, ends all their waits."""

    def __init__(self, stopping: asyncio.Event) -> None:
        self._stopping = stopping
        self._halt: CallError | None = None
        self._waits: set[asyncio.Timeout] = set()

    def check(self) -> None:
        if self._halt:
            # A copy, because one exception raised in many tasks gathers all their tracebacks.
            raise CallError(self._halt.cause, str(self._halt), halts=True)
        if self._stopping.is_set():
            raise StoppingError

    async def wait(self, until: Callable[[], Awaitable[object]]) -> None:
        """Either `until` completes and this returns, or it is cancelled and this raises."""
        self.check()
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as wait:
                self._waits.add(wait)
                try:
                    await until()
                    return
                finally:
                    self._waits.discard(wait)
        self.check()
        # Only a stop that was withdrawn at once comes this far.
        raise StoppingError

    def halt(self, error: CallError) -> None:
        self._halt = self._halt or error
        self.wake()

    def wake(self) -> None:
        while self._waits:
            self._waits.pop().reschedule(0)
