"""Messages as they are stored, with the fields that this release doesn't know."""

from cabbage_contracts import subjects
from cabbage_contracts.subjects import Stream
from cabbage_infra.bus.client import Bus, JetStreamError
from cabbage_infra.errors import InputError

_WRONG_LAST_SEQUENCE = 10071


async def first_stored(bus: Bus, stream: Stream, subject: str) -> tuple[int, bytes]:
    """The first sequence and payload on a subject; sequence 0 where there is none."""
    return await bus._get(stream, seq=1, next_by_subj=subject)


async def has_copies(bus: Bus, stream: Stream) -> bool:
    """Whether any subject holds more than one message."""
    state = (await bus.api(f"STREAM.INFO.{stream.name}"))["state"]
    return bool(state["messages"] != state.get("num_subjects", 0))


async def stored_plan(bus: Bus, run: str) -> bytes:
    sequence, data = await first_stored(bus, subjects.RUNS, subjects.run_spec(run))
    if not sequence:
        raise InputError(f"There is no run {run}. `cabbage runs` lists them.")
    return data


async def store(bus: Bus, subject: str, payload: bytes, *, once: bool) -> bool:
    """False if it is to be the only message on its subject, and there is one already."""
    try:
        await bus._request(subject, payload, {"Nats-Expected-Last-Subject-Sequence": "0"} if once else None)
    except JetStreamError as error:
        if error.code != _WRONG_LAST_SEQUENCE:
            raise
        return False
    return True
