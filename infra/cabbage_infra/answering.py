"""What all who answer questions have in common, be they one model or a team."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from cabbage_contracts import subjects
from cabbage_contracts.events import AnswerGiven
from cabbage_contracts.work import AskModel, ScoreAnswer
from cabbage_infra.blobs import BlobStore
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.worker import Lane
from cabbage_infra.errors import ServiceError
from cabbage_infra.models.interface import CallError
from cabbage_infra.paid_calls import record_failure


def answering_lane(
    bus: Bus, model: str, answer: Callable[[AskModel], Awaitable[AnswerGiven]], slots: int
) -> Lane[AskModel]:
    """`answer` puts the answer into the log, or raises `CallError`."""

    async def handle(work: AskModel) -> None:
        try:
            given = await answer(work)
        except CallError as error:
            await record_failure(bus, work, error)
        else:
            await bus.publish(ScoreAnswer(attempt=work.attempt, cause=given.id, slot=work.slot, key=work.key))

    return Lane(subjects.ASKING, subjects.lane_of(model), AskModel, handle, slots)


async def images_of(blobs: BlobStore, digests: Collection[str]) -> dict[str, bytes]:
    if not digests:
        return {}
    try:
        return await asyncio.to_thread(lambda: {digest: blobs.get(digest) for digest in digests})
    except ServiceError as error:
        raise CallError("storage", str(error)) from error
