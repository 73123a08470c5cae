"""Reading a whole file of procedures before anything is paid for or written."""

import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path

from cabbage_ingest.building.procedures.columns import Columns, columns_of, is_header
from cabbage_ingest.building.procedures.grouping import Goals, are_single_steps
from cabbage_ingest.building.procedures.procedure import (
    MAX_STEPS,
    Part,
    Procedure,
    part_of,
    procedure_of,
)
from cabbage_ingest.cells import BadRowError, is_broken, quoted
from cabbage_ingest.formats import TableHints, records_in
from cabbage_ingest.formats.base import Item
from cabbage_ingest.rows import DamagedRow, Notice, Problem, Record

_TABLES = """
    CREATE TABLE parts (first_line INTEGER, line INTEGER, part BLOB);
    CREATE TABLE goals (goal TEXT PRIMARY KEY, first_line INTEGER);
    CREATE TABLE procedures (procedure BLOB);
"""
_LINES_SHOWN = 3
_ROWS_SAMPLED = 200


@dataclass(frozen=True)
class Reading:
    mapped: Mapping[str, str] = field(default_factory=dict)
    ordered: bool = False
    licence: str = ""
    sheet: str | None = None
    encoding: str | None = None


class Procedures:
    """A file's procedures in its order. They wait on disk, since a procedure's rows may lie far apart."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.problems: list[Problem] = []
        self._source = str(path)
        self._reading = reading
        self._notes: list[str] = []
        self._remarks: Counter[str] = Counter()
        self._remarked_lines: dict[str, list[int]] = {}
        self._columns: dict[tuple[str, ...], Columns] = {}
        self._goals = Goals()
        self._goal_above = ""
        self._follows_a_lost_row = False
        # The event loop has a thread of its own, but never runs at the same time as this one.
        self._store = sqlite3.connect("", check_same_thread=False)
        self._store.executescript(_TABLES)
        self._read(path)
        self._assemble()

    def __iter__(self) -> Iterator[Procedure]:
        for (stored,) in self._store.execute("SELECT procedure FROM procedures ORDER BY rowid"):
            yield pickle.loads(stored)

    def close(self) -> None:
        self._store.close()

    @property
    def notes(self) -> list[str]:
        notes = list(self._notes)
        for remark, count in self._remarks.items():
            lines = ", ".join(map(str, self._remarked_lines[remark])) + (", ..." * (count > _LINES_SHOWN))
            where = f"{count:,} procedures (rows {lines})" if count > 1 else f"row {lines}"
            notes.append(f"{where}: {remark}")
        return notes

    def _read(self, path: Path) -> None:
        reading, unplaced = self._reading, []
        hints = TableHints(partial(is_header, mapped=reading.mapped), reading.sheet, reading.encoding)
        sample = (item[1] for item in self._items(path, hints) if isinstance(item, tuple))
        if by_step := are_single_steps(islice(sample, _ROWS_SAMPLED), reading.mapped):
            self._notes.append(
                "most rows hold one step, so those with the same goal are read as one procedure"
            )
        for item in self._items(path, hints):
            if isinstance(item, Notice):
                self._notes.append(item.message)
            elif isinstance(item, Problem):
                self.problems.append(item)
                self._spoil(self._goal_above)
                self._follows_a_lost_row = True
            else:
                line, record = item
                try:
                    self._keep(line, record, self._columns_of(record, by_step))
                except BadRowError as error:
                    unplaced.append(Problem(self._source, line, error.args[0]))
        if unplaced and not self._columns:
            unplaced = [Problem(self._source, None, unplaced[0].message)]
        self.problems += unplaced
        found = {name for columns in self._columns.values() for name in columns.named}
        self.problems += [
            Problem(self._source, None, f"there is no column {quoted(column)}; correct --map {name}=COLUMN")
            for name, column in reading.mapped.items()
            if found and name not in (*found, "subject")
        ]

    def _items(self, path: Path, hints: TableHints) -> Iterator[Item]:
        """Yield a damaged row as a record if only unused cells are broken. Any other may be a lost step."""
        for item in records_in(path, hints):
            if isinstance(item, DamagedRow) and item.line:
                broken = {name for name, cell in item.record.items() if is_broken(cell)}
                with suppress(BadRowError):
                    # A column such as `order` is used if it holds a number, as a broken cell may have.
                    columns = columns_of({**item.record, **dict.fromkeys(broken, "1")}, self._reading.mapped)
                    steps = [name for _, name in columns.one_for_each_step]
                    if broken and broken <= {*columns.others} - {*columns.named.values(), *steps}:
                        item = item.line, {**item.record, **dict.fromkeys(broken, "")}
            yield item

    def _columns_of(self, record: Record, by_step: bool) -> Columns:
        if (names := tuple(record)) not in self._columns:
            columns = columns_of(record, self._reading.mapped)
            if by_step and not columns.one_for_each_step:
                columns = replace(columns, has_a_row_for_each_step=True)
            if not self._columns:
                wide = [column for _, column in columns.one_for_each_step]
                used = {**columns.named, **({"steps": f"{wide[0]}` to `{wide[-1]}"} if wide else {})}
                used |= {"subject": "` and `".join(columns.subjects)} if columns.subjects else {}
                self._notes.append("columns: " + ", ".join(f"{name} is `{used[name]}`" for name in used))
            self._columns[names] = columns
        return self._columns[names]

    def _keep(self, line: int, record: Record, columns: Columns) -> None:
        first_line, part = line, None
        try:
            goal = self._goals.of(record, columns)
            if columns.has_a_row_for_each_step:
                self._goal_above = goal
                self._store.execute("INSERT OR IGNORE INTO goals VALUES (?, ?)", (goal.casefold(), line))
                query = "SELECT first_line FROM goals WHERE goal = ?"
                (first_line,) = self._store.execute(query, (goal.casefold(),)).fetchone()
                if self._follows_a_lost_row:
                    self._spoil(goal)
                    self._follows_a_lost_row = False
            part = part_of(line, goal, record, columns)
        except BadRowError as error:
            self.problems.append(Problem(self._source, line, error.args[0]))
        self._store.execute("INSERT INTO parts VALUES (?, ?, ?)", (first_line, line, pickle.dumps(part)))

    def _spoil(self, goal: str) -> None:
        """A row that can't be read may have been a step of the procedure on either side of it."""
        query = "INSERT INTO parts SELECT first_line, first_line, ? FROM goals WHERE goal = ?"
        self._store.execute(query, (pickle.dumps(None), goal.casefold()))

    def _assemble(self) -> None:
        stored = self._store.execute("SELECT first_line, part FROM parts ORDER BY first_line, line")
        for line, rows in groupby(stored, key=lambda row: row[0]):
            read: list[Part | None] = [pickle.loads(part) for _, part in islice(rows, MAX_STEPS + 1)]
            parts = [part for part in read if part]
            if len(parts) < len(read):
                # Without one of its steps, the rest would make wrong questions.
                if parts:
                    self._remark(line, "left out whole, since an invalid row may be one of its steps")
                continue
            try:
                procedure, remarks = procedure_of(
                    parts, ordered=self._reading.ordered, licence=self._reading.licence
                )
            except BadRowError as error:
                self.problems.append(Problem(self._source, line, error.args[0]))
                continue
            for remark in remarks:
                self._remark(line, remark)
            self._store.execute("INSERT INTO procedures VALUES (?)", (pickle.dumps(procedure),))

    def _remark(self, line: int, remark: str) -> None:
        self._remarks[remark] += 1
        if self._remarks[remark] <= _LINES_SHOWN:
            self._remarked_lines.setdefault(remark, []).append(line)
