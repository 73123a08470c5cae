"""Keeps the state of a run as it goes, so that the next attempt reads and checks only the later results.

A checkpoint counts only while the log holds all that it did then. Otherwise everything is read and checked.
"""

import zlib
from importlib.metadata import version

import msgspec

from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.values.base import digest
from cabbage_infra.audit.seal import keep_notes, marks_of, recalled_notes, stale_results
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.runs import last_withdrawal
from cabbage_ingest.scheduler.inheritance import withdraw_if_stale
from cabbage_ingest.scheduler.run_state import RunState, Snapshot

# In outcomes. Checking so many after a crash takes half a second.
EVERY = 5000


class _Checkpoint(msgspec.Struct):
    attempt: int
    position: int  # in the stream of outcomes
    snapshot: Snapshot


class Checkpoints:
    """Those of one attempt's state. None is saved until `resume` has made sure that no result is stale."""

    def __init__(self, bus: Bus, state: RunState) -> None:
        self._bus, self._state = bus, state
        self._reconnects: int | None = None
        self._saved_at = 0

    async def resume(self) -> int:
        """Make sure that no result of the run is stale, and return the position to read its outcomes from."""
        bus, state = self._bus, self._state
        self._reconnects = bus.connection.stats["reconnects"]
        if kept := await self._last():
            state.restore(kept.snapshot)
        else:
            await withdraw_if_stale(bus, state.attempt)
            state.after = await last_withdrawal(bus, state.attempt.run)
        self._saved_at = kept.position if kept else state.after
        return self._saved_at

    async def save_if_due(self, position: int) -> None:
        if position - self._saved_at >= EVERY:
            await self.save(position)

    async def save(self, position: int) -> None:
        """Keep the state, which has taken in the outcomes up to that position."""
        bus, state, self._saved_at = self._bus, self._state, position
        # The rule that stops a run early needs every score.
        if kind_of(state.spec).stops_early:
            return
        kept = msgspec.msgpack.encode(_Checkpoint(state.attempt.number, position, state.snapshot()))
        marks = await marks_of(bus)
        # A server that went away meanwhile may have lost replies.
        if bus.connection.stats["reconnects"] == self._reconnects:
            await keep_notes(bus, state.attempt.run, self._claim(), marks, zlib.compress(kept))

    async def _last(self) -> _Checkpoint | None:
        """Return the last checkpoint, if it counts and no later result is stale."""
        attempt = self._state.attempt
        if not (notes := await recalled_notes(self._bus, attempt.run, self._claim())):
            return None
        try:
            kept = msgspec.msgpack.decode(zlib.decompress(notes), type=_Checkpoint)
        except (zlib.error, msgspec.DecodeError):
            return None
        # A scheduler that takes over an attempt needs its failures and halts too.
        if kept.attempt >= attempt.number or await stale_results(self._bus, attempt.run, after=kept.position):
            return None
        return kept

    def _claim(self) -> str:
        return digest("checkpoint", self._state.after, version("cabbage-eval"))
