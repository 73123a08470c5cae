"""Submits one model's waiting requests as batches, follows those, and fetches their results.

A batch is in the log, with the keys of its requests, before the provider hears of it. So whatever stops the
command, the next one looks for that batch instead of sending its requests again.
"""

import asyncio
import logging
import secrets
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from math import ceil
from typing import IO

from cabbage_contracts.errors import InputError
from cabbage_contracts.messages.batches import MOST_REQUESTS, BatchPlanned, BatchState
from cabbage_contracts.values.calls import Role
from cabbage_infra.bus.client import now
from cabbage_infra.bus.runs import last_life_event
from cabbage_infra.bus.topology import is_hosted
from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.batches.account import BatchAccount
from cabbage_infra.llm.batches.apis import answer_of, find_batch, progress_of
from cabbage_infra.llm.batches.interface import CANCELLING_SECONDS, BatchApi, UndecidedError, server_of
from cabbage_infra.llm.batches.parking import Parking
from cabbage_infra.llm.batches.records import BatchRecord, still_running
from cabbage_infra.llm.batches.results import Results
from cabbage_infra.llm.batches.spool import Spool
from cabbage_infra.llm.batches.writing import BatchWriter, TooLittleLeftError, Written
from cabbage_infra.llm.interface import AttemptError
from cabbage_infra.llm.providers.errors import RETRYABLE, classify, explain_failure
from cabbage_infra.llm.providers.targets import Target

_TICK_SECONDS, _QUICK_SECONDS = 0.1, 5
_LEAST_IDLE_SECONDS, _MOST_IDLE_SECONDS = 0.3, 2
# A provider may list a new batch late, so it must be missing this often before it is taken as never created.
_MISSES = 4
_FAILED_SUBMISSIONS = _FAILED_LOOKS = 4
# Gemini allows 100 for a whole project.
_MOST_OPEN = 40
_log = logging.getLogger("cabbage")


@dataclass
class _Followed:
    """A batch whose results some work waits for."""

    record: BatchRecord
    is_checking: bool = False
    next_look: float = 0
    misses: int = 0
    failures: int = 0
    is_announced: bool = False
    since: float = field(default_factory=time.monotonic)


class Batcher:
    """The batches of one model in one role.

    It also takes results from the open batches of other runs. In a command without `--batch` that is all
    it does, and it waits only for a batch that is being cancelled.
    """

    def __init__(
        self,
        account: BatchAccount,
        model: str,
        role: Role,
        target: Callable[[], Target],
        on_halt: Callable[[CallError], Awaitable[None]],
    ) -> None:
        self._account, self._model, self._target, self._on_halt = account, model, target, on_halt
        self._role: Role = role
        self.spool = Spool()
        self.parking = Parking(account.bus, self.spool, account.attempt, model, role)
        self.writer = BatchWriter(account, self.spool, model, role)
        self.has_stopped = False
        # Why no further request is taken.
        self.halt: CallError | None = None
        self._known: dict[str, BatchRecord] = {}
        self._followed: dict[str, _Followed] = {}
        self._downloaded: list[BatchRecord] = []
        self._reading = asyncio.Lock()
        self._size, self._most_open = MOST_REQUESTS, _MOST_OPEN
        self._next_submission = 0.0
        self._failures = 0

    def results_of(self, batch: str) -> Results:
        return Results(self._account.bus, self._account.apis, self.spool, self._known[batch])

    async def read_log(self) -> list[BatchRecord]:
        """Learn which requests are in open batches already, and return those that took waiting ones."""
        taking = []
        async with self._reading:
            await self._account.log.catch_up()
            for record in self._account.log:
                is_ours = (record.model, record.role) == (self._model, self._role)
                if (
                    not (is_ours and record.is_open_to(self._account.attempt.run))
                    or record.name in self._known
                ):
                    continue
                if self._is_own(record) or record.server == server_of(self._target()):
                    were_waiting = self.spool.add_batch(record.name, await self._account.log.parts_of(record))
                    self._known[record.name] = record
                    if were_waiting:
                        taking.append(record)
                    if were_waiting or self._is_own(record):
                        self.follow(record.name)
        return taking

    def follow(self, batch: str) -> None:
        self._followed.setdefault(batch, _Followed(self._known[batch]))

    async def serve(self, stopping: asyncio.Event) -> None:
        """Work until `stopping` is set. Stopping at any point is as safe as a crash."""
        async with asyncio.TaskGroup() as group:
            working = group.create_task(self._work())
            await stopping.wait()
            working.cancel()
        self.has_stopped = True
        await self._close_downloaded()

    async def _work(self) -> None:
        idle_seconds = min(max(self._account.poll_seconds, _LEAST_IDLE_SECONDS), _MOST_IDLE_SECONDS)
        with suppress(CallError):  # The model's first call says what is wrong with its settings.
            await self.read_log()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            for batch in [each for each in self._followed.values() if each.next_look <= time.monotonic()]:
                await self._look_at(batch)
            await self.parking.release()
            is_due = self._may_submit()
            if not (is_due or self._downloaded):
                continue
            if is_idle := await self.parking.has_been_idle(idle_seconds):
                await self._close_downloaded()
            if is_due and (is_idle or self.spool.has_waiting(self._size)):
                async with self._account.submitting:
                    await self._submit()

    def _may_submit(self) -> bool:
        return (
            len(self._followed) < self._most_open
            and not any(each.is_checking for each in self._followed.values())
            and self._next_submission <= time.monotonic()
            and self.spool.has_waiting()
        )

    async def _submit(self) -> None:
        # Another command may have sent the same requests meanwhile.
        await self.read_log()
        try:
            api = self._account.apis.of(self._model, self._target().api)
            with tempfile.TemporaryFile() as lines:
                name = secrets.token_hex(8)
                if (written := await self.writer.write(api, name, lines, self._size)).parts:
                    await self._send(api, name, lines, written)
            # Some requests may have got their replies elsewhere.
            self.parking.has_news = True
        except TooLittleLeftError as shortage:
            await self._wait_for_money(shortage)
        except InputError as error:
            await self.stop_taking(CallError("setup", str(error), halts=True))
        except CallError as error:
            await self.stop_taking(CallError(error.cause, str(error), halts=True))
        except OSError as error:
            message = f"Can't write a batch to the temporary folder ({error.strerror}). Free some space."
            await self.stop_taking(CallError("storage", message, halts=True))

    async def _wait_for_money(self, shortage: TooLittleLeftError) -> None:
        """Wait for the batches under way, which usually cost far less than was set aside for them."""
        if self._account.under_way():
            self._next_submission = time.monotonic() + min(self._account.poll_seconds, _MOST_IDLE_SECONDS)
            return
        cap = self._account.allowance.max_cost or 0
        message = (
            f"A batch must fit under the cap of ${cap:g} even if every reply is as long as it may be, and "
            f"only {shortage.fitting:,} of the next {shortage.waiting:,} requests to {self._model} would. "
            f"Lower --max-tokens, or raise --max-cost: ${ceil((cap + shortage.shortfall) * 100) / 100:,.2f} "
            "would send them all at once."
        )
        await self.stop_taking(CallError("cost_cap", message, halts=True))

    async def _send(self, api: BatchApi, name: str, lines: IO[bytes], written: Written) -> None:
        account, requests = self._account, sum(len(part.keys) for part in written.parts)
        try:
            lines.seek(0)
            upload = await answer_of(api, api.upload(name, lines))
        except AttemptError as error:
            await self._not_taken(api, error, requests)
            return
        planned = BatchPlanned(
            id=f"batch:{name}:planned",
            run=account.attempt.run,
            cause=account.attempt.started_id,
            at=now(),
            role=self._role,
            batch=name,
            model=self._model,
            api=api.target.api,
            server=server_of(api.target),
            parts=written.parts,
            most_cost=written.most_cost,
        )
        async with self._reading:
            record = self._known[name] = await account.log.plan(planned)
        # Of two commands that plan the same requests at once, the one that is first in the log sends them.
        if any(rival.sequence < record.sequence for rival in await self.read_log()):
            await self._note(record, "refused")
            return
        await account.sync()
        self.spool.add_batch(name, written.parts)
        self.follow(name)
        self._followed[name].is_checking = True
        try:
            lines.seek(0)
            record.provider_id = await answer_of(api, api.create(name, upload, lines))
        except AttemptError as error:
            # After any other failure the provider may have the batch, so it is looked for.
            if error.status and 400 <= error.status < 500 and classify(error) != "outage":
                await self._refused(record, error)
            return
        await self._note(record, "submitted")
        _log.info(
            "Sent %s to %s as batch %s. It may take a day. After Ctrl-C, the same command collects it.",
            "1 request" if requests == 1 else f"{requests:,} requests",
            self._model,
            record.provider_id,
        )

    async def _look_at(self, batch: _Followed) -> None:
        record, results = batch.record, self.results_of(batch.record.name)
        # A command without --batch is not expected to take long.
        poll = self._account.poll_seconds
        batch.next_look = time.monotonic() + (
            poll if self._account.allowance.batch else min(poll, _QUICK_SECONDS)
        )
        # Another command may have cancelled it, or planned it and not sent it.
        await self._account.log.catch_up()
        if record.state == "refused":
            self._unfollow(record)
            return
        try:
            if not (record.provider_id or await self._find(results.api, batch)):
                return
            assert record.provider_id
            progress = await progress_of(results.api, record.provider_id)
            if progress.state == "ended" and not progress.refusal:
                await results.download(progress.files)
        except UndecidedError:
            batch.is_checking = False
            await self._goes_on(batch)
            return
        except AttemptError as error:
            await self._unreadable(results.api, batch, error)
            return
        batch.is_checking, batch.failures = progress.state == "checking", 0
        if progress.refusal:
            await self._refused(record, progress.refusal)
        elif progress.state == "ended":
            await self._ended(record)
        else:
            await self._goes_on(batch)

    async def _find(self, api: BatchApi, batch: _Followed) -> bool:
        """Look for a batch that was planned, and say whether it is found. Raises `UndecidedError`."""
        record, bus = batch.record, self._account.bus
        if not self._is_own(record):
            _, last = await last_life_event(bus, record.run)
            # Its own command is still sending it, and will say in the log what came of that.
            if last and await is_hosted(bus, last.attempt.pool):
                return False
        if found := await find_batch(api, record):
            record.provider_id = found
            await self._note(record, "submitted")
            return True
        batch.misses += 1
        if batch.misses >= _MISSES:
            await self._refused(record, AttemptError("the batch was not created", billed=True))
        return False

    async def _goes_on(self, batch: _Followed) -> None:
        """Decide whether a command without `--batch` waits for a batch that has not ended."""
        record = batch.record
        if self._account.allowance.batch:
            return
        if not record.was_cancelled:
            await self._halt_for(record, CallError("setup", still_running(record), halts=True))
        elif not record.provider_id or time.monotonic() - batch.since > CANCELLING_SECONDS:
            self._unfollow(record)
        elif not batch.is_announced:
            batch.is_announced = True
            _log.info("%s is being cancelled. Waiting for the replies that it has.", record.title)

    async def _ended(self, record: BatchRecord) -> None:
        account = self._account
        if not self._is_own(record):
            self.spool.forget_failures(record.name)
        elif account.has_cap:
            billed = self.results_of(record.name).usage_since(account.began)
            account.costs[record.name] = sum([account.cost_of(self._model, usage) async for usage in billed])
        await self._note(record, "ended")
        del self._followed[record.name]
        self._downloaded.append(record)
        self.parking.has_news = True
        # The provider's queue has room again.
        self._most_open, self._failures = min(self._most_open + 1, _MOST_OPEN), 0
        self._size = min(self._size + self._size // 4 + 1, MOST_REQUESTS)

    async def _unreadable(self, api: BatchApi, batch: _Followed, error: AttemptError) -> None:
        """Wait out an outage. Only the user gives up a batch that may be paid for and may still be there."""
        record, cause = batch.record, classify(error)
        said, batch.failures = explain_failure(error, api.target), batch.failures + 1
        if cause in RETRYABLE and (self._account.allowance.batch or batch.failures < _FAILED_LOOKS):
            if batch.failures == 1:
                _log.warning("%s can't be read for now, so it is tried again. %s", record.title, said)
        elif record.was_cancelled or (cause == "not_found" and record.is_too_old):
            self._unfollow(record)
        else:
            message = (
                f"{record.title} can't be read. Try again with the key and project that made it, "
                f"or give it up with `cabbage cancel {record.run}`. {said}"
            )
            await self._halt_for(record, CallError(cause, message, halts=True))

    async def _refused(self, record: BatchRecord, error: AttemptError) -> None:
        await self._note(record, "refused")
        self._unfollow(record)
        if self._is_own(record) and self._account.allowance.batch:
            await self._not_taken(self.results_of(record.name).api, error, record.requests)

    async def _not_taken(self, api: BatchApi, error: AttemptError, requests: int) -> None:
        """Decide when to try again after a batch was turned away, and with how many requests."""
        cause = classify(error)
        is_too_large = cause == "rate_limit" or error.status == 413
        self._next_submission = time.monotonic() + self._account.poll_seconds
        if cause == "rate_limit" and self._followed:
            self._most_open = len(self._followed)
        elif is_too_large and requests > 1:
            self._size = requests // 2
            _log.info(
                "%s has no room for a batch of %s, so it gets smaller ones.", self._model, f"{requests:,}"
            )
        elif cause in RETRYABLE and self._failures + 1 < _FAILED_SUBMISSIONS:
            self._failures += 1
        else:
            said = explain_failure(error, api.target)
            message = f"Its batch was not taken. {said} Without --batch, it is asked directly."
            await self.stop_taking(CallError(cause, message, halts=True))

    def _unfollow(self, record: BatchRecord) -> None:
        """Have the work that waits for a batch go on without it."""
        del self._followed[record.name]
        self._account.given_up.add(record.name)
        self.spool.forget_failures(record.name)
        self.parking.has_news = True

    async def _halt_for(self, record: BatchRecord, error: CallError) -> None:
        # In this order, so that none of its requests is sent again.
        await self.stop_taking(error)
        self._unfollow(record)

    async def stop_taking(self, error: CallError) -> None:
        """Take no further request. The batches that are under way are still collected."""
        self.halt = error
        self.spool.drop_all_waiting()
        self.parking.has_news = True
        await self._on_halt(error)

    async def _close_downloaded(self) -> None:
        """Close the batches whose replies are all in the log. A later command reads the others again."""
        for record in list(self._downloaded):
            results = self.results_of(record.name)
            if self._is_own(record) and await results.discard_surplus(keeps_unasked=True):
                await self._note(record, "collected")
            self._downloaded.remove(record)

    async def _note(self, record: BatchRecord, state: BatchState) -> None:
        if self._is_own(record) and record.state != state:
            await self._account.log.change(record, state)

    def _is_own(self, record: BatchRecord) -> bool:
        return record.run == self._account.attempt.run
