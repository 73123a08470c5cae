"""Streams the rows of one sheet, with its merged cells and pictures."""

import posixpath
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

from openpyxl.utils.cell import column_index_from_string

from cabbage_ingest.cells import BadRowError
from cabbage_ingest.formats.base import MAX_COLUMNS, MAX_RAW_ROW
from cabbage_ingest.formats.grid import column_letter
from cabbage_ingest.formats.header import GridRow
from cabbage_ingest.formats.xlsx_package import MAX_SHEET_BYTES, tag_of
from cabbage_ingest.formats.xlsx_pictures import Floating, floating_pictures
from cabbage_ingest.formats.xlsx_workbook import Sheet, Workbook
from cabbage_ingest.rows import Embedded

# Drawings are measured in English Metric Units.
_UNITS_PER_POINT = 12_700
_UNITS_PER_CHARACTER = 66_675
_DIGITS = "0123456789"
_CROPPED = (
    "has a cropped picture, and a model would see the parts that the sheet hides; "
    "delete them with Compress Pictures, or reset the crop"
)


@dataclass
class _Cell:
    text: str = ""
    fault: str | None = None
    pictures: list[Floating] = field(default_factory=list)


@dataclass(frozen=True)
class _Merge:
    top: int
    bottom: int
    left: int
    right: int


class SheetReader:
    def __init__(self, workbook: Workbook, sheet: Sheet) -> None:
        self._workbook, self._package, self._part = workbook, workbook.package, sheet.part
        self._merges: dict[int, list[_Merge]] = defaultdict(list)  # by top row
        self._pictures: dict[int, list[tuple[int, Floating]]] = defaultdict(list)  # by row
        self.has_hidden_rows = self.has_loose_pictures = False
        drawings = [
            link.part for link in self._package.links_of(self._part).values() if link.kind == "drawing"
        ]
        if any(drawings) or self._package.mentions(self._part, b"mergeCell "):
            self._survey([drawing for drawing in drawings if drawing])

    def rows(self) -> Iterator[GridRow]:
        """A cell merged downwards counts in each of its rows that has anything of its own."""
        reaching: list[tuple[_Merge, _Cell]] = []
        for number, cells in self._own_cells():
            reaching = [(merge, cell) for merge, cell in reaching if merge.bottom >= number]
            for column, picture in self._pictures.get(number, ()):
                cells.setdefault(column, _Cell()).pictures.append(picture)
            if not cells:
                continue
            for merge, cell in reaching:
                cells[merge.left] = cell
            reaching += [(m, cells[m.left]) for m in self._merges.get(number, ()) if m.left in cells]
            yield self._row(number, cells)

    def _survey(self, drawings: list[str]) -> None:
        """Merged ranges are listed after the rows, so they take a pass of their own."""
        heights: dict[int, float] = {}
        widths: list[tuple[range, float]] = []
        height, width, number = 15.0, 9.14, 0
        tags = ("row", "col", "sheetFormatPr", "mergeCell")
        for element in self._package.elements(self._part, *tags, limit=MAX_SHEET_BYTES):
            match tag_of(element):
                case "row":
                    number = int(element.get("r") or number + 1)
                    if drawings and (points := element.get("ht")):
                        heights[number - 1] = float(points)
                case "col" if size := element.get("width"):
                    widths.append(
                        (range(int(element.get("min", 1)) - 1, int(element.get("max", 1))), float(size))
                    )
                case "sheetFormatPr":
                    height = float(element.get("defaultRowHeight") or height)
                case "mergeCell":
                    first, _, last = element.get("ref", "").partition(":")
                    (top, left), (bottom, right) = _place(first), _place(last or first)
                    if bottom > top:
                        self._merges[top].append(_Merge(top, bottom, left, right))
        for drawing in drawings:
            for picture in floating_pictures(
                self._package,
                drawing,
                lambda row: heights.get(row, height) * _UNITS_PER_POINT,
                lambda column: (
                    next((w for span, w in widths if column in span), width) * _UNITS_PER_CHARACTER
                ),
            ):
                if picture.row > 0 and 0 <= picture.column < MAX_COLUMNS:
                    self._pictures[picture.row].append((picture.column, picture))
                else:
                    self.has_loose_pictures = True
        self._move_pictures_to_the_top_of_merges()

    def _move_pictures_to_the_top_of_merges(self) -> None:
        rows = sorted(self._pictures)
        for merge in (merge for merges in self._merges.values() for merge in merges):
            for row in rows[bisect_left(rows, merge.top) : bisect_right(rows, merge.bottom)]:
                here, self._pictures[row] = self._pictures[row], []
                for column, picture in here:
                    inside = merge.left <= column <= merge.right
                    self._pictures[merge.top if inside else row].append(
                        (merge.left if inside else column, picture)
                    )

    def _own_cells(self) -> Iterator[tuple[int, dict[int, _Cell]]]:
        """The stored dimensions are often wrong, and are not used. A row with only a picture isn't stored."""
        pictured = sorted(self._pictures, reverse=True)
        number = 0
        for row in self._package.elements(self._part, "row", limit=MAX_SHEET_BYTES):
            number = int(row.get("r") or number + 1)
            while pictured and pictured[-1] <= number:
                if (earlier := pictured.pop()) < number:
                    yield earlier, {}
            cells = dict(self._filled(row))
            self.has_hidden_rows |= bool(cells) and row.get("hidden") in ("1", "true")
            yield number, cells
        yield from ((later, {}) for later in reversed(pictured))

    def _filled(self, row: Element) -> Iterator[tuple[int, _Cell]]:
        column = -1
        for cell in row:
            name = cell.get("r")
            column = column_index_from_string(name.rstrip(_DIGITS)) - 1 if name else column + 1
            try:
                if picture := self._workbook.picture_in(cell):
                    yield column, _Cell(pictures=[Floating(0, column, picture)])
                elif text := self._workbook.text_in(cell):
                    yield column, _Cell(text)
            except BadRowError as error:
                yield column, _Cell(fault=error.args[0])

    def _row(self, number: int, cells: dict[int, _Cell]) -> GridRow:
        texts = [""] * (max(cells) + 1)
        pictures, fault, size = [], None, 0
        cell_faults = {}
        for column, cell in sorted(cells.items()):
            texts[column] = cell.text
            if cell.fault:
                cell_faults[column] = f"cell {column_letter(column)}{number} {cell.fault}"
            cause = None
            for picture in cell.pictures:
                if (part := picture.part) is None:
                    cause = "has a picture that is only linked; insert the picture itself"
                elif picture.is_cropped:
                    cause = _CROPPED
                elif size > MAX_RAW_ROW:
                    cause = f"takes the row's pictures above {MAX_RAW_ROW:,} bytes; keep them as files"
                else:
                    data = self._package.picture(part)
                    size += len(data)
                    pictures.append((column, Embedded(data, posixpath.basename(part))))
            if cause and not fault:
                fault = f"cell {column_letter(column)}{number} {cause}"
        if fault:
            return GridRow(number, texts, fault)
        fault = next(iter(cell_faults.values()), None)
        return GridRow(number, texts, fault, pictures=pictures, cell_faults=cell_faults)


def _place(name: str) -> tuple[int, int]:
    letters = name.rstrip(_DIGITS)
    return int(name[len(letters) :]), column_index_from_string(letters) - 1
