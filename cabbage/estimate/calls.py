"""Going through a run's questions as an attempt would, but counting the calls instead of making them.

A verdict's calls have the keys that the judge will give them. A team's are found by letting its Manager lead
made-up members down an easy and a hard path.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from itertools import chain
from statistics import fmean
from typing import NamedTuple

from sqlalchemy import Connection

from cabbage.estimate.tally import ASSUMED_REPLIES, BYTES_PER_TOKEN, Payee, Shape, Tally, shape_of
from cabbage_agents.api import rehearse_team
from cabbage_contracts.messages.events import RunPlanned
from cabbage_contracts.messages.work import AskModel
from cabbage_contracts.rules.prompts import Answerer, answer_work, runs_with_older_prompts, under_other_caps
from cabbage_contracts.rules.question_types import QUESTION_TYPES, read_reply
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.calls import ModelSpec, Prompt, Reply
from cabbage_contracts.values.manifests import PlannedQuestion
from cabbage_contracts.values.protocols import RULES
from cabbage_contracts.values.questions import Question
from cabbage_contracts.values.runs import SHARED_POOL, Attempt, JudgeSpec, RunSpec, Slot
from cabbage_contracts.values.teams import Case, TeamSpec
from cabbage_infra.blobs.interface import BlobStore
from cabbage_judge.api import (
    TRIES,
    analysis_prompt,
    as_asked,
    parts_of,
    passes_unseen,
    read_prose,
    recapped_judges,
    reply_key,
    shared_steps,
    simple_prompt,
    trials_of,
    verdict_prompt,
)
from cabbage_report.api import RecordedReply, answered_in, recorded_under, steps_taken

_IMAGES_MEASURED = 8
# Examples whose lengths are this close count as one size, so that a team is rehearsed only a few times.
_ALIKE_BYTES = 1000


class Unwritten(NamedTuple):
    """The length of text that a prompt will quote, once some model has written it."""

    usual: float = 0
    most: float = 0


@dataclass
class JudgeCalls:
    """Counts one judge's calls on one question. `recorded` gives the reply under a key."""

    tally: Tally
    recorded: Callable[[str], Reply | None]
    spec: RunSpec
    judge: JudgeSpec
    planned: PlannedQuestion
    recapped: Sequence[ModelSpec]

    def __post_init__(self) -> None:
        question = self.planned.question
        self._rubric = as_asked(self.spec.rubric(question.type, self.planned.task), question)
        self._payee = Payee("judge", None, self.judge.model.name)
        self._analyses: dict[int, tuple[dict[str, str], Unwritten]] = {}

    def count(self, work: AskModel, answer: str | Unwritten) -> None:
        # The key stands in for an answer to come, which is taken to differ from all others.
        candidate, more = (answer, Unwritten()) if isinstance(answer, str) else (work.key[:16], answer)
        rubric, question = self._rubric, self.planned.question
        if isinstance(answer, str) and passes_unseen(rubric, question, answer):
            return
        if self.judge.style == "simple":
            for criterion in rubric.criteria:
                self._samples(work, simple_prompt(rubric, criterion, question, candidate), "digit", more)
            return
        analyses, reply = None, "verdict with analysis"
        if RULES[self.spec.protocol].shares_analyses and shared_steps(rubric):
            if work.generation not in self._analyses:
                self._analyses[work.generation] = self._analyse(work.generation)
            (analyses, notes), reply = self._analyses[work.generation], "verdict"
            more = Unwritten(more.usual + notes.usual, more.most + notes.most)
        for part in parts_of(rubric, self.judge):
            self._samples(work, verdict_prompt(part, question, candidate, analyses), reply, more)

    def _analyse(self, generation: int) -> tuple[dict[str, str], Unwritten]:
        prompt, model = analysis_prompt(self._rubric, self.planned.question), self.judge.model
        keys = shared_steps(self._rubric)
        if (text := self._call(prompt, "", generation, "analysis", Unwritten())) is not None:
            return {key: read_prose(text, key) or "" for key in keys}, Unwritten()
        usual = self.tally.habits[model.name].reply_length(shape_of(prompt, "analysis"))
        most = model.most_tokens * BYTES_PER_TOKEN
        return dict.fromkeys(keys, ""), Unwritten(min(usual, most), most)

    def _samples(self, work: AskModel, prompt: Prompt, reply: str, more: Unwritten) -> None:
        for trial in chain.from_iterable(trials_of(self.judge, work.key)):
            self._call(prompt, trial, work.generation, reply, more)

    def _call(self, prompt: Prompt, trial: str, generation: int, reply: str, more: Unwritten) -> str | None:
        tally, model = self.tally, self.judge.model
        key = reply_key(prompt, model, trial, generation)
        text = None if more.most else self._recorded_text(prompt, trial, generation)
        if tally.is_new(key):
            if text is None:
                tally.expect(self._payee, model, shape_of(prompt, reply, more.usual))
                for _ in range(TRIES):
                    tally.allow(self._payee, model, shape_of(prompt, reply, more.most))
            else:
                tally.accounts[self._payee].reused += 1
        return text

    def _recorded_text(self, prompt: Prompt, trial: str, generation: int) -> str | None:
        for model in (self.judge.model, *self.recapped):
            reply = self.recorded(reply_key(prompt, model, trial, generation))
            if reply and self.judge.model.can_reuse(model, reply):
                return reply.text
        return None


class _Turn(NamedTuple):
    name: str
    model: ModelSpec
    shape: Shape | None  # without the question; None for a vote, whose prompt is the plain one


class TeamCalls:
    """Counts the calls of teams."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._paths: dict[object, list[_Turn]] = {}

    def count(self, work: AskModel, plain: Shape, own: Collection[str], inherited: Collection[str]) -> None:
        """Count what an unfinished answer still needs, given the names of its steps in the log.

        Steps that were recorded under other caps are expected to apply still, but are not sure to.
        """
        team, case = work.team, work.case
        assert team
        assert case
        asked = len("\n".join((case.posed, *case.options)).encode())
        shown = digest(
            case.system, [(len(each.text) // _ALIKE_BYTES, len(each.images)) for each in case.examples]
        )
        for hard, add in ((False, self._tally.expect), (True, self._tally.allow)):
            taken = own if hard else {*own, *inherited}
            which = (work.slot.model, shown, case.kind, len(case.images), hard)
            if which not in self._paths:
                blank = Case(
                    posed="", kind=case.kind, images=case.images, system=case.system, examples=case.examples
                )
                self._paths[which] = list(_path(team, blank, plain.reply, hard))
            # Which members the limit on calls cuts short is not known, so it bounds each model.
            made = Counter(dict.fromkeys((seat.name for seat in team.seats.values()), len(taken)))
            for name, model, shape in self._paths[which]:
                if name not in taken and (team.votes or made[model.name] < team.limits.calls):
                    made[model.name] += 1
                    whole = replace(shape, length=shape.length + asked) if shape else plain
                    add(Payee("answer", work.model.name, model.name), model, whole)


def _path(team: TeamSpec, case: Case, answer: str, hard: bool) -> Iterator[_Turn]:
    def draft_length(model: ModelSpec) -> int:
        most = model.most_tokens
        return BYTES_PER_TOKEN * (most if hard else min(most, ASSUMED_REPLIES[answer]))

    for name, model, prompt, is_answer in rehearse_team(team, case, draft_length, hard=hard):
        yield _Turn(name, model, shape_of(prompt, answer if is_answer else "note") if prompt else None)


def _likeness(question: Question, model: str, repeat: int) -> str:
    # A release may read a row's type, preamble or options otherwise, and it is still the same question.
    return digest(model, repeat, question.text, [image.original for image in question.images])[:24]


class Walk:
    def __init__(self, spec: RunSpec, tally: Tally, blobs: BlobStore, history: Sequence[RunPlanned]) -> None:
        self._spec, self._tally, self._blobs = spec, tally, blobs
        self._attempt = Attempt(run=spec.run_id, number=1, pool=SHARED_POOL)
        self._older = runs_with_older_prompts(spec, history)
        others = [run.spec for run in history]
        self._teams = TeamCalls(tally)
        self._recapped = {model.name: under_other_caps(spec, model.name, others) for model in spec.models}
        self._judges = [(judge, recapped_judges(judge, others)) for judge in spec.judges]

    def load_older_answers(self, connection: Connection) -> None:
        for run in self._older:
            for model in set(self._spec.asked()).intersection(run.spec.asked()):
                answered = answered_in(connection, run, model)
                self._tally.add_older_answers(
                    run.run, (_likeness(q, model, repeat) for q, repeat in answered)
                )

    def through(self, connection: Connection, page: Sequence[PlannedQuestion]) -> None:
        spec = self._spec
        verdicts = {
            each.row: [
                JudgeCalls(self._tally, partial(_reply, connection), spec, judge, each, recapped)
                for judge, recapped in self._judges
            ]
            for each in page
            if spec.is_judged(each.question.type)
        }
        pixels: dict[int | None, float] = {}
        work_for = partial(answer_work, spec, self._attempt, "")
        for model in spec.models:
            recapped, variant = self._recapped[model.name], spec.variants.get(model.name)
            side = variant.image_size if variant else None
            if side not in pixels:
                pixels[side] = self._mean_pixels(page, side)
            self._tally.pixels = pixels[side]
            for repeat in range(1, spec.repeats + 1):
                slots = ((each, Slot(row=each.row, model=model.name, repeat=repeat)) for each in page)
                asked = [
                    (each.question, work_for(each.question, slot, material=each.material, recapped=recapped))
                    for each, slot in slots
                    if spec.is_asked(model.name, each.row)
                ]
                keys = [key for _, work in asked for key in (work.key, *work.earlier_keys)]
                recorded = recorded_under(connection, keys)
                taken = steps_taken(connection, keys) if model.name in spec.teams else {}
                for question, work in asked:
                    judges, given = verdicts.get(work.slot.row, ()), _standing(work, recapped, recorded)
                    kind = QUESTION_TYPES[question.type]
                    is_long = kind.rubric and kind.answer_kind(question) != "short"
                    shape = shape_of(work.prompt, "long answer" if is_long else "brief answer")
                    if self._tally.is_new(work.key):
                        self._count_answer(work, shape, given is not None, taken)
                        if given is None and self._older:
                            self._tally.count_if_asked_before(_likeness(question, work.model.name, repeat))
                    for judge in judges:
                        if given is None:
                            judge.count(work, self._unwritten(work, shape))
                        elif answer := read_reply(question, given.options, given.reply).answer:
                            judge.count(work, answer)

    def _count_answer(
        self, work: AskModel, shape: Shape, is_given: bool, taken: Mapping[str, Mapping[str, str]]
    ) -> None:
        tally, name = self._tally, work.model.name
        if work.team:
            own = taken.get(work.key, {})
            inherited = {step: by for key in work.earlier_keys for step, by in taken.get(key, {}).items()}
            for member in {**inherited, **own}.values():
                tally.accounts[Payee("answer", name, member)].reused += 1
            if not is_given:
                self._teams.count(work, shape, own, inherited)
        elif is_given:
            tally.accounts[Payee("answer", None, name)].reused += 1
        else:
            tally.expect(Payee("answer", None, name), work.model, shape)
            tally.allow(Payee("answer", None, name), work.model, shape)

    def _unwritten(self, work: AskModel, shape: Shape) -> Unwritten:
        author = work.team.seats["answerer_1"] if work.team else work.model
        most = author.most_tokens * BYTES_PER_TOKEN
        return Unwritten(min(self._tally.habits[author.name].reply_length(shape), most), most)

    def _mean_pixels(self, page: Sequence[PlannedQuestion], side: int | None) -> float:
        resized = (each.material.resized.get(side or 0, {}).values() for each in page if each.material)
        usual = (image.blob for each in page for image in each.question.images)
        if not (blobs := sorted(chain.from_iterable(resized) if side else usual)):
            return 0
        from PIL import Image

        sizes = (Image.open(BytesIO(self._blobs.get(blob))).size for blob in blobs[:_IMAGES_MEASURED])
        return fmean(width * height for width, height in sizes)


def _standing(
    work: AskModel, recapped: Sequence[Answerer], recorded: Mapping[str, RecordedReply]
) -> RecordedReply | None:
    """Return the recorded answer that stands for this work. A team's steps are counted one by one."""
    if work.key in recorded or work.team:
        return recorded.get(work.key)
    for key, other in zip(work.earlier_keys, recapped, strict=True):
        if key in recorded and work.model.can_reuse(other.model, recorded[key].reply):
            return recorded[key]
    return None


def _reply(connection: Connection, key: str) -> Reply | None:
    recorded = recorded_under(connection, [key]).get(key)
    return recorded.reply if recorded else None
