"""What all who answer questions have in common, be they one model or a team."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar
from weakref import WeakKeyDictionary

from cabbage_contracts.errors import ServiceError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.events import AnswerGiven
from cabbage_contracts.messages.work import AskModel, ScoreAnswer
from cabbage_contracts.values.runs import SHARED_POOL
from cabbage_infra.blobs import BlobStore
from cabbage_infra.blobs.folder import FolderStore
from cabbage_infra.blobs.interface import UnreachableStoreError
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.queues import Lane
from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.calls.recorded import record_failure

T = TypeVar("T")

_OUTAGE_SECONDS = 60
_RETRY_SECONDS = 0.5
# When each store's outage began, and when it was last seen. Its questions share one wait, then fail at once.
_outages: WeakKeyDictionary[BlobStore, tuple[float, float]] = WeakKeyDictionary()
_log = logging.getLogger("cabbage")


def answering_lane(
    bus: Bus, model: str, answer: Callable[[AskModel], Awaitable[AnswerGiven]], slots: int
) -> Lane[AskModel]:
    """Return the lane of a model or a team. `answer` puts the answer into the log, or raises `CallError`."""

    async def handle(work: AskModel) -> None:
        try:
            given = await answer(work)
        except CallError as error:
            await record_failure(bus, work, error)
            return
        ready = ScoreAnswer(attempt=work.attempt, cause=given.id, slot=work.slot, key=work.key)
        # As with a command's questions, what its queue loses is planned again from the log.
        await (bus.publish if work.attempt.pool == SHARED_POOL else bus.publish_unconfirmed)(ready)

    return Lane(subjects.ASKING, subjects.lane_of(model), AskModel, handle, slots)


async def load_images(blobs: BlobStore, digests: Collection[str]) -> dict[str, bytes]:
    if not digests:
        return {}

    def read() -> dict[str, bytes]:
        return {digest: blobs.get(digest) for digest in digests}

    async def fetch() -> dict[str, bytes]:
        # A prepared photo is read from a folder in less time than it takes to hand the job to a thread.
        return read() if isinstance(blobs, FolderStore) else await asyncio.to_thread(read)

    return await outlast_store_outage(blobs, fetch)


async def outlast_store_outage(blobs: BlobStore, fetch: Callable[[], Awaitable[T]]) -> T:
    """Wait out a short outage of the store. Raises `CallError`."""
    while True:
        asked = time.monotonic()
        try:
            fetched = await fetch()
        except ServiceError as error:
            if not (isinstance(error, UnreachableStoreError) and _may_pass(blobs, asked, error)):
                raise CallError("storage", str(error)) from error
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            _outages.pop(blobs, None)
            return fetched


def _may_pass(blobs: BlobStore, asked: float, error: ServiceError) -> bool:
    began, seen = _outages.get(blobs, (0, float("-inf")))
    if asked - seen > _OUTAGE_SECONDS:
        began = asked
        _log.warning("Waiting up to %d s for the blob store. %s", _OUTAGE_SECONDS, error)
    _outages[blobs] = began, time.monotonic()
    return time.monotonic() - began < _OUTAGE_SECONDS
