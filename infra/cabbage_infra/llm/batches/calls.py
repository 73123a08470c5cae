"""Calls that go into batches, or whose replies may be in one.

The runner and the judge handle their work as always. Where it needs a reply that has not come, it ends with
`DeferredError` and is parked. Once the reply is there, it is handled again from its start.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.events import CallRecorded
from cabbage_contracts.messages.subjects import Stream
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.budget import Allowance, Rate
from cabbage_contracts.values.calls import BATCH, Discard, Role
from cabbage_contracts.values.runs import Attempt
from cabbage_infra import telemetry
from cabbage_infra.bus.queues import Lane, W
from cabbage_infra.call_errors import CallError, StoppingError
from cabbage_infra.llm.batches.account import BatchAccount
from cabbage_infra.llm.batches.batcher import Batcher
from cabbage_infra.llm.batches.interface import request_id
from cabbage_infra.llm.batches.results import Results, request_of, room_of, with_room
from cabbage_infra.llm.batches.spool import Waiting
from cabbage_infra.llm.calls.claims import AlreadyRecordedError, Caller
from cabbage_infra.llm.calls.recorded import R, RecordedCalls, SharedTokenCaps, shortened
from cabbage_infra.llm.calls.served import ServedCheck
from cabbage_infra.llm.endpoint import Endpoint
from cabbage_infra.llm.interface import AttemptError, Completion, ModelRequest
from cabbage_infra.llm.providers.errors import RETRYABLE, classify, explain_failure
from cabbage_infra.llm.token_caps import room_after, stopped_short

# Each may take a day, so there are fewer than for a direct call.
RETRIES = 2
_LOOK_SECONDS = 0.1


class DeferredError(Exception):
    """The call's reply will come in a batch."""

    def __init__(self, request: str) -> None:
        self.request = request


class BatchedCalls(RecordedCalls):
    """The calls to one model in one role, for one attempt.

    The first request of each kind is sent directly. That finds a bad key or parameter in seconds, and not
    after a day. Without `--batch`, so is every request that no batch holds.
    """

    def __init__(
        self, caller: Caller, endpoint: Endpoint, role: Role, rate: Rate, model: str, account: BatchAccount
    ) -> None:
        super().__init__(caller, endpoint, role, rate)
        self._account, self._submits = account, bool(account.allowance.batch)
        self._learnt = endpoint.learnt
        self._served_names, self._token_caps = ServedCheck(account.bus), SharedTokenCaps(account.bus)
        self.batcher = Batcher(
            account,
            model,
            role,
            lambda: endpoint.learnt().target,
            lambda error: self.halt(account.attempt, model, error),
        )
        self._spool = self.batcher.spool
        self._has_read_log = False
        self._first_read = asyncio.Lock()
        self._proven: set[str] = set()
        self._proving = asyncio.Lock()
        # For each call in hand, the batches whose results it has gone through.
        self._taken: dict[str, list[str]] = {}

    async def get_or_call(
        self, stream: Stream, subject: str, kind: type[R], pay: Callable[[], Awaitable[R]]
    ) -> R:
        key = subject.rpartition(".")[2]
        taken: list[str] = []

        async def pay_from_the_first_result() -> R:
            self._taken[key] = taken
            # A direct call looks when it claims its key, and a batched one makes no claim.
            if stream is subjects.ANSWERS and await self._account.bus.has(stream, subject):
                raise AlreadyRecordedError
            call = await pay()
            # The run that closed a batch may be sealed.
            if (results := self._source_of(call)) and not results.record.is_closed:
                return call.model_copy(update={"run": results.record.run})
            return call

        try:
            recorded = await super().get_or_call(stream, subject, kind, pay_from_the_first_result)
        except (DeferredError, CallError):
            self._mark_used(key, taken)
            raise
        finally:
            if self._taken.get(key) is taken:
                del self._taken[key]
        self._mark_used(key, taken)
        return recorded

    async def complete(
        self, attempt: Attempt, request: ModelRequest, allowance: Allowance | None = None
    ) -> Completion:
        # If each call read for itself, later questions would overtake the first, which a decision needs.
        async with self._first_read:
            if not self._has_read_log:
                await self.batcher.read_log()
                self._has_read_log = True
        name, taken, failures = request_id(request.key), self._taken[request.key], 0
        while outcome := self._spool.outcome(name, len(taken)):
            taken.append(outcome.batch)
            results = self.batcher.results_of(outcome.batch)
            try:
                completion = results.read(outcome, request)
            except AttemptError as error:
                if error.reply:
                    await results.discard(request, error.reply, "failed")
                cause, failures = classify(error), failures + 1
                is_last = not (self._spool.outcome(name, len(taken)) or self._spool.is_pending(name))
                if is_last and self._submits and (cause not in RETRYABLE or failures > RETRIES):
                    telemetry.failed(results.record.role, request.model.name, cause, retrying=False)
                    raise CallError(cause, explain_failure(error, results.api.target)) from None
                continue
            self.batcher.writer.note_reply((reply := completion.reply).usage)
            if not request.model.was_denied_room(reply):
                return await self._checked(results, completion, request)
            roomier = with_room(request, room_after(cap := room_of(outcome.part)))
            if (room := self._learnt().room).tokens(roomier.model, None) <= cap:
                is_own = bool(room.limit and room.limit.is_the_models) or stopped_short(reply, cap)
                reply = reply.model_copy(update={"at_own_limit": is_own})
                return await self._checked(results, replace(completion, reply=reply), request)
            await results.discard(request, reply, "cut_off")
            await self._token_caps.note_cut_off(request.model, reply)
            self.batcher.writer.note_cut_off(request.key)
            request = roomier
        return await self._ask(attempt, request, allowance)

    async def discard(self, call: CallRecorded, reason: Discard) -> None:
        if not (results := self._source_of(call)):
            await super().discard(call, reason)
        elif reason == "duplicate":
            # The winner may be this very reply, read by another run. That is seen when the batch is closed.
            self._taken[call.key].pop()
        else:
            await results.discard(request_of(call), call.reply, reason, call.cause)

    async def _ask(self, attempt: Attempt, request: ModelRequest, allowance: Allowance | None) -> Completion:
        """Make the call directly, or raise `DeferredError` if a batch has it or is to have it."""
        self._defer_if_sent(request)
        if not self._submits:
            # Until then, the cap can't know what is left.
            while self._account.has_cap and self._account.under_way():
                if self.batcher.has_stopped:
                    raise StoppingError
                await asyncio.sleep(_LOOK_SECONDS)
            return await self._call(attempt, request, allowance)
        schema = request.prompt.reply_schema
        kind = digest(
            request.model, request.model.max_tokens, request.want_logprobs, schema and schema.get("type")
        )
        async with self._proving:
            if kind not in self._proven:
                return await self._prove(kind, attempt, request, allowance)
        _, support, room = self._learnt()
        request = with_room(request, room.tokens(await self._token_caps.starting_with(request.model), None))
        self._defer_if_sent(request)
        self._spool.add(Waiting(request, support.parameters(request)), self.batcher.writer.most_cost(request))
        raise DeferredError(request_id(request.key))

    async def _prove(
        self, kind: str, attempt: Attempt, request: ModelRequest, allowance: Allowance | None
    ) -> Completion:
        """Make the first call of a kind, unless another command has just sent or made it."""
        await self.batcher.read_log()
        self._defer_if_sent(request)
        try:
            completion = await self._call(attempt, request, allowance)
        except AlreadyRecordedError:
            # The other command goes on to put the next requests into a batch.
            self._proven.add(kind)
            raise
        self._proven.add(kind)
        self.batcher.writer.note_reply(completion.reply.usage)
        return completion

    async def _call(self, attempt: Attempt, request: ModelRequest, allowance: Allowance | None) -> Completion:
        try:
            return await super().complete(attempt, request, self._account.with_batches_spent(allowance))
        except CallError as error:
            if error.halts:
                self.batcher.halt = self.batcher.halt or error
            raise

    def _defer_if_sent(self, request: ModelRequest) -> None:
        """Raise `DeferredError` if a batch is still to give the reply, and `CallError` after a halt."""
        for batch in self._spool.pending_in(name := request_id(request.key)):
            self.batcher.follow(batch)
        if self._spool.is_pending(name):
            raise DeferredError(name)
        if halt := self.batcher.halt:
            raise CallError(halt.cause, str(halt), halts=True)

    async def _checked(self, results: Results, completion: Completion, request: ModelRequest) -> Completion:
        """Return the completion as the log can keep it, or discard it and raise `CallError`."""
        reply = completion.reply
        if error := await self._served_names.mismatch(request.model, reply):
            await results.discard(request, reply, "failed")
            await self._served_names.give_way(error)
            await self.batcher.stop_taking(error)
            raise error
        if not (kept := shortened(reply)):
            await results.discard(request, reply, "failed")
            raise CallError("bad_reply", "The reply is too long to be recorded. Lower --max-tokens.")
        telemetry.replied(results.record.role, request.model.name, reply)
        return completion if kept is reply else Completion(kept)

    def _source_of(self, call: CallRecorded) -> Results | None:
        """Return the batch that gave the reply of a call in hand."""
        batch = call.reply.sent.get(BATCH)
        return self.batcher.results_of(str(batch)) if batch in self._taken[call.key] else None

    def _mark_used(self, key: str, batches: list[str]) -> None:
        for batch in batches:
            self._spool.mark_used(request_id(key), batch)


def parking(lane: Lane[W], calls: RecordedCalls) -> Lane[W]:
    """Return a lane that parks the work whose call is deferred. For direct calls, it is the same lane."""
    if not isinstance(calls, BatchedCalls):
        return lane

    async def handle(work: W) -> None:
        try:
            await lane.handle(work)
        except DeferredError as deferred:
            await calls.batcher.parking.park(deferred.request, work)

    return replace(lane, handle=handle)
