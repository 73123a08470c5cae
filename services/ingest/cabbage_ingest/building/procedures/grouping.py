"""Which rows belong to one procedure."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby

from cabbage_ingest.building.procedures.columns import Columns, columns_of
from cabbage_ingest.building.procedures.splitting import steps_in
from cabbage_ingest.cells import BadRowError, text_of
from cabbage_ingest.rows import Record


class Goals:
    """Each row's goal with its subjects, as in "Sowing (Maize)"."""

    def __init__(self) -> None:
        self._goal = ""
        self._subjects: dict[str, str] = {}
        self._named_once: set[str] = set()

    def of(self, record: Record, columns: Columns) -> str:
        goal = _text(record, columns.named["goal"])
        subjects = {column: _text(record, column) for column in columns.subjects}
        if columns.has_a_row_for_each_step:
            # Sheets often name the goal or the crop once, in a merged cell.
            goal = goal or self._goal
            for column, above in self._subjects.items():
                goes_on = goal == self._goal or column in self._named_once
                if above and goes_on and not subjects.get(column):
                    subjects[column] = above
                    self._named_once.add(column)
            self._goal, self._subjects = goal, subjects
        unsaid = [text for text in subjects.values() if text and not _says(goal, text)]
        return f"{goal} ({', '.join(unsaid)})" if goal and unsaid else goal


def are_single_steps(records: Iterable[Record], mapped: Mapping[str, str]) -> bool:
    """Whether most rows hold one step, and some go on from the row above, whatever the column is called."""
    rows = single = going_on = 0
    above = None
    for record in records:
        with suppress(BadRowError):  # reading the row reports it
            columns = columns_of(record, mapped)
            if columns.one_for_each_step or columns.has_a_row_for_each_step:
                return False
            cell, goal = record[columns.named["steps"]], _text(record, columns.named["goal"])
            is_single = isinstance(cell, str) and len(steps_in(cell, "steps").texts) == 1
            rows, single = rows + 1, single + is_single
            going_on += is_single and above is not None and goal in ("", above)
            above = goal
    return going_on > 0 and 2 * single > rows


def dividing_column(rows: Sequence[Mapping[str, str]]) -> str | None:
    """A column whose values cut a procedure's rows into runs, each long enough to be a procedure."""
    for column in rows[0]:
        runs = [len(list(run)) for _, run in groupby(row.get(column) for row in rows)]
        if len(runs) > 1 and min(runs) > 1 and all(row.get(column) for row in rows):
            return column
    return None


def _text(record: Record, column: str) -> str:
    return " ".join(text_of(record[column], column).split())


def _says(goal: str, subject: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(subject)}(e?s)?(?![a-z0-9])", goal, re.IGNORECASE))
