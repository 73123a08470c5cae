"""The adviser that `ask`, the page and the endpoint share: it records a question, and queues it for a team.

Reading, following and marking a case need only the log: see `cabbage_infra.bus.cases`.
"""

import asyncio
import datetime
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from cabbage.config import Settings
from cabbage.context import AppContext
from cabbage.estimate.prices import prices_of
from cabbage.host import WorkerConfig, hosted
from cabbage.workflows.plan import check_names, teams_of, with_deployments
from cabbage.workflows.run import check_priced, job_allowance
from cabbage_agents.api import advising, backbone_of, case_for, without_doses
from cabbage_contracts.errors import CabbageError, InputError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.cases import AnswerTurn, CaseListed, TurnAsked, TurnImported
from cabbage_contracts.rules.cases import CaseRecord, Turn, photos_of
from cabbage_contracts.values.base import digest, well_formed
from cabbage_contracts.values.budget import Allowance
from cabbage_contracts.values.calls import Message, ModelSpec, Prompt
from cabbage_contracts.values.cases import MAX_PHOTOS, MAX_QUESTION_LENGTH, MAX_TURNS, Advice, Inquiry
from cabbage_contracts.values.runs import SHARED_POOL, Attempt, Slot
from cabbage_contracts.values.teams import Case, TeamSpec
from cabbage_infra.blobs import open_blobs
from cabbage_infra.bus.cases import (
    UnknownCaseError,
    append_to_case,
    follow_turn,
    load_case,
    note_interruption,
    open_cases,
)
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.presence import workers_seen
from cabbage_infra.bus.topology import drop_dead_pools, drop_pool, ensure_lane, ensure_pool
from cabbage_infra.llm.calls.claims import sweep_claims
from cabbage_infra.llm.calls.limits import spent_by
from cabbage_infra.llm.providers.targets import check_ready
from cabbage_infra.servers.addresses import warn_if_images_are_local
from cabbage_ingest.api import inquiry_of, store_photos

# What every server of one log has spent on cases is counted here, so that a restart forgets nothing.
SERVER_ACCOUNT = Attempt(run="serve", number=1, pool="none")
_log = logging.getLogger("cabbage")


class TurnTakenError(InputError):
    """A case has moved on, or is still being answered, so this question can't take that place in it."""


class Ticket(NamedTuple):
    """Names a question that is in the log."""

    case: str
    turn: int


def new_case_id() -> str:
    return f"ask-{secrets.token_hex(5)}"


def team_settings(settings: Settings) -> Settings:
    """Return settings whose one model is a team, with the model that was named as its backbone."""
    if len(settings.models) != 1:
        raise InputError("Name one model with --model provider/model.")
    [name] = settings.models
    team = name if backbone_of(name) is not None else f"agents/{name}"
    return settings.model_copy(update={"models": (team,), "judges": (), "ablations": False})


@dataclass(frozen=True)
class Adviser:
    """One team, ready for any number of askers at once."""

    context: AppContext
    settings: Settings
    model: ModelSpec
    team: TeamSpec
    pool: str
    # A server's cap covers all of its cases. Without this, each case has the cap to itself.
    server_allowance: Allowance | None
    # It may raise to refuse new work. A question that is sent again is never refused.
    admit: Callable[[], Awaitable[None]] | None = None

    @property
    def bus(self) -> Bus:
        return self.context.bus

    async def inquiry(
        self,
        text: str,
        photos: Sequence[str | tuple[str, bytes]] = (),
        *,
        location: str | None = None,
        date: str | None = None,
        context: str | None = None,
    ) -> Inquiry:
        """Check a question and store its photos, each a path or a name with its bytes."""
        inquiry = inquiry_of(text, context, location, date)
        if not photos:
            return inquiry
        home, blobs_url, side = self.context.home, self.context.addresses.blobs_url, self.settings.image_size
        stored = await asyncio.to_thread(store_photos, photos, home, blobs_url, side)
        return inquiry.model_copy(update={"photos": stored})

    async def start(self, inquiry: Inquiry, *, case: str | None = None, fresh: bool = False) -> Ticket:
        """Open a case. Without an id from `new_case_id`, the same question today is the same case."""
        record = await (load_case(self.bus, case) if case else self._case_of([inquiry.identity], fresh))
        return await self._ask(record, 1, inquiry)

    async def follow_up(
        self, case: str, inquiry: Inquiry, *, turn: int | None = None, fresh: bool = False
    ) -> Ticket:
        """Add a question to a case. Sent again as the same `turn`, or as the last, it is asked only once."""
        record = await load_case(self.bus, case)
        if record.deleted or not record.turns:
            raise UnknownCaseError(case)
        last = record.turns[-1]
        is_repeat = last.inquiry.identity == inquiry.identity and not (fresh and last.advice)
        return await self._ask(record, turn or last.number + (not is_repeat), inquiry)

    async def continue_chat(self, earlier: Sequence[tuple[Inquiry, str]], inquiry: Inquiry) -> Ticket:
        """Ask after the questions and answers that a chat app sends, in the case that has them if any."""
        inquiries = [*(asked for asked, _ in earlier), inquiry]
        _check_size(inquiries)
        record = await self._case_of([inquiries[0].identity])
        if not _goes_on_as(record, earlier, inquiry):
            told = [(asked.identity, answer) for asked, answer in earlier]
            record = await self._case_of([*told, inquiry.identity])
        while (number := len(record.turns) + 1) <= len(earlier):
            asked, answer = earlier[number - 1]
            advice = Advice(answer=without_doses(well_formed(answer[:MAX_QUESTION_LENGTH]), asked.text))
            await append_to_case(self.bus, record, TurnImported, turn=number, inquiry=asked, advice=advice)
        return await self._ask(record, len(inquiries), inquiry)

    async def retry(self, case: str) -> Ticket:
        """Go on with a case's last question from the step that failed."""
        if not (turns := (await load_case(self.bus, case)).turns):
            raise UnknownCaseError(case)
        return await self.follow_up(case, turns[-1].inquiry, turn=len(turns))

    async def answer(self, ticket: Ticket, on_change: Callable[[Turn], None] = lambda _: None) -> Turn:
        """Wait until a turn has its advice or its failure."""
        async with aclosing(follow_turn(self.bus, *ticket)) as changes:
            async for turn in changes:
                on_change(turn)
        return turn

    async def spent(self) -> float:
        """Return the dollars that the servers of this log have spent on cases, at known prices."""
        return await spent_by(self.bus, SERVER_ACCOUNT)

    async def resume(self) -> None:
        """Take up the questions that a server was answering when it stopped, with the team that it had."""
        async for record in open_cases(self.bus):
            asked = record.turns[-1].asked
            if record.deleted or not (asked and asked.by_server and asked.model.name == self.model.name):
                continue
            await note_interruption(self.bus, record)
            if record.turns[-1].failure:
                await self._queue(record, asked.turn, asked.inquiry, asked.date, asked.model, asked.team)
            elif asked.attempt.pool == SHARED_POOL:
                await self._publish(record, asked)

    async def _case_of(self, content: object, fresh: bool = False) -> CaseRecord:
        """Return the newest case that began so today or, if `fresh`, the first such that has no answer."""
        newest = None
        for generation in count():
            # Today's date keeps yesterday's answer from standing for today's weather.
            key = digest("case", self.model, self.team.identity, content, _today(), generation)
            record = await load_case(self.bus, f"ask-{key[:10]}")
            if not (record.turns and record.turns[0].advice):
                break
            newest = record
        return record if fresh or newest is None else newest

    async def _ask(self, record: CaseRecord, number: int, inquiry: Inquiry) -> Ticket:
        _check_size([*(turn.inquiry for turn in record.turns[: number - 1]), inquiry])
        while True:
            await note_interruption(self.bus, record)
            _check_place(record, number, inquiry)
            if record.deleted:
                await append_to_case(self.bus, record, CaseListed, deleted=False)
                continue
            turn = record.turns[number - 1] if number <= len(record.turns) else None
            if turn and not (turn.failure and number == len(record.turns)):
                if turn.is_open and turn.asked and turn.asked.attempt.pool == SHARED_POOL:
                    # Its asker may have died before queueing it. A copy pays for nothing.
                    await self._publish(record, turn.asked)
                return Ticket(record.id, number)
            await self._check_photos_are_kept(record)
            if self.admit:
                await self.admit()
            stated = [each.date for each in (*(t.inquiry for t in record.turns), inquiry) if each.date]
            date = turn.asked.date if turn and turn.asked else (stated or [_today()])[-1]
            if await self._queue(record, number, inquiry, date, self.model, self.team):
                return Ticket(record.id, number)

    async def _check_photos_are_kept(self, record: CaseRecord) -> None:
        if not (photos := record.photos()):
            return
        blobs = open_blobs(self.context.addresses.blobs_url)
        if lost := await asyncio.to_thread(lambda: [photo for photo in photos if not blobs.has(photo.blob)]):
            raise InputError(f"This case's photo {lost[0].name!r} is no longer stored. Start a new case.")

    async def _queue(
        self, record: CaseRecord, number: int, inquiry: Inquiry, date: str, model: ModelSpec, team: TeamSpec
    ) -> bool:
        """Record a try at a turn and queue its work. Return False if the case has changed meanwhile."""
        case = case_for(record.turns[: number - 1], inquiry, date)
        # Each try has a number of its own, since a model that has halted stays so for an attempt.
        attempt = Attempt(run=record.id, number=1 + secrets.randbelow(2**31 - 1), pool=self.pool)

        async def record_and_publish() -> bool:
            await append_to_case(
                self.bus,
                record,
                TurnAsked,
                turn=number,
                inquiry=inquiry,
                date=date,
                attempt=attempt,
                key=digest("turn", record.id, number, model, team.identity, case),
                model=model,
                team=team,
                by_server=self.server_allowance is not None,
            )
            # A write that was retried can lose to itself, so the log says whose try it is.
            asked = record.turns[-1].asked if record.turns else None
            if not (asked and asked.attempt == attempt):
                return False
            await self._publish(record, asked, case)
            return True

        # An asker who hangs up in between must not leave a question that nobody works on.
        return await asyncio.shield(record_and_publish())

    async def _publish(self, record: CaseRecord, asked: TurnAsked, case: Case | None = None) -> None:
        case = case or case_for(record.turns[: asked.turn - 1], asked.inquiry, asked.date)
        members = self.settings.called_for(self.settings.models)
        work = AnswerTurn(
            attempt=asked.attempt,
            cause=asked.id,
            allowance=self.server_allowance
            or await job_allowance(self.context, self.settings, record.id, members),
            slot=Slot(row=asked.turn - 1, model=asked.model.name, repeat=1),
            turn=asked.turn,
            key=asked.key,
            model=asked.model,
            prompt=Prompt(messages=(Message(role="user", text=case.posed, images=case.images),)),
            team=asked.team,
            case=case,
        )
        await self.bus.publish(work)


@asynccontextmanager
async def open_adviser(
    context: AppContext,
    settings: Settings,
    stopping: asyncio.Event,
    *,
    server: bool = False,
    remote: bool = False,
) -> AsyncIterator[Adviser]:
    """Yield an adviser. Leaving it lets the calls in flight finish, and closes the context's bus.

    A `server` has one cap for all cases, and takes up what it left open. Unless `remote`, the agent service
    runs in this process.
    """
    settings, bus = team_settings(settings), context.bus
    check_names(settings, context.env)
    [name], members = settings.models, settings.called_for(settings.models)
    for member in () if remote else members:
        check_ready(member, settings.providers(context.env))
    if remote:
        warn_if_images_are_local(context.env)
    allowance = None
    if server or settings.max_cost is not None:
        prices = prices_of(members, settings, context.env)
        if settings.max_cost is not None:
            check_priced(members, prices)
        if server:
            allowance = Allowance(prices=prices, max_cost=settings.max_cost, account=SERVER_ACCOUNT)
    settings = await with_deployments(context, settings, members, remote=remote)
    team = advising((await teams_of(context, settings, [name]))[name])
    async with hosted(context, SHARED_POOL if remote else secrets.token_hex(6), stopping) as host:
        pool = host.tasks.pool
        await drop_dead_pools(bus)
        await ensure_pool(bus, pool)
        await ensure_lane(bus, subjects.ASKING, pool, subjects.lane_of(name))
        if not remote:
            await host.serve(WorkerConfig(["agents"], [name], ()), settings)
        elif all(name not in worker.models for worker in await workers_seen(bus)):
            _log.info(
                "No worker serves this team yet. Questions wait for `cabbage worker agents --model %s`.", name
            )
        adviser = Adviser(context, settings, settings.model_spec(name), team, pool, allowance)
        if server:
            without_doses("", "")  # No asker should wait for the check to load.
            await sweep_claims(bus)
            await adviser.resume()
        refusal = None
        try:
            yield adviser
        except CabbageError as error:
            refusal = error  # The host's task group would wrap it, and cancel calls that are paid for.
        await host.tasks.close()
        if not remote:
            await drop_pool(bus, pool)
    if refusal:
        raise refusal


def _today() -> str:
    return datetime.date.today().isoformat()


def _check_size(inquiries: list[Inquiry]) -> None:
    if len(inquiries) > MAX_TURNS:
        raise InputError(f"A case takes at most {MAX_TURNS} questions. Start a new one.")
    if len(photos_of(inquiries)) > MAX_PHOTOS:
        raise InputError(f"A case takes at most {MAX_PHOTOS} photos in all. Start a new one.")


def _check_place(record: CaseRecord, number: int, inquiry: Inquiry) -> None:
    turns = record.turns
    if not 1 <= number <= len(turns) + 1:
        raise TurnTakenError(f"The next question of this case is number {len(turns) + 1}.")
    if number <= len(turns) and turns[number - 1].inquiry.identity != inquiry.identity:
        raise TurnTakenError(f"This case already has another question {number}. Read it, then ask again.")
    if number > len(turns) > 0 and turns[-1].is_open:
        raise TurnTakenError("The team is still answering this case's last question. Wait for that answer.")


def _goes_on_as(record: CaseRecord, earlier: Sequence[tuple[Inquiry, str]], inquiry: Inquiry) -> bool:
    """Say whether a case has a chat's earlier turns, and then either nothing or its new question."""
    if len(record.turns) < len(earlier):
        return False
    for turn, (asked, told) in zip(record.turns, earlier, strict=False):
        # A chat app sends our answer back with what we wrote around it, such as the sources.
        answer = turn.advice and turn.advice.answer
        if turn.inquiry.identity != asked.identity or not answer or answer.strip() not in told:
            return False
    return all(turn.inquiry.identity == inquiry.identity for turn in record.turns[len(earlier) :][:1])
