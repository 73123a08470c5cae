"""What the log says of batches. Nothing here calls a provider."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from cabbage_contracts.errors import ServiceError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.batches import (
    CLOSED,
    BatchChanged,
    BatchEvent,
    BatchPart,
    BatchPlanned,
    BatchState,
)
from cabbage_contracts.messages.codec import UnreadableError, decode
from cabbage_contracts.values.calls import Role
from cabbage_infra.bus.client import Bus, now
from cabbage_infra.bus.consumers import LogReader, Stored

_RESULTS_ARE_KEPT = timedelta(days=29)
# Gemini's batches expire last, after 48 hours. The rest is for the upload.
_LONGEST_LIFE = timedelta(hours=50)


@dataclass
class BatchRecord:
    """A batch without its requests, which stay in the log at `sequence`."""

    name: str
    run: str
    role: Role
    model: str
    api: str
    server: str
    requests: int
    most_cost: float
    planned_at: datetime
    sequence: int
    state: BatchState = "planned"
    provider_id: str | None = None
    was_cancelled: bool = False

    @property
    def title(self) -> str:
        return f"Batch {self.provider_id or self.name} of {self.model}"

    @property
    def ends_by(self) -> datetime:
        return self.planned_at + _LONGEST_LIFE

    @property
    def is_too_old(self) -> bool:
        """Whether the provider may have deleted its results."""
        return now() - self.planned_at > _RESULTS_ARE_KEPT

    def is_open_to(self, run: str) -> bool:
        """Say whether a run must mind it, as one of its own or as one that may have its replies."""
        return not self.is_closed and (self.run == run or not self.is_too_old)

    @property
    def is_closed(self) -> bool:
        """Whether the provider has nothing more for it."""
        return self.state in CLOSED

    @property
    def is_awaited(self) -> bool:
        """Whether it may hold replies that the log lacks, and that nobody has given up."""
        return not (self.is_closed or self.was_cancelled)


class BatchLog:
    """The batches of one run, or of all, as far as the log has been read."""

    def __init__(self, bus: Bus, run: str = "*") -> None:
        self._bus, self._subject, self._position = bus, subjects.batches(run), 0
        self._records: dict[str, BatchRecord] = {}

    def __iter__(self) -> Iterator[BatchRecord]:
        return iter(list(self._records.values()))

    async def catch_up(self) -> None:
        async with LogReader(self._bus, subjects.OUTCOMES, self._subject, self._position) as reader:
            async for batch in reader.batches():
                for stored in batch:
                    self._take(stored)

    async def plan(self, planned: BatchPlanned) -> BatchRecord:
        await self._bus.publish(planned)
        await self.catch_up()
        return self._records[planned.batch]

    async def change(self, record: BatchRecord, state: BatchState) -> None:
        changed = BatchChanged(
            id=f"batch:{record.name}:{state}",
            run=record.run,
            cause=f"batch:{record.name}:planned",
            at=now(),
            role=record.role,
            batch=record.name,
            state=state,
            provider_id=record.provider_id,
        )
        await self._bus.publish(changed)
        _apply(record, changed)

    async def parts_of(self, record: BatchRecord) -> tuple[BatchPart, ...]:
        if not (data := await self._bus.payload_at(subjects.OUTCOMES, record.sequence)):
            raise ServiceError(f"The log has lost batch {record.name}. Run the same command again.")
        return decode(subjects.batches(record.run), data, BatchPlanned).parts

    def _take(self, stored: Stored) -> None:
        if stored.sequence <= self._position:
            return
        self._position = stored.sequence
        try:
            event = decode(stored.subject, stored.data, BatchEvent)
        except UnreadableError:
            return
        if isinstance(event, BatchPlanned):
            self._records.setdefault(event.batch, _record_of(event, stored.sequence))
        elif isinstance(event, BatchChanged) and (record := self._records.get(event.batch)):
            _apply(record, event)


async def batches_of(bus: Bus, run: str) -> BatchLog:
    await (log := BatchLog(bus, run)).catch_up()
    return log


def still_running(record: BatchRecord) -> str:
    """Word why a command without `--batch` doesn't ask what a batch holds."""
    return (
        f"{record.title} is still running, with requests that this command would pay for again. "
        f"Add --batch to wait for it, or give it up with `cabbage cancel {record.run}`."
    )


def _record_of(planned: BatchPlanned, sequence: int) -> BatchRecord:
    return BatchRecord(
        name=planned.batch,
        run=planned.run,
        role=planned.role,
        model=planned.model,
        api=planned.api,
        server=planned.server,
        requests=sum(len(part.keys) for part in planned.parts),
        most_cost=planned.most_cost or 0,
        planned_at=planned.at,
        sequence=sequence,
    )


def _apply(record: BatchRecord, changed: BatchChanged) -> None:
    record.provider_id = changed.provider_id or record.provider_id
    record.was_cancelled |= changed.state == "cancelled"
    if not record.is_closed:
        record.state = changed.state
