"""The judge service: one lane that reads every answer, and one for each judge model."""

import asyncio
from functools import partial
from threading import Lock

from cabbage_contracts.errors import InputError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.codec import UnreadableError
from cabbage_contracts.messages.events import AnswerGiven, AnswerScored, JudgeReplied, Values
from cabbage_contracts.messages.work import JudgeAnswer, ScoreAnswer
from cabbage_contracts.rules.question_types import QUESTION_TYPES, Reading, read_reply, values_of
from cabbage_contracts.values.calls import ModelSpec
from cabbage_contracts.values.manifests import PlannedQuestion
from cabbage_contracts.values.metrics import ScorerSpec
from cabbage_contracts.values.protocols import RULES, SCORER_VERSION, Protocol
from cabbage_contracts.values.questions import Question, unknown_words
from cabbage_contracts.values.runs import RunSpec
from cabbage_infra.bus.client import Bus, now
from cabbage_infra.bus.queues import Lane
from cabbage_infra.bus.runs import RunLookup, run_history
from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.calls.recorded import RecordedCalls, record_failure, recorded_call
from cabbage_infra.llm.calls.served import ServedCheck
from cabbage_infra.llm.token_caps import cut_off_advice
from cabbage_infra.redaction import described
from cabbage_judge.geval import GEval, imported_verdict, recapped_judges, verdict_work
from cabbage_judge.scorers import scorer_for

_SCORING_SLOTS = 256
# A scorer need not be safe for threads.
_one_scorer_at_a_time = Lock()


def scoring_lane(bus: Bus, runs: RunLookup) -> Lane[ScoreAnswer]:
    served = ServedCheck(bus)

    async def score(work: ScoreAnswer) -> None:
        spec = await runs.spec(work.attempt.run)
        if not work.slot.is_in(spec):
            raise UnreadableError("the run planned no such answer")
        planned = await runs.question(spec.manifest, work.slot.row)
        try:
            _check_scorer(spec)
            given = await recorded_call(bus, subjects.ANSWERS, subjects.answer(work.key), AnswerGiven)
            scoring = partial(scored_event, spec, work, planned.question, given)
            # A user's function may be slow, and must not hold up the heartbeats.
            scored = await asyncio.to_thread(scoring) if spec.scorers else scoring()
            # Our own runners have checked it. A third party's have not, nor has a bundle been checked.
            if given and not spec.answers_from:
                await served.check_recorded(given, work.attempt.run)
        except CallError as error:
            await record_failure(bus, work, error)
            return
        # They go first, so that they are there when the scheduler finds every answer scored.
        if given and scored.takes_a_judge:
            for judge in (each.model.name for each in spec.judges if each.is_imported):
                await _link_verdict(bus, spec, planned, verdict_work(work.attempt, scored, judge), given)
        await bus.publish(scored)

    return Lane(subjects.SCORING, subjects.ONLY_LANE, ScoreAnswer, score, _SCORING_SLOTS)


async def _link_verdict(
    bus: Bus, spec: RunSpec, planned: PlannedQuestion, work: JudgeAnswer, given: AnswerGiven
) -> None:
    try:
        await bus.publish(imported_verdict(spec, planned, work, given))
    except CallError as error:
        await record_failure(bus, work, error)


def judging_lane(
    bus: Bus, runs: RunLookup, judge: str, calls: RecordedCalls, slots: int
) -> Lane[JudgeAnswer]:
    recapped: dict[str, list[ModelSpec]] = {}
    looking = asyncio.Lock()

    async def under_other_caps(spec: RunSpec, run: str) -> list[ModelSpec]:
        async with looking:
            if run not in recapped:
                others = (each.spec for each in await run_history(bus))
                recapped[run] = recapped_judges(spec.judge(judge), others)
            return recapped[run]

    async def find(key: str) -> JudgeReplied | None:
        return await recorded_call(bus, subjects.VERDICTS, subjects.verdict(key), JudgeReplied)

    async def give_verdict(work: JudgeAnswer) -> None:
        spec = await runs.spec(work.attempt.run)
        planned = await runs.question(spec.manifest, work.slot.row)
        try:
            _check_scorer(spec)
            _check_has_words(planned.question)
            others = await under_other_caps(spec, work.attempt.run)
            await bus.publish(await GEval(calls, spec, planned, work, find, others).verdict())
        except CallError as error:
            await record_failure(bus, work, error)

    return Lane(subjects.JUDGING, subjects.lane_of(judge), JudgeAnswer, give_verdict, slots)


def _check_has_words(question: Question) -> None:
    if question.text == unknown_words(question.id):
        raise CallError(
            "scoring",
            "The imported file lacks the question's words, and a judge needs them. "
            "Import it again with --questions.",
        )


def _check_scorer(spec: RunSpec) -> None:
    """Refuse a run of another scorer, since no run may mix two."""
    if spec.scorer_version != SCORER_VERSION:
        raise CallError(
            "scoring",
            f"The run is for version {spec.scorer_version} of the scorer, and this worker has version "
            f"{SCORER_VERSION}. Use one release of cabbage on all machines, and run the command again.",
        )


def scored_event(
    spec: RunSpec, work: ScoreAnswer, question: Question, given: AnswerGiven | None
) -> AnswerScored:
    question = spec.manifest.labelled(question, work.slot.row)
    rewrite = spec.rewrites.get(work.slot.model)
    # An unusable answer stands for its own rewrites.
    author = spec.called(rewrite.of if rewrite else work.slot.model).name
    authors = (rewrite.rewriter.name, author) if rewrite else (author,)
    asked = (work.slot.repeat, sorted(question.options))
    if given is None or given.model.name not in authors or (given.repeat, sorted(given.options)) != asked:
        raise CallError(
            "storage", "The runner reported an answer that the log doesn't hold for this question."
        )
    if given.model.was_denied_room(given.reply):
        wanted = rewrite.rewriter if rewrite else spec.model(work.slot.model)
        if wanted.ceiling is not None:  # the user chose no cap
            raise CallError("cut_off", cut_off_advice(given.reply))
    reading, values = _read_and_score(spec, question, given)
    values |= {each.metric.name: _by_scorer(each, question, reading, given) for each in spec.scorers}
    values |= {metric: dict.fromkeys(RULES, mark) for metric, mark in given.marks.items()}
    if given.marks and not given.reply.text:
        # The file kept only the marks, which is not the model's doing.
        reading = Reading()
    return AnswerScored(
        id=f"scored:{work.attempt.run}:{work.slot.label}",
        run=work.attempt.run,
        cause=given.id,
        # Never before its answer, whatever the clocks say: a later answer is one that was asked again.
        at=max(now(), given.at),
        slot=work.slot,
        answer_key=work.key,
        answer=reading.answer,
        letters=reading.letters,
        unusable=reading.unusable,
        free_text=reading.free_text,
        values=values,
        also_judged=bool(values) and spec.is_judged(question.type),
    )


def _read_and_score(spec: RunSpec, question: Question, given: AnswerGiven) -> tuple[Reading, Values]:
    """Apply the question's type. Where another package's code fails, the answer is missing, not wrong."""
    name = question.type
    try:
        if name in spec.type_specs and QUESTION_TYPES[name].spec() != spec.type_specs[name]:
            raise InputError("this machine has another version of it than the run has")
        reading = read_reply(question, given.options, given.reply, spec.protocol)
        return reading, values_of(question, reading)
    except Exception as error:
        if name not in spec.type_specs:
            raise
        raise CallError(
            "scoring",
            f"The question type {name} could not score the answer ({type(error).__name__}: {error}). "
            "Correct its package, and run the command again.",
        ) from error


def _by_scorer(
    recorded: ScorerSpec, question: Question, reading: Reading, given: AnswerGiven
) -> dict[Protocol, float]:
    """Apply a user's function. Where it fails, the answer is missing, not wrong."""
    try:
        with _one_scorer_at_a_time:
            scorer = scorer_for(recorded)
            if reading.answer is None:
                return dict.fromkeys(RULES, float(scorer.worst))
            return dict.fromkeys(RULES, scorer.score(question, reading.answer, given.reply.text))
    except (Exception, SystemExit) as error:
        raise CallError(
            "scoring",
            f"The scorer {recorded.metric.name} failed on question {question.id} ({described(error)}). "
            "Correct it, and run the command again; no answer is paid for twice.",
        ) from error
