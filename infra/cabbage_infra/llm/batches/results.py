"""A batch's results as replies, and their way into the spend.

The run that sent a batch pays for it, whichever run reads it. Each reply names its batch, and so does the id
of one that is discarded. So a reply counts once, however often it is read.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.batches import BatchPart
from cabbage_contracts.messages.events import AnswerGiven, CallRecorded, JudgeReplied, ReplyDiscarded
from cabbage_contracts.values.calls import BATCH, FIRST_ROOM, Discard, ModelSpec, Prompt, Reply, Role, Usage
from cabbage_infra.bus.client import Bus, now
from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.batches.apis import BatchApis, answer_of
from cabbage_infra.llm.batches.interface import BatchApi, request_id
from cabbage_infra.llm.batches.records import BatchRecord
from cabbage_infra.llm.batches.spool import Outcome, Spool
from cabbage_infra.llm.calls.recorded import recorded_call, shortened
from cabbage_infra.llm.interface import AttemptError, Completion, ModelRequest
from cabbage_infra.llm.providers.client import Redaction
from cabbage_infra.llm.providers.responses import with_usage

_KEPT_OF_A_LONG_REPLY = 10_000
_AT_ONCE = 200
_RESULTS: dict[Role, tuple[subjects.Stream, Callable[[str], str], type[CallRecorded]]] = {
    "answer": (subjects.ANSWERS, subjects.answer, AnswerGiven),
    "judge": (subjects.VERDICTS, subjects.verdict, JudgeReplied),
}


@dataclass(frozen=True)
class Results:
    """The results of one batch, which lie in a spool once they are downloaded."""

    bus: Bus
    apis: BatchApis
    spool: Spool
    record: BatchRecord

    @property
    def api(self) -> BatchApi:
        return self.apis.of(self.record.model, self.record.api)

    async def download(self, files: Iterable[str]) -> None:
        """Fetch all that an ended batch has. Raises `AttemptError`."""
        for file in files:
            await answer_of(self.api, self._download(file))
        self.spool.end_batch(self.record.name)

    def read(self, outcome: Outcome, request: ModelRequest) -> Completion:
        """Return a result as a direct call's. Raises `AttemptError`, with the reply if one was billed."""
        api, redaction = self.api, Redaction(self.api.target.secrets)
        as_sent = with_room(request, room_of(outcome.part))
        sent = {BATCH: self.record.name, **outcome.part.sent}

        def as_billed(reply: Reply) -> Reply:
            return with_usage(reply, as_sent).model_copy(update={"sent": {**sent, **reply.sent}})

        try:
            completion = redaction.of(api.client.read_result(outcome.status, outcome.body, as_sent, sent))
        except AttemptError as error:
            error.reply = error.reply and as_billed(redaction.of_reply(error.reply))
            raise
        return replace(completion, reply=as_billed(completion.reply))

    async def discard(
        self, request: ModelRequest, reply: Reply, reason: Discard, cause: str | None = None
    ) -> None:
        record = self.record
        kept = shortened(reply) or reply.model_copy(update={"text": reply.text[:_KEPT_OF_A_LONG_REPLY]})
        await self.bus.publish(
            ReplyDiscarded(
                id=f"discarded:{record.name}:{request_id(request.key)}",
                run=record.run,
                cause=cause or f"batch:{record.name}:planned",
                at=now(),
                role=record.role,
                key=request.key,
                generation=request.generation,
                model=request.model,
                prompt=request.prompt,
                reply=kept,
                reason=reason,
            )
        )

    async def usage_since(self, moment: datetime) -> AsyncIterator[Usage]:
        """Yield what was billed for each reply, except those that were in the log by a moment."""
        async for outcome, recorded in self._with_recorded(self.spool.outcomes_in(self.record.name)):
            if self._gave(recorded) and recorded and recorded.at < moment:
                continue
            if reply := self._billed(outcome):
                yield reply.usage

    async def discard_surplus(self, *, keeps_unasked: bool) -> bool:
        """Put into the spend the replies that no work has taken, and say whether the log now has them all.

        `keeps_unasked` leaves out those for which the log has no other reply, since work may yet want them.
        """
        has_all = True
        unused = (each for each in self.spool.outcomes_in(self.record.name) if not each.is_used)
        async for outcome, recorded in self._with_recorded(unused):
            if self._gave(recorded) or not (reply := self._billed(outcome)):
                continue
            if recorded:
                await self.discard(request_of(recorded), reply, "duplicate")
            elif keeps_unasked:
                has_all = False
            else:
                await self.discard(self._without_prompt(outcome), reply, "duplicate")
        return has_all

    async def write_off(self) -> None:
        """Count each request whose result can't be had as the most that it can have used."""
        async for outcome, recorded in self._with_recorded(self.spool.outcomes_in(self.record.name)):
            if not self._gave(recorded):
                part = outcome.part
                most = Usage(input_tokens=part.most_input_tokens, output_tokens=room_of(part), estimated=True)
                lost = Reply(text="", finish="lost", usage=most, sent={BATCH: self.record.name, **part.sent})
                await self.discard(self._without_prompt(outcome), lost, "failed")

    async def _download(self, file: str) -> None:
        with tempfile.TemporaryFile() as lines:
            await self.api.download(file, lines)
            lines.seek(0)
            self.spool.add_results(
                self.record.name, (self.api.result(line) for line in lines if line.strip())
            )

    async def _with_recorded(
        self, outcomes: Iterable[Outcome]
    ) -> AsyncIterator[tuple[Outcome, CallRecorded | None]]:
        rest = iter(outcomes)
        while some := list(islice(rest, _AT_ONCE)):
            found = await asyncio.gather(*(result_for(self.bus, self.record.role, each.key) for each in some))
            for pair in zip(some, found, strict=True):
                yield pair

    def _gave(self, recorded: CallRecorded | None) -> bool:
        return recorded is not None and recorded.reply.sent.get(BATCH) == self.record.name

    def _billed(self, outcome: Outcome) -> Reply | None:
        reply: Reply | None
        try:
            reply = self.read(outcome, self._without_prompt(outcome)).reply
        except AttemptError as error:
            reply = error.reply
        if reply and reply.usage.estimated:
            # An estimate from the prompt's size is no good without the prompt.
            read = max(reply.usage.input_tokens or 0, outcome.part.most_input_tokens)
            return reply.model_copy(update={"usage": reply.usage.model_copy(update={"input_tokens": read})})
        return reply

    def _without_prompt(self, outcome: Outcome) -> ModelRequest:
        """Return what the log knows of a request that has no work to go with it."""
        model = ModelSpec(name=self.record.model, max_tokens=room_of(outcome.part))
        return ModelRequest(model, Prompt(messages=()), key=outcome.key)


async def result_for(bus: Bus, role: Role, key: str) -> CallRecorded | None:
    stream, subject, kind = _RESULTS[role]
    with suppress(CallError):
        return await recorded_call(bus, stream, subject(key), kind)
    return None


def request_of(call: CallRecorded) -> ModelRequest:
    return ModelRequest(call.model, call.prompt, key=call.key, generation=call.generation)


def room_of(part: BatchPart) -> int:
    cap = part.sent.get("token_limit")
    return cap if isinstance(cap, int) else FIRST_ROOM


def with_room(request: ModelRequest, tokens: int) -> ModelRequest:
    return replace(request, model=request.model.model_copy(update={"max_tokens": tokens}))
