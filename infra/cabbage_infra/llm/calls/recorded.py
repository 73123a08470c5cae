"""Calls a model so that a recorded reply is never paid for again, and no paid call goes unrecorded."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TypeVar
from weakref import WeakValueDictionary

from cabbage_contracts.errors import ServiceError
from cabbage_contracts.messages.codec import UnreadableError, decode
from cabbage_contracts.messages.events import (
    CallRecorded,
    CapabilityLearnt,
    Event,
    ModelHalted,
    ReplyDiscarded,
    WorkFailed,
)
from cabbage_contracts.messages.subjects import ANSWERS, Stream
from cabbage_contracts.messages.work import (
    AskModel,
    CallClaimed,
    CallRetrying,
    JudgeAnswer,
    RoomNeeded,
    ScoreAnswer,
)
from cabbage_contracts.rules.replies.markup import without_thinking
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.budget import Allowance, Rate
from cabbage_contracts.values.calls import Discard, FailureCause, ModelSpec, Reply, Role
from cabbage_contracts.values.runs import SHARED_POOL, Attempt
from cabbage_infra import telemetry
from cabbage_infra.bus.client import Bus, now
from cabbage_infra.call_errors import CallError, SteppingAsideError
from cabbage_infra.llm.calls.claims import AlreadyRecordedError, Caller, Claim
from cabbage_infra.llm.calls.limits import (
    AttemptCancelledError,
    CapReachedError,
    Meter,
    Meters,
    change_counter,
    read_counter,
)
from cabbage_infra.llm.calls.served import ServedCheck
from cabbage_infra.llm.endpoint import Endpoint
from cabbage_infra.llm.interface import CallWatcher, Completion, ModelRequest
from cabbage_infra.llm.providers.responses import most_input_tokens
from cabbage_infra.llm.token_caps import room_after

R = TypeVar("R", bound=CallRecorded)
E = TypeVar("E", bound=Event)


# A judge's prompt holds a question and a reply, and its own reply joins them in one 1 MB event.
_MAX_REPLY_BYTES = 200_000
_WIDEST_ESCAPE = 6
_SAFE_LENGTH = _MAX_REPLY_BYTES // _WIDEST_ESCAPE
_KEPT_AT_EACH_END = _SAFE_LENGTH // 2 - 100

# A high cap uses up rate limits and memory, so one runaway reply must not raise it for good.
_KEPT = timedelta(days=1)

_log = logging.getLogger("cabbage")


class RecordedCalls:
    """The calls to one model in one role, for every run that this worker serves.

    `is_covered` says whether another worker can take over, when this one can't call the model.
    """

    def __init__(
        self,
        caller: Caller,
        endpoint: Endpoint,
        role: Role,
        rate: Rate | None = None,
        is_covered: Callable[[str], Awaitable[bool]] | None = None,
    ) -> None:
        self._meters = Meters(caller.bus, rate or Rate())
        self._is_covered = is_covered
        self._caller, self._bus = caller, caller.bus
        self._claims: dict[str, Claim] = {}
        self._endpoint = endpoint
        self._rooms = SharedTokenCaps(caller.bus)
        self._served = ServedCheck(caller.bus)
        self._role: Role = role
        self._halted: dict[Attempt, CallError] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._announcing: set[asyncio.Task[None]] = set()

    async def get_or_call(
        self, stream: Stream, subject: str, kind: type[R], pay: Callable[[], Awaitable[R]]
    ) -> R:
        """Return the result on a subject, paying for it only if no process has done so or is doing so."""
        async with self._locks.setdefault(subject, asyncio.Lock()):
            # Ingest has looked for an answer already, and the claim looks again before anything is sent.
            if stream is not ANSWERS and (recorded := await recorded_call(self._bus, stream, subject, kind)):
                return recorded
            key = subject.rpartition(".")[2]
            claim = self._claims[key] = Claim(self._caller, subject)
            try:
                ours = await pay()
                # A write that was retried can lose to itself.
                if (winner := await record_first(self._bus, stream, ours)) != ours:
                    await self.discard(ours, "duplicate")
                return winner
            except BaseException as error:
                await claim.abandon()
                if isinstance(error, AlreadyRecordedError | CallError) and (
                    recorded := await recorded_call(self._bus, stream, subject, kind)
                ):
                    return recorded
                raise
            finally:
                claim.close()
                del self._claims[key]

    async def complete(
        self, attempt: Attempt, request: ModelRequest, allowance: Allowance | None = None
    ) -> Completion:
        """Call the model. Only the `pay` of `get_or_call` may do so, under the same key."""
        if halt := self._halted.get(attempt):
            raise CallError(halt.cause, str(halt), halts=True)
        model = request.model.name
        if (roomier := await self._rooms.starting_with(request.model)) is not request.model:
            request = replace(request, model=roomier)

        def on_retry(cause: FailureCause) -> None:
            telemetry.failed(self._role, model, cause, retrying=True)
            self._soon(
                self._bus.announce(CallRetrying(run=attempt.run, model=model, failure=cause, role=self._role))
            )

        meter = self._meters.for_call(attempt, allowance, request)
        claim = self._claims[request.key]
        billing = _Billing(self._caller, claim, meter, self._rooms, attempt, self._role, request)
        watcher = CallWatcher(
            meter=billing,
            on_retry=on_retry,
            on_learnt=lambda name, sentence: self._soon(self._record_learnt(attempt, model, name, sentence)),
        )
        try:
            completion = await self._recordable(await self._endpoint.complete(request, watcher), billing)
        except AttemptCancelledError:
            raise CallError("setup", "The run was cancelled.", halts=True) from None
        except CapReachedError as reached:
            await self.halt(attempt, model, paused := CallError("cost_cap", str(reached), halts=True))
            raise paused from None
        except CallError as error:
            telemetry.failed(self._role, model, error.cause, retrying=False)
            if error.halts and self._is_covered and await self._is_covered(str(error)):
                raise SteppingAsideError from None
            if error.halts:
                await self._served.give_way(error)
                await self.halt(attempt, model, error)
            raise
        finally:
            if self._announcing:
                await asyncio.wait(self._announcing)
        if request.model.ceiling and completion.reply.finish == "length":
            await self._rooms.forget(request.model)
        telemetry.replied(self._role, model, completion.reply)
        return completion

    async def _recordable(self, completion: Completion, billing: "_Billing") -> Completion:
        """Return the completion as the log can keep it. One that can't be a result is discarded instead."""
        reply = completion.reply
        error: CallError | None = await self._served.mismatch(billing.request.model, reply)
        if not error and (kept := shortened(reply)):
            # Logprobs are found by their place in the text.
            return completion if kept is reply else Completion(kept)
        await billing.discard(reply, "failed")
        raise error or CallError(
            "bad_reply",
            f"The reply has {len(reply.text.encode()) // 1000:,} kB, and at most "
            f"{_MAX_REPLY_BYTES // 1000} kB can be recorded. Lower --max-tokens, or ask for a shorter reply.",
        )

    async def discard(self, call: CallRecorded, reason: Discard) -> None:
        """Put a reply that `complete` gave into the spend, where it does not become the result."""
        claim = self._claims[call.key]
        fields = {name: getattr(call, name) for name in CallRecorded.model_fields.keys() - {"type", "id"}}
        await claim.discard(ReplyDiscarded(id=claim.note_id, role=self._role, reason=reason, **fields))

    def _soon(self, announcement: Awaitable[None]) -> None:
        task = asyncio.ensure_future(announcement)
        self._announcing.add(task)
        task.add_done_callback(self._announcing.discard)

    async def _record_learnt(self, attempt: Attempt, model: str, capability: str, sentence: str) -> None:
        await self._bus.publish(
            CapabilityLearnt(
                id=f"learnt:{attempt.run}:{digest(model, capability, sentence)[:16]}",
                run=attempt.run,
                cause=attempt.started_id,
                at=now(),
                role=self._role,
                model=model,
                capability=capability,
                message=sentence,
            )
        )

    async def halt(self, attempt: Attempt, model: str, error: CallError) -> None:
        if attempt in self._halted:
            return
        self._halted[attempt] = error
        # A run's own command shows the halt itself, but a worker's operator must see it too.
        if attempt.pool == SHARED_POOL:
            _log.warning("%s stopped for run %s: %s", model, attempt.run, error)
        await self._bus.publish(
            ModelHalted(
                id=f"halted:{attempt.label}:{self._role}:{model}",
                run=attempt.run,
                cause=attempt.started_id,
                at=now(),
                role=self._role,
                attempt=attempt,
                model=model,
                failure=error.cause,
                message=str(error),
            )
        )


async def recorded_call(bus: Bus, stream: Stream, subject: str, kind: type[E]) -> E | None:
    with suppress(UnreadableError):
        return await bus.last(stream, subject, kind)
    try:
        # Junk that came later must not hide what was paid for.
        return decode(subject, (await bus.first_raw(stream, subject))[1], kind)
    except UnreadableError as error:
        raise CallError(
            "storage", f"The recorded reply is unreadable ({error}); --fresh asks again."
        ) from error


async def record_first(bus: Bus, stream: Stream, event: E) -> E:
    """Store an event unless its subject has one already, and return whichever was first."""
    if await bus.append(event, after=0):
        return event
    return await recorded_call(bus, stream, event.subject(), type(event)) or event


async def record_failure(bus: Bus, work: AskModel | ScoreAnswer | JudgeAnswer, error: CallError) -> None:
    telemetry.gave_up(error.cause)
    # A halt is recorded once for the model, not for each of its questions.
    if error.halts:
        return
    judge = work.judge if isinstance(work, JudgeAnswer) else None
    await bus.publish(
        WorkFailed(
            id=f"failed:{work.attempt.label}:{work.slot.label}:{judge or ''}",
            run=work.attempt.run,
            cause=work.cause,
            at=now(),
            role="answer" if isinstance(work, AskModel) else "judge",
            attempt=work.attempt,
            slot=work.slot,
            judge=judge,
            failure=error.cause,
            message=str(error),
        )
    )


@dataclass(slots=True)
class _Billing:
    """What each request of one call passes before it is sent, and owes afterwards."""

    caller: Caller
    claim: Claim
    meter: Meter | None
    rooms: "SharedTokenCaps"
    attempt: Attempt
    role: Role
    request: ModelRequest

    async def admit(self, max_tokens: int) -> None:
        meter = self.meter
        # The claim comes first, so that no turn is wasted on a call that another makes.
        await self.claim.take(self._claimed(max_tokens, is_waiting=bool(meter and meter.is_paced)))
        if meter:
            await meter.admit()
            if meter.is_paced:
                await self.claim.take(self._claimed(max_tokens, is_waiting=False))
        if refusal := self.caller.bus.refusal:
            raise refusal  # The log is full, so the reply would be paid for and lost.
        self.claim.is_owed = True

    async def settle(self, reply: Reply | None) -> None:
        if reply is None:
            # A request that was cancelled in flight has no reply either, but it is still owed.
            if not ((task := asyncio.current_task()) and task.cancelling()):
                await self.claim.release()
        elif self.meter:
            await self.meter.settle(reply)

    async def discard(self, reply: Reply, reason: Discard) -> None:
        note = ReplyDiscarded(
            id=self.claim.note_id,
            run=self.attempt.run,
            cause=self.attempt.started_id,
            at=now(),
            role=self.role,
            key=self.request.key,
            generation=self.request.generation,
            model=self.request.model,
            prompt=self.request.prompt,
            reply=_clipped(reply),
            reason=reason,
        )
        await self.claim.discard(note)
        if reason == "cut_off":
            await self.rooms.note_cut_off(self.request.model, reply)

    def _claimed(self, max_tokens: int, *, is_waiting: bool) -> CallClaimed:
        return CallClaimed(
            key=self.request.key,
            caller=self.caller.name,
            number=next(self.caller.numbers),
            at=now(),
            attempt=self.attempt,
            role=self.role,
            result=self.claim.result,
            model=self.request.model.name,
            generation=self.request.generation,
            input_tokens=most_input_tokens(self.request),
            max_tokens=max_tokens,
            price=self.meter.price if self.meter else None,
            account=self.meter.allowance.account if self.meter else None,
            is_waiting=is_waiting,
        )


class SharedTokenCaps:
    """Shares the cap that a model was found to need, so that no other command pays to learn it."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._known: dict[tuple[str, str | None], int] = {}

    async def starting_with(self, model: ModelSpec) -> ModelSpec:
        """Return the spec with the room that earlier calls needed, unless the user chose its cap."""
        if model.ceiling is None:
            return model
        if (which := (model.name, model.deployment)) not in self._known:
            self._known[which] = _current((await read_counter(self._bus, _unknown_cap(model)))[1])
        room = self._known[which]
        return model.model_copy(update={"max_tokens": room}) if room > model.max_tokens else model

    async def note_cut_off(self, model: ModelSpec, reply: Reply) -> None:
        if isinstance(cap := reply.sent.get("token_limit"), int):
            await self._change(model, lambda tokens: max(tokens, room_after(cap)))

    async def forget(self, model: ModelSpec) -> None:
        """Let later commands start afresh, since even the most room did not help a reply."""
        await self._change(model, lambda _: 0)

    async def _change(self, model: ModelSpec, change: Callable[[int], int]) -> None:
        def changed(old: RoomNeeded) -> RoomNeeded:
            return old.model_copy(update={"tokens": change(_current(old)), "at": now()})

        # The call goes on, whatever becomes of the record.
        with suppress(ServiceError):
            await change_counter(self._bus, _unknown_cap(model), changed)


def _unknown_cap(model: ModelSpec) -> RoomNeeded:
    return RoomNeeded(model=model.name, deployment=model.deployment, tokens=0, at=now())


def _current(needed: RoomNeeded) -> int:
    return needed.tokens if now() - needed.at < _KEPT else 0


def fits(reply: Reply) -> bool:
    return len(reply.text) < _SAFE_LENGTH or len(reply.model_dump_json().encode()) < _MAX_REPLY_BYTES


def _clipped(reply: Reply) -> Reply:
    """Return a reply that is not scored by its text, with as much of that text as is sure to fit."""
    return reply if fits(reply) else reply.model_copy(update={"text": reply.text[:_SAFE_LENGTH]})


def shortened(reply: Reply) -> Reply | None:
    """Return a reply that fits and reads the same, or None if its answer alone is too long."""
    if reply.finish != "stop" or fits(reply):
        return _clipped(reply)
    text, kept = reply.text, _KEPT_AT_EACH_END
    answer = (without_thinking(text) or text).strip()
    ends = (
        f"{text[:kept]}\n[... {len(text) - 2 * kept:,} characters of thinking left out ...]\n{text[-kept:]}"
    )
    is_alike = (without_thinking(ends) or "").strip() == answer
    shorter = reply.model_copy(update={"text": ends if is_alike else answer})
    return shorter if fits(shorter) else None
