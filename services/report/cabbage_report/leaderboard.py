"""The leaderboard's rows."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection

from cabbage_report.costs import Bill, answer_bills
from cabbage_report.intervals import Moments, interval, over_repeats
from cabbage_report.queries import Queries, View
from cabbage_report.results import UNWEIGHTED_MEAN, Result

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
    return ranked(connection, view, [result_of(*placed) for placed in cells_of(connection, view).items()])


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


def ranked(
    connection: Connection, view: View, results: list[_R], evened_groups: Collection[str] = ()
) -> list[_R]:
    """By mean within each contest. A row that lacks answers comes last, and gets no rank.

    `evened_groups` are those that the unweighted mean is over, if the results have one.
    """

    def counts(result: Result) -> bool:
        return result.mean is not None and (view.accept_missing or not result.missing)

    def place_of(r: Result) -> Place:
        return Place(r.task, r.group or "", r.metric, r.judge or "", r.model)

    ranks = _ranks(connection, view, {place_of(r) for r in results if counts(r)}, evened_groups)
    in_order = sorted(
        results, key=lambda r: (view.order_of(*place_of(r)[:4]), not counts(r), -(r.mean or 0), r.model)
    )
    return [replace(r, rank=ranks.get(place_of(r))) for r in in_order]


def _ranks(
    connection: Connection, view: View, places: set[Place], evened_groups: Collection[str]
) -> dict[Place, int]:
    if len({place.model for place in places}) < 2:
        return dict.fromkeys(places, 1)
    from cabbage_report.comparing.contests import contests_of, evened
    from cabbage_report.comparing.paired import ranks

    contests = contests_of(connection, view)
    found: dict[Place, int] = {}
    for heat, contest in (contests | evened(contests, evened_groups, UNWEIGHTED_MEAN)).items():
        rivals = [Place(*heat, model.name) for model in view.spec.models]
        counted = [index for index, rival in enumerate(rivals) if rival in places]
        found |= {rivals[index]: rank for index, rank in ranks(contest.tested(), counted).items()}
    return found
