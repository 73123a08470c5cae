"""A value that many workers change, each at the sequence that it read."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from cabbage_contracts import subjects
from cabbage_contracts.base import WireMessage
from cabbage_contracts.codec import UnreadableError, decode
from cabbage_infra.bus.client import Bus

M = TypeVar("M", bound=WireMessage)


async def read(bus: Bus, start: M) -> tuple[int, M]:
    """`start` is the value before anyone has written one."""
    sequence, data = await bus.last_raw(subjects.LIMITS, start.subject())
    with suppress(UnreadableError):
        return sequence, decode(start.subject(), data, type(start))
    return sequence, start


async def change(bus: Bus, start: M, changed: Callable[[M], M]) -> None:
    while True:
        sequence, current = await read(bus, start)
        if await bus.append(changed(current), after=sequence):
            return
