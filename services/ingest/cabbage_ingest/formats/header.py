"""Finds the header among a table's first rows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from cabbage_ingest.formats.base import IsHeader
from cabbage_ingest.rows import Embedded

SEARCHED_ROWS = 100
_SAMPLE_SIZE = 2_000_000
_LONGEST_NAME = 500
_INVISIBLE = re.compile("[\0\x1a\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?")  # pandas' name for a column that had none
_WORD = re.compile(r"\w")
_COMMENT = re.compile(r"\s*(#\s*\S|//)")


@dataclass(frozen=True)
class GridRow:
    """A row of a CSV file or a sheet that isn't blank."""

    number: int
    cells: Sequence[str]
    fault: str | None = None
    spoils_the_rest: bool = False
    pictures: Sequence[tuple[int, Embedded]] = ()  # each with its column
    cell_faults: Mapping[int, str] = field(default_factory=dict)  # by column, where they are its only faults


@dataclass(frozen=True)
class Header:
    names: list[str]  # empty where a column has none, up to the last that has one
    start: int  # in the sample
    end: int
    recognised: bool


def sample_of(rows: Iterator[GridRow]) -> list[GridRow]:
    sample, size = [], 0
    for row in rows:
        sample.append(row)
        size += sum(map(len, row.cells)) + sum(len(picture.data) for _, picture in row.pictures) // 20
        if len(sample) > SEARCHED_ROWS or size > _SAMPLE_SIZE:
            break
    return sample


def names_in(cells: Sequence[str]) -> list[str]:
    names = [
        " ".join(_INVISIBLE.sub("", cell[:_LONGEST_NAME]).split()).strip("\u200c\u200d ") for cell in cells
    ]
    names = ["" if _UNNAMED.fullmatch(name) else name for name in names]
    while names and not names[-1]:
        names.pop()
    return names


def find_header(sample: Sequence[GridRow], is_header: IsHeader) -> Header | None:
    """The first row that the caller recognises; failing that, the first that is as wide as those below it."""
    names = [names_in(row.cells) for row in sample]
    filled = [[name for name in row if name] for row in names]
    usable = [
        index
        for index, row in enumerate(sample[:SEARCHED_ROWS])
        if not row.fault and any(map(_WORD.search, filled[index]))
    ]
    recognised = [index for index in usable if is_header(filled[index])]

    def is_title(index: int) -> bool:
        below = names[index + 1 :]
        narrow = sum(len(row) > len(names[index]) for row in below) > len(below) / 2
        return narrow or bool(_COMMENT.match(sample[index].cells[0]))

    if not (candidates := recognised or usable):
        return None
    if not recognised:
        candidates = [index for index in usable if len(filled[index]) > 1] or usable
    start = next((index for index in candidates if not is_title(index)), candidates[0])
    if start + 1 < len(sample) and (joined := _two_rows_as_one(names[start], names[start + 1])):
        known = is_header([name for name in joined if name])
        if known or not recognised:
            return Header(joined, start, start + 2, known)
    return Header(names[start], start, start + 1, bool(recognised))


def _two_rows_as_one(upper: list[str], lower: list[str]) -> list[str] | None:
    """For headings such as "Options" over A, B, C and D, beside names that are two rows tall."""
    pairs = list(zip_longest(upper, lower, fillvalue=""))
    first = next(index for index, name in enumerate(upper) if name)
    spanned = {index for index, (top, low) in enumerate(pairs) if index > first and low and not top}
    grouped = spanned | {index - 1 for index in spanned}
    tall = [low in ("", top) for index, (top, low) in enumerate(pairs) if top and index not in grouped]
    if spanned and tall and all(tall) and all(pairs[index][1] for index in grouped):
        return [low or top for top, low in pairs]
    return None
