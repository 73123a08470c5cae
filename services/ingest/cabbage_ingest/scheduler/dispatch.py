"""Queues the answers, scores and verdicts that a run still lacks."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import compress, filterfalse, islice, pairwise, product

from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.codec import UnreadableError, decode
from cabbage_contracts.messages.events import AnswerGiven, AnswerScored, RunPlanned
from cabbage_contracts.messages.subjects import Queue
from cabbage_contracts.messages.work import AskModel, JudgeAnswer, ScoreAnswer
from cabbage_contracts.rules.prompts import Answerer, answer_work, imported_key, under_other_caps
from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.values.manifests import PlannedQuestion, TaskPlan
from cabbage_contracts.values.protocols import RULES
from cabbage_contracts.values.runs import SHARED_POOL, Attempt, JudgeSpec, Slot
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.consumers import LogReader, Stored
from cabbage_infra.bus.queues import Producer
from cabbage_infra.bus.runs import question_page, run_history
from cabbage_infra.bus.topology import has_work_to_give
from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.calls.recorded import record_failure, recorded_call
from cabbage_ingest.planning.studies import rewrite_work
from cabbage_ingest.planning.submission import is_answered
from cabbage_ingest.scheduler.early_stopping import EarlyStopping, Frontier
from cabbage_ingest.scheduler.run_state import RunState

_TICK_SECONDS = 0.1
# A consumer learns of new work a moment after it is stored, so one look is not enough.
_IDLE_TICKS = 5
_LOOK_SECONDS = 0.05
_IMPORTED_AT_ONCE = 200
_A_VERDICT = b'{"type":"answer.judged.'
# A row, with the words of an answer, or with None for its analyses.
_SharedCall = tuple[int, str | None]


async def dispatch(bus: Bus, state: RunState) -> None:
    """Queue all that the run lacks and has not inherited, and wait until none of it is left to do."""
    answers_are_in = asyncio.Event()

    async def get_answers() -> None:
        await _queue_answers(bus, state)
        await _until_worked_off(
            bus, state.attempt, state.all_answers_were_tried, subjects.ASKING, subjects.SCORING
        )
        answers_are_in.set()

    judging = (_JudgeLane(bus, state, judge).follow(answers_are_in) for judge in state.spec.called_judges)
    await _together([get_answers(), *judging])
    if state.spec.judges:
        await _until_worked_off(bus, state.attempt, state.all_was_tried, subjects.JUDGING)


async def _queue_answers(bus: Bus, state: RunState) -> None:
    """Queue the run's answers, from wherever its kind gets them."""
    spec, attempt = state.spec, state.attempt
    match kind_of(spec).answers:
        case "asked":
            history = await run_history(bus)
            lanes = [_ModelLane(bus, state, model.name, history) for model in spec.models]
            if isinstance(state, EarlyStopping):
                await _together(lane.ask_until_stopped(state.frontier) for lane in lanes)
                # Calls beyond the cut-offs count in the run's spend, so none may end after it.
                await _until_worked_off(bus, attempt, lambda: False, *subjects.RUN_QUEUES)
            else:
                await _together(lane.ask_all() for lane in lanes)
        case "imported":
            await _score_imported(bus, state)
        case "rewritten":
            # The originals may still be on their way through today's scorer.
            await _until_worked_off(bus, attempt, lambda: False, subjects.SCORING)
            history = await run_history(bus)
            await _together(_ModelLane(bus, state, name, history).ask_rewrites() for name in spec.asked())


async def _score_imported(bus: Bus, state: RunState) -> None:
    """Queue the imported answers for scoring, and record as failed those that the files lacked."""
    spec, attempt = state.spec, state.attempt
    scoring = Producer(bus, subjects.SCORING, subjects.ONLY_LANE, attempt)
    absent = CallError("not_given", "The imported files hold no answer to these questions.")
    places = product(range(spec.manifest.size), spec.models, range(1, spec.repeats + 1))
    slots = (Slot(row=row, model=model.name, repeat=repeat) for row, model, repeat in places)
    lacking = (to_score(attempt, slot, imported_key(spec, slot)) for slot in slots if not state.has(slot))
    while batch := list(islice(lacking, _IMPORTED_AT_ONCE)):
        given = await asyncio.gather(*(is_answered(bus, work.key) for work in batch))
        await scoring.feed(list(compress(batch, given)))
        missing = (
            work.model_copy(update={"cause": attempt.started_id})
            for work, is_given in zip(batch, given, strict=True)
            if not is_given
        )
        await asyncio.gather(*(record_failure(bus, work, absent) for work in missing))


class _ModelLane:
    """Sends one model's work to its runners, or straight to scoring where the log has the answer.

    Each model has a lane of its own, so it waits for no other.
    """

    def __init__(self, bus: Bus, state: RunState, model: str, history: Sequence[RunPlanned]) -> None:
        self._bus, self._state, self._model, self._history = bus, state, model, history
        # Variants of one model share its queue. A rewriter is no row of the run.
        self._called = variant.model if (variant := state.spec.variants.get(model)) else model
        lane = subjects.lane_of(self._called)
        self._asking = Producer(bus, subjects.ASKING, lane, state.attempt, state.allowance)
        self._scoring = Producer(bus, subjects.SCORING, subjects.ONLY_LANE, state.attempt)

    async def ask_all(self) -> None:
        attempt, manifest = self._state.attempt, self._state.spec.manifest
        others = (run.spec for run in self._history if run.run != attempt.run)
        known = (spec.called(model.name).name for spec in others for model in spec.models)
        is_new = attempt.number == 1 and self._called not in known
        for number, (start, stop) in enumerate(pairwise((*manifest.page_starts, manifest.size))):
            if not self._state.were_answers_tried(self._model, range(start, stop)):
                page = await question_page(self._bus, manifest, number)
                await self._ask(page.id, page.questions, is_new=is_new)

    async def ask_until_stopped(self, frontier: Callable[[TaskPlan], Frontier]) -> None:
        """Queue the answers that the next decisions to stop wait for, and a bounded amount beyond."""
        attempt, manifest = self._state.attempt, self._state.spec.manifest
        asked = {task.name: frontier(task).size for task in manifest.tasks}

        def most_needed() -> TaskPlan | None:
            due = (task for task in manifest.tasks if asked[task.name] < frontier(task).horizon)
            return min(due, key=lambda task: asked[task.name] - frontier(task).size, default=None)

        def need_not_wait() -> bool:
            return most_needed() is not None or all(frontier(task).is_final for task in manifest.tasks)

        while True:
            await _until_worked_off(self._bus, attempt, need_not_wait, *subjects.RUN_QUEUES)
            if not (task := most_needed()):
                return
            rows = task.rows[asked[task.name] : frontier(task).horizon]
            page = await question_page(self._bus, manifest, manifest.page_of(rows.start))
            questions = [planned for planned in page.questions if planned.row in rows]
            await self._ask(page.id, questions)
            asked[task.name] += len(questions)

    async def ask_rewrites(self) -> None:
        """Queue the rewrites of the answers that the run has already inherited."""
        state, spec, attempt = self._state, self._state.spec, self._state.attempt
        rewrites = {name: each for name, each in spec.rewrites.items() if each.rewriter.name == self._model}
        known = [each.rewriter for run in self._history for each in run.spec.rewrites.values()]
        recapped = {name: each.rewriter.recapped_among(known) for name, each in rewrites.items()}
        async with _scores_and_verdicts(self._bus, state) as reader:
            async for events in reader.events():
                lacking, unusable = [], []
                for original in (e for e in events if isinstance(e, AnswerScored) and e.slot.is_in(spec)):
                    names = (name for name, each in rewrites.items() if each.of == original.slot.model)
                    slots = (original.slot.model_copy(update={"model": name}) for name in names)
                    for slot in filterfalse(state.was_tried, slots):
                        if work := rewrite_work(spec, attempt, original, slot, recapped[slot.model]):
                            failed_before = state.failed_before(slot)
                            lacking.append(work.model_copy(update={"failed_before": failed_before}))
                        else:
                            unusable.append(to_score(attempt, slot, original.answer_key))
                await self._scoring.feed(unusable)
                await self._feed(lacking)

    @cached_property
    def _recapped(self) -> list[Answerer]:
        return under_other_caps(self._state.spec, self._model, (run.spec for run in self._history))

    async def _ask(self, cause: str, questions: Sequence[PlannedQuestion], *, is_new: bool = False) -> None:
        """Queue what the model lacks of these questions, in every repeat."""
        state = self._state
        work_for = partial(answer_work, state.spec, state.attempt, cause, recapped=self._recapped)
        for repeat in range(1, state.spec.repeats + 1):
            slots = ((q, Slot(row=q.row, model=self._model, repeat=repeat)) for q in questions)
            lacking = [
                work_for(q.question, slot, material=q.material, failed_before=state.failed_before(slot))
                for q, slot in slots
                if not state.was_tried(slot)
            ]
            await self._feed(lacking, is_new=is_new)

    async def _feed(self, lacking: Sequence[AskModel], *, is_new: bool = False) -> None:
        # A model that is new to the log has no answers to look for. Its runner still looks before it pays.
        keys = [None] * len(lacking) if is_new else await asyncio.gather(*map(self._recorded_key, lacking))
        found = list(zip(lacking, keys, strict=True))
        await self._scoring.feed([to_score(work.attempt, work.slot, key) for work, key in found if key])
        # A halted model is asked nothing more, but what it answered for other runs still counts.
        if not self._state.is_halted(self._model):
            await self._asking.feed([work for work, key in found if not key])

    async def _recorded_key(self, work: AskModel) -> str | None:
        """Return the key of the answer in the log that stands for this work, if there is one."""
        if await is_answered(self._bus, work.key):
            return work.key
        # A team takes over its earlier steps one by one.
        for key in () if work.team else work.earlier_keys:
            with suppress(CallError):
                given = await recorded_call(self._bus, subjects.ANSWERS, subjects.answer(key), AnswerGiven)
                if given and work.model.can_reuse(given.model, given.reply):
                    return key
        return None


class _JudgeLane:
    """Sends one judge the verdicts that the run lacks.

    Verdicts that share a call must not be in flight together, where two workers would both pay. The first of
    them goes ahead. The others are held until it is done, and then find its reply.
    """

    def __init__(self, bus: Bus, state: RunState, judge: JudgeSpec) -> None:
        self._bus, self._state, self._judge, spec = bus, state, judge.model.name, state.spec
        # A command's own judge is one worker, which makes a shared call once by itself.
        has_rivals = state.attempt.pool == SHARED_POOL
        self._shares_verdicts = has_rivals and judge.model.temperature == 0
        self._shares_analyses = has_rivals and judge.style == "full" and RULES[spec.protocol].shares_analyses
        self._analysed = bytearray(spec.manifest.size)
        self._makers: dict[_SharedCall, Slot] = {}
        self._held: list[JudgeAnswer] = []

    async def follow(self, answers_are_in: asyncio.Event) -> None:
        """Follow the scored answers at this judge's pace. The log is its backlog, so it holds up nobody."""
        bus, state = self._bus, self._state
        lane = subjects.lane_of(self._judge)
        producer = Producer(bus, subjects.JUDGING, lane, state.attempt, state.allowance)
        async with _scores_and_verdicts(bus, state) as reader:
            while True:
                is_last_look = answers_are_in.is_set()
                async for batch in reader.batches():
                    await producer.feed(self._due(filter(None, map(self._wanted, batch))))
                if self._held and not await has_work_to_give(bus, subjects.JUDGING, state.attempt):
                    # The work that went ahead was lost or dropped, and would hold up the rest for ever.
                    self._release(self._makers)
                await producer.feed(self._due())
                if is_last_look and not self._held:
                    return
                await asyncio.sleep(_LOOK_SECONDS)

    def _wanted(self, stored: Stored) -> JudgeAnswer | None:
        if stored.data.startswith(_A_VERDICT):  # Most of the log, and not worth decoding.
            return None
        try:
            scored = decode(stored.subject, stored.data, AnswerScored)
        except UnreadableError:
            return None
        state = self._state
        if (
            not scored.takes_a_judge
            or not scored.slot.is_in(state.spec)
            or state.was_tried(scored.slot, self._judge)
        ):
            return None
        return JudgeAnswer(
            attempt=state.attempt,
            cause=scored.id,
            slot=scored.slot,
            key=scored.answer_key,
            judge=self._judge,
            candidate=None if scored.unusable else scored.answer,
            failed_before=state.failed_before(scored.slot, self._judge),
        )

    def _due(self, new: Iterable[JudgeAnswer] = ()) -> list[JudgeAnswer]:
        """Return what may be queued now, of this work and of that which is held."""
        was_tried = partial(self._state.was_tried, judge=self._judge)
        self._release(call for call, maker in self._makers.items() if was_tried(maker))
        waiting, due = [*self._held, *new], []
        self._held = []
        for work in (work for work in waiting if not was_tried(work.slot)):
            if any(call in self._makers for call in self._calls_of(work)):
                self._held.append(work)
            else:
                self._makers |= dict.fromkeys(self._calls_of(work), work.slot)
                due.append(work)
        return due

    def _release(self, calls: Iterable[_SharedCall]) -> None:
        """Stop holding work back for these calls."""
        for row, words in list(calls):
            del self._makers[row, words]
            self._analysed[row] = True

    def _calls_of(self, work: JudgeAnswer) -> list[_SharedCall]:
        if work.candidate is None:
            return []
        row = work.slot.row
        calls: list[_SharedCall] = []
        if self._shares_analyses and not self._analysed[row]:
            calls.append((row, None))
        if self._shares_verdicts:
            calls.append((row, work.candidate))
        return calls


def _scores_and_verdicts(bus: Bus, state: RunState) -> LogReader:
    return LogReader(bus, subjects.OUTCOMES, subjects.run_log("judge", state.attempt.run), state.after)


async def _together(jobs: Iterable[Awaitable[None]]) -> None:
    """Run jobs at once. Unlike `gather` alone, it leaves none running when one fails."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def _until_worked_off(
    bus: Bus, attempt: Attempt, is_settled: Callable[[], bool], *queues: Queue
) -> None:
    """Wait until the condition holds, or until no work is left that could make it hold."""
    idle_ticks = 0
    while not is_settled() and idle_ticks < _IDLE_TICKS:
        # Each stage queues the next before it acknowledges, so looking in order misses nothing.
        is_busy = any([await has_work_to_give(bus, queue, attempt) for queue in queues])
        idle_ticks = 0 if is_busy else idle_ticks + 1
        await asyncio.sleep(_TICK_SECONDS)


def to_score(attempt: Attempt, slot: Slot, key: str) -> ScoreAnswer:
    return ScoreAnswer(attempt=attempt, cause=f"answer:{key}", slot=slot, key=key)
