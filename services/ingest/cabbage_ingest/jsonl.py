"""Streams the records of a JSON Lines file."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from cabbage_ingest.cells import MAX_DEPTH, BadRowError, Number, quoted
from cabbage_ingest.records import MAX_ROW_BYTES, Record
from cabbage_ingest.rows import Problem

# Escapes make a line up to six times as long as the row that it holds.
_MAX_LINE = 10 * MAX_ROW_BYTES
_ARRAY = re.compile(r"\[\s*($|[{\]])")


def records_in(path: Path) -> Iterator[tuple[int, Record] | Problem]:
    """Each record with its line number, or what is wrong with that line."""
    source = str(path)
    try:
        with path.open("rb") as raw, _as_text(raw) as file:
            for index, (number, line) in enumerate(_filled_lines(file)):
                if index == 0 and (shape := _other_shape(line)):
                    fix = "JSON Lines has one object on each line, with no commas or brackets between them"
                    yield Problem(source, number, f"the file holds {shape}; {fix}")
                    return
                try:
                    yield number, _decode(line)
                except BadRowError as error:
                    yield Problem(source, number, error.args[0])
    except OSError as error:
        yield Problem(
            source, None, f"the file can't be read ({error.strerror}); check its path and permissions"
        )


def _as_text(raw: io.BufferedReader) -> TextIO:
    encoding = json.detect_encoding(raw.peek(4)[:4])
    # Bad bytes are let through, so that they spoil one line and not the rest of the file.
    return io.TextIOWrapper(raw, encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")


def _filled_lines(file: TextIO) -> Iterator[tuple[int, str]]:
    """Lines that aren't blank. Of an overlong one, only enough to tell that it is."""
    number = 0
    while line := file.readline(_MAX_LINE + 1):
        number += 1
        if len(line) > _MAX_LINE:
            rest = line
            while rest and not rest.endswith("\n"):
                rest = file.readline(_MAX_LINE)
            yield number, line
        # Files that were joined together have byte-order marks in the middle.
        elif line := line.lstrip("\ufeff").strip():
            yield number, line


def _other_shape(first_line: str) -> str | None:
    if _ARRAY.match(first_line):
        return "one JSON array"
    return "JSON spread over several lines" if first_line == "{" else None


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise BadRowError(f"the key {quoted(repeated)} appears more than once; keep one")
    return fields


def _constant(name: str) -> None:
    if name != "NaN":  # which is how pandas writes an empty cell
        raise BadRowError(f"{name} is not a JSON value; put it in quotes")


_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique, parse_float=Number, parse_int=Number, parse_constant=_constant, strict=False
)


def _decode(line: str) -> Record:
    if len(line) > _MAX_LINE:
        raise BadRowError(f"the row is far above the limit of {MAX_ROW_BYTES:,} bytes; shorten it")
    try:
        if not line.isascii():
            line.encode()
        record, end = _DECODER.raw_decode(line)
    except UnicodeEncodeError:
        raise BadRowError("the line is not UTF-8 text; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise BadRowError(f"not valid JSON ({cause}); write one complete object on each line") from None
    except RecursionError:
        raise BadRowError(f"the row is nested more than {MAX_DEPTH} levels deep; flatten it") from None
    if not isinstance(record, dict):
        raise BadRowError('the line is not a JSON object; write it as {"question": ..., "answer": ...}')
    if end < len(line):
        raise BadRowError(f"{quoted(line[end:])} follows the object; remove it, or start a new line")
    return record
