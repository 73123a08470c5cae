"""A run's status and its seal: making the seal, and telling whether the log still holds what was sealed."""

import asyncio
import hashlib
from contextlib import suppress
from importlib.metadata import version
from typing import NamedTuple

import msgspec
import nats.errors

from cabbage_contracts.errors import ServiceError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.codec import encode
from cabbage_contracts.messages.events import AttemptEnded, CancelRequested, LifeEvent
from cabbage_contracts.messages.subjects import Stream
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.runs import Status
from cabbage_infra.audit.links import Links, stored_plan
from cabbage_infra.audit.members import BLANK_SEAL, BUCKET_OF, hashed, spooled
from cabbage_infra.bus.client import Bus, JetStreamError
from cabbage_infra.bus.runs import completes, last_life_event, last_withdrawal
from cabbage_infra.bus.topology import ensure_last_only, is_attended

_KEEPING_SECONDS = 3
_SEALED_STREAMS = (
    subjects.RUNS,
    subjects.QUESTIONS,
    subjects.STEPS,
    subjects.ANSWERS,
    subjects.VERDICTS,
    subjects.OUTCOMES,
)

_RELEASE = version("cabbage-eval")


async def sealed(bus: Bus, end: AttemptEnded) -> AttemptEnded:
    """Return the end that is about to complete a run, with its seal.

    If the log lacks anything that the run needs, the end that is returned is an incomplete one.
    """
    marks = await marks_of(bus)
    with spooled() as members:
        blank = end.model_copy(update={"seal": BLANK_SEAL})
        members.add_event(f"end {end.attempt.number}", hashed(encode(blank)))
        links = Links(bus, end.run, await stored_plan(bus, end.run), members, end)
        if not await _gather(links) or members.stale():
            # It replaces any checkpoint, so that the next attempt checks every result.
            await remember(bus, end.run, "", marks, holds=False)
            return end.model_copy(update={"outcome": "incomplete"})
        end = end.model_copy(update={"seal": members.digest()})
    await remember(bus, end.run, await _claim_of(bus, end), marks, holds=True)
    return end


async def still_holds(bus: Bus, end: AttemptEnded) -> bool:
    """Say whether the log has all that the spec of a completed run plans, and whether that gives its seal."""
    claim = await _claim_of(bus, end)
    if check := await _recalled(bus, end.run, claim):
        return check.holds
    # An import stores the plan last.
    if not await bus.has(subjects.RUNS, subjects.run_spec(end.run)):
        return False
    marks = await marks_of(bus)
    with spooled() as members:
        holds = await _gather(Links(bus, end.run, await stored_plan(bus, end.run), members, end))
        if holds and end.seal and members.digest() != end.seal:
            holds = members.trim_to(end.seal) is not None
    await remember(bus, end.run, claim, marks, holds=holds)
    return holds


async def stale_results(bus: Bus, run: str, *, after: int = 0) -> set[str]:
    """Name a run's scores and verdicts whose replies are lost, or have been asked for again since.

    The outcomes up to the sequence `after` are known to be whole and sound.
    """
    last, _ = await bus.last_raw(subjects.OUTCOMES, subjects.run_log("judge", run))
    if last <= after:
        return set()
    with spooled() as members:
        await Links(bus, run, await stored_plan(bus, run), members).add_results(after)
        return members.stale()


async def _gather(links: Links) -> bool:
    """Find a run's members, and say whether they are whole. No blob is read, since its name is its hash."""
    await links.add_all()
    for word in BUCKET_OF:
        for name in links.members.lacking(word):
            links.members.add(name, name.partition(" ")[2])
    return links.is_whole()


async def _claim_of(bus: Bus, end: AttemptEnded) -> str:
    # Another release may be able to read other events.
    return digest(end, await last_withdrawal(bus, end.run), _RELEASE)


class Mark(NamedTuple):
    sequence: int
    fingerprint: str
    gaps: int


class _Check(NamedTuple):
    claim: str
    marks: list[Mark]
    holds: bool
    notes: bytes = b""


def fingerprint(payload: bytes) -> str:
    """Return what tells a message from another that was given the same sequence after a loss."""
    return hashlib.sha256(payload).hexdigest()


async def marks_of(bus: Bus) -> list[Mark]:
    """Mark where the streams end now."""

    async def mark(stream: Stream) -> Mark:
        last, gaps = await bus.extent(stream)
        payload = await bus.payload_at(stream, last) if last else b""
        if payload is None:  # A current server keeps the sequences of what it lost.
            last, payload = await bus.last_raw(stream, ">")
        return Mark(last, fingerprint(payload), gaps)

    return await asyncio.gather(*map(mark, _SEALED_STREAMS))


async def keep_notes(bus: Bus, run: str, claim: str, marks: list[Mark], notes: bytes) -> None:
    """Keep what is known of an unfinished run, for as long as the log holds all that it did at the marks."""
    await remember(bus, run, claim, marks, holds=True, notes=notes)


async def recalled_notes(bus: Bus, run: str, claim: str) -> bytes:
    """Return what `keep_notes` kept under this claim, or nothing if the log has lost anything since."""
    check = await _recalled(bus, run, claim)
    return check.notes if check else b""


async def remember(
    bus: Bus, run: str, claim: str, marks: list[Mark], *, holds: bool, notes: bytes = b""
) -> None:
    """Keep a check that began at those marks. A store that can't take it only makes readings slower."""
    check = msgspec.json.encode(_Check(claim, marks, holds, notes))
    with suppress(ServiceError, TimeoutError, nats.errors.Error):
        async with asyncio.timeout(_KEEPING_SECONDS):
            await ensure_last_only(bus, subjects.CHECKS)
            # Past the bus, which would take a refusal for one by the log, and stop the run.
            await bus.connection.request(subjects.run_checked(run), check, timeout=_KEEPING_SECONDS)


async def _recalled(bus: Bus, run: str, claim: str) -> _Check | None:
    """Return the last check of this claim, or None if it has to be made again."""
    try:
        _, stored = await bus.last_raw(subjects.CHECKS, subjects.run_checked(run))
        check = msgspec.json.decode(stored, type=_Check)
    except (JetStreamError, msgspec.DecodeError):
        return None
    if check.claim != claim or len(check.marks) != len(_SEALED_STREAMS):
        return None
    if not check.holds:
        # Anything new may be what was lost.
        return check if check.marks == await marks_of(bus) else None
    stand = (_stands(bus, *each) for each in zip(_SEALED_STREAMS, check.marks, strict=True))
    return check if all(await asyncio.gather(*stand)) else None


async def _stands(bus: Bus, stream: Stream, mark: Mark) -> bool:
    if not mark.sequence:
        return True
    extent, payload = await asyncio.gather(bus.extent(stream), bus.payload_at(stream, mark.sequence))
    return extent.gaps == mark.gaps and payload is not None and fingerprint(payload) == mark.fingerprint


async def status_of(bus: Bus, run: str) -> Status:
    """Return a run's status. It is complete only while the log holds all that it was completed with."""
    return (await run_life(bus, run))[0]


async def run_life(bus: Bus, run: str) -> tuple[Status, int, LifeEvent | None]:
    """Return a run's status, the sequence to append after, and the event that decides the status."""
    while True:
        sequence, last = await last_life_event(bus, run)
        if completes(last) and not await still_holds(bus, last):
            return "incomplete", sequence, last
        if last is None or isinstance(last, AttemptEnded):
            return status_after(last, attended=False), sequence, last
        attended = await is_attended(bus, last.attempt)
        # Its command may have ended the attempt properly, and left, while we were asking.
        if attended or (await last_life_event(bus, run))[0] == sequence:
            return status_after(last, attended), sequence, last


def status_after(last: LifeEvent | None, attended: bool) -> Status:
    if isinstance(last, AttemptEnded):
        return "incomplete" if last.outcome == "interrupted" else last.outcome
    if attended:
        return "running"
    return "cancelled" if isinstance(last, CancelRequested) else "incomplete"
