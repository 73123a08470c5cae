"""What all the batches of one command share: the log, the providers' clients and the cap."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from math import inf

from cabbage_contracts.values.budget import BATCH_SHARE, Allowance
from cabbage_contracts.values.calls import Usage
from cabbage_contracts.values.runs import Attempt
from cabbage_infra.blobs import BlobStore
from cabbage_infra.bus.client import Bus, now
from cabbage_infra.llm.batches.apis import BatchApis
from cabbage_infra.llm.batches.overlap import Overlap
from cabbage_infra.llm.batches.records import BatchLog, BatchRecord
from cabbage_infra.llm.calls.limits import spent_by


@dataclass
class BatchAccount:
    """One attempt's batches, over all its models and judges. Without `allowance.batch`, it only collects."""

    bus: Bus
    blobs: BlobStore
    apis: BatchApis
    attempt: Attempt
    allowance: Allowance
    poll_seconds: float
    # Returns once the log is on disk.
    sync: Callable[[], Awaitable[None]]
    # One batch is made at a time, so that two can't both take what is left under the cap.
    submitting: asyncio.Lock = field(default_factory=asyncio.Lock)
    # What each downloaded batch adds to the spend of earlier attempts, where there is a cap.
    costs: dict[str, float] = field(default_factory=dict)
    # The batches that this attempt no longer waits for.
    given_up: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.log = BatchLog(self.bus)
        self.overlap = Overlap(self.bus, self.attempt.run)
        self.began = now()

    @property
    def has_cap(self) -> bool:
        return self.allowance.max_cost is not None

    def cost_of(self, model: str, usage: Usage) -> float:
        price = self.allowance.prices.get(model)
        return BATCH_SHARE * ((price and price.of(usage)) or 0)

    def under_way(self) -> list[BatchRecord]:
        """Return the run's batches whose cost is still to be learnt."""
        return [each for each in self._of_unknown_cost() if each.name not in self.given_up]

    async def dollars_left(self) -> float:
        """Return what is left under the cap, if every open batch costs the most that it can."""
        if (cap := self.allowance.max_cost) is None:
            return inf
        reserved = sum(each.most_cost for each in self.under_way())
        direct = await spent_by(self.bus, self.attempt)
        return cap - self.allowance.spent_before - direct - self._spent() - reserved

    def with_batches_spent(self, allowance: Allowance | None) -> Allowance | None:
        """Return a direct call's allowance, whose own count of the spend leaves batches out."""
        if not (allowance and self.has_cap):
            return allowance
        return allowance.model_copy(update={"spent_before": allowance.spent_before + self._spent()})

    def _spent(self) -> float:
        unread = (each.most_cost for each in self._of_unknown_cost() if each.name in self.given_up)
        return sum(self.costs.values()) + sum(unread)

    def _of_unknown_cost(self) -> list[BatchRecord]:
        own = (each for each in self.log if each.run == self.attempt.run)
        return [each for each in own if not each.is_closed and each.name not in self.costs]
