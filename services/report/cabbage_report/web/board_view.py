"""A leaderboard arranged for a page: an overview, and a table for each area."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from cabbage_report.browsing.shapes import BoardColumn, BoardRow, Leaderboard
from cabbage_report.tasks import listed

_NAMED_AT_MOST = 3


@dataclass(frozen=True)
class Area:
    name: str
    anchor: str
    columns: list[BoardColumn]

    def average(self, row: BoardRow) -> float | None:
        """From 0 to 100, each task counting alike. Only a model with every score has one."""
        by_task = defaultdict(list)
        for column in (column for column in self.columns if column.headline):
            cell = row.cells.get(column.key)
            if cell is None or not cell.complete or cell.result.mean is None:
                return None
            by_task[column.task].append(share_of(cell.result.mean, column.scale))
        return fmean(map(fmean, by_task.values())) if by_task else None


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
        """By column, how many models have each rank. A model with no rival has none."""
        found: dict[str, Counter[int]] = {}
        for key in (column.key for column in self.overall.columns):
            ranks = [
                rank for row in self.board.rows if key in row.cells and (rank := row.cells[key].result.rank)
            ]
            found[key] = Counter(ranks if len(ranks) > 1 else ())
        return found

    def places(self, row: BoardRow, area: Area) -> list[int]:
        taken = (c.key for c in area.columns if c.headline and c.key in row.cells and self.ranks[c.key])
        return [rank for key in taken if (rank := row.cells[key].result.rank)]

    def rows(self, area: Area) -> tuple[list[BoardRow], list[BoardRow]]:
        """Those that have all their answers in the area, and those that are set apart."""
        usual = sorted(self.board.rows, key=lambda row: self._merit(row, area), reverse=True)
        whole: list[BoardRow] = []
        apart: list[BoardRow] = []
        for row in _sorted(usual, self._figure, self.reverse):
            if cells := [row.cells[column.key] for column in area.columns if column.key in row.cells]:
                (whole if all(cell.complete for cell in cells) else apart).append(row)
        return whole, apart

    @property
    def accepts_missing(self) -> bool:
        return any(
            cell.complete and cell.result.missing for row in self.board.rows for cell in row.cells.values()
        )

    @property
    def lead(self) -> str:
        contests = [column for column in self.overall.columns if column.headline and self.ranks[column.key]]
        if not contests:
            return (
                "Nothing is ranked yet: that takes two models with all their answers to the same questions."
            )
        if all(set(self.ranks[column.key]) == {1} for column in contests):
            return "No model is clearly better than another: on these questions, the gaps may be chance."
        firsts = [(self.places(row, self.overall).count(1), row) for row in self.board.rows]
        most = max(count for count, _ in firsts)
        names = [
            row.model + f" ({row.variant})" * bool(row.variant) for count, row in firsts if count == most
        ]
        who, alone = (
            listed(names) if len(names) <= _NAMED_AT_MOST else f"{len(names)} models",
            len(names) == 1,
        )
        if len(contests) == 1:
            return f"{who} {'ranks first' if alone else 'share first place'} on {contests[0].task}."
        kind = "tasks" if len({column.task for column in contests}) == len(contests) else "rankings"
        verb = "ranks" if alone else "each rank"
        return f"{who} {verb} first, alone or tied, in {most} of {len(contests)} {kind}."

    def _merit(self, row: BoardRow, area: Area) -> tuple[int, float]:
        parts = self.areas if area is self.overall else [area]
        return self.places(row, area).count(1), sum(part.average(row) or 0 for part in parts)

    def _figure(self, row: BoardRow) -> float | str | None:
        """The lowest comes first."""
        if self.sort == "model":
            return row.model.rpartition("/")[2].casefold()
        if self.sort == "cost":
            return cost_of_thousand(row.cost, row.answers)
        if self.sort in row.cells:
            merit = row.cells[self.sort].result.mean
        elif self.sort == "coverage":
            merit = row.coverage
        else:
            merit = next((area.average(row) for area in self.areas if area.anchor == self.sort), None)
        return None if merit is None else -merit


def arranged(
    board: Leaderboard, sort: str = "", reverse: bool = False, every_metric: bool = False
) -> BoardView:
    columns = [column for column in board.columns if column.headline or every_metric]
    by_area: dict[str | None, list[BoardColumn]] = defaultdict(list)
    for column in columns:
        by_area[column.area].append(column)
    nameless = "Other tasks" if len(by_area) > 1 else "Scores"
    areas = [Area(name or nameless, f"area-{at}", some) for at, (name, some) in enumerate(by_area.items(), 1)]
    return BoardView(board, Area("", "overall", columns), areas, sort, reverse)


def share_of(value: float, scale: Sequence[float]) -> float:
    """How far along its scale a score is, in per cent."""
    return round(100 * min(max((value - scale[0]) / (scale[1] - scale[0]), 0), 1), 2)


def cost_of_thousand(cost: float | None, answers: int) -> float | None:
    return None if cost is None or not answers else 1000 * cost / answers


def _sorted(
    rows: Iterable[BoardRow], figure: Callable[[BoardRow], float | str | None], reverse: bool
) -> list[BoardRow]:
    """Rows with no figure come last either way."""
    figures = [(figure(row), row) for row in rows]
    known = [(value, row) for value, row in figures if value is not None]
    known.sort(key=lambda pair: pair[0], reverse=reverse)
    return [*(row for _, row in known), *(row for value, row in figures if value is None)]
