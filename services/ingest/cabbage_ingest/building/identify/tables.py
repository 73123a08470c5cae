"""What the tables of labels, species and ties have in common."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cabbage_infra.errors import InputError
from cabbage_ingest.building.identify.names import key
from cabbage_ingest.formats import SUFFIXES, TableHints, usable_records_in
from cabbage_ingest.rows import Notice, Problem, Record

Spellings = Mapping[str, Sequence[str]]


def spellings(**names: str) -> Spellings:
    """Each field's column names, the likeliest first."""
    return {field: [key(name) for name in listed.split(",")] for field, listed in names.items()}


def columns_for(field: str, header: Iterable[str], usual: Spellings) -> list[str]:
    by_key = {key(column): column for column in header}
    return [by_key[name] for name in usual[field] if name in by_key]


def rows_in(
    path: Path, hints: TableHints, problems: list[Problem], notes: list[str]
) -> Iterator[tuple[int, Record]]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check its path.")
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} is not a table. Save it as one of {', '.join(SUFFIXES)}.")
    for item in usable_records_in(path, hints):
        if isinstance(item, Notice):
            notes.append(str(item))
        elif not isinstance(item, Problem):
            yield item
        elif item.line is None:
            raise InputError(str(item))
        else:
            problems.append(item)
