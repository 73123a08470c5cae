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
from typing import IO

from nats.aio.msg import Msg

from cabbage_contracts.errors import InputError, ServiceError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.batches import BatchPlanned, BatchState
from cabbage_contracts.messages.codec import UnreadableError, decode
from cabbage_contracts.messages.work import RunProgress
from cabbage_contracts.values.calls import Role
from cabbage_infra.bus.client import now
from cabbage_infra.bus.runs import last_life_event
from cabbage_infra.bus.topology import is_hosted
from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.batches.account import BatchAccount
from cabbage_infra.llm.batches.apis import answer_of, cancel_batch, find_batch, progress_of
from cabbage_infra.llm.batches.interface import CANCELLING_SECONDS, BatchApi, UndecidedError, server_of
from cabbage_infra.llm.batches.pacing import SubmissionPace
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
_FAILED_LOOKS = 4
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

    @property
    def is_overdue(self) -> bool:
        """Whether it was cancelled, and has been waited for as long as that can take."""
        return self.record.was_cancelled and time.monotonic() - self.since > CANCELLING_SECONDS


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
        self._pace = SubmissionPace()
        self._rivals_named: set[str] = set()
        # Whether the run has all its scores, as one that stops early has before its last batches end.
        self._needs_nothing = False

    @property
    def _is_patient(self) -> bool:
        """Whether the command waits for as long as a batch takes."""
        return bool(self._account.allowance.batch) and not self._needs_nothing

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
        subject = subjects.progress(self._account.attempt.run)
        await self._account.bus.connection.subscribe(subject, cb=self._note_progress)
        async with asyncio.TaskGroup() as group:
            working = group.create_task(self._work())
            await stopping.wait()
            working.cancel()
        self.has_stopped = True
        await self._close_downloaded()
        for record in (each.record for each in self._followed.values()):
            if self._is_own(record) and not self._needs_nothing:
                _log.info("%s is not in the spend until the same command collects it.", record.title)

    async def _note_progress(self, message: Msg) -> None:
        with suppress(UnreadableError):
            lanes = decode(message.subject, message.data, RunProgress).lanes
            if not (self._needs_nothing or self.has_stopped) and all(
                lane.done == lane.total for lane in lanes
            ):
                self._needs_nothing = True
                self._take_no_more(CallError("setup", "The run needs no further reply.", halts=True))
                for batch in self._followed.values():
                    batch.next_look = 0

    async def _work(self) -> None:
        idle_seconds = min(max(self._account.poll_seconds, _LEAST_IDLE_SECONDS), _MOST_IDLE_SECONDS)
        with suppress(CallError):  # The model's first call says what is wrong with its settings.
            await self.read_log()
        await self.writer.recall_cut_offs()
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
            if is_due and (is_idle or self.spool.has_waiting(self._pace.size)):
                async with self._account.submitting:
                    await self._submit()

    def _may_submit(self) -> bool:
        return (
            self._pace.allows(len(self._followed))
            and not any(each.is_checking for each in self._followed.values())
            and self.spool.has_waiting()
        )

    async def _submit(self) -> None:
        if await self._gives_way():
            return
        # Another command may have sent the same requests meanwhile.
        await self.read_log()
        try:
            api = self._account.apis.of(self._model, self._target().api)
            with tempfile.TemporaryFile() as lines:
                name = secrets.token_hex(8)
                if (written := await self.writer.write(api, name, lines, self._pace.size)).parts:
                    await self._send(api, name, lines, written)
            # Some requests may have got their replies elsewhere.
            self.parking.has_news = True
        except TooLittleLeftError as shortage:
            # The batches under way usually cost far less than was set aside for them.
            if self._account.under_way():
                self._pace.pause(min(self._account.poll_seconds, _MOST_IDLE_SECONDS))
            else:
                await self.stop_taking(CallError("cost_cap", str(shortage), halts=True))
        except InputError as error:
            await self.stop_taking(CallError("setup", str(error), halts=True))
        except CallError as error:
            await self.stop_taking(CallError(error.cause, str(error), halts=True))
        except OSError as error:
            message = f"Can't write a batch to the temporary folder ({error.strerror}). Free some space."
            await self.stop_taking(CallError("storage", message, halts=True))

    async def _gives_way(self) -> bool:
        """Say whether to wait for a direct run, which sees no batch that is sent after it began."""
        if not (rival := await self._account.overlap.direct_rival(self._model)):
            return False
        self._pace.pause(min(self._account.poll_seconds, _QUICK_SECONDS))
        if rival not in self._rivals_named:
            self._rivals_named.add(rival)
            _log.info(
                "Run %s is asking %s some of these questions, so the batch waits until that run stops.",
                rival,
                self._model,
            )
        return True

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
        if (
            any(rival.sequence < record.sequence for rival in await self.read_log())
            or await self._gives_way()
        ):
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
        poll = self._account.poll_seconds
        batch.next_look = time.monotonic() + (poll if self._is_patient else min(poll, _QUICK_SECONDS))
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
        except InputError as error:
            await self._halt_for(record, CallError("setup", str(error), halts=True))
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
        if found := await find_batch(api, record, self._account.log):
            record.provider_id = found
            await self._note(record, "submitted")
            return True
        if not self._is_own(record):
            _, last = await last_life_event(bus, record.run)
            # Its own command may still be sending it, and will say in the log what came of that.
            if last and await is_hosted(bus, last.attempt.pool) and not self._needs_nothing:
                return False
        batch.misses += 1
        if batch.misses >= _MISSES:
            await self._refused(record, AttemptError("the batch was not created", billed=True))
        return False

    async def _goes_on(self, batch: _Followed) -> None:
        """Decide whether to wait on for a batch that has not ended."""
        record = batch.record
        if self._is_patient:
            return
        if self._needs_nothing and not record.was_cancelled:
            await self._cancel(batch)
        elif not record.was_cancelled:
            await self._halt_for(record, CallError("setup", still_running(record), halts=True))
        elif not record.provider_id or batch.is_overdue:
            self._unfollow(record)
        elif not batch.is_announced:
            batch.is_announced = True
            _log.info("%s is being cancelled. Waiting for the replies that it has.", record.title)

    async def _cancel(self, batch: _Followed) -> None:
        """Cancel a batch that is no longer needed. What it has finished is still collected, for reuse."""
        if self._is_own(record := batch.record):
            with suppress(InputError, ServiceError):  # Settling tries again.
                await cancel_batch(self._account.apis, record)
                await self._note(record, "cancelled")
                batch.since = time.monotonic()
                return
        self._unfollow(record)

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
        self._pace.grow()

    async def _unreadable(self, api: BatchApi, batch: _Followed, error: AttemptError) -> None:
        """Wait out an outage. Only the user gives up a batch that may be paid for and may still be there."""
        record, cause = batch.record, classify(error)
        said, batch.failures = explain_failure(error, api.target), batch.failures + 1
        giving_up = f"give it up with `cabbage cancel {record.run}`"
        waits = batch.failures < _FAILED_LOOKS or (self._is_patient and not batch.is_overdue)
        if cause in RETRYABLE and waits:
            if batch.failures == 1:
                _log.warning("%s can't be read for now, so it is tried again. %s", record.title, said)
        elif record.was_cancelled or self._needs_nothing or (cause == "not_found" and record.is_too_old):
            self._unfollow(record)
        elif cause == "not_found":
            message = (
                f"{record.title} is not known to the provider. "
                f"Try again with the key, project and address that made it, or {giving_up}."
            )
            await self._halt_for(record, CallError("setup", message, halts=True))
        else:
            message = f"{record.title} can't be read. {said} If that can't be mended, {giving_up}."
            await self._halt_for(record, CallError(cause, message, halts=True))

    async def _refused(self, record: BatchRecord, error: AttemptError) -> None:
        await self._note(record, "refused")
        self._unfollow(record)
        if self._is_own(record) and self._is_patient:
            await self._not_taken(self.results_of(record.name).api, error, record.requests)

    async def _not_taken(self, api: BatchApi, error: AttemptError, requests: int) -> None:
        """Decide when to try again after a batch was turned away, and with how many requests."""
        size = self._pace.size
        self._pace.pause(self._account.poll_seconds)
        if not self._pace.back_off(error, requests, len(self._followed)):
            said = explain_failure(error, api.target)
            message = f"Its batch was not taken. {said} Without --batch, it is asked directly."
            await self.stop_taking(CallError(classify(error), message, halts=True))
        elif self._pace.size < size:
            _log.info(
                "%s has no room for a batch of %s, so it gets smaller ones.", self._model, f"{requests:,}"
            )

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
        self._take_no_more(error)
        await self._on_halt(error)

    def _take_no_more(self, why: CallError) -> None:
        self.halt = why
        self.spool.drop_all_waiting()
        self.parking.has_news = True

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
