"""A leaderboard arranged for a page: an overview, and a table for each area."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from cabbage_report.browsing.shapes import BoardColumn, BoardRow, Leaderboard
from cabbage_report.results import Overall


@dataclass(frozen=True)
class Area:
    """`scores` are by a row's name, best first, and are over the `tasks` that those rows share."""

    name: str
    anchor: str
    columns: list[BoardColumn]
    tasks: Sequence[str]
    scores: dict[str, Overall]

    @cached_property
    def ranks(self) -> Counter[int]:
        """How many models have each rank."""
        return _rivalled([score.rank for score in self.scores.values()])


@dataclass(frozen=True)
class BoardView:
    """`sort` is a column's key, an area's anchor, `model`, `coverage` or `cost`. The best comes first."""

    board: Leaderboard
    overall: Area
    areas: list[Area]
    sort: str
    reverse: bool

    @cached_property
    def ranks(self) -> dict[str, Counter[int]]:
        """By column, how many models have each rank."""
        return {
            key: _rivalled([row.cells[key].result.rank for row in self.board.rows if key in row.cells])
            for key in (column.key for column in self.overall.columns)
        }

    @property
    def has_overview(self) -> bool:
        """Whether the overall scores say more than one column does."""
        return sum(column.headline for column in self.overall.columns) > 1

    def cost(self, row: BoardRow) -> float | None:
        """Return the cost of 1,000 answers on the shared tasks, if the row has an overall score."""
        score = self.overall.scores.get(row.name)
        return None if score is None or score.cost_per_answer is None else 1000 * score.cost_per_answer

    def rows(self, area: Area) -> tuple[list[BoardRow], list[BoardRow]]:
        """Return those that have all their answers in the area, and those that are set apart."""
        places = {name: place for place, name in enumerate(area.scores)}
        usual = sorted(self.board.rows, key=lambda row: places.get(row.name, len(places)))
        whole: list[BoardRow] = []
        apart: list[BoardRow] = []
        for row in _sorted(usual, self._figure, self.reverse):
            if cells := [row.cells[column.key] for column in area.columns if column.key in row.cells]:
                (whole if row.name in places or all(cell.complete for cell in cells) else apart).append(row)
        return whole, apart

    @property
    def accepts_missing(self) -> bool:
        return any(
            cell.complete and cell.result.missing for row in self.board.rows for cell in row.cells.values()
        )

    def _figure(self, row: BoardRow) -> float | str | None:
        """The lowest comes first."""
        if self.sort == "model":
            return row.model.rpartition("/")[2].casefold()
        if self.sort == "cost":
            return self.cost(row)
        if self.sort in row.cells:
            merit = row.cells[self.sort].result.mean
        elif self.sort == "coverage":
            merit = row.coverage
        else:
            scores = next((a.scores for a in (self.overall, *self.areas) if a.anchor == self.sort), {})
            merit = scores[row.name].score if row.name in scores else None
        return None if merit is None else -merit


def arranged(
    board: Leaderboard, sort: str = "", reverse: bool = False, every_metric: bool = False
) -> BoardView:
    columns = [column for column in board.columns if column.headline or every_metric]
    by_area: dict[str | None, list[BoardColumn]] = defaultdict(list)
    for column in columns:
        by_area[column.area].append(column)
    nameless = "Other tasks" if len(by_area) > 1 else "Scores"
    overall = Area("", "overall", columns, board.recommendation.tasks, _by_name(board.overall))
    figures = {each.area: (each.tasks, _by_name(each.overall)) for each in board.areas}
    areas = [
        Area(name or nameless, f"area-{at}", some, *figures.get(name, (overall.tasks, overall.scores)))
        for at, (name, some) in enumerate(by_area.items(), 1)
    ]
    return BoardView(board, overall, areas, sort, reverse)


def share_of(value: float, scale: Sequence[float]) -> float:
    """How far along its scale a score is, in per cent."""
    return round(100 * min(max((value - scale[0]) / (scale[1] - scale[0]), 0), 1), 2)


def _by_name(scores: Iterable[Overall]) -> dict[str, Overall]:
    return {score.model: score for score in scores}


def _rivalled(ranks: Iterable[int | None]) -> Counter[int]:
    """Count the ranks. A model with no rival has none."""
    given = list(filter(None, ranks))
    return Counter(given if len(given) > 1 else ())


def _sorted(
    rows: Iterable[BoardRow], figure: Callable[[BoardRow], float | str | None], reverse: bool
) -> list[BoardRow]:
    """Rows with no figure come last either way."""
    figures = [(figure(row), row) for row in rows]
    known = [(value, row) for value, row in figures if value is not None]
    known.sort(key=lambda pair: pair[0], reverse=reverse)
    return [*(row for _, row in known), *(row for value, row in figures if value is None)]
