"""Streams the records of a file, whatever its format."""

import stat
from collections.abc import Iterator
from pathlib import Path

from cabbage_ingest.cells import is_empty
from cabbage_ingest.formats import delimited, json_files, text
from cabbage_ingest.formats.base import BadFileError, Item, TableHints
from cabbage_ingest.formats.signatures import HEAD_BYTES, container_of, starts_as_json
from cabbage_ingest.rows import DamagedRow, Notice, Problem

__all__ = ["SUFFIXES", "TableHints", "records_in", "usable_records_in"]

SUFFIXES: tuple[str, ...] = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".xlsm", ".parquet")


def records_in(path: Path, hints: TableHints) -> Iterator[Item]:
    """Each record with its line or row number, or what is wrong with it. Bad input never raises."""
    try:
        yield from (
            item for item in _read(path, hints) if not (isinstance(item, tuple) and is_empty(item[1]))
        )
    except BadFileError as error:
        yield Problem(str(path), None, str(error))
    except OSError as error:
        cause = error.strerror or error
        yield Problem(str(path), None, f"the file can't be read ({cause}); check its path and permissions")


def usable_records_in(path: Path, hints: TableHints) -> Iterator[Item]:
    """Yield damaged rows as records too. An unreadable cell then refuses its row only if it is read."""
    for item in records_in(path, hints):
        yield (item.line, item.record) if isinstance(item, DamagedRow) and item.line else item


def _read(path: Path, hints: TableHints) -> Iterator[Item]:
    if not stat.S_ISREG(path.stat().st_mode):  # a pipe could not be read twice
        raise BadFileError("this is not a regular file; save the rows to a file, and name that")
    with path.open("rb") as file:
        container = container_of(file.read(HEAD_BYTES), path.suffix.lower())
    if container == "zip":
        from cabbage_ingest.formats import xlsx

        return xlsx.records_in(path, hints)
    if container == "parquet":
        from cabbage_ingest.formats import parquet

        return parquet.records_in(path, hints)
    return _read_text(path, hints)


def _read_text(path: Path, hints: TableHints) -> Iterator[Item]:
    source, suffix = str(path), path.suffix.lower()
    encoding, remark = text.encoding_of(path, hints.encoding)
    if remark:
        yield Notice(source, remark)
    with text.opened(path, encoding) as file:
        if starts_as_json(text.start_of(file)) or (
            suffix in (".json", *json_files.LINE_SUFFIXES) and not delimited.is_table(file, hints.is_header)
        ):
            yield from json_files.records_in(file, source, hints.is_header)
        else:
            yield from delimited.records_in(file, source, hints)
