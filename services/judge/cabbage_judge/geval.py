"""G-Eval: the calls behind one verdict, and their keys.

Each call is recorded by itself, so a crash repeats none that finished, and a verdict can be given again from
the recorded replies alone.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.events import AnswerGiven, AnswerJudged, AnswerScored, JudgeReplied
from cabbage_contracts.messages.work import JudgeAnswer
from cabbage_contracts.rules.question_types import matches_exactly
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.calls import ModelSpec, Prompt, Reply
from cabbage_contracts.values.manifests import PlannedQuestion
from cabbage_contracts.values.protocols import RULES
from cabbage_contracts.values.questions import Question
from cabbage_contracts.values.rubrics import Criterion, CriterionScore, Rubric
from cabbage_contracts.values.runs import Attempt, JudgeSpec, RunSpec
from cabbage_infra.bus.client import now
from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.calls.recorded import RecordedCalls
from cabbage_infra.llm.interface import ModelRequest
from cabbage_judge import prompts
from cabbage_judge.composites import as_asked, composed, imported_scores
from cabbage_judge.verdicts import (
    StatedScore,
    candidates_at,
    criterion_score,
    mean_score,
    read_bare_score,
    read_prose,
    read_scores,
    unjudged_score,
)

# A reply that holds no verdict is asked for once more.
TRIES = 2


def passes_unseen(rubric: Rubric, question: Question, candidate: str) -> bool:
    """Say whether an answer gets the best scores with no call, because it matches its key."""
    return rubric.exact_match_passes and matches_exactly(question, candidate, "paper")


def parts_of(rubric: Rubric, judge: JudgeSpec) -> list[Rubric]:
    """What each call of a full-style judge scores."""
    if not judge.per_criterion:
        return [rubric]
    return [rubric.model_copy(update={"criteria": (criterion,)}) for criterion in rubric.criteria]


def trials_of(judge: JudgeSpec, answer_key: str) -> list[list[str]]:
    """For each trial, a name for each of its samples. The first trial is an ordinary verdict's."""
    # At temperature 0 the same words get the same verdict, whoever wrote them.
    answer = "" if judge.model.temperature == 0 else answer_key
    samples = [f"{answer}#{sample}" for sample in range(judge.samples)] if judge.samples > 1 else [answer]
    return [samples, *([f"{name}@{trial}" for name in samples] for trial in range(2, judge.trials + 1))]


def reply_key(prompt: Prompt, judge: ModelSpec, trial: str, generation: int) -> str:
    return digest("judge", prompt, judge, trial, generation)


def recapped_judges(judge: JudgeSpec, others: Iterable[RunSpec]) -> list[ModelSpec]:
    """Return the judge's model as other runs had it, where only its cap differs."""
    return judge.model.recapped_among(each.model for other in others for each in other.judges)


# From a reply's text to its scores by criterion; None if it is unreadable.
ReadScores = Callable[[str], dict[str, StatedScore] | None]
# By criterion, the digits whose probabilities weight its score.
Marks = Mapping[str, range]


class NoReplyError(Exception):
    """The verdict needs the reply under this key, which is not among those given."""


@dataclass
class GEval:
    # Without them, only recorded replies are read, and nothing can be paid for.
    calls: RecordedCalls | None
    spec: RunSpec
    planned: PlannedQuestion
    work: JudgeAnswer
    find: Callable[[str], Awaitable[JudgeReplied | None]]
    # The judge's model under other caps, whose replies may stand for its own.
    recapped: Sequence[ModelSpec]

    def __post_init__(self) -> None:
        self._judge = self.spec.judge(self.work.judge)
        self._question = self.planned.question
        self._whole_rubric = self.spec.rubric(self._question.type, self.planned.task)
        self._rubric = as_asked(self._whole_rubric, self._question)
        self._generation = self.spec.generation(self.work.slot.model, self.work.slot.row)
        self._replies: list[JudgeReplied] = []

    async def verdict(self) -> AnswerJudged:
        work, criteria = self.work, self._rubric.criteria
        texts: list[str] = []
        if work.candidate is None:
            scores = [unjudged_score(criterion, "unusable") for criterion in criteria]
        elif self._rubric.needs_reference and not any(self._question.answers):
            message = f"The rubric {self._rubric.name} needs a reference, and the row has none."
            raise CallError("scoring", f"{message} Add one, or set needs_reference = false in the rubric.")
        elif passes_unseen(self._rubric, self._question, work.candidate):
            scores = [unjudged_score(criterion, "matched") for criterion in criteria]
        elif self._judge.style == "simple":
            scores = [await self._simple_score(criterion, work.candidate) for criterion in criteria]
        else:
            scores, texts = await self._full_scores(work.candidate)
        whole = composed(self._whole_rubric, self._rubric, scores)
        prose = {"analysis": _prose(texts[:1], "candidate_analysis"), "review": _prose(texts, "review")}
        return _judged(self.spec, self._rubric, work, whole, self._replies).model_copy(update=prose)

    async def _full_scores(self, candidate: str) -> tuple[list[CriterionScore], list[str]]:
        analyses = await self._analyses() if RULES[self.spec.protocol].shares_analyses else None
        scores, texts = [], []
        for part in parts_of(self._rubric, self._judge):
            prompt = prompts.verdict_prompt(part, self._question, candidate, analyses)
            of_part, text = await self._scores(prompt, part.criteria, partial(_read_verdict, part.criteria))
            scores += of_part
            texts.append(text)
        return scores, texts

    async def _simple_score(self, criterion: Criterion, candidate: str) -> CriterionScore:
        prompt = prompts.simple_prompt(self._rubric, criterion, self._question, candidate)
        (score,), _ = await self._scores(prompt, (criterion,), partial(_read_digit, criterion))
        return score

    async def _scores(
        self, prompt: Prompt, criteria: Sequence[Criterion], read: ReadScores
    ) -> tuple[list[CriterionScore], str]:
        """Return each criterion's score over all trials, and the text of the first reply."""
        weighted = {criterion.name: criterion.marks for criterion in criteria if criterion.is_weighted}
        trials = [
            await self._samples(prompt, read, names, weighted)
            for names in trials_of(self._judge, self.work.key)
        ]
        text = trials[0][0].reply.text
        scores = []
        for c in criteria:
            reasoning = read_prose(text, prompts.analysis_key(c))
            each = [
                criterion_score(c, stated[c.name], first.candidates.get(c.name, ()), reasoning)
                for first, stated in trials
            ]
            scores.append(mean_score(each))
        return scores, text

    async def _analyses(self) -> dict[str, str]:
        """Get the analysis of the question. Its key leaves out the candidate, so all answers share it."""
        if not (keys := list(prompts.shared_steps(self._rubric))):
            return {}
        prompt = prompts.analysis_prompt(self._rubric, self._question)
        replied = await self._reply(prompt, partial(_read_analyses, keys), trial="", weighted={})
        return {key: read_prose(replied.reply.text, key) or "" for key in keys}

    async def _samples(
        self, prompt: Prompt, read: ReadScores, names: Sequence[str], weighted: Marks
    ) -> tuple[JudgeReplied, dict[str, list[int]]]:
        """The first reply, and by criterion the score that each reply stated."""
        replies = [
            await self._reply(prompt, read, name, weighted if len(names) == 1 else {}) for name in names
        ]
        stated: dict[str, list[int]] = {}
        for replied in replies:
            if (scores := read(replied.reply.text)) is None:
                raise CallError("storage", "The judge's recorded reply is unreadable; --fresh asks again.")
            for criterion, score in scores.items():
                stated.setdefault(criterion, []).append(score.score)
        return replies[0], stated

    async def _reply(self, prompt: Prompt, read: ReadScores, trial: str, weighted: Marks) -> JudgeReplied:
        key = reply_key(prompt, self._judge.model, trial, self._generation)
        if (self.recapped or not self.calls) and (replied := await self._recorded(prompt, trial)):
            self._replies.append(replied)
            return replied
        if not self.calls:
            raise NoReplyError(key)
        request = ModelRequest(
            self._judge.model,
            prompt,
            want_logprobs=bool(weighted),
            may_probe=True,
            failed_before=self.work.failed_before,
            seed=int(key[:8], 16),
            key=key,
            generation=self._generation,
        )
        pay = partial(self._pay, self.calls, trial, request, read, weighted)
        replied = await self.calls.get_or_call(subjects.VERDICTS, subjects.verdict(key), JudgeReplied, pay)
        self._replies.append(replied)
        return replied

    async def _recorded(self, prompt: Prompt, trial: str) -> JudgeReplied | None:
        """Return the judge's own recorded reply, or else one under another cap that may stand for it."""
        own = self._judge.model
        for model in (own, *self.recapped):
            replied = await self.find(reply_key(prompt, model, trial, self._generation))
            if replied and own.can_reuse(model, replied.reply):
                return replied
        return None

    async def _pay(
        self, calls: RecordedCalls, trial: str, request: ModelRequest, read: ReadScores, weighted: Marks
    ) -> JudgeReplied:
        for _ in range(TRIES):
            completion = await calls.complete(self.work.attempt, request, self.work.allowance)
            reply, logprobs = completion.reply, completion.logprobs
            scores = read(reply.text) if reply.finish == "stop" else None
            replied = JudgeReplied(
                id=f"reply:{request.key}",
                run=self.work.attempt.run,
                cause=self.work.cause,
                at=now(),
                key=request.key,
                generation=self._generation,
                trial=trial,
                purpose="verdict" if scores else "analysis",
                model=self._judge.model,
                prompt=request.prompt,
                reply=reply,
                candidates={
                    criterion: candidates_at(logprobs, reply.text, stated, weighted[criterion])
                    for criterion, stated in (scores or {}).items()
                    if logprobs and criterion in weighted
                },
            )
            if scores is not None:
                return replied
            await calls.discard(replied, reply.fault or "unreadable")
            if reply.fault:
                break
            request = replace(request, seed=request.seed + 1)
        raise CallError("bad_verdict", _complaint(reply))


def verdict_work(attempt: Attempt, scored: AnswerScored, judge: str) -> JudgeAnswer:
    return JudgeAnswer(
        attempt=attempt,
        cause=scored.id,
        slot=scored.slot,
        key=scored.answer_key,
        judge=judge,
        candidate=None if scored.unusable else scored.answer,
    )


def imported_verdict(
    spec: RunSpec, planned: PlannedQuestion, work: JudgeAnswer, given: AnswerGiven
) -> AnswerJudged:
    """Return the verdict that came with an imported answer. Raises `CallError` if none did."""
    rubric = spec.rubric(planned.question.type, planned.task)
    if not (scores := imported_scores(rubric, given.verdicts.get(work.judge, {}))):
        raise CallError("not_given", "The imported files hold no verdict on these answers.")
    return _judged(spec, rubric, work, scores, ())


def _judged(
    spec: RunSpec,
    rubric: Rubric,
    work: JudgeAnswer,
    scores: tuple[CriterionScore, ...],
    replies: Sequence[JudgeReplied],
) -> AnswerJudged:
    return AnswerJudged(
        id=f"judged:{work.attempt.run}:{work.slot.label}:{work.judge}",
        run=work.attempt.run,
        cause=work.cause,
        at=max([now(), *(replied.at for replied in replies)]),
        slot=work.slot,
        judge=work.judge,
        style=spec.judge(work.judge).style,
        rubric=rubric.name,
        scores=scores,
        reply_keys=tuple(replied.key for replied in replies),
    )


def _prose(texts: Sequence[str], key: str) -> str | None:
    found = [prose for text in texts if (prose := read_prose(text, key)) is not None]
    return "\n".join(found) if found else None


def _complaint(reply: Reply) -> str:
    if reply.fault == "cut_off":
        if reply.at_own_limit:
            return "The judge was cut off at its own limit. Try another judge, or --judge-per-criterion."
        cap = reply.sent.get("token_limit")
        return f"The judge was cut off at {cap} tokens. Give it a higher max_tokens in the config."
    if reply.fault == "refused":
        return "The judge refused to grade this answer. Try another judge."
    return "The judge's reply held no readable verdict. A small model may need --judge-style simple."


def _read_verdict(criteria: tuple[Criterion, ...], text: str) -> dict[str, StatedScore] | None:
    names = {prompts.score_key(criterion): criterion.name for criterion in criteria}
    scores = read_scores(text, {prompts.score_key(criterion): criterion.marks for criterion in criteria})
    return {names[key]: score for key, score in scores.items()} if scores else None


def _read_digit(criterion: Criterion, text: str) -> dict[str, StatedScore] | None:
    score = read_bare_score(text, criterion.marks)
    return {criterion.name: score} if score else None


def _read_analyses(keys: Sequence[str], text: str) -> dict[str, StatedScore] | None:
    return {} if all(read_prose(text, key) is not None for key in keys) else None


async def recomputed_verdict(
    spec: RunSpec,
    planned: PlannedQuestion,
    work: JudgeAnswer,
    reply_under: Callable[[str], JudgeReplied | None],
    used_keys: Iterable[str],
) -> AnswerJudged:
    """Give the verdict again. Raises `NoReplyError`, or `CallError` if a reply is unreadable."""

    async def find(key: str) -> JudgeReplied | None:
        return reply_under(key)

    used = (replied.model for replied in map(reply_under, used_keys) if replied)
    recapped = spec.judge(work.judge).model.recapped_among(used)
    return await GEval(None, spec, planned, work, find, recapped).verdict()
