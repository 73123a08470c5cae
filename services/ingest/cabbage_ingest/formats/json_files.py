"""Streams the rows of a JSON file, however they are laid out in it."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, TextIO

from cabbage_ingest.cells import MAX_DEPTH, faults_in, quoted
from cabbage_ingest.formats import jsonl
from cabbage_ingest.formats.base import MAX_COLUMNS, BadFileError, IsHeader, Item
from cabbage_ingest.formats.json_shapes import Layout, Member, layout_of
from cabbage_ingest.formats.json_values import Scanner
from cabbage_ingest.formats.text import start_of
from cabbage_ingest.rows import DamagedRow, Notice, Problem

LINE_SUFFIXES = (".jsonl", ".ndjson")
_KEYS_KEPT = 200

# A decoded value, with its fault.
_Found = tuple[object, str | None]


def records_in(file: TextIO, source: str, is_header: IsHeader) -> Iterator[Item]:
    named_lines = source.lower().endswith(LINE_SUFFIXES)
    if (values := _values(file, is_header, named_lines)) is None:
        yield from jsonl.records_in(file, source)
        return
    if named_lines:
        yield Notice(source, "the file is JSON, not JSON Lines, so the numbers in messages count its items")
    number = 0
    for number, (value, fault) in enumerate(values, 1):
        if isinstance(value, dict):
            yield DamagedRow(source, number, fault, value) if fault else (number, value)
        else:
            yield Problem(
                source, number, fault or 'the item is not a JSON object; write it as {"name": value}'
            )
    if not number:
        raise BadFileError("the list of rows is empty; add some")


def _values(file: TextIO, is_header: IsHeader, named_lines: bool) -> Iterator[_Found] | None:
    """None for JSON Lines."""
    start = start_of(file)
    scanner = Scanner(file)
    if scanner.skip("[") and (not named_lines or scanner.peek() in "{]"):
        return _one_after_another(Scanner(file))
    scanner = Scanner(file)
    try:
        if scanner.peek() != "{":
            raise scanner.invalid("Expecting '[' or '{'")
        first_line = scanner.line
        members = _survey(scanner)
    except BadFileError:
        first, *others = (line.strip() for line in start.split("\n") if line.strip())
        objects_follow = any(line.startswith("{") and line.endswith("}") for line in others[:3])
        if not first.endswith(("{", "[")) and (named_lines or objects_follow):
            return None
        raise
    one_line = scanner.line == first_line
    if scanner.peek():
        return None if one_line else _one_after_another(Scanner(file))
    layout, key = layout_of(members, is_header, row_expected=named_lines and one_line)
    if layout == "row" and one_line and named_lines:
        return None
    return _laid_out(file, layout, key, is_header)


def _survey(scanner: Scanner) -> list[Member]:
    """Passes over an object, and keeps the outline of its first members."""
    members: list[Member] = []
    for key in scanner.members():
        if scanner.peek() == "[":
            items = (scanner.value()[0] for _ in scanner.items())
            first = list(islice(items, 1))
            size = len(first) + sum(1 for _ in items)
            if first and isinstance(first[0], dict):
                member = Member(key, "objects", size, list(islice(first[0], _KEYS_KEPT)))
            else:
                member = Member(key, "list", size)
        elif isinstance(value := scanner.value()[0], dict):
            member = Member(key, "object", len(value), list(islice(value, _KEYS_KEPT)))
        else:
            member = Member(key, "scalar")
        if len(members) < _KEYS_KEPT:
            members.append(member)
    return members


def _one_after_another(scanner: Scanner) -> Iterator[_Found]:
    while mark := scanner.peek():
        if mark == "[":
            yield from (scanner.value() for _ in scanner.items())
        elif mark == "{":
            yield scanner.value()
        else:
            raise scanner.invalid("Expecting '[', '{' or the end")
        scanner.skip(",")


def _laid_out(file: TextIO, layout: Layout, key: str, is_header: IsHeader) -> Iterator[_Found]:
    path: list[str] = []
    while layout == "wrapper" and len(path) < MAX_DEPTH:
        path.append(key)
        if (scanner := _at(file, path)).peek() != "{":
            return (scanner.value() for _ in scanner.items())
        layout, key = layout_of(_survey(scanner), is_header, row_expected=False)
    scanner = _at(file, path)
    match layout:
        case "split":
            names = _at(file, [*path, "columns"]).value()[0]
            return _split(names, _at(file, [*path, "data"]))
        case "columns":
            return _columns(scanner)
        case "rows by id":
            return (_with_id(key, *scanner.value()) for key in scanner.members())
        case "answers by id":
            answers = ((key, *scanner.value()) for key in scanner.members())
            return (({"id": key, "answer": answer}, fault) for key, answer, fault in answers)
    return iter([scanner.value()])


def _at(file: TextIO, path: Sequence[str]) -> Scanner:
    scanner = Scanner(file)
    for wanted in path:
        for key in scanner.members():
            if key == wanted:
                break
            for _ in scanner.items() if scanner.peek() == "[" else range(1):
                scanner.value()
    return scanner


def _with_id(key: str, row: object, fault: str | None) -> _Found:
    if isinstance(row, dict) and not any(name.strip().casefold() == "id" for name in row):
        return {"id": key, **row}, fault
    return row, fault


def _split(names: Any, scanner: Scanner) -> Iterator[_Found]:
    names = [str(name) for name in names]
    if len(set(names)) < len(names):
        raise BadFileError("a name appears more than once in `columns`; rename one")
    for _ in scanner.items():
        cells, fault = scanner.value()
        if isinstance(cells, list) and len(cells) == len(names):
            yield dict(zip(names, cells, strict=True)), fault
        else:
            yield None, f"the row is not a list of {len(names)} values, one for each of `columns`; correct it"


def _columns(scanner: Scanner) -> Iterator[_Found]:
    """A row has a piece in every part of such a file, so this layout alone is held in memory."""
    columns: dict[str, dict[Any, object]] = {}
    for name in scanner.members():
        cells, fault = scanner.value()
        if name in columns or len(columns) == MAX_COLUMNS:
            cells, fault = (
                None,
                f"the name is taken, or there are more than {MAX_COLUMNS:,} columns; remove it",
            )
        if not isinstance(cells, dict | list):
            raise BadFileError(f"in the column {quoted(name)}, {fault or 'there is no list; remove it'}")
        columns[name] = cells if isinstance(cells, dict) else dict(enumerate(cells))
    for label in dict.fromkeys(label for cells in columns.values() for label in cells):
        row = {name: cells.get(label) for name, cells in columns.items()}
        fault = next(faults_in(row), None)
        # pandas numbers the rows unless they have labels of their own.
        yield (row, fault) if str(label).isdigit() else _with_id(label, row, fault)
