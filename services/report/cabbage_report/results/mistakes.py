"""What each model took for what: confusion matrices, and predicted against true numbers."""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any
from zlib import crc32

from sqlalchemy import Connection

from cabbage_contracts.rules.aggregations import ClassTally
from cabbage_contracts.values.manifests import TaskPlan
from cabbage_contracts.values.protocols import LABELLED_TYPES
from cabbage_report.store.queries import STREAMED, Queries, View
from cabbage_report.store.tables import questions

POOLED = "(other)"
_MOST_LABELS = 200
_MOST_MISTAKES = 20
_MOST_POINTS = 500
_DIGITS = 12

# How often each key met each answer, which is None where it was unusable.
_Cells = Counter[tuple[str, str | None]]


@dataclass(frozen=True, kw_only=True)
class ClassScore:
    """One label's figures.

    Attributes:
        label, support, predicted: The label, the answers whose key it is, and the answers that name it.
        precision, recall, f1: `precision` is None if no answer names it, and `recall` if no key does.
    """

    label: str
    support: int
    predicted: int
    precision: float | None
    recall: float | None
    f1: float


@dataclass(frozen=True, kw_only=True)
class Mistake:
    """One label that was taken for another.

    Attributes:
        true, predicted, count: The key, the label that was named, and in how many answers.
    """

    true: str
    predicted: str
    count: int


@dataclass(frozen=True, kw_only=True)
class Confusion:
    """One model's answers to a task's `class` or `ordinal` questions, with each repeat counted.

    Attributes:
        model, task, type: Whose answers they are, and to which questions.
        labels, counts: `counts` has a row for each true label and a column for each predicted one, in the
            order of `labels`.
        unusable: For each row, how many answers named no label.
        per_class: Each label's figures. These are never pooled.
        commonest: Up to 20 mistakes, the most frequent first.
        pooled: Above 200 classes, those that no key or answer names are left out, and this many, with the
            fewest mistakes, share the last row and column.
    """

    model: str
    task: str
    type: str
    labels: tuple[str, ...]
    counts: tuple[tuple[int, ...], ...]
    unusable: tuple[int, ...]
    per_class: tuple[ClassScore, ...]
    commonest: tuple[Mistake, ...]
    pooled: int = 0


@dataclass(frozen=True, kw_only=True)
class Point:
    """One number that was given for one key.

    Attributes:
        true, predicted, count: The key, the number that was given, and in how many answers.
        row: The place in the run of one such question.
    """

    true: float
    predicted: float
    count: int
    row: int


@dataclass(frozen=True, kw_only=True)
class Scatter:
    """One model's answers to a task's `number` questions in one unit, as predicted against true.

    Attributes:
        model, task, unit: Whose answers they are, and to which questions.
        points: The different points, or a fixed random sample of 500 of them.
        answers, unusable: How many answers were usable, and how many were not.
    """

    model: str
    task: str
    unit: str | None
    points: tuple[Point, ...]
    answers: int
    unusable: int


def confusions_of(
    connection: Connection, view: View, task: str | None = None, model: str | None = None
) -> list[Confusion]:
    """Return a confusion matrix for each task, type and model, or for the one task or model that is named."""
    found = []
    for kind in LABELLED_TYPES:
        for plan in _tasks_with(view, kind, "accuracy", task):
            labels = dict.fromkeys(plan.labels if kind == "class" else ())
            cells: dict[str, _Cells] = defaultdict(Counter)
            for _, question, answers in _answers(connection, view, plan, kind, "accuracy", model):
                labels.update(dict.fromkeys(question.get("own_labels", ())))
                key = question["answers"][0]
                for name, value, answer in answers:
                    # An accepted answer is as right as the key.
                    cells[name][key, key if value else answer] += 1
            names = [each.name for each in view.spec.models if each.name in cells]
            found += [confusion(name, plan.name, kind, list(labels), cells[name]) for name in names]
    return found


def confusion(model: str, task: str, kind: str, labels: Sequence[str], cells: _Cells) -> Confusion:
    true, predicted, errors = Counter[str](), Counter[str | None](), Counter[str | None]()
    for (key, answer), count in cells.items():
        true[key] += count
        predicted[answer] += count
        if key != answer:
            errors.update({key: count, answer: count})
    # A package's own type of the same name lists no labels.
    labels = list(labels) or sorted({*true, *filter(None, predicted)})
    met = [label for label in labels if true[label] or predicted[label]]
    shown = labels if len(labels) <= _MOST_LABELS else met
    pooled = 0
    if len(shown) > _MOST_LABELS:
        kept = set(heapq.nlargest(_MOST_LABELS - 1, met, key=errors.__getitem__))
        shown, pooled = [*filter(kept.__contains__, met), POOLED], len(met) - len(kept)
    places = {label: place for place, label in enumerate(shown)}
    counts, unusable = [[0] * len(shown) for _ in shown], [0] * len(shown)
    for (key, answer), count in cells.items():
        if answer is None:
            unusable[places.get(key, -1)] += count
        else:
            counts[places.get(key, -1)][places.get(answer, -1)] += count
    wrong = ((-count, key, answer) for (key, answer), count in cells.items() if answer and answer != key)
    commonest = heapq.nsmallest(_MOST_MISTAKES, wrong)
    return Confusion(
        model=model,
        task=task,
        type=kind,
        labels=tuple(shown),
        counts=tuple(map(tuple, counts)),
        unusable=tuple(unusable),
        per_class=tuple(
            _class_score(label, true[label], predicted[label], cells[label, label])
            for label in (met if pooled else shown)
        ),
        commonest=tuple(Mistake(true=key, predicted=answer, count=-less) for less, key, answer in commonest),
        pooled=pooled,
    )


def _class_score(label: str, true: int, predicted: int, hits: int) -> ClassScore:
    return ClassScore(
        label=label,
        support=true,
        predicted=predicted,
        precision=round(hits / predicted, _DIGITS) if predicted else None,
        recall=round(hits / true, _DIGITS) if true else None,
        f1=round(float(ClassTally(true, predicted, hits).f1), _DIGITS),
    )


class _Points:
    """Counts points, and keeps those with the lowest hashes: a sample that needs no more memory than it."""

    def __init__(self) -> None:
        self.answers = self.unusable = 0
        self._found: dict[tuple[int, str, str], list[int]] = {}

    def add(self, row: int, key: str, answer: str | None) -> None:
        if answer is None:
            self.unusable += 1
            return
        self.answers += 1
        self._found.setdefault((crc32(f"{key} {answer}".encode()), key, answer), [0, row])[0] += 1
        if len(self._found) > 2 * _MOST_POINTS:
            self._found = dict(sorted(self._found.items())[:_MOST_POINTS])

    def sample(self) -> tuple[Point, ...]:
        kept = sorted(self._found.items())[:_MOST_POINTS]
        points = sorted((float(key), float(said), count, row) for (_, key, said), (count, row) in kept)
        return tuple(Point(true=x, predicted=y, count=count, row=row) for x, y, count, row in points)


def scatters_of(
    connection: Connection, view: View, task: str | None = None, model: str | None = None
) -> list[Scatter]:
    """Return the points for each task, unit and model, or for the one task or model that is named."""
    found = []
    order = [each.name for each in view.spec.models]
    for plan in _tasks_with(view, "number", "within_tolerance", task):
        points: dict[tuple[str, int], _Points] = defaultdict(_Points)
        for row, question, answers in _answers(connection, view, plan, "number", "within_tolerance", model):
            if quantity := question.get("quantity"):
                for name, _, answer in answers:
                    points[quantity.get("unit", ""), order.index(name)].add(
                        row, question["answers"][0], answer
                    )
        found += [
            Scatter(
                model=order[place],
                task=plan.name,
                unit=unit or None,
                points=each.sample(),
                answers=each.answers,
                unusable=each.unusable,
            )
            for (unit, place), each in sorted(points.items())
        ]
    return found


def _tasks_with(view: View, kind: str, metric: str, name: str | None) -> list[TaskPlan]:
    plans = [plan for plan in view.spec.manifest.tasks if kind in plan.types and name in (None, plan.name)]
    return plans if plans and (metric, "") in view.spec.metrics(kind) else []


def _answers(
    connection: Connection, view: View, plan: TaskPlan, kind: str, metric: str, model: str | None
) -> Iterator[tuple[int, dict[str, Any], list[tuple[str, float, str | None]]]]:
    """Yield each question's row and body, with the model, value and reading of each answer that counts."""
    # Under the paper's protocol, no unusable answer is left out.
    whole = View(view.run, view.spec, "paper", accept_missing=view.accept_missing, task=plan)
    query = Queries(whole).values_with_answers(metric).where(questions.c.type == kind)
    if model:
        query = query.where(query.selected_columns.model == model)
    for (row, body), found in groupby(
        connection.execute(query, execution_options=STREAMED), itemgetter(0, -1)
    ):
        yield row, json.loads(body), [(name, value, answer) for _, name, _, value, answer, _ in found]
