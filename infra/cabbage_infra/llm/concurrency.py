"""How many requests may be out at once, where calls wait for their turn, and what cuts those waits short."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from cabbage_infra.call_errors import CallError, StoppingError

# At least this share of the limit comes back in each round of replies, so a high limit recovers soon too.
_REGAINED_SHARE = 0.05

HEAD_START = 2.0


class AdaptiveConcurrency:
    """How many requests may be out at once: halved on a 429, and regained with each reply."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.limit = float(most)
        self._held_at = most
        self._out = 0
        # Requests sent before the last cut say nothing about the new limit.
        self._cuts = 0
        self._left = asyncio.Event()

    def enter(self) -> int | None:
        """Return a ticket for `leave`, or None if there is no room."""
        if self._is_full():
            return None
        self._out += 1
        return self._cuts

    async def room(self) -> None:
        while self._is_full():
            self._left.clear()
            await self._left.wait()

    def hold_at(self, most: int | None) -> None:
        """Allow no more than this at once, until None lifts it."""
        if (held_at := most or self._most) != self._held_at:
            self._held_at = held_at
            self._left.set()

    def _is_full(self) -> bool:
        return self._out >= min(int(self.limit), self._held_at)

    def leave(self, ticket: int, *, replied: bool, too_many: bool) -> None:
        if too_many and ticket == self._cuts:
            self._cuts += 1
            self.limit = max(1, min(self.limit, self._out) / 2)
        elif replied:
            self.limit = min(self._most, self.limit + max(1 / self.limit, _REGAINED_SHARE))
        self._out -= 1
        self._left.set()


class FirstCallGate:
    """Lets one call go first, so that a mistake common to all of them costs one request."""

    def __init__(self) -> None:
        self._leader: object | None = None
        self._open = asyncio.Event()

    @property
    def is_open(self) -> bool:
        return self._open.is_set()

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
        """Await `until`. A halt or a stop cancels it, and raises."""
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
