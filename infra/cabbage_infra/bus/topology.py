"""The one place that owns stream and consumer settings, and repairs streams that have lost their end."""

import asyncio
import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import nats.errors

from cabbage_contracts.errors import InputError, ServiceError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.subjects import Queue, Stream
from cabbage_contracts.values.runs import SHARED_POOL, Attempt
from cabbage_infra.bus.client import ACK_SECONDS, STREAM_NOT_FOUND, Bus, JetStreamError

SHORTEST_ACK_SECONDS, _LONGEST_ACK_SECONDS = 3, 3600
WORKER_SILENCE_SECONDS = 10
NANOSECONDS = 10**9
_LAST_ONLY: dict[str, Any] = {"retention": "limits", "max_msgs_per_subject": 1}
_LIMITING = {subjects.LIMITS: _LAST_ONLY, subjects.CLAIMS: _LAST_ONLY}
_DAY = 86_400 * NANOSECONDS


class Load(NamedTuple):
    """The work in one lane, over all runs."""

    waiting: int
    in_hand: int
    pulling: int  # requests from workers that have room
    delivered: int  # ever


def ack_seconds(env: Mapping[str, str]) -> int:
    """How long work may go without a heartbeat. A lane keeps the time that it was made with."""
    given = env.get("CABBAGE_ACK_SECONDS", "").strip() or str(ACK_SECONDS)
    if not (given.isdecimal() and SHORTEST_ACK_SECONDS <= int(given) <= _LONGEST_ACK_SECONDS):
        raise InputError(
            f"CABBAGE_ACK_SECONDS must be a number from {SHORTEST_ACK_SECONDS} to {_LONGEST_ACK_SECONDS}."
        )
    return int(given)


async def ensure_log(bus: Bus, replicas: int = 1) -> str:
    """Create the log's streams where they are missing, and return the log's identity."""
    settings = {"retention": "limits", "deny_delete": True, "deny_purge": True, "max_age": 0}
    identity = f"cabbage log {secrets.token_hex(8)}"
    configs = await asyncio.gather(
        *(_ensure_stream(bus, stream, settings, replicas, identity) for stream in subjects.LOG)
    )
    return str(configs[0].get("description", ""))


async def ensure_pool(bus: Bus, pool: str) -> None:
    queues = (subjects.PLANNING, *subjects.RUN_QUEUES) if pool == SHARED_POOL else subjects.RUN_QUEUES
    wanted: dict[Stream, dict[str, Any]] = {
        queue.stream(pool): {"retention": "workqueue"} for queue in queues
    }
    if pool == SHARED_POOL:
        wanted[subjects.WORKERS] = _LAST_ONLY | {"max_age": WORKER_SILENCE_SECONDS * NANOSECONDS}
        wanted[subjects.CONDUCTORS] = _LAST_ONLY | {"max_age": _DAY}
    await _ensure_beside_the_log(bus, wanted | _LIMITING)


async def ensure_limits(bus: Bus) -> None:
    await _ensure_beside_the_log(bus, _LIMITING)


async def ensure_last_only(bus: Bus, stream: Stream, replicas: int | None = None) -> None:
    """Create a stream beside the log that keeps only each subject's last message."""
    await _ensure_beside_the_log(bus, {stream: _LAST_ONLY}, replicas)


async def _ensure_beside_the_log(
    bus: Bus, wanted: dict[Stream, dict[str, Any]], replicas: int | None = None
) -> None:
    replicas = replicas or (await bus.api(f"STREAM.INFO.{subjects.RUNS.name}"))["config"]["num_replicas"]
    await asyncio.gather(
        *(_ensure_stream(bus, s, own, replicas, "not part of the log") for s, own in wanted.items())
    )


async def ensure_lane(bus: Bus, queue: Queue, pool: str, lane: str) -> None:
    """Create the durable consumer, named after its lane, that all of the lane's workers share."""
    stream = queue.stream(pool).name
    config = {
        "durable_name": lane,
        "filter_subject": queue.subject(pool, lane, "*"),
        "ack_policy": "explicit",
        "ack_wait": bus.ack_seconds * NANOSECONDS,
        "max_ack_pending": -1,
        "max_waiting": 10_000,
    }
    try:
        await bus.api(f"CONSUMER.INFO.{stream}.{lane}")
    except JetStreamError:
        await bus.api(f"CONSUMER.DURABLE.CREATE.{stream}.{lane}", stream_name=stream, config=config)


async def queued(bus: Bus, queue: Queue, attempt: Attempt, lane: str = "*") -> int:
    """How much of a run's work is waiting or in a worker's hands."""
    pattern = queue.subject(attempt.pool, lane, attempt.run)
    return sum((await bus.counts(queue.stream(attempt.pool), pattern)).values())


async def has_work_to_give(bus: Bus, queue: Queue, attempt: Attempt) -> bool:
    """Say whether any queued work is still to be done. A killed server can forget to remove the rest."""
    stream = queue.stream(attempt.pool)
    for subject in await bus.counts(stream, queue.subject(attempt.pool, "*", attempt.run)):
        try:
            lane = await bus.api(f"CONSUMER.INFO.{stream.name}.{subject.split('.')[-2]}")
        except JetStreamError:
            return True  # No worker has served this lane yet.
        if _is_leaderless(lane) or lane["num_pending"] or lane["num_ack_pending"]:
            return True
    return False


def _is_leaderless(info: dict[str, Any]) -> bool:
    """Say whether an election is on, during which any node may give counts that are stale or zero."""
    return "cluster" in info and not info["cluster"].get("leader")


async def load_of(bus: Bus, queue: Queue, pool: str, lane: str) -> Load:
    info = await bus.api(f"CONSUMER.INFO.{queue.stream(pool).name}.{lane}")
    return Load(
        info["num_pending"], info["num_ack_pending"], info["num_waiting"], info["delivered"]["consumer_seq"]
    )


async def withdraw_work(bus: Bus, attempt: Attempt, *queues: Queue) -> None:
    for queue in queues:
        stream = queue.stream(attempt.pool)
        for subject in await bus.counts(stream, queue.subject(attempt.pool, "*", attempt.run)):
            await bus.api(f"STREAM.PURGE.{stream.name}", filter=subject)


async def drop_pool(bus: Bus, pool: str) -> None:
    for queue in subjects.RUN_QUEUES:
        # Another command may be sweeping the same dead pool.
        with suppress(JetStreamError):
            await bus.api(f"STREAM.DELETE.{queue.stream(pool).name}")


async def drop_dead_pools(bus: Bus) -> None:
    """Remove the queues of commands that were killed. Resuming plans their work again."""
    names = (await bus.api("STREAM.NAMES"))["streams"] or ()
    pools = {name.rpartition("_")[2] for name in names if name.startswith("CABBAGE_WORK_")}
    for pool in pools - {SHARED_POOL}:
        if not await is_hosted(bus, pool):
            await drop_pool(bus, pool)


async def erase_traces(bus: Bus, runs: Collection[str]) -> None:
    """Remove what the streams beside the log keep of some runs. No run or case may be at work."""
    await drop_dead_pools(bus)
    present = (await bus.api("STREAM.NAMES"))["streams"] or ()
    # A queue's files keep finished work, and only purging all of it removes them.
    for name in present:
        if name.startswith("CABBAGE_WORK_"):
            await bus.api(f"STREAM.PURGE.{name}")
    # The same command makes a run with the same id, which must not inherit these.
    for run in runs:
        patterns = {
            subjects.LIMITS: subjects.spent(run, "*"),
            subjects.CONDUCTORS: subjects.conductor(run, "*"),
            subjects.CHECKS: subjects.run_checked(run),
        }
        for stream, pattern in patterns.items():
            for subject in await bus.counts(stream, pattern) if stream.name in present else ():
                await bus.api(f"STREAM.PURGE.{stream.name}", filter=subject)


async def is_attended(bus: Bus, attempt: Attempt) -> bool:
    """Whether a command or the shared pool is at work on an attempt."""
    if attempt.pool == SHARED_POOL:
        return await queued(bus, subjects.PLANNING, attempt) > 0
    return await is_hosted(bus, attempt.pool)


async def is_hosted(bus: Bus, pool: str) -> bool:
    """Whether the command that owns a pool is still connected."""
    try:
        await bus.connection.request(subjects.ping(pool), timeout=1)
    except nats.errors.NoRespondersError:
        return False
    except TimeoutError:
        pass  # It is subscribed, only busy.
    return True


async def _ensure_stream(
    bus: Bus, stream: Stream, settings: dict[str, Any], replicas: int, description: str
) -> dict[str, Any]:
    wanted = {"name": stream.name, "subjects": list(stream.subjects), "storage": "file", **settings}
    try:
        info = await bus.api(f"STREAM.INFO.{stream.name}")
    except JetStreamError as error:
        if error.code != STREAM_NOT_FOUND:
            raise
        try:
            info = await bus.api(
                f"STREAM.CREATE.{stream.name}", **wanted, num_replicas=replicas, description=description
            )
        except JetStreamError as refusal:
            # Another command may have created it just now.
            try:
                info = await bus.api(f"STREAM.INFO.{stream.name}")
            except JetStreamError:
                raise refusal from None
    config: dict[str, Any] = info["config"]
    for key, value in wanted.items():
        # A later release may have added subjects.
        if not (set(value) <= set(config[key]) if key == "subjects" else config.get(key) == value):
            raise ServiceError(
                f"The NATS stream {stream.name} has {key} = {config.get(key)}, but cabbage needs {value}. "
                "Restore that setting, or use another NATS account."
            )
    return config


async def recover_streams(bus: Bus) -> None:
    """Make the streams fit for use, or refuse them, before anything is written or paid for again."""
    version = bus.connection.connected_server_version
    if (version.major, version.minor) < (2, 10):
        queues = (queue.stream(SHARED_POOL) for queue in (subjects.PLANNING, *subjects.RUN_QUEUES))
        await asyncio.gather(
            *(_check_readable(bus, stream) for stream in subjects.LOG),
            *(_renew_if_torn(bus, stream) for stream in queues),
        )


async def _check_readable(bus: Bus, stream: Stream) -> None:
    """Refuse a server that has just cut a torn record off the log. A home restarts its own."""
    last, gaps = await bus.extent(stream)
    if 0 < gaps < last and await bus.payload_at(stream, last) is None:
        raise ServiceError(
            f"The log has lost the end of {stream.name}, and nats-server 2.9 can't read the rest until it "
            "is restarted. Restart it, then run the same command again."
        )


async def _renew_if_torn(bus: Bus, queue: Stream) -> None:
    """Make a queue anew if a consumer stands past its end, since it would never deliver new work."""
    # There may be no such queue, or another command may be doing the same.
    with suppress(JetStreamError):
        lanes = (await bus.api(f"CONSUMER.LIST.{queue.name}"))["consumers"] or ()
        info = await bus.api(f"STREAM.INFO.{queue.name}")
        is_overtaken = any(lane["delivered"]["stream_seq"] > info["state"]["last_seq"] for lane in lanes)
        # Replicas restore each other, and their counts may be stale during an election.
        if not is_overtaken or info["config"]["num_replicas"] > 1:
            return
        await bus.api(f"STREAM.DELETE.{queue.name}")
        await bus.api(f"STREAM.CREATE.{queue.name}", **info["config"])
        for lane in lanes:
            name = f"{queue.name}.{lane['name']}"
            await bus.api(f"CONSUMER.DURABLE.CREATE.{name}", stream_name=queue.name, config=lane["config"])
