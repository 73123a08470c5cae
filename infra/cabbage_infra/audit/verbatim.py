"""Messages as they are stored, with the fields that this release doesn't know."""

from cabbage_contracts import subjects
from cabbage_contracts.subjects import Stream
from cabbage_infra.bus.client import Bus
from cabbage_infra.errors import InputError


async def has_copies(bus: Bus, stream: Stream) -> bool:
    """Whether any subject holds more than one message."""
    state = (await bus.api(f"STREAM.INFO.{stream.name}"))["state"]
    return bool(state["messages"] != state.get("num_subjects", 0))


async def stored_plan(bus: Bus, run: str) -> bytes:
    sequence, data = await bus.first_raw(subjects.RUNS, subjects.run_spec(run))
    if not sequence:
        raise InputError(f"There is no run {run}. `cabbage runs` lists them.")
    return data


async def store(bus: Bus, subject: str, payload: bytes, *, once: bool) -> bool:
    """False if it is to be the only message on its subject, and there is one already."""
    return bool(await bus.append_raw(subject, payload, after=0 if once else None))
