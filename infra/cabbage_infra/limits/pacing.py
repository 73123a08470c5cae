"""Requests and tokens a minute. Calls are spread evenly, since providers also limit shorter spans."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from cabbage_contracts.allowances import Rate
from cabbage_contracts.calls import Prompt, Usage
from cabbage_contracts.work import PaceKept
from cabbage_infra.bus.client import Bus
from cabbage_infra.limits import counters

# A turn that is taken this much too late is not lost.
_SLACK_SECONDS = 0.25
_LOOK_SECONDS = 0.25
_CHARACTERS_PER_TOKEN, _TOKENS_PER_IMAGE, _TOKENS_PER_REPLY = 4, 800, 100
_WEIGHT_OF_THE_LAST_CALL = 0.2


def stricter(one: Rate, other: Rate) -> Rate:
    limits = {name: (getattr(one, name), getattr(other, name)) for name in Rate.model_fields}
    return Rate(**{name: min(filter(None, both), default=None) for name, both in limits.items()})


def at_rate(pace: PaceKept, rate: Rate) -> PaceKept:
    """What is owed takes longer or shorter to work off at another rate. A limit that `rate` lacks stays."""
    kept = Rate(**pace.rate.model_dump() | rate.model_dump(exclude_none=True))

    def rescaled(due: float, old: float | None, new: float | None) -> float:
        return pace.at + (due - pace.at) * old / new if old and new and due > pace.at else due

    return PaceKept(
        model=pace.model,
        requests_from=rescaled(pace.requests_from, pace.rate.requests_per_minute, kept.requests_per_minute),
        tokens_from=rescaled(pace.tokens_from, pace.rate.tokens_per_minute, kept.tokens_per_minute),
        at=pace.at,
        rate=kept,
    )


def next_turn(pace: PaceKept, rate: Rate) -> float:
    pace = at_rate(pace, rate)
    return max(
        pace.requests_from if rate.requests_per_minute else 0,
        pace.tokens_from if rate.tokens_per_minute else 0,
    )


def after_a_turn(pace: PaceKept, rate: Rate, tokens: float, now: float) -> PaceKept:
    def moved(due: float, amount: float, per_minute: float | None) -> float:
        return max(due, now - _SLACK_SECONDS) + amount * 60 / per_minute if per_minute else due

    pace = at_rate(pace, rate)
    return PaceKept(
        model=pace.model,
        requests_from=moved(pace.requests_from, 1, rate.requests_per_minute),
        tokens_from=moved(pace.tokens_from, tokens, rate.tokens_per_minute),
        at=now,
        rate=pace.rate,
    )


def corrected(pace: PaceKept, tokens: float) -> PaceKept:
    limit = pace.rate.tokens_per_minute
    return pace.model_copy(update={"tokens_from": pace.tokens_from + tokens * 60 / limit}) if limit else pace


class Pacer:
    """One model's. A call's tokens are charged by estimate before it is sent, and corrected by its reply."""

    def __init__(self, bus: Bus, model: str) -> None:
        self._bus = bus
        self._start = PaceKept(model=model)
        self._queue, self._correcting = asyncio.Lock(), asyncio.Lock()
        self._usual_tokens: float | None = None

    async def take_turn(self, rate: Rate, prompt: Prompt, check: Callable[[], Awaitable[None]]) -> float:
        """Wait for it, and return the tokens that were charged. `check` may raise to end the wait."""
        async with self._queue:
            while True:
                await check()
                sequence, pace = await counters.read(self._bus, self._start)
                tokens = self._usual_tokens or _guessed_tokens(prompt)
                if (wait := next_turn(pace, rate) - time.time()) > 0:
                    # Looking again, since a correction may bring the turn forward.
                    await asyncio.sleep(min(wait, _LOOK_SECONDS))
                elif await self._bus.append(after_a_turn(pace, rate, tokens, time.time()), after=sequence):
                    return tokens

    async def correct(self, rate: Rate, charged: float, usage: Usage) -> None:
        if not rate.tokens_per_minute or usage.input_tokens is None or usage.output_tokens is None:
            return
        used = usage.input_tokens + usage.output_tokens
        usual = self._usual_tokens or used
        self._usual_tokens = usual + _WEIGHT_OF_THE_LAST_CALL * (used - usual)
        if used != charged:
            async with self._correcting:
                await counters.change(self._bus, self._start, lambda pace: corrected(pace, used - charged))


def _guessed_tokens(prompt: Prompt) -> float:
    sizes = (len(m.text) / _CHARACTERS_PER_TOKEN + len(m.images) * _TOKENS_PER_IMAGE for m in prompt.messages)
    return sum(sizes) + _TOKENS_PER_REPLY
