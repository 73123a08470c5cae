"""What a workbook's sheets share, and the text of one cell."""

import re
from dataclasses import dataclass
from datetime import datetime
from xml.etree.ElementTree import Element

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from cabbage_ingest.cells import BadRowError
from cabbage_ingest.formats.base import BadFileError
from cabbage_ingest.formats.signatures import SAVE_AS
from cabbage_ingest.formats.xlsx_numbers import Moment, iso, shown
from cabbage_ingest.formats.xlsx_package import Package, attribute, tag_of
from cabbage_ingest.formats.xlsx_pictures import pictures_in_cells
from cabbage_ingest.formats.xlsx_text import text_of_string, unescaped

# East Asian editions of Excel have further date and time formats that they don't write out.
_FORMATS = {
    **dict.fromkeys((27, 28, 29, 31, 36, 50, 51, 54, 58), "yyyy-mm-dd"),
    **dict.fromkeys((32, 33, 34, 35), "h:mm"),
    **dict.fromkeys((52, 55, 57), "yyyy-mm"),
    **dict.fromkeys((53, 56), "m-d"),
    30: "m/d/yy",
    **BUILTIN_FORMATS,
    **dict.fromkeys((5, 6), "#,##0"),  # the currency is that of whoever opens the file
    **dict.fromkeys((7, 8, 44), "#,##0.00"),
}
_OTHER_ARCHIVES = {
    "content.xml": f"an OpenDocument file (.ods); {SAVE_AS}",
    "Index/Document.iwa": "an Apple Numbers file; export the table as .xlsx or CSV",
    "Index.zip": "an Apple Numbers file; export the table as .xlsx or CSV",
    "xl/workbook.bin": f"a binary workbook (.xlsb); {SAVE_AS}",
    "word/document.xml": f"a Word document; {SAVE_AS}",
}
_WPS_PICTURE = re.compile(r'DISPIMG\("([^"]+)"')


@dataclass(frozen=True)
class Sheet:
    name: str
    part: str
    hidden: bool


class Workbook:
    def __init__(self, package: Package) -> None:
        self.package = package
        main = _main_part(package)
        links = package.links_of(main)
        self.sheets: list[Sheet] = []
        self._epoch, self._never_calculated = WINDOWS_EPOCH, False
        for element in package.elements(main, "sheet", "workbookPr", "calcPr"):
            if element.get("date1904") in ("1", "true"):
                self._epoch = MAC_EPOCH
            self._never_calculated |= element.get("fullCalcOnLoad") in ("1", "true")
            if tag_of(element) == "sheet" and (link := links[attribute(element, "id")]).kind == "worksheet":
                if link.part is None:
                    raise ValueError("a sheet is missing")
                hidden = element.get("state", "visible") != "visible"
                self.sheets.append(Sheet(element.get("name", ""), link.part, hidden))
        parts = {link.kind: link.part for link in links.values()}
        self._texts = [text_of_string(item) for item in package.elements(parts.get("sharedStrings"), "si")]
        self._formats = _number_formats(package, parts.get("styles"))
        self._pictures = pictures_in_cells(package)

    def picture_in(self, cell: Element) -> str | None:
        if not self._pictures:
            return None
        named = _WPS_PICTURE.search(cell.findtext("{*}f") or "")
        return self._pictures.get(named[1] if named else cell.get("vm", ""))

    def text_in(self, cell: Element) -> str:
        kind, stored, formula = cell.get("t", "n"), "", False
        for child in cell:
            if (tag := tag_of(child)) == "is":
                return text_of_string(child)
            formula |= tag == "f"
            stored = child.text or "" if tag == "v" else stored
        # Programs that can't calculate store nothing for a formula, or 0.
        if formula and (
            (not stored and kind != "str") or (stored == "0" and kind == "n" and self._never_calculated)
        ):
            raise BadRowError(
                "has a formula with no stored result; open the workbook in a spreadsheet and save it"
            )
        if not stored:
            return ""
        match kind:
            case "s":
                return self._texts[int(stored)]
            case "b":
                return "FALSE" if stored in ("0", "false") else "TRUE"
            case "e":
                raise BadRowError(f"shows the error {stored[:20]}; correct or empty it")
            case "d":
                return Moment(iso(datetime.fromisoformat(stored)) if "-" in stored else stored)
            case "n":
                style = int(cell.get("s") or 0)
                code = self._formats[style] if style < len(self._formats) else "General"
                return shown(stored.strip(), code, self._epoch, typed=not formula)
        return unescaped(stored)


def _main_part(package: Package) -> str:
    for part, what in _OTHER_ARCHIVES.items():
        if part in package:
            raise BadFileError(f"the file is {what}")
    for link in package.links_of("").values():
        if link.kind == "officeDocument" and link.part:
            return link.part
    raise BadFileError("the file is a zip archive, not a workbook; unpack it, and name the table inside")


def _number_formats(package: Package, part: str | None) -> list[str]:
    """By style number."""
    codes, styles = dict(_FORMATS), []
    for group in package.elements(part, "numFmts", "cellXfs"):
        if tag_of(group) == "numFmts":
            codes |= {int(code.get("numFmtId", 0)): code.get("formatCode", "") for code in group}
        else:
            styles = [int(style.get("numFmtId", 0)) for style in group]
    return [codes.get(style, "General") for style in styles]
