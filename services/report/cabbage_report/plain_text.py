"""Keeping text from questions and models as text, in a terminal, Markdown, LaTeX or a spreadsheet."""

import re
import unicodedata
from collections.abc import Collection, Sequence

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]+")
_LATEX = {
    **{special: f"\\{special}" for special in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "±": r"$\pm$",
}


def one_line(text: str) -> str:
    return _CONTROLS.sub(" ", text)


def markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", one_line(text))


def latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in one_line(text))


def spreadsheet_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return value if re.fullmatch(r"[+-]\d+(\.\d+)?", value) else f"'{value}"
    return value


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Columns that are never wrapped or cut, so that a pipe gets every figure."""
    rows = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(index: int, cell: str) -> str:
        padding = " " * (widths[index] - _width(cell))
        return padding + cell if index in right else cell + padding

    return ["  ".join(padded(*pair) for pair in enumerate(row)).rstrip() for row in rows]


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
