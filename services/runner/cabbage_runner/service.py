"""The runner: asks one model, and records its raw reply. Reading the reply is the judge's job."""

import asyncio

from cabbage_contracts import subjects
from cabbage_contracts.events import AnswerGiven
from cabbage_contracts.work import AskModel, ScoreAnswer
from cabbage_infra.blobs import BlobStore
from cabbage_infra.bus.client import Bus, now
from cabbage_infra.bus.worker import Lane
from cabbage_infra.errors import ServiceError
from cabbage_infra.models.endpoint import Endpoint
from cabbage_infra.models.interface import CallError, ModelRequest
from cabbage_infra.paid_calls import PaidCalls, record_failure


def runner_lane(bus: Bus, blobs: BlobStore, model: str, endpoint: Endpoint, slots: int) -> Lane[AskModel]:
    runner = _Runner(bus, blobs, PaidCalls(bus, endpoint, "answer"))
    return Lane(subjects.ASKING, subjects.lane_of(model), AskModel, runner.answer, slots)


class _Runner:
    def __init__(self, bus: Bus, blobs: BlobStore, calls: PaidCalls) -> None:
        self._bus = bus
        self._blobs = blobs
        self._calls = calls

    async def answer(self, work: AskModel) -> None:
        try:
            given = await self._calls.once(
                subjects.ANSWERS, subjects.answer(work.key), AnswerGiven, lambda: self._ask(work)
            )
        except CallError as error:
            await record_failure(self._bus, work, error)
        else:
            await self._bus.publish(
                ScoreAnswer(attempt=work.attempt, cause=given.id, slot=work.slot, key=work.key)
            )

    async def _ask(self, work: AskModel) -> AnswerGiven:
        request = ModelRequest(
            work.model,
            work.prompt,
            await self._images(work),
            failed_before=work.failed_before,
            seed=int(work.key[:8], 16),
        )
        completion = await self._calls.complete(work.attempt, request)
        return AnswerGiven(
            id=f"answer:{work.key}",
            run=work.attempt.run,
            cause=work.cause,
            at=now(),
            key=work.key,
            generation=work.generation,
            model=work.model,
            repeat=work.slot.repeat,
            prompt=work.prompt,
            options=work.options,
            reply=completion.reply,
        )

    async def _images(self, work: AskModel) -> dict[str, bytes]:
        wanted = {image for message in work.prompt.messages for image in message.images}
        if not wanted:
            return {}
        try:
            return await asyncio.to_thread(lambda: {image: self._blobs.get(image) for image in wanted})
        except ServiceError as error:
            raise CallError("storage", str(error)) from error
