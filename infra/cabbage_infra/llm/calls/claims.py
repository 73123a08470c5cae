"""Claims a call before it is sent, so that only one process pays for it and a crash leaves a trace.

A claim covers one request, until its reply or its failure is in the log. Whoever holds one waits for no
other, so two processes can't block each other. A claim whose reply is recorded is left for a sweep to remove,
which keeps the usual cost to one write. A sweep also puts the calls of dead processes into the spend.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import count

import nats.errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from cabbage_contracts.errors import ServiceError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.codec import UnreadableError, decode, encode
from cabbage_contracts.messages.events import ReplyDiscarded
from cabbage_contracts.messages.work import CallClaimed, CallerSeen
from cabbage_contracts.values.calls import ModelSpec, Prompt, Reply, Usage
from cabbage_contracts.values.runs import SHARED_POOL
from cabbage_infra.bus.client import STREAM_NOT_FOUND, Bus, JetStreamError
from cabbage_infra.bus.topology import ensure_limits, is_hosted
from cabbage_infra.llm.calls.limits import add_to_spend

_BEAT_SECONDS = 1
# Counted in our own waits and not by the clock, so that an outage or a pause of ours is not held against it.
SILENCE_SECONDS = 8
_FIRST_LOOK_SECONDS, _LOOK_SECONDS = 0.02, 0.25
_RESULTS = (subjects.ANSWERS, subjects.VERDICTS, subjects.STEPS)

# After a crash, every claim since the last sweep is looked at.
_REST_SECONDS = 10
_AT_ONCE = 200
_ALL = "cabbage.answers.*.*"


class AlreadyRecordedError(Exception):
    """The reply is in the log, so the request is not sent."""


class Caller:
    """One process, as the holder of claims. From its first claim on, it shows that it is alive."""

    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self.name = secrets.token_hex(6)
        self.numbers = count(1)
        self.claims: set[Claim] = set()
        # The sequences of claims that it could not settle, which it leaves to whoever sweeps.
        self.unsettled: list[int] = []
        # Of its last write. Any claim that it makes from now on comes after this.
        self.latest = 0
        self._beginning = asyncio.Lock()
        self._beating: asyncio.Task[None] | None = None
        self._pings: Subscription | None = None
        self._silent: dict[str, int] = {}

    async def begin(self, pool: str) -> None:
        if self._beating:
            return
        async with self._beginning:
            if self._beating:
                return
            # A runner's permissions allow no such subscription.
            if pool != SHARED_POOL and not self._pings:
                self._pings = await self.bus.connection.subscribe(subjects.ping(self.name), cb=_still_here)
            await self._write()
            self._beating = asyncio.create_task(self._beat())

    async def aclose(self) -> None:
        if self._beating:
            self._beating.cancel()
            if self.bus.connection.is_connected:
                with suppress(ServiceError):
                    await self._write(has_ended=True)

    async def is_held(self, by: str, sequence: int, silence: "Silence") -> bool:
        """Say whether the claim at this sequence still holds, judging by one look at its caller."""
        heard, seen = await self.bus.last_readable(subjects.CLAIMS, subjects.caller(by), CallerSeen)
        if silence.is_final(heard):
            # Its other claims need not be waited out again.
            self._silent[by] = heard
        if seen is None or seen.has_ended or self._silent.get(by) == heard:
            return False
        return sequence in seen.held or sequence > seen.since

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            with suppress(ServiceError, nats.errors.Error):  # NATS is away, and the next beat will do.
                await self._write()

    async def _write(self, *, has_ended: bool = False) -> None:
        held = [claim.sequence for claim in self.claims if claim.sequence]
        seen = CallerSeen(
            caller=self.name,
            held=(*held, *self.unsettled) if has_ended else tuple(held),
            since=min([self.latest, *(claim.comes_after for claim in self.claims if claim.comes_after)]),
            answers_pings=self._pings is not None,
            has_ended=has_ended,
        )
        self.latest = await self.bus.append_raw(seen.subject(), encode(seen), after=None)


@asynccontextmanager
async def open_caller(bus: Bus, *, may_sweep: bool = True) -> AsyncIterator[Caller]:
    """Yield this process as a holder of claims. A runner's permissions don't let it sweep."""
    caller, sweeping = Caller(bus), None
    if may_sweep:
        await ensure_limits(bus)
        sweeping = asyncio.create_task(_keep_sweeping(bus))
    try:
        yield caller
    finally:
        if sweeping:
            sweeping.cancel()
        await caller.aclose()
        if may_sweep and bus.connection.is_connected:
            with suppress(ServiceError):
                await sweep_claims(bus)


class Silence:
    """How long another caller has been waited for since it last wrote."""

    def __init__(self) -> None:
        self._heard = 0
        self._seconds = 0.0

    async def wait(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self._seconds += seconds

    def is_final(self, heard: int) -> bool:
        """Say whether the caller is taken for dead, given the sequence of its last message."""
        if heard != self._heard:
            self._heard, self._seconds = heard, 0
        return self._seconds >= SILENCE_SECONDS


class Claim:
    """Our hold on one key, for one request at a time."""

    def __init__(self, caller: Caller, result: str) -> None:
        self._caller, self._bus = caller, caller.bus
        self.result = result
        # What we hold, and where it is stored. While a write is under way, only a lower bound is known.
        self.held: CallClaimed | None = None
        self.sequence = self.comes_after = 0
        # Whether the request may have been billed, with nothing in the log to say so.
        self.is_owed = False
        self._last_seen = 0

    @property
    def note_id(self) -> str:
        """The id under which the request that is claimed would be discarded."""
        assert self.held
        return _note_id(self.held)

    async def take(self, claimed: CallClaimed) -> None:
        """Wait until nobody else is making the call, and claim it. Raises `AlreadyRecordedError`."""
        await self._caller.begin(claimed.attempt.pool)
        self._caller.claims.add(self)
        payload = encode(claimed)
        while True:
            self.held, self.comes_after = claimed, self._caller.latest
            if sequence := await self._bus.append_raw(claimed.subject(), payload, after=self._last_seen):
                break
            sequence, stored = await self._bus.last_raw(subjects.CLAIMS, claimed.subject())
            # A write that was retried can lose to itself.
            if stored == payload:
                break
            self.held, self.sequence, self.comes_after = None, 0, 0
            self._last_seen = await self._wait_until_free(claimed)
        self._caller.latest = self._last_seen = self.sequence = sequence
        self.comes_after = 0
        # Only a look that follows the claim can't miss a reply that another process has just recorded.
        await self._check_is_unrecorded()

    async def discard(self, note: ReplyDiscarded) -> None:
        await self._bus.publish(note)
        await self.release()

    async def release(self) -> None:
        """Give up a claim whose request was free, or is in the spend."""
        self.is_owed = False
        if not (held := self.held):
            return
        if self.comes_after:  # A stop cut the write short, but it may have been stored.
            sequence, stored = await self._bus.last_readable(subjects.CLAIMS, held.subject(), CallClaimed)
            self.sequence = sequence if stored and stored.caller == held.caller else 0
        if self.sequence:
            self._last_seen = await self._bus.append_raw(held.subject(), b"", after=self.sequence)
        self.held, self.sequence, self.comes_after = None, 0, 0

    async def abandon(self) -> None:
        """End a claim that led to no result. A request that is still owed enters the spend as lost."""
        try:
            if self._bus.connection.is_connected:
                with suppress(ServiceError, nats.errors.Error):
                    if self.held and self.is_owed and not await _is_recorded(self._bus, self.result):
                        await self._bus.publish(_lost(self.held))
                    await self.release()
        finally:
            if self.sequence:
                self._caller.unsettled.append(self.sequence)

    def close(self) -> None:
        self._caller.claims.discard(self)

    async def _wait_until_free(self, ours: CallClaimed) -> int:
        """Return the sequence at which to claim again."""
        subject = ours.subject()
        silence, pause, free_at = Silence(), _FIRST_LOOK_SECONDS, None
        while True:
            await self._check_is_unrecorded()
            sequence, theirs = await self._bus.last_readable(subjects.CLAIMS, subject, CallClaimed)
            if theirs is None:
                # It must stay free for one look, since a call that is cut off is asked again at once.
                if sequence == free_at:
                    return sequence
                free_at = sequence
            elif theirs.is_waiting and not ours.is_waiting:
                # It has sent nothing, and must claim again before it does. Its rate limit is not ours.
                return sequence
            elif not await self._caller.is_held(theirs.caller, sequence, silence):
                await _write_off(self._bus, theirs, sequence)
            await silence.wait(pause)
            pause = min(pause * 1.5, _LOOK_SECONDS)

    async def _check_is_unrecorded(self) -> None:
        if await _is_recorded(self._bus, self.result):
            raise AlreadyRecordedError


async def sweep_claims(bus: Bus, *, patiently: bool = False) -> None:
    """Write off the claims of callers that are gone, and remove all that nobody holds.

    A command is gone if it answers no ping, which shows at once. Only silence shows that a worker is gone,
    and only a patient sweep waits for that.
    """
    try:
        state = await bus.state(subjects.CLAIMS)
    except JetStreamError as error:
        if error.code != STREAM_NOT_FOUND:
            raise
        return
    if state["messages"] <= 1:
        return
    # A caller that this list misses makes its claims after the last one that we know of.
    callers = await bus.counts(subjects.CLAIMS, subjects.caller("*"))
    in_use = await asyncio.gather(*(_first_in_use(bus, subject, patiently) for subject in callers))
    # The server takes a sequence of 1 for no limit at all.
    if (kept := min([state["last_seq"], *filter(None, in_use)])) > max(state["first_seq"], 1):
        # With no filter, nats-server 2.9 goes on counting purged subjects, and drops their next message.
        await bus.api(f"STREAM.PURGE.{subjects.CLAIMS.name}", seq=kept, filter=_ALL)


async def _keep_sweeping(bus: Bus) -> None:
    while True:
        await asyncio.sleep(_REST_SECONDS)
        with suppress(ServiceError):  # NATS is away, and the next sweep will do.
            await sweep_claims(bus, patiently=True)


async def _first_in_use(bus: Bus, subject: str, patiently: bool) -> int | None:
    """Return the first sequence that a caller still needs, or None once its claims are written off."""
    sequence, seen = await bus.last_readable(subjects.CLAIMS, subject, CallerSeen)
    if seen is None:
        return None
    since = min(seen.since or sequence, sequence)
    if seen.has_ended:
        await _write_off_among(bus, seen.caller, seen.held)
    elif await _is_gone(bus, seen, sequence, patiently):
        # What killed it may also have cost the log replies that it took for recorded.
        since = 0
    else:
        return min([since, *seen.held])
    state = await bus.state(subjects.CLAIMS)
    await _write_off_among(bus, seen.caller, range(max(since + 1, state["first_seq"]), state["last_seq"] + 1))
    # If it wrote meanwhile, this look was stale, and its claims are kept for the next sweep.
    return None if await bus.append_raw(subject, b"", after=sequence) else 1


async def _is_gone(bus: Bus, seen: CallerSeen, sequence: int, patiently: bool) -> bool:
    if not patiently:
        return seen.answers_pings and not await is_hosted(bus, seen.caller)
    silence = Silence()
    while not silence.is_final(sequence):
        await silence.wait(_LOOK_SECONDS)
        if (await bus.last_raw(subjects.CLAIMS, seen.subject()))[0] != sequence:
            return False
    return True


async def _write_off_among(bus: Bus, caller: str, sequences: Sequence[int]) -> None:
    """Write off the claims at those sequences that are this caller's."""

    async def look_at(sequence: int) -> None:
        subject, data = await bus.stored_at(subjects.CLAIMS, sequence)
        with suppress(UnreadableError):
            if data and (claimed := decode(subject, data, CallClaimed)).caller == caller:
                await _write_off(bus, claimed, sequence)

    for start in range(0, len(sequences), _AT_ONCE):
        await asyncio.gather(*map(look_at, sequences[start : start + _AT_ONCE]))


async def _write_off(bus: Bus, claimed: CallClaimed, sequence: int) -> None:
    """Free a claim that nobody holds any more. If it has no result, its request enters the spend as lost."""
    if await _is_recorded(bus, claimed.result):
        return
    # Its caller may have released it since we read it.
    if (await bus.last_raw(subjects.CLAIMS, claimed.subject()))[0] != sequence:
        return
    lost = _lost(claimed)
    if not claimed.is_waiting:
        await bus.publish(lost)
    # Several processes may get this far. The log counts their notes once, and one of them tells the cap.
    is_ours = await bus.append_raw(claimed.subject(), b"", after=sequence)
    if is_ours and claimed.price and not claimed.is_waiting:
        await add_to_spend(bus, claimed.account or claimed.attempt, claimed.price.of(lost.reply.usage) or 0)


async def _is_recorded(bus: Bus, result: str) -> bool:
    for stream in _RESULTS:
        if result.startswith(stream.subjects[0].removesuffix("*")):
            return await bus.has(stream, result)
    return False


def _note_id(claimed: CallClaimed) -> str:
    """Return the id of a request's note. It counts once, whether its own caller or another writes it."""
    return f"discarded:{claimed.caller}:{claimed.number}"


def _lost(claimed: CallClaimed) -> ReplyDiscarded:
    usage = Usage(input_tokens=claimed.input_tokens, output_tokens=claimed.max_tokens, estimated=True)
    return ReplyDiscarded(
        id=_note_id(claimed),
        run=claimed.attempt.run,
        cause=claimed.attempt.started_id,
        at=claimed.at,
        role=claimed.role,
        key=claimed.key,
        generation=claimed.generation,
        model=ModelSpec(name=claimed.model, max_tokens=claimed.max_tokens),
        # A claim holds no prompt, since runners can read it and a judge's prompt has the reference.
        prompt=Prompt(messages=()),
        reply=Reply(text="", finish="lost", usage=usage),
        reason="failed",
    )


async def _still_here(ping: Msg) -> None:
    await ping.respond(b"here")
