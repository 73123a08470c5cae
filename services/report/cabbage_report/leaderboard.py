"""The leaderboard's rows."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection

from cabbage_report.costs import Bill, answer_bills
from cabbage_report.intervals import Moments, interval, over_repeats
from cabbage_report.queries import Queries, View
from cabbage_report.results import Result

_R = TypeVar("_R", bound=Result)


class Place(NamedTuple):
    task: str
    group: str
    metric: str
    judge: str
    model: str


@dataclass
class Cell:
    planned: int = 0
    answered: int = 0
    unusable: int = 0
    chance: float | None = None
    moments: Moments | None = None
    repeat_sums: dict[int, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))
    tokens: Counter[str] = field(default_factory=Counter)
    bill: Bill = field(default_factory=Bill)
    letters: Counter[str] = field(default_factory=Counter)
    methods: Counter[str] = field(default_factory=Counter)


def leaderboard(connection: Connection, view: View) -> list[Result]:
    return ranked(view, [result_of(*placed) for placed in cells_of(connection, view).items()])


def cells_of(connection: Connection, view: View) -> dict[Place, Cell]:
    queries = Queries(view)
    cells: dict[Place, Cell] = defaultdict(Cell)
    for task, group, kind, count, chance in connection.execute(queries.planned()):
        for model in view.spec.models:
            for metric, judge in view.spec.metrics(kind):
                cell = cells[Place(task, group, metric, judge, model.name)]
                cell.planned += count * view.spec.repeats
                cell.chance = None if chance is None else round(chance, 12)
    planned = dict(cells)

    for *place, repeat, method, answered, unusable, counted, total in connection.execute(queries.counts()):
        cell = cells[Place(*place)]
        cell.answered += answered
        cell.unusable += unusable
        if counted:
            cell.repeat_sums[repeat][0] += total
            cell.repeat_sums[repeat][1] += counted
        if method not in (None, "unusable"):
            cell.methods[method] += answered
    for row in connection.execute(queries.moments()):
        cells[Place(*row[:5])].moments = Moments(row[5], *map(float, row[6:]))
    for task, group, kind, model, letters, count, read, written in connection.execute(queries.answering()):
        for metric, judge in view.spec.metrics(kind):
            cell = cells[Place(task, group, metric, judge, model)]
            cell.letters.update(dict.fromkeys(letters, count))
            cell.tokens.update(
                {name: n for name, n in (("input", read), ("output", written)) if n is not None}
            )
    for (task, group, kind, model), bill in answer_bills(connection, view).items():
        for metric, judge in view.spec.metrics(kind):
            cells[Place(task, group, metric, judge, model)].bill += bill
    return planned


def result_of(place: Place, cell: Cell) -> Result:
    moments = cell.moments
    repeats = over_repeats([total / count for _, (total, count) in sorted(cell.repeat_sums.items())])
    return Result(
        model=place.model,
        task=place.task,
        metric=place.metric,
        judge=place.judge or None,
        mean=moments.mean if moments else None,
        ci95=interval(moments, *((1, 5) if place.judge else (0, 1))) if moments else None,
        planned=cell.planned,
        scored=cell.answered - cell.unusable,
        unusable=cell.unusable,
        missing=cell.planned - cell.answered,
        rank=None,
        group=place.group or None,
        questions=int(moments.size) if moments else 0,
        chance=cell.chance,
        repeats_mean=repeats[0] if repeats else None,
        repeats_margin=repeats[1] if repeats else None,
        input_tokens=cell.tokens.get("input"),
        output_tokens=cell.tokens.get("output"),
        cost=cell.bill.cost,
        letters=dict(sorted(cell.letters.items())),
        methods=dict(sorted(cell.methods.items())),
    )


def ranked(view: View, results: list[_R]) -> list[_R]:
    """Best first within each contest. Equal means share a rank; a row that lacks answers gets none."""
    tasks = [task.name for task in view.spec.manifest.tasks]
    metrics = view.spec.all_metrics()

    def contest(r: Result) -> tuple[int, str, int]:
        return (
            tasks.index(r.task) if r.task in tasks else 0,
            r.group or "",
            metrics.index((r.metric, r.judge or "")),
        )

    def counts(result: Result) -> bool:
        return result.mean is not None and (view.accept_missing or not result.missing)

    placed = []
    in_order = sorted(results, key=lambda r: (contest(r), not counts(r), -(r.mean or 0), r.model))
    for _, group in groupby(in_order, key=contest):
        rivals = list(group)
        means = [rival.mean for rival in rivals if counts(rival)]
        placed += [replace(r, rank=means.index(r.mean) + 1) if counts(r) else r for r in rivals]
    return placed
