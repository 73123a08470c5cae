"""A leaderboard arranged for a page: an overview, and a table for each area."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cabbage_report.browsing.shapes import BoardColumn, BoardRow, Leaderboard
from cabbage_report.tasks import listed

_NAMED_AT_MOST = 3


@dataclass(frozen=True)
class Area:
    """A row is `apart` where it lacks answers to one of the area's tasks."""

    name: str
    anchor: str
    columns: list[BoardColumn]
    rows: list[BoardRow]
    apart: list[BoardRow]


@dataclass(frozen=True)
class BoardView:
    board: Leaderboard
    lead: str
    overall: Area
    areas: list[Area]
    ranks: dict[str, Counter[int | None]]
    sort: str
    reverse: bool

    def is_contested(self, column: BoardColumn) -> bool:
        return sum(count for rank, count in self.ranks[column.key].items() if rank) > 1

    def places(self, row: BoardRow, area: Area) -> list[int | None]:
        """Its rank in each headline contest that it finished, where there was a rival."""
        taken = (c for c in area.columns if c.headline and c.key in row.cells and self.is_contested(c))
        return [rank for column in taken if (rank := row.cells[column.key].result.rank)]


def arranged(
    board: Leaderboard, sort: str = "", reverse: bool = False, every_metric: bool = False
) -> BoardView:
    """`sort` is a column's key, an area's anchor, `model`, `coverage` or `cost`. The best comes first."""
    columns = [column for column in board.columns if column.headline or every_metric]
    by_area: dict[str | None, list[BoardColumn]] = defaultdict(list)
    for column in columns:
        by_area[column.area].append(column)
    parts = {f"area-{number}": some for number, some in enumerate(by_area.values(), 1)}
    ranks = {
        column.key: Counter(
            row.cells[column.key].result.rank for row in board.rows if column.key in row.cells
        )
        for column in columns
    }
    rows = _sorted(board.rows, _measure(sort, parts | {"": columns}), reverse)
    nameless = "Other tasks" if len(by_area) > 1 else "Scores"
    areas = [_area(some[0].area or nameless, anchor, some, rows) for anchor, some in parts.items()]
    view = BoardView(board, "", _area("At a glance", "overall", columns, rows), areas, ranks, sort, reverse)
    return BoardView(board, _lead(view), view.overall, areas, ranks, sort, reverse)


def cost_of_thousand(cost: float | None, answers: int) -> float | None:
    return None if cost is None or not answers else 1000 * cost / answers


def _area(name: str, anchor: str, columns: list[BoardColumn], rows: Sequence[BoardRow]) -> Area:
    area = Area(name, anchor, columns, [], [])
    for row in rows:
        if cells := [row.cells[column.key] for column in columns if column.key in row.cells]:
            (area.rows if all(cell.complete for cell in cells) else area.apart).append(row)
    return area


def _measure(sort: str, parts: dict[str, list[BoardColumn]]) -> Callable[[BoardRow], float | str | None]:
    """The lowest comes first."""

    def measure(row: BoardRow) -> float | str | None:
        if sort == "model":
            return row.model.casefold()
        if sort == "coverage":
            return -row.coverage
        if sort == "cost":
            return cost_of_thousand(row.cost, row.answers)
        if sort in parts:
            cells = [row.cells[c.key] for c in parts[sort] if c.headline and c.key in row.cells]
            return -sum(cell.result.rank == 1 for cell in cells) if cells else None
        mean = row.cells[sort].result.mean if sort in row.cells else None
        return None if mean is None else -mean

    return measure


def _sorted(
    rows: Sequence[BoardRow], measure: Callable[[BoardRow], float | str | None], reverse: bool
) -> list[BoardRow]:
    """Rows with no figure come last either way."""
    known = [(value, row) for row in rows if (value := measure(row)) is not None]
    known.sort(key=lambda pair: pair[0], reverse=reverse)
    return [*(row for _, row in known), *(row for row in rows if measure(row) is None)]


def _lead(view: BoardView) -> str:
    contests = [c for c in view.overall.columns if c.headline and view.is_contested(c)]
    if not contests:
        return "Nothing is ranked yet: that takes two models with all their answers to the same questions."
    if all(set(view.ranks[column.key]) <= {1, None} for column in contests):
        return "No model is clearly better than another: on these questions, the gaps may be chance."
    firsts = [(view.places(row, view.overall).count(1), row) for row in view.board.rows]
    most = max(count for count, _ in firsts)
    names = [row.model + f" ({row.variant})" * bool(row.variant) for count, row in firsts if count == most]
    who = listed(names) if len(names) <= _NAMED_AT_MOST else f"{len(names)} models"
    if len(contests) == 1:
        return f"{who} {'ranks first' if len(names) == 1 else 'share first place'} on {contests[0].task}."
    verb = "ranks" if len(names) == 1 else "each rank"
    return f"{who} {verb} first, alone or tied, in {most} of {len(contests)} contests."
