"""Finds in the log all that a run links, as it is stored, with the fields that this release doesn't know."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from cabbage_contracts.errors import InputError
from cabbage_contracts.messages import events, subjects
from cabbage_contracts.messages.codec import UnreadableError, decode
from cabbage_contracts.messages.events import AttemptEnded, Event, QuestionsIngested, RunPlanned
from cabbage_contracts.messages.subjects import Stream
from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.values.runs import RunSpec
from cabbage_infra.audit.members import PLAN, Link, Members, hashed, name_of, score_name
from cabbage_infra.blobs.interface import digest_of
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.consumers import LogReader, Stored
from cabbage_infra.bus.runs import completes, last_withdrawal, place_in_life

# Answers lead to steps, so they come first.
CALLS = {
    "answer": (subjects.ANSWERS, subjects.answer),
    "step": (subjects.STEPS, subjects.step),
    "reply": (subjects.VERDICTS, subjects.verdict),
}
_AT_ONCE = 200
# Reading a stream costs about this much less for each message than asking for one by its key.
_READING_GAIN = 8


@dataclass
class Links:
    """Adds a run's events to `members`, and notes there which blobs it wants."""

    bus: Bus
    run: str
    stored_plan: bytes
    members: Members
    end: AttemptEnded | None = None  # the one that completed it
    _payers: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    _priced: set[str] = field(default_factory=set)
    _horizon: int = 0

    def __post_init__(self) -> None:
        self._spec = decode(subjects.run_spec(self.run), self.stored_plan, RunPlanned).spec

    async def add_all(self) -> None:
        await self.add_own()
        for word in CALLS:
            if not self.end:
                await self._add_paid(word)
            await self._add_wanted(word)
        # A team's answer stands without its steps, and nobody should pay for it again.
        for name in self.members.lacking("step"):
            self.members.add(f"lost {name}", digest_of(b""))
        self._payers.pop(self.run, None)
        # Those runs may go on after this one has ended.
        until = self.end.at if self.end else None
        for payer, models in self._payers.items():
            await self.add_learnt(payer, models, until)
            if unpriced := models - self._priced:
                await self.add_prices(payer, unpriced, until)

    async def add_results(self, after: int = 0) -> None:
        """Add only the run's outcomes after a sequence, and the replies that they rest on."""
        await self._add_outcomes(after)
        await self._add_wanted("answer")
        await self._add_wanted("reply")

    def is_whole(self) -> bool:
        """Say whether the members hold all that the run's spec plans, and every reply behind that."""
        spec, members = self._spec, self.members
        needed = spec.planned_answers + spec.planned_verdicts - spec.accepted_missing
        # Where a run stops early, the child that stands for it plans what was kept.
        has_results = kind_of(spec).stops_early or members.count("score") + members.count("verdict") >= needed
        has_replies = not any(next(members.lacking(word), None) for word in ("answer", "reply"))
        return has_results and has_replies and members.count("page") == len(spec.manifest.page_starts)

    async def add_own(self) -> None:
        """Add the plan, the questions, the attempts, the results and the run's own notes."""
        plan = hashed(self.stored_plan)
        self.members.add_event(PLAN, plan)
        self.members.want(index_parts_of(self._spec))
        # One moment for the notes of all runs, so that those left out are the last ones stored.
        self._horizon = (await self.bus.extent(subjects.OUTCOMES)).last
        await asyncio.gather(self._add_pages(plan.fields["at"]), self._add_life(), self._add_outcomes())

    async def add_learnt(self, payer: str, models: set[str], until: datetime | None = None) -> None:
        """Add what another run learnt of the models whose calls it paid for, which reports repeat."""
        # Its scores may be many, and lie on one subject with its judges' notes.
        for role in ("answer", "judge") if await self._may_judge(payer, models) else ("answer",):
            subject = subjects.run_log(role, payer)
            async for stored, event in self._read(subjects.OUTCOMES, subject, b"capability.learnt"):
                learnt = isinstance(event, events.CapabilityLearnt) and event.model in models
                if learnt and (until is None or event.at <= until):
                    self._add_note(stored, event)

    async def add_prices(self, payer: str, models: set[str], until: datetime | None = None) -> None:
        """Add the starts of another run's attempts, if they have a price for one of the models."""
        starts = [
            (stored, event)
            async for stored, event in self._read(subjects.RUNS, subjects.run_life(payer))
            if isinstance(event, events.AttemptStarted) and (until is None or event.at <= until)
        ]
        if any(models.intersection(prices_in(event)) for _, event in starts):
            for stored, event in starts:
                self._add(stored, event)

    async def _add_pages(self, planned_at: str) -> None:
        manifest = self._spec.manifest
        subject = subjects.question_page(manifest.digest, "*")
        # Runs share pages, so who stored one, and when, differs from home to home.
        own = {"run": self.run, "at": planned_at}
        stored_by_it: set[int] = set()
        async for stored, page in self._read(subjects.QUESTIONS, subject):
            if isinstance(page, QuestionsIngested) and 0 <= page.page < len(manifest.page_starts):
                name = f"page {page.page}"
                # An import adds its own copy where another release wrote the same questions otherwise.
                if page.run == self.run and page.page not in stored_by_it:
                    stored_by_it.add(page.page)
                    self.members.remove(name)
                if self.members.add_event(name, hashed(stored.data, **own)):
                    self.members.want(images_of(page))

    async def _add_life(self) -> None:
        read = self._read(subjects.RUNS, subjects.run_life(self.run))
        life = [(stored, event) async for stored, event in read if isinstance(event, events.LifeEvent)]
        # An end that a later attempt follows was of a run that has been mended since.
        last = max((event for _, event in life), key=place_in_life, default=None)
        if not self.end and completes(last):
            self.end = last
        for stored, event in life:
            if self._add(stored, event):
                self._priced.update(prices_in(event))

    async def _add_outcomes(self, after: int = 0) -> None:
        withdrawn = await last_withdrawal(self.bus, self.run)
        async for batch in self._batches(subjects.OUTCOMES, subjects.outcomes(self.run), after=after):
            links: list[Link] = []
            for stored, event in batch:
                if not isinstance(event, events.SlotResult):
                    self._add_note(stored, event)
                elif (
                    stored.sequence > withdrawn
                    and _is_planned(self._spec, event)
                    and self._add(stored, event)
                ):
                    links += _links_of(event)
            to_replies = [link for link in links if not link.basis.startswith("score")]
            self.members.want(link.basis for link in to_replies)
            # A verdict's score may be among those that were passed over.
            self.members.rest(to_replies if after else links)

    async def _add_paid(self, word: str) -> None:
        """Add the calls that an unfinished run has paid for, and that no score links yet."""
        async for stored, event in self._read(CALLS[word][0], None, self.run.encode()):
            if event.run == self.run:
                self._add_call(f"{word} {stored.subject.rpartition('.')[2]}", stored.data)

    async def _add_wanted(self, word: str) -> None:
        stream, subject_of = CALLS[word]
        lacking = self.members.lacking(word)
        # The last message on a subject is quicker to find than the first, and nearly always the only one.
        state = await self.bus.state(stream)
        is_plain = state["messages"] == state.get("num_subjects", 0)
        get = self.bus.last_raw if is_plain else self.bus.first_raw
        while names := list(islice(lacking, _AT_ONCE)):
            found = await asyncio.gather(*(get(stream, subject_of(name.partition(" ")[2])) for name in names))
            for name, (_, data) in zip(names, found, strict=True):
                self._add_call(name, data)
            if is_plain and len(names) == _AT_ONCE:
                await self._add_following(word, sorted(sequence for sequence, _ in found)[_AT_ONCE // 2])

    async def _add_following(self, word: str, after: int) -> None:
        """Read on from a sequence for as long as that pays, since a run's calls mostly lie together."""
        async with LogReader(self.bus, CALLS[word][0], after=after) as reader:
            async for batch in reader.batches():
                named = [(f"{word} {stored.subject.rpartition('.')[2]}", stored.data) for stored in batch]
                wanted = self.members.wanted_among([name for name, _ in named])
                new = sum(self._add_call(name, data) for name, data in named if name in wanted)
                if new * _READING_GAIN < len(batch):
                    break

    def _add_call(self, name: str, data: bytes) -> bool:
        """Add a call. One that is absent or unreadable is left out, and `audit verify` names it."""
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            call = (event := hashed(data)).fields
            if "model" in call:
                self._payers[call["run"]].add(call["model"]["name"])
            if name.startswith("answer") and call.get("team"):
                self.members.want(f"step {note['key']}" for note in call["team"]["steps"])
            return self.members.add_event(name, event, at=datetime.fromisoformat(call["at"]).timestamp())
        return False

    def _add_note(self, stored: Stored, note: Event) -> None:
        if stored.sequence <= self._horizon:
            self._add(stored, note)

    def _add(self, stored: Stored, event: Event) -> bool:
        name = name_of(event, self.run)
        return name is not None and self.members.add_event(name, hashed(stored.data), stored.sequence)

    async def _may_judge(self, payer: str, models: set[str]) -> bool:
        with suppress(UnreadableError):
            if planned := await self.bus.last(subjects.RUNS, subjects.run_spec(payer), RunPlanned):
                return any(judge.model.name in models for judge in planned.spec.judges)
        return True

    async def _read(
        self, stream: Stream, subject: str | None, holding: bytes = b""
    ) -> AsyncIterator[tuple[Stored, Event]]:
        async for batch in self._batches(stream, subject, holding):
            for each in batch:
                yield each

    async def _batches(
        self, stream: Stream, subject: str | None, holding: bytes = b"", after: int = 0
    ) -> AsyncIterator[Iterator[tuple[Stored, Event]]]:
        async with LogReader(self.bus, stream, subject, after) as reader:
            async for batch in reader.batches():
                yield _readable(stored for stored in batch if holding in stored.data)


def _readable(messages: Iterable[Stored]) -> Iterator[tuple[Stored, Event]]:
    """Yield the readable events. The others count in no report, so no run links them."""
    for stored in messages:
        try:
            event = decode(stored.subject, stored.data, Event)
        except UnreadableError:
            continue
        yield stored, event


def _links_of(result: events.SlotResult) -> list[Link]:
    score, at = score_name(result.slot), result.at.timestamp()
    if isinstance(result, events.AnswerJudged):
        bases = (score, *(f"reply {key}" for key in result.reply_keys))
        return [Link(score_name(result.slot, result.judge), basis, at) for basis in bases]
    return [Link(score, f"answer {result.answer_key}", at)] if isinstance(result, events.AnswerScored) else []


async def stored_plan(bus: Bus, run: str) -> bytes:
    sequence, data = await bus.first_raw(subjects.RUNS, subjects.run_spec(run))
    if not sequence:
        raise InputError(f"There is no run {run}. `cabbage runs` lists them.")
    return data


async def store_verbatim(bus: Bus, subject: str, payload: bytes, *, once: bool) -> bool:
    """Store a message as it is. Return False if it must be alone on its subject, and is not the first."""
    return bool(await bus.append_raw(subject, payload, after=0 if once else None))


def images_of(page: QuestionsIngested) -> Iterator[str]:
    return (f"image {image.blob}" for planned in page.questions for image in planned.all_images())


def index_parts_of(spec: RunSpec) -> Iterator[str]:
    return (f"index {part}" for team in spec.teams.values() if team.index for part in team.index.parts)


def prices_in(event: Event) -> Collection[str]:
    return event.allowance.prices if isinstance(event, events.AttemptStarted) and event.allowance else ()


def _is_planned(spec: RunSpec, result: events.SlotResult) -> bool:
    judges = (judge.model.name for judge in spec.judges)
    return result.slot.is_in(spec) and (not isinstance(result, events.AnswerJudged) or result.judge in judges)
