"""Streams the records of the one sheet in a workbook that holds the table."""

import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from defusedxml import DefusedXmlException

from cabbage_ingest.cells import PartialSheetDate, SheetDate, quoted
from cabbage_ingest.formats import grid
from cabbage_ingest.formats.base import BadFileError, Item, TableHints
from cabbage_ingest.formats.header import find_header, sample_of
from cabbage_ingest.formats.xlsx_numbers import Moment
from cabbage_ingest.formats.xlsx_package import Package
from cabbage_ingest.formats.xlsx_sheet import SheetReader
from cabbage_ingest.formats.xlsx_workbook import Sheet, Workbook
from cabbage_ingest.rows import Notice

_DAMAGE = (BadZipFile, zlib.error, EOFError, NotImplementedError, ParseError)
_NONSENSE = (ValueError, LookupError, ArithmeticError)


def records_in(path: Path, hints: TableHints) -> Iterator[Item]:
    try:
        with ZipFile(path) as archive:
            yield from _records(Workbook(Package(archive)), str(path), hints)
    except DefusedXmlException:
        raise BadFileError(
            "the workbook declares XML entities, as no spreadsheet does; save it again"
        ) from None
    except (*_DAMAGE, *_NONSENSE) as error:
        raise BadFileError(
            f"the workbook is damaged or cut short ({str(error)[:200]}); copy or save it again"
        ) from None


def _records(workbook: Workbook, source: str, hints: TableHints) -> Iterator[Item]:
    if hints.sheet is not None:
        reader = SheetReader(workbook, _named(workbook.sheets, hints.sheet))
    else:
        sheet, reader, others = _with_the_table(workbook, hints)
        if others:
            yield Notice(
                source,
                f"the sheet {quoted(sheet.name)} was read, and not {_names(others)}; --sheet picks another",
            )
    yield from _noting_dates(grid.records_in(reader.rows(), source, hints, is_sheet=True), source, hints)
    if reader.has_hidden_rows:
        yield Notice(
            source, "rows that are hidden or filtered out were read too; delete those you don't want"
        )
    if reader.has_loose_pictures:
        yield Notice(source, "pictures that are tied to no cell were left out; set them to move with cells")


def _named(sheets: list[Sheet], name: str) -> Sheet:
    exact = [sheet for sheet in sheets if sheet.name == name]
    for sheet in exact or sheets:
        if sheet.name.strip().casefold() == name.strip().casefold():
            return sheet
    raise BadFileError(f"there is no sheet called {quoted(name)}; give --sheet one of {_names(sheets)}")


def _with_the_table(workbook: Workbook, hints: TableHints) -> tuple[Sheet, SheetReader, list[Sheet]]:
    """Also the other visible sheets that aren't empty."""
    readers = {sheet: SheetReader(workbook, sheet) for sheet in workbook.sheets if not sheet.hidden}
    filled, headed, with_rows = [], [], []
    for sheet, reader in readers.items():
        if sample := sample_of(reader.rows()):
            filled.append(sheet)
        if (header := find_header(sample, hints.is_header)) and header.recognised:
            headed.append(sheet)
            if header.end < len(sample):
                with_rows.append(sheet)
    if not filled:
        hidden = [sheet for sheet in workbook.sheets if sheet.hidden]
        fix = (
            f"name a hidden one ({_names(hidden)}) with --sheet"
            if hidden
            else "add a header, and rows below it"
        )
        raise BadFileError(f"the workbook's visible sheets are empty; {fix}")
    chosen, *rivals = with_rows or headed or filled
    if rivals:
        cause = "several sheets hold a table" if headed else "no sheet has the columns that are needed"
        raise BadFileError(f"{cause}; pick one of {_names([chosen, *rivals])} with --sheet")
    return chosen, readers[chosen], [sheet for sheet in filled if sheet != chosen]


def _names(sheets: Iterable[Sheet]) -> str:
    return ", ".join(quoted(sheet.name) for sheet in sheets)


def _as_text(value: object, marks_dates: bool) -> object:
    if not isinstance(value, Moment):
        return value
    if not marks_dates:
        return str(value)
    return PartialSheetDate(value) if value.partial else SheetDate(value)


def _noting_dates(items: Iterator[Item], source: str, hints: TableHints) -> Iterator[Item]:
    """Points out dates that may be accidents: they lack a year or day, or stand among other things."""
    first: dict[str, tuple[int, Moment]] = {}
    doubtful: set[str] = set()
    for item in items:
        if not isinstance(item, tuple):
            yield item
            continue
        number, record = item
        for key, value in record.items():
            if isinstance(value, Moment):
                first.setdefault(key, (number, value))
            if value.partial if isinstance(value, Moment) else value:
                doubtful.add(key)
        yield number, {key: _as_text(value, hints.marks_dates) for key, value in record.items()}
    for key, (number, value) in first.items():
        if key in doubtful:
            yield Notice(
                source,
                f"{quoted(key)} has cells stored as dates or times, such as {value} in row {number}; "
                "if one was typed as 1-2, 3/4 or 2:1, format the column as Text and type it again",
            )
