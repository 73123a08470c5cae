"""Submits one model's waiting requests as batches, follows those, and fetches their results.

A batch is in the log, with the keys of its requests, before the provider hears of it. So whatever stops the
command, the next one looks for that batch instead of sending its requests again.
"""

import asyncio
import json
import logging
import secrets
import tempfile
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import IO, NamedTuple

import msgspec

from cabbage_contracts.errors import InputError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.batches import MOST_REQUESTS, BatchPart, BatchPlanned, BatchState
from cabbage_contracts.messages.events import AnswerGiven, CallRecorded, JudgeReplied
from cabbage_contracts.values.calls import BATCH, Role, Usage
from cabbage_infra.bus.client import now
from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.batches.account import BatchAccount
from cabbage_infra.llm.batches.apis import answer_of, find_batch, progress_of
from cabbage_infra.llm.batches.interface import BatchApi, UndecidedError, server_of
from cabbage_infra.llm.batches.parking import Parking
from cabbage_infra.llm.batches.records import BatchRecord
from cabbage_infra.llm.batches.spool import Spool
from cabbage_infra.llm.calls.answering import load_images
from cabbage_infra.llm.calls.recorded import recorded_call
from cabbage_infra.llm.interface import AttemptError
from cabbage_infra.llm.providers.errors import RETRYABLE, classify, explain_failure
from cabbage_infra.llm.providers.responses import most_input_tokens
from cabbage_infra.llm.providers.targets import Target

_TICK_SECONDS = 0.1
_LEAST_IDLE_SECONDS, _MOST_IDLE_SECONDS = 0.3, 2
# A provider may list a new batch late, so it must be missing this often before it is taken as never created.
_MISSES = 4
_FAILED_SUBMISSIONS = 4
# Gemini allows 100 for a whole project.
_MOST_OPEN = 40
_RESULTS_ARE_KEPT = timedelta(days=29)
_RESULTS: dict[Role, tuple[subjects.Stream, Callable[[str], str], type[CallRecorded]]] = {
    "answer": (subjects.ANSWERS, subjects.answer, AnswerGiven),
    "judge": (subjects.VERDICTS, subjects.verdict, JudgeReplied),
}
_log = logging.getLogger("cabbage")


@dataclass
class _Followed:
    """A batch whose results some work waits for."""

    record: BatchRecord
    is_checking: bool = False
    next_look: float = 0
    misses: int = 0
    is_failing: bool = False


class _Written(NamedTuple):
    parts: tuple[BatchPart, ...]
    most_cost: float


class Batcher:
    """The batches of one model in one role.

    It also takes results from the open batches of other runs, but records nothing about those.
    `on_duplicate` is told of a batch, and of a direct call for which that batch has a reply too.
    """

    def __init__(
        self,
        account: BatchAccount,
        model: str,
        role: Role,
        target: Callable[[], Target],
        on_halt: Callable[[CallError], Awaitable[None]],
        on_duplicate: Callable[[str, CallRecorded], Awaitable[None]],
    ) -> None:
        self._account, self._model, self._target, self._on_halt = account, model, target, on_halt
        self._on_duplicate = on_duplicate
        self._role: Role = role
        self.spool = Spool()
        self.parking = Parking(account.bus, self.spool, account.attempt, model, role)
        # Why no further request is taken.
        self.halt: CallError | None = None
        self._known: dict[str, BatchRecord] = {}
        self._followed: dict[str, _Followed] = {}
        self._downloaded: list[BatchRecord] = []
        self._reading = asyncio.Lock()
        self._size, self._most_open = MOST_REQUESTS, _MOST_OPEN
        self._next_submission = 0.0
        self._failures = 0

    def api_of(self, batch: str) -> BatchApi:
        return self._account.apis.of(self._model, self._known[batch].api)

    async def read_log(self) -> None:
        """Learn which requests are in open batches already."""
        async with self._reading:
            await self._account.log.catch_up()
            for record in self._account.log:
                is_ours = (record.model, record.role) == (self._model, self._role)
                if not is_ours or record.is_closed or record.name in self._known:
                    continue
                if self._is_own(record) or record.server == server_of(self._target()):
                    were_waiting = self.spool.add_batch(record.name, await self._account.log.parts_of(record))
                    self._known[record.name] = record
                    if were_waiting or self._is_own(record):
                        self.follow(record.name)

    def follow(self, batch: str) -> None:
        self._followed.setdefault(batch, _Followed(self._known[batch]))
        self._account.under_way.add(batch)

    async def serve(self, stopping: asyncio.Event) -> None:
        """Work until `stopping` is set. Stopping at any point is as safe as a crash."""
        async with asyncio.TaskGroup() as group:
            working = group.create_task(self._work())
            await stopping.wait()
            working.cancel()
        await self._close_downloaded()

    async def _work(self) -> None:
        idle_seconds = min(max(self._account.poll_seconds, _LEAST_IDLE_SECONDS), _MOST_IDLE_SECONDS)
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
                if (written := await self._write(api, name, lines)).parts:
                    await self._send(api, name, lines, written)
                elif self.spool.has_waiting():
                    await self._wait_for_money()
        except InputError as error:
            await self._halt(CallError("setup", str(error), halts=True))
        except CallError as error:
            await self._halt(CallError(error.cause, str(error), halts=True))
        except OSError as error:
            message = f"Can't write a batch to the temporary folder ({error.strerror}). Free some space."
            await self._halt(CallError("storage", message, halts=True))

    async def _write(self, api: BatchApi, name: str, lines: IO[bytes]) -> _Written:
        """Write as many waiting requests as fit into a batch, and under the cap."""
        account, count, cost = self._account, 0, 0.0
        left = await account.dollars_left()
        parts: dict[str, list[str]] = defaultdict(list)
        for request, parameters in self.spool.waiting():
            most = Usage(input_tokens=most_input_tokens(request), output_tokens=request.model.max_tokens)
            dollars = account.cost_of(self._model, most)
            if count == min(self._size, api.most_requests) or (dollars and cost + dollars > left):
                break
            images = await load_images(account.blobs, {i for m in request.prompt.messages for i in m.images})
            line = msgspec.json.encode(api.line(name, replace(request, images=images), parameters))
            if count and lines.tell() + len(line) >= api.most_bytes:
                break
            lines.write(line + b"\n")
            parts[json.dumps(parameters.record(request))].append(request.key)
            count, cost = count + 1, cost + dollars
            await asyncio.sleep(0)
        each = (BatchPart(sent=json.loads(sent), keys=tuple(keys)) for sent, keys in parts.items())
        return _Written(tuple(each), cost)

    async def _wait_for_money(self) -> None:
        """Wait for the batches under way, which usually cost far less than was set aside for them."""
        if self._account.under_way:
            self._next_submission = time.monotonic() + min(self._account.poll_seconds, _MOST_IDLE_SECONDS)
            return
        message = (
            f"A further batch could pass the cap of ${self._account.allowance.max_cost:g}. "
            "Raise --max-cost to go on."
        )
        await self._halt(CallError("cost_cap", message, halts=True))

    async def _send(self, api: BatchApi, name: str, lines: IO[bytes], written: _Written) -> None:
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
            most_cost=None if account.allowance.max_cost is None else written.most_cost,
        )
        record = self._known[name] = await account.log.plan(planned)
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
        record = batch.record
        batch.next_look = time.monotonic() + self._account.poll_seconds
        api = self.api_of(record.name)
        try:
            if not (record.provider_id or await self._find(api, batch)):
                return
            assert record.provider_id
            progress = await progress_of(api, record.provider_id)
            batch.is_checking = progress.state == "checking"
            for file in progress.files:
                await answer_of(api, self._download(api, record, file))
        except AttemptError as error:
            await self._unreadable(api, batch, error)
            return
        batch.is_failing = False
        if progress.refusal:
            await self._refused(record, progress.refusal)
        elif progress.state == "ended":
            await self._ended(record)

    async def _find(self, api: BatchApi, batch: _Followed) -> bool:
        """Look for a batch that was planned, and say whether it is found."""
        record = batch.record
        try:
            record.provider_id = await find_batch(api, record)
        except UndecidedError:
            batch.is_checking = False
            return False
        if record.provider_id:
            await self._note(record, "submitted")
            return True
        batch.misses += 1
        if batch.misses >= _MISSES:
            await self._refused(record, AttemptError("the batch was not created", billed=True))
        return False

    async def _download(self, api: BatchApi, record: BatchRecord, file: str) -> None:
        with tempfile.TemporaryFile() as lines:
            await api.download(file, lines)
            lines.seek(0)
            self.spool.add_results(record.name, (api.result(line) for line in lines if line.strip()))

    async def _ended(self, record: BatchRecord) -> None:
        self.spool.end_batch(record.name)
        if not self._is_own(record):
            self.spool.forget_failures(record.name)
        await self._note(record, "ended")
        del self._followed[record.name]
        self._downloaded.append(record)
        self.parking.has_news = True
        # The provider's queue has room again.
        self._most_open, self._failures = min(self._most_open + 1, _MOST_OPEN), 0
        self._size = min(self._size + self._size // 4 + 1, MOST_REQUESTS)

    async def _unreadable(self, api: BatchApi, batch: _Followed, error: AttemptError) -> None:
        """Wait out an outage. A batch that may be paid for is never given up while it may still be there."""
        record, cause = batch.record, classify(error)
        said = explain_failure(error, api.target)
        if cause in RETRYABLE:
            if not batch.is_failing:
                _log.warning(
                    "A batch of %s can't be read for now, so it is tried again. %s", self._model, said
                )
            batch.is_failing = True
            return
        is_too_old = now() - record.planned_at > _RESULTS_ARE_KEPT
        if not self._is_own(record) or (cause == "not_found" and (record.was_cancelled or is_too_old)):
            await self._ended(record)
            return
        self._unfollow(record)
        message = (
            f"Batch {record.provider_id or record.name} can't be read. Use the key and project that made it, "
            f"or give it up with `cabbage cancel {record.run}`. {said}"
        )
        await self._halt(CallError(cause, message, halts=True))

    async def _refused(self, record: BatchRecord, error: AttemptError) -> None:
        await self._note(record, "refused")
        self._unfollow(record)
        if self._is_own(record):
            await self._not_taken(self.api_of(record.name), error, record.requests)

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
            await self._halt(CallError(cause, message, halts=True))

    def _unfollow(self, record: BatchRecord) -> None:
        """Have the work that waits for a batch go on without it."""
        del self._followed[record.name]
        self._account.under_way.discard(record.name)
        self.spool.forget_failures(record.name)
        self.parking.has_news = True

    async def _halt(self, error: CallError) -> None:
        """Take no further request. The batches that are under way are still collected."""
        self.halt = error
        self.spool.drop_waiting()
        self.parking.has_news = True
        await self._on_halt(error)

    async def _close_downloaded(self) -> None:
        """Close the batches whose replies are all in the log. A later command reads the others again."""
        for record in list(self._downloaded):
            if self._is_own(record) and await self._account_for_unused(record):
                await self._note(record, "collected")
            self._downloaded.remove(record)
            self._account.under_way.discard(record.name)
            self._account.settled.add(record.name)

    async def _account_for_unused(self, record: BatchRecord) -> bool:
        """Count the replies that a direct call got ahead of, and say whether the log has all the others."""
        (stream, subject, kind), has_all = _RESULTS[self._role], True
        for key in self.spool.unused_replies(record.name):
            recorded = None
            with suppress(CallError):
                recorded = await recorded_call(self._account.bus, stream, subject(key), kind)
            if not recorded:
                has_all = False
            elif BATCH not in recorded.reply.sent:
                await self._on_duplicate(record.name, recorded)
        return has_all

    async def _note(self, record: BatchRecord, state: BatchState) -> None:
        if self._is_own(record) and record.state != state:
            await self._account.log.change(record, state)

    def _is_own(self, record: BatchRecord) -> bool:
        return record.run == self._account.attempt.run
