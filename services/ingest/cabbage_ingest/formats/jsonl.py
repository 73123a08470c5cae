"""Streams the records of a JSON Lines file."""

import json
from collections.abc import Iterator
from typing import TextIO

from cabbage_ingest.cells import BadRowError, quoted
from cabbage_ingest.formats.base import MAX_RAW_ROW, Item, too_long
from cabbage_ingest.formats.json_values import MAX_VALUES, TOO_DEEP, TOO_MANY_VALUES, Decoder
from cabbage_ingest.rows import DamagedRow, Problem, Record

_NOT_ROWS = ("#", "//", "```")


def records_in(file: TextIO, source: str) -> Iterator[Item]:
    """Each record with its line number, or what is wrong with that line."""
    decoder = Decoder()
    for number, line in _filled_lines(file):
        try:
            record, fault = _decode(line, decoder)
        except BadRowError as error:
            yield Problem(source, number, error.args[0])
        else:
            yield DamagedRow(source, number, fault, record) if fault else (number, record)


def _filled_lines(file: TextIO) -> Iterator[tuple[int, str]]:
    file.seek(0)
    number = 0
    while line := file.readline(MAX_RAW_ROW + 1):
        number += 1
        if len(line) > MAX_RAW_ROW:
            raise too_long(number)
        # Files that were joined together have byte-order marks in the middle.
        if (line := line.lstrip("\ufeff\x1a").strip()) and not line.startswith(_NOT_ROWS):
            yield number, line


def _decode(line: str, decoder: Decoder) -> tuple[Record, str | None]:
    if len(line) > MAX_VALUES and line.count(",") > MAX_VALUES:
        raise BadRowError(TOO_MANY_VALUES)
    try:
        record, end, fault = decoder.decode(line)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise BadRowError(f"not valid JSON ({cause}); write one complete object on each line") from None
    except RecursionError:
        raise BadRowError(TOO_DEEP) from None
    if not isinstance(record, dict):
        raise BadRowError(fault or 'the line is not a JSON object; write it as {"name": value, ...}')
    if line[end:].strip() not in ("", ","):
        raise BadRowError(f"{quoted(line[end:])} follows the object; remove it, or start a new line")
    return record, fault
