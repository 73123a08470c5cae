"""Chooses the waiting requests that go into the next batch, within the provider's limits and the cap."""

import asyncio
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from math import ceil
from typing import IO, NamedTuple

import msgspec

from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.batches import BatchPart
from cabbage_contracts.messages.events import ReplyDiscarded
from cabbage_contracts.values.calls import Role, Usage
from cabbage_infra.bus.consumers import LogReader
from cabbage_infra.llm.batches.account import BatchAccount
from cabbage_infra.llm.batches.interface import BatchApi
from cabbage_infra.llm.batches.results import result_for, with_room
from cabbage_infra.llm.batches.spool import Spool, Waiting
from cabbage_infra.llm.calls.answering import load_images
from cabbage_infra.llm.interface import ModelRequest
from cabbage_infra.llm.providers.responses import most_input_tokens

# A cap that would split the requests into more batches than this pauses the run, since each may take a day.
_MOST_WAITS = 8
_LEAST_ROOM, _TIMES_THE_LONGEST_REPLY = 256, 8


class Written(NamedTuple):
    parts: tuple[BatchPart, ...]
    most_cost: float


class TooLittleLeftError(Exception):
    """The cap leaves room for no batch that is worth its wait."""


@dataclass
class BatchWriter:
    """Writes one model's batches. A batch must fit under the cap even if each reply uses all its room.

    Most replies need a small part of that room. So where the cap is tight, they get less of it at first, and
    one that is cut off is asked again with all of it.
    """

    account: BatchAccount
    spool: Spool
    model: str
    role: Role
    _longest_reply: int = 0
    _most_waiting: int = 0
    _cut_off: set[str] = field(default_factory=set)

    async def recall_cut_offs(self) -> None:
        """Learn which replies were cut off in earlier attempts, so that none is paid to be cut off again."""
        attempt = self.account.attempt
        if not (self.account.has_cap and self.account.allowance.batch and attempt.number > 1):
            return
        subject = subjects.run_log(self.role, attempt.run)
        async with LogReader(self.account.bus, subjects.OUTCOMES, subject) as reader:
            async for events in reader.events():
                for note in (each for each in events if isinstance(each, ReplyDiscarded)):
                    if (note.reason, note.model.name) == ("cut_off", self.model):
                        self.note_cut_off(note.key)
                        self.note_reply(note.reply.usage)

    def note_cut_off(self, key: str) -> None:
        self._cut_off.add(key)

    def note_reply(self, usage: Usage) -> None:
        self._longest_reply = max(self._longest_reply, usage.output_tokens or 0)

    def most_cost(self, request: ModelRequest) -> float:
        most = Usage(input_tokens=most_input_tokens(request), output_tokens=request.model.max_tokens)
        return self.account.cost_of(self.model, most)

    async def write(self, api: BatchApi, name: str, lines: IO[bytes], size: int) -> Written:
        """Write up to `size` requests, and drop those that have a reply. Raises `TooLittleLeftError`."""
        left, (waiting, needed) = await self.account.dollars_left(), self.spool.waiting_in_all()
        self._most_waiting = max(self._most_waiting, waiting)
        # The other models and judges need their shares too.
        is_tight = needed * len(self.account.allowance.prices) > left
        count, cost = 0, 0.0
        keys: dict[str, list[str]] = defaultdict(list)
        longest_prompts = Counter[str]()
        for each in self.spool.waiting():
            if count == min(size, api.most_requests):
                break
            if await result_for(self.account.bus, self.role, each.request.key):
                self.spool.drop_waiting(each.request.key)
                continue
            request = self._with_less_room(each) if is_tight else each.request
            if (dollars := self.most_cost(request)) and cost + dollars > left:
                if count < ceil(self._most_waiting / _MOST_WAITS):
                    raise TooLittleLeftError(self._advice(count, waiting, left))
                break
            hashes = {image for message in request.prompt.messages for image in message.images}
            images = await load_images(self.account.blobs, hashes)
            line = msgspec.json.encode(api.line(name, replace(request, images=images), each.parameters))
            if count and lines.tell() + len(line) >= api.most_bytes:
                break
            lines.write(line + b"\n")
            keys[sent := json.dumps(each.parameters.record(request))].append(request.key)
            longest_prompts[sent] = max(longest_prompts[sent], most_input_tokens(request))
            count, cost = count + 1, cost + dollars
            await asyncio.sleep(0)
        parts = (
            BatchPart(sent=json.loads(sent), keys=tuple(some), most_input_tokens=longest_prompts[sent])
            for sent, some in keys.items()
        )
        return Written(tuple(parts), cost)

    def _advice(self, fitting: int, waiting: int, left: float) -> str:
        cap = self.account.allowance.max_cost or 0
        needed = sum(self.most_cost(self._with_less_room(each)) for each in self.spool.waiting())
        enough = ceil((cap + needed - left) * 100) / 100
        return (
            f"A batch must fit under the cap of ${cap:g} even if every reply is as long as it may be, and "
            f"only {fitting:,} of the next {waiting:,} requests to {self.model} would. "
            f"Lower --max-tokens, or raise --max-cost: ${enough:,.2f} would send them all at once."
        )

    def _with_less_room(self, waiting: Waiting) -> ModelRequest:
        model = waiting.request.model
        # The user's own cap decides a reply, and an extra parameter such as a thinking budget may need room.
        if model.ceiling is None or model.extra or waiting.request.key in self._cut_off:
            return waiting.request
        room = max(_LEAST_ROOM, _TIMES_THE_LONGEST_REPLY * self._longest_reply)
        return with_room(waiting.request, min(room, model.max_tokens))
