"""A run's answers a question at a time: how stable they are over repeats, and which keys they outvote."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from math import sqrt

from sqlalchemy import Connection, func, select

from cabbage_contracts.rules.metrics import metric_of
from cabbage_contracts.rules.replies.exact_match import normalise
from cabbage_contracts.values.manifests import PlannedQuestion
from cabbage_contracts.values.protocols import Protocol
from cabbage_contracts.values.questions import LETTERS, Question
from cabbage_contracts.values.runs import RunSpec
from cabbage_report.stats.intervals import DIGITS
from cabbage_report.store.queries import asked_in, enters_mean, same_slot
from cabbage_report.store.runs import RunRecord
from cabbage_report.store.tables import answers, calls, questions, scores

_PAGE = 200
SHARES = ("same_answer", "always_right", "always_wrong", "flipping")
# A root magnifies the last bits of a sum, which differ between databases.
_SPREAD_DIGITS = 6


@dataclass(frozen=True, slots=True)
class GivenAnswer:
    """One answer. Equal ones have one `meaning`, whatever their letters or spelling; unusable ones none."""

    meaning: tuple[str, ...] | None
    text: str
    right: bool
    shown: tuple[str, ...] = ()
    repeat: int = 1


@dataclass(frozen=True)
class Answered:
    planned: PlannedQuestion
    by_model: dict[str, list[GivenAnswer]]


def answered_questions(connection: Connection, record: RunRecord, only_model: str = "") -> Iterator[Answered]:
    """Yield the questions, those of a cluster together. An answer is right or not by its first metric."""
    spec, q, a = record.spec, questions.c, answers.c
    metrics = {
        kind: metric_of(spec, spec.metrics(kind)[0][0]) for kind in spec.types if not spec.is_judged(kind)
    }
    matched = select(q.row).where(asked_in(spec), q.type.in_(metrics)).order_by(q.cluster, q.row)
    given = (
        select(a.row, a.model, a.letters, a.answer, a.unusable, scores.c[spec.protocol], calls.c.options)
        .add_columns(scores.c.metric, a.repeat)
        .join_from(answers, scores, same_slot(answers, scores) & (scores.c.judge == ""))
        .outerjoin(calls, calls.c.key == a.key)
        .where(a.run == record.run, *[a.model == only_model] if only_model else [])
        .order_by(a.row, a.model, a.repeat)
    )
    rows = connection.scalars(matched).all()
    for start in range(0, len(rows), _PAGE):
        page = rows[start : start + _PAGE]
        asked = select(q.row, q.task, q.line, q.cluster, q.body).where(asked_in(spec), q.row.in_(page))
        found = {}
        for row, task, line, cluster, body in connection.execute(asked):
            question = Question.model_validate_json(body)
            planned = PlannedQuestion(row=row, task=task, line=line, cluster=cluster, question=question)
            found[row] = Answered(planned, {})
        stored = connection.execute(given.where(a.row.in_(page)))
        for row, model, letters, text, unusable, score, options, name, repeat in stored:
            question = found[row].planned.question
            if name != (metric := metrics[question.type]).name:
                continue
            answer = GivenAnswer(None, "", False)
            if not unusable and text is not None:
                shown = _options(options) or question.options
                answer = _given(letters, text, metric.is_right(score), shown, spec.protocol)
            found[row].by_model.setdefault(model, []).append(replace(answer, repeat=repeat))
        yield from (found[row] for row in page)


@lru_cache(maxsize=256)
def _options(stored: str | None) -> tuple[str, ...]:
    return tuple(json.loads(stored or "[]"))


def _given(letters: str, text: str, right: bool, shown: tuple[str, ...], protocol: Protocol) -> GivenAnswer:
    if not letters:
        return GivenAnswer((normalise(text, protocol) or text.strip(),), text, right)
    return GivenAnswer(tuple(sorted(shown[LETTERS.index(letter)] for letter in letters)), text, right, shown)


@dataclass(frozen=True, kw_only=True)
class Stability:
    """Shares of the `questions` that have every repeat. The last three add up to 1."""

    task: str
    model: str
    questions: int
    same_answer: float
    always_right: float
    always_wrong: float
    flipping: float


@dataclass(frozen=True, kw_only=True)
class Spread:
    """How a question's scores vary over the repeats: the pooled standard deviation and the mean range."""

    task: str
    metric: str
    judge: str
    model: str
    questions: int
    deviation: float
    range: float


def stability_of(repeats: list[GivenAnswer], spec: RunSpec) -> list[str]:
    """Return the names of the counts that a model's answers to one question enter."""
    if not len(repeats) == spec.repeats > 1:
        return []
    meanings, rights = {given.meaning for given in repeats}, {given.right for given in repeats}
    names = [
        "repeated",
        "flipping" if len(rights) > 1 else "always_right" if True in rights else "always_wrong",
    ]
    return [*names, "same_answer"] if len(meanings) == 1 and None not in meanings else names


class StabilityCount:
    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    def add(self, answered: Answered) -> None:
        for model, repeats in answered.by_model.items():
            self._counts[answered.planned.task, model].update(stability_of(repeats, self._spec))

    def results(self) -> list[Stability]:
        return [
            Stability(
                task=task.name,
                model=model.name,
                questions=counts["repeated"],
                **{name: counts[name] / counts["repeated"] for name in SHARES},
            )
            for task in self._spec.manifest.tasks
            for model in self._spec.models
            if (counts := self._counts.get((task.name, model.name)))
        ]


def spreads_of(connection: Connection, record: RunRecord) -> list[Spread]:
    spec, s = record.spec, scores.c
    if spec.repeats < 2 or not spec.planned_verdicts:
        return []
    value, place = s[spec.protocol], (questions.c.task, s.metric, s.judge, s.model)
    variance = func.avg(value * value) - func.avg(value) * func.avg(value)
    each = (
        select(*place, variance.label("variance"), (func.max(value) - func.min(value)).label("reach"))
        .join_from(scores, questions, s.row == questions.c.row)
        .where(s.run == record.run, s.judge != "", asked_in(spec))
        .where(enters_mean(spec, spec.protocol))
        .group_by(*place, s.row)
        .having(func.count() == spec.repeats)
        .subquery()
    ).c
    keys = each["task", "metric", "judge", "model"]
    query = select(*keys, func.count(), func.avg(each.variance), func.avg(each.reach)).group_by(*keys)
    found = {tuple(row[:4]): row[4:] for row in connection.execute(query)}
    return [
        Spread(
            task=task.name,
            metric=metric,
            judge=judge,
            model=model.name,
            questions=sums[0],
            deviation=round(sqrt(max(sums[1], 0) * spec.repeats / (spec.repeats - 1)), _SPREAD_DIGITS),
            range=round(sums[2], _SPREAD_DIGITS),
        )
        for task in spec.manifest.tasks
        for metric, judge in spec.all_metrics()
        for model in spec.models
        if (sums := found.get((task.name, metric, judge, model.name)))
    ]


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A question whose key every model contradicts alike.

    `votes` of the `answers` were for `chosen`. `chance` is that of blind wrong picks agreeing.
    """

    task: str
    row: int
    line: int
    id: str
    type: str
    question: str
    key: list[str]
    chosen: list[str]
    votes: int
    answers: int
    chance: float | None


@dataclass(frozen=True, kw_only=True)
class Keys:
    """What the check of a run's keys found. `all_wrong` and `by_chance` are of questions with options."""

    independent_models: int
    examined: int
    all_wrong: int
    by_chance: float
    suspects: list[Suspect]


def _voices_of(spec: RunSpec) -> list[set[str]]:
    """Return the models, with variants and teams of one model as one: they would share its mistakes."""
    voices: list[set[str]] = []
    for model in spec.models:
        seats = spec.teams[model.name].seats if model.name in spec.teams else {}
        answerers = (held.name for seat, held in seats.items() if seat.startswith("answerer"))
        voice = {model.name, spec.called(model.name).name, *answerers}
        apart = [other for other in voices if not other & voice]
        voices = [*apart, voice.union(*(other for other in voices if other & voice))]
    return [voice & {model.name for model in spec.models} for voice in voices]


def only_marked(spec: RunSpec) -> list[str]:
    """Name the tasks whose imported files say whether each answer was right, and not what it was."""
    tasks = spec.manifest.tasks
    return [task.name for task in tasks if {mark.name for mark in task.marks} & {*spec.main_metrics(task)}]


class KeyCount:
    def __init__(self, spec: RunSpec) -> None:
        self._spec, self._voices = spec, _voices_of(spec)
        self._only_marked = only_marked(spec)
        self._examined = 0
        self._chances: list[float] = []
        self._suspects: list[Suspect] = []

    def add(self, answered: Answered) -> None:
        if len(self._voices) < 2 or len(answered.by_model) < len(self._spec.models):
            return
        if answered.planned.task in self._only_marked:
            return
        self._examined += 1
        usual = {model: _usual(answers) for model, answers in answered.by_model.items()}
        wrong = {model: given for model, given in usual.items() if given and not given.right}
        if len(wrong) < len(usual) or any(len({wrong[m].meaning for m in v}) > 1 for v in self._voices):
            return
        planned, question = answered.planned, answered.planned.question
        chance = _wrong_answers(question) ** (1.0 - len(self._voices)) if question.options else None
        if chance is not None:
            self._chances.append(chance)
        if len({given.meaning for given in wrong.values()}) > 1:
            return
        agreed = wrong[self._spec.models[0].name]
        everyone = [given for answers in answered.by_model.values() for given in answers]
        suspect = Suspect(
            task=planned.task,
            row=planned.row,
            line=planned.line,
            id=question.id,
            type=question.type,
            question=question.text,
            key=list(question.answers),
            chosen=list(agreed.meaning or ()) if agreed.shown else [agreed.text],
            votes=sum(given.meaning == agreed.meaning for given in everyone),
            answers=len(everyone),
            chance=chance,
        )
        self._suspects.append(suspect)

    def results(self) -> Keys:
        """Return the counts and the suspects, with the firmest agreements first."""
        return Keys(
            independent_models=len(self._voices),
            examined=self._examined,
            all_wrong=len(self._chances),
            by_chance=round(sum(self._chances), DIGITS),
            suspects=sorted(self._suspects, key=lambda s: (-s.votes / s.answers, s.chance or 0, s.row)),
        )


def _usual(answers: list[GivenAnswer]) -> GivenAnswer | None:
    """Return what a model said in more than half of its repeats."""
    meaning, count = Counter(given.meaning for given in answers).most_common(1)[0]
    if meaning is None or 2 * count <= len(answers):
        return None
    return next(given for given in answers if given.meaning == meaning)


def _wrong_answers(question: Question) -> float:
    options = len(question.options)
    if len(question.answers) > 1:
        # The model is told that more than one is right, so it picks among the sets of two or more.
        return max(2.0**options - options - 2, 1)
    return max(options - len({*question.answers, *question.accepted_answers}), 1)
