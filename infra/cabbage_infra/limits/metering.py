"""What one call must pass before it is sent, and owes after its reply."""

import asyncio
from dataclasses import dataclass, field

from cabbage_contracts.allowances import Allowance, Rate
from cabbage_contracts.calls import Reply
from cabbage_contracts.runs import Attempt
from cabbage_contracts.work import MoneySpent
from cabbage_infra.bus.client import Bus
from cabbage_infra.limits import counters
from cabbage_infra.limits.pacing import Pacer, stricter
from cabbage_infra.models.interface import ModelRequest

# So that prices which reach the cap exactly are not let through by floating point.
_DIGITS = 9


class CapReachedError(Exception):
    """Not a CallError, which would halt the endpoint for other runs too."""


@dataclass
class Meters:
    """One model's, in one worker. `own_rate` is that worker's setting; a run may ask for a stricter one."""

    bus: Bus
    own_rate: Rate
    _pacer: Pacer | None = None
    _paying: asyncio.Lock = field(default_factory=asyncio.Lock)
    _uncounted: set[Attempt] = field(default_factory=set)

    def for_call(
        self, attempt: Attempt, allowance: Allowance | None, request: ModelRequest
    ) -> "Meter | None":
        """None where nothing is limited."""
        if allowance is None and not (self.own_rate.requests_per_minute or self.own_rate.tokens_per_minute):
            return None
        allowance, name = allowance or Allowance(), request.model.name
        self._pacer = self._pacer or Pacer(self.bus, name)
        rate = stricter(self.own_rate, allowance.rates.get(name, Rate()))
        return Meter(self, self._pacer, rate, attempt, allowance, request)

    async def check_cap(self, attempt: Attempt, allowance: Allowance, model: str) -> None:
        if allowance.max_cost is None:
            return
        if model not in allowance.prices or attempt in self._uncounted:
            raise CapReachedError(
                f"The cost of a call to {model} is unknown, as its server gave no token counts, "
                "so --max-cost can't hold. Run without it."
            )
        _, spent = await counters.read(self.bus, MoneySpent(attempt=attempt))
        if round(allowance.spent_before + spent.dollars - allowance.max_cost, _DIGITS) >= 0:
            raise CapReachedError(f"The run has paid its ${allowance.max_cost:g}. Raise --max-cost to go on.")

    async def pay(self, attempt: Attempt, dollars: float | None) -> None:
        if dollars is None:
            self._uncounted.add(attempt)
        elif dollars:
            async with self._paying:
                await counters.change(
                    self.bus,
                    MoneySpent(attempt=attempt),
                    lambda s: MoneySpent(attempt=attempt, dollars=s.dollars + dollars),
                )


@dataclass
class Meter:
    meters: Meters
    pacer: Pacer
    rate: Rate
    attempt: Attempt
    allowance: Allowance
    request: ModelRequest
    _charged: float = 0

    async def admit(self) -> None:
        name = self.request.model.name
        await self.meters.check_cap(self.attempt, self.allowance, name)
        if self.rate.requests_per_minute or self.rate.tokens_per_minute:
            self._charged = await self.pacer.take_turn(self.rate, self.request.prompt)
            await self.meters.check_cap(self.attempt, self.allowance, name)

    async def settle(self, reply: Reply) -> None:
        if self.allowance.max_cost is not None:
            await self.meters.pay(
                self.attempt, self.allowance.prices[self.request.model.name].of(reply.usage)
            )
        await self.pacer.correct(self.rate, self._charged, reply.usage)
