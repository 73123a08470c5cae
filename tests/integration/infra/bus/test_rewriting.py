"""Rewriting a stream of the log loses nothing that stays, wherever it is cut short."""

from itertools import count

import pytest

from cabbage_contracts.messages import subjects
from cabbage_infra.bus.client import Bus, JetStreamError
from cabbage_infra.bus.rewriting import await_whole_log, is_being_rewritten, messages_of, rewriting
from cabbage_infra.bus.topology import ensure_log

STREAM = subjects.OUTCOMES


class Killed(BaseException):
    """Ends a rewriting with none of its tidying up."""


async def no_sync(_bus):
    pass


async def held(bus):
    return [(stored.subject, stored.data) async for stored in messages_of(bus, STREAM)]


async def filled(bus, many):
    messages = [(subjects.run_log("judge", f"r-{n % 3}"), b"message %d" % n) for n in range(many)]
    for subject, data in messages:
        await bus.append_raw(subject, data, after=None)
    return messages


async def test_a_rewriting_that_is_killed_after_any_change_is_undone_or_finished(site, monkeypatch):
    bus, outcomes = site.bus, set()
    messages = await filled(bus, 20)
    real, names = Bus._request, (await bus.api("STREAM.NAMES"))["streams"]

    for last in count(1):
        changes = count(1)

        async def request(self, subject, *rest, last=last, changes=changes, **options):
            answer = await real(self, subject, *rest, **options)
            is_change = subject.startswith(tuple(f"$JS.API.STREAM.{verb}" for verb in ("UPD", "CRE", "DEL")))
            if (is_change or rest[0] == b"message 19") and "LOCKS" not in subject and next(changes) == last:
                raise Killed
            return answer

        try:
            with monkeypatch.context() as patched:
                patched.setattr(Bus, "_request", request)
                async with rewriting(bus, no_sync) as log:
                    await log.rewrite(STREAM, lambda sequence: sequence == 1)
            break
        except Killed:
            if await is_being_rewritten(bus):
                await await_whole_log(bus, no_sync)
        now = await held(bus)
        assert now in (messages, messages[1:])
        assert (await bus.extent(STREAM)).gaps == 0
        assert await ensure_log(bus) == site.log
        outcomes.add(len(messages) - len(now))
        messages = now

    assert (outcomes, await held(bus), await is_being_rewritten(bus)) == ({0, 1}, messages[1:], False)
    assert set((await bus.api("STREAM.NAMES"))["streams"]) == {*names, subjects.LOCKS.name}
    with pytest.raises(JetStreamError):
        await bus.api(f"STREAM.MSG.DELETE.{STREAM.name}", seq=1)


async def test_a_late_note_during_the_refilling_is_kept_and_displaces_nothing(site, monkeypatch):
    bus, late = site.bus, (subjects.run_log("answer", "r-9"), b"late")
    messages, real, notes = await filled(bus, 10), Bus.append_at, [late]

    async def append_at(self, subject, payload, sequence):
        if sequence == 5 and subject in dict(messages) and notes:
            await self.append_raw(*notes.pop(), after=None)
        return await real(self, subject, payload, sequence)

    monkeypatch.setattr(Bus, "append_at", append_at)
    async with rewriting(bus, no_sync) as log:
        await log.rewrite(STREAM, lambda sequence: sequence == 2)

    now = await held(bus)
    assert set(now) == {late, *messages} - {messages[1]}
    rest = iter(now)
    assert all(message in rest for message in (messages[0], *messages[2:]))
