"""Making every key, team step, score and verdict again from the questions and the raw replies."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import isclose

from cabbage.audit.bundle import Contents
from cabbage_agents.api import replay_team
from cabbage_contracts.messages.events import (
    AnswerGiven,
    AnswerJudged,
    AnswerScored,
    Event,
    JudgeReplied,
    TeamStep,
)
from cabbage_contracts.messages.work import AskModel, JudgeAnswer, ScoreAnswer
from cabbage_contracts.rules.prompts import PROMPT_VERSION, Answerer, answer_work, imported_key
from cabbage_contracts.rules.question_types import QUESTION_TYPES, Reading, values_of
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.manifests import PlannedQuestion
from cabbage_contracts.values.protocols import SCORER_VERSION
from cabbage_contracts.values.questions import LETTERS, Question
from cabbage_contracts.values.runs import Attempt, RunSpec, Slot
from cabbage_contracts.values.teams import TEAM_RULES
from cabbage_infra.audit.members import score_name
from cabbage_infra.call_errors import CallError
from cabbage_ingest.api import rewrite_work
from cabbage_judge.api import NoReplyError, imported_verdict, recomputed_verdict, scored_event, verdict_work

_ENVELOPE = {"id", "run", "cause", "at"}
# The last digit of an exponential differs between machines.
_TOLERANCE = 1e-9


def _check_team(contents: Contents, asked: AskModel, given: AnswerGiven) -> None:
    team, name, fault = asked.team, f"answer {given.key}", contents.findings.fault
    assert team
    if given.team is None or team.votes > len(given.team.steps):
        fault("changed", name, "it lacks the team's steps")
        return
    if any(contents.is_lost(f"step {note.key}") for note in given.team.steps):
        return
    if team.rules != TEAM_RULES:
        contents.findings.leave_unchecked(
            f"The rules of {asked.model.name} are of version {team.rules}, and this release's of "
            f"{TEAM_RULES}: that its steps lead to its answers was not recomputed."
        )
        return
    for key, step, is_absent in replay_team(
        asked, given, lambda key: contents.linked(f"step {key}", TeamStep)
    ):
        if key is None:
            fault("changed", name, "it is not what the team's steps lead to")
        elif is_absent:
            fault("dropped", f"step {key}", f"the team's answer {asked.key} needs it, as {step}")
        else:
            fault("changed", f"step {key}", f"it is not what the earlier steps ask of {step}")


def has_own_key(call: Event) -> bool:
    """Say whether a call's key is the hash of what it says was asked. A team's answer says too little."""
    match call:
        case JudgeReplied():
            return call.key == digest("judge", call.prompt, call.model, call.trial, call.generation)
        case TeamStep():
            return call.key == digest("step", call.answer_key, call.step)
        case AnswerGiven(team=None, imported_from=None):
            return call.key == digest("answer", call.prompt, call.model, call.repeat, call.generation)
    return True


@dataclass
class Recomputation:
    """Makes one run's results again, and notes each that differs from what the bundle records."""

    contents: Contents
    spec: RunSpec
    run: str
    runner: asyncio.Runner

    def __post_init__(self) -> None:
        self._findings, self._fault = self.contents.findings, self.contents.findings.fault
        self._attempt = Attempt(run=self.run, number=1, pool="audit")
        self._knows_prompts = self.spec.prompt_version == PROMPT_VERSION
        self._knows_scorer = self.spec.scorer_version == SCORER_VERSION
        self._answers = self._other_prompts = 0

    def note_unchecked(self) -> None:
        """Say, once all results are through, what a run of another release left unchecked."""
        spec, findings = self.spec, self._findings
        if self._other_prompts:
            findings.leave_unchecked(
                f"The run's prompts are of version {spec.prompt_version}, and this release's of "
                f"{PROMPT_VERSION}. Answers whose prompt was not made again, and was only found to hold its "
                f"row's question: {self._other_prompts:,}."
            )
        if not self._knows_scorer:
            verdicts = f", and {findings.judged_differently:,} of its verdicts" if spec.judges else ""
            findings.leave_unchecked(
                f"The run's scorer is of version {spec.scorer_version}, so its reading of each reply is "
                f"taken as recorded. Today's scorer reads {findings.read_differently:,} of its "
                f"{self._answers:,} answers differently{verdicts}."
            )
        for judge in (each.model.name for each in spec.judges if each.is_imported):
            findings.leave_unchecked(
                f"The verdicts of {judge} were imported without the judge's replies, so only their "
                "arithmetic was recomputed."
            )
        if spec.teams and not self._knows_scorer:
            findings.leave_unchecked("That each team's steps lead to its answer was not recomputed.")

    def results(
        self, planned: PlannedQuestion, recorded: AnswerScored
    ) -> Iterator[AnswerScored | AnswerJudged]:
        """One answer's score and verdicts: recomputed wherever they can be, and otherwise as recorded."""
        scored, slot = self._score(planned, recorded), recorded.slot
        yield scored
        for judge in self.spec.judges if self.spec.is_judged(planned.question.type) else ():
            if judged := self.contents.linked(score_name(slot, judge.model.name), AnswerJudged):
                again = self._imported_verdict if judge.is_imported else self._verdict
                yield again(planned, verdict_work(self._attempt, scored, judged.judge), judged)

    def _score(self, planned: PlannedQuestion, recorded: AnswerScored) -> AnswerScored:
        slot, key, name = recorded.slot, recorded.answer_key, score_name(recorded.slot)
        if not (given := self.contents.linked(f"answer {key}", AnswerGiven)):
            self._fault("dropped", f"answer {key}", f"{name} rests on it")
            return recorded
        for note in given.team.steps if given.team else ():
            step = f"step {note.key}"
            if not (self.contents.linked(step, TeamStep) or self.contents.is_lost(step)):
                self._fault("dropped", step, f"answer {key} rests on it")
        if not self._is_to(planned, recorded, given):
            self._fault(
                "changed", name, f"its answer, {key}, is not to this row's question as it was planned"
            )
            return recorded
        work = ScoreAnswer(attempt=self._attempt, cause=given.id, slot=slot, key=key)
        scored = scored_event(self.spec, work, planned.question, given)
        if not self._knows_scorer:
            self._answers += 1
            self._findings.read_differently += _outcome(scored) != _outcome(recorded)
            if not _follows_from_its_reading(planned.question, given, recorded):
                self._fault("changed", name, "its score is not that of the answer that it records")
            return recorded
        if differing := _differences(scored, recorded):
            self._fault("changed", name, f"the raw reply in answer {key} gives another {differing}")
        return scored

    def _is_to(self, planned: PlannedQuestion, recorded: AnswerScored, given: AnswerGiven) -> bool:
        spec, slot, question = self.spec, recorded.slot, planned.question
        if slot.model in spec.rewrites:
            return self._rewrites_its_original(slot, given)
        model = spec.called(slot.model)
        planned_as = (slot.repeat, sorted(question.options), slot.model in spec.teams, bool(spec.imported))
        given_as = (given.repeat, sorted(given.options), bool(given.team), given.imported_from is not None)
        if given_as != planned_as or not model.can_reuse(given.model, given.reply):
            return False
        if spec.imported:
            return given.key == imported_key(spec, slot)
        recapped = [] if given.team else [Answerer(each) for each in model.recapped_among([given.model])]
        asked = answer_work(
            spec, self._attempt, "", question, slot, material=planned.material, recapped=recapped
        )
        is_keyed = given.key in (asked.key, *asked.earlier_keys)
        if not (self._knows_prompts or is_keyed):
            self._other_prompts += 1
            holds_question = any(question.text in message.text for message in given.prompt.messages)
            return holds_question and given.generation == asked.generation
        if not is_keyed or (given.options, given.generation) != (asked.options, asked.generation):
            return False
        if asked.team and self._knows_scorer:
            _check_team(self.contents, asked, given)
        return True

    def _rewrites_its_original(self, slot: Slot, given: AnswerGiven) -> bool:
        rewrite = self.spec.rewrites[slot.model]
        name = score_name(slot.model_copy(update={"model": rewrite.of}))
        if not (original := self.contents.linked(name, AnswerScored)):
            return False
        recapped = rewrite.rewriter.recapped_among([given.model])
        if not (asked := rewrite_work(self.spec, self._attempt, original, slot, recapped)):
            return given.key == original.answer_key
        is_known = self._knows_prompts or self.spec.imported
        is_keyed = given.key in (asked.key, *asked.earlier_keys)
        return rewrite.rewriter.can_reuse(given.model, given.reply) and (is_keyed or not is_known)

    def _verdict(self, planned: PlannedQuestion, work: JudgeAnswer, recorded: AnswerJudged) -> AnswerJudged:
        name = score_name(work.slot, work.judge)

        def reply_under(key: str) -> JudgeReplied | None:
            return self.contents.linked(f"reply {key}", JudgeReplied)

        for key in recorded.reply_keys:
            if not self.contents.need(f"reply {key}"):
                self._fault("dropped", f"reply {key}", f"{name} rests on it")
        if recorded.run != self.run:
            self._fault("changed", name, "it is another run's")
        try:
            judged = self.runner.run(
                recomputed_verdict(self.spec, planned, work, reply_under, recorded.reply_keys)
            )
        except NoReplyError as lacking:
            if str(lacking) not in recorded.reply_keys:
                self._fault("changed", name, "the judge's replies are not on this answer to this question")
            return recorded
        except CallError:
            if self._knows_scorer:
                self._fault("changed", name, "the judge's raw reply holds no readable verdict")
            else:
                self._findings.judged_differently += 1
            return recorded
        if not self._knows_scorer:
            self._compare_verdicts(name, judged, recorded)
            return recorded
        if differing := _differences(judged, recorded):
            self._fault("changed", name, f"the judge's raw replies and logprobs give other {differing}")
        return judged

    def _imported_verdict(
        self, planned: PlannedQuestion, work: JudgeAnswer, recorded: AnswerJudged
    ) -> AnswerJudged:
        judged = None
        if given := self.contents.linked(f"answer {work.key}", AnswerGiven):
            with suppress(CallError):
                judged = imported_verdict(self.spec, planned, work, given)
            if not judged or _differences(judged, recorded):
                name = score_name(work.slot, work.judge)
                self._fault("changed", name, f"it is not the verdict that came with answer {work.key}")
        return judged or recorded

    def _compare_verdicts(self, name: str, judged: AnswerJudged, recorded: AnswerJudged) -> None:
        """Check another scorer's verdict. It may choose another method, but each has one arithmetic."""
        pairs = list(zip(judged.scores, recorded.scores, strict=True))
        differing = [(ours, old) for ours, old in pairs if not _agree(ours.distribution, old.distribution)]
        # A mean over trials has one method's name, and may mix several.
        has_trials = any(judge.trials > 1 for judge in self.spec.judges if judge.model.name == judged.judge)
        if not has_trials and any(ours.method == old.method for ours, old in differing):
            self._fault("changed", name, "the judge's raw replies and logprobs give other `scores`")
        if differing or any(ours.method != old.method for ours, old in pairs):
            self._findings.judged_differently += 1


def _outcome(scored: AnswerScored) -> object:
    """Return what a reading does to the figures. Where a judge decides, that is the text that it is given."""
    if not scored.values:
        return scored.answer
    return scored.letters, scored.values, scored.unusable is None


def _follows_from_its_reading(question: Question, given: AnswerGiven, recorded: AnswerScored) -> bool:
    """Check what every scorer has in common: chosen letters meet the key or not, and no answer is wrong."""
    kind = QUESTION_TYPES[question.type]
    if kind.metrics and not kind.has_options and recorded.answer is not None:
        return bool(recorded.values) and recorded.unusable is None
    if not set(recorded.letters) <= set(LETTERS[: len(given.options)]):
        return False
    reading = Reading() if recorded.answer is None else Reading.of_letters(recorded.letters, given.options)
    return recorded.values == values_of(question, reading)


def _differences(recomputed: Event, recorded: Event) -> str:
    ours, theirs = (event.model_dump(exclude=_ENVELOPE) for event in (recomputed, recorded))
    return ", ".join(f"`{name}`" for name in ours if not _agree(ours[name], theirs[name]))


def _agree(ours: object, theirs: object) -> bool:
    match ours, theirs:
        case float(one), float(other):
            # The reference protocol takes a fifth root, which makes much of the least probability.
            return isclose(one, other, rel_tol=_TOLERANCE)
        case tuple(one), tuple(other):
            return len(one) == len(other) and all(map(_agree, one, other))
        case dict(one), dict(other):
            return one.keys() == other.keys() and all(_agree(one[name], other[name]) for name in one)
    return ours == theirs
