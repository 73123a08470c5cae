"""Queueing a run's work no faster than it is taken, so that another run's never waits long behind it."""

import asyncio
from collections.abc import Sequence

from cabbage_contracts.allowances import Allowance
from cabbage_contracts.runs import Attempt
from cabbage_contracts.subjects import Queue
from cabbage_contracts.work import Work
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.topology import ensure_lane, load_of, queued

_LOOK_SECONDS = 0.05
_FEWEST_WAITING = 16
_MOST_WAITING = 2000


def window(in_hand: int, taken_since_last_look: int) -> int:
    """Enough that workers don't run dry if all their calls end at once, or if calls are instant."""
    return min(max(_FEWEST_WAITING, 2 * in_hand, 4 * taken_since_last_look), _MOST_WAITING)


class Feeder:
    def __init__(
        self, bus: Bus, queue: Queue, lane: str, attempt: Attempt, allowance: Allowance | None = None
    ) -> None:
        self._bus = bus
        self._queue = queue
        self._lane = lane
        self._attempt = attempt
        self._allowance = allowance
        self._room = 0
        self._delivered: int | None = None
        self._looked_at = 0.0

    async def feed(self, work: Sequence[Work]) -> None:
        if self._allowance:
            work = [each.model_copy(update={"allowance": self._allowance}) for each in work]
        while work:
            while self._room <= 0:
                await self._look()
            now, work = work[: self._room], work[self._room :]
            self._room -= len(now)
            await self._bus.publish_all(now)

    async def _look(self) -> None:
        bus, pool, loop = self._bus, self._attempt.pool, asyncio.get_running_loop()
        if self._delivered is None:
            await ensure_lane(bus, self._queue, pool, self._lane)
        await asyncio.sleep(max(0, self._looked_at + _LOOK_SECONDS - loop.time()))
        self._looked_at = loop.time()
        ours, load = await asyncio.gather(
            queued(bus, self._queue, self._attempt, self._lane), load_of(bus, self._queue, pool, self._lane)
        )
        taken = 0 if self._delivered is None else load.delivered - self._delivered
        self._delivered = load.delivered
        # Both counts are too high: ours holds work in hand, and the lane's holds that of other runs.
        self._room = window(load.in_hand, taken) - min(ours, load.waiting)
