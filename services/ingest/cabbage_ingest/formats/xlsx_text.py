"""The text of a workbook's string, which may be in runs of different formats."""

import re
from xml.etree.ElementTree import Element

from cabbage_ingest.formats.xlsx_package import tag_of

_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_PLAIN = "0123456789+-\u2212\u2013=()"
_SCRIPTS = {
    "superscript": ("^", dict(zip(_PLAIN, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾", strict=True))),
    "subscript": ("_", dict(zip(_PLAIN, "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₌₍₎", strict=True))),
}
_SAME_ON_THE_LINE = re.compile(r"st|nd|rd|th|[®™©°ºª*†]*")


def text_of_string(item: Element) -> str:
    """Runs of rich text are joined; phonetic guides are left out."""
    runs: list[tuple[str, str]] = []
    for child in item:
        if (tag := tag_of(child)) == "t":
            runs.append(("", child.text or ""))
        elif tag == "r":
            align = child.find("{*}rPr/{*}vertAlign")
            script, text = "" if align is None else align.get("val", ""), child.findtext("{*}t") or ""
            runs.append((script, runs.pop()[1] + text if runs and runs[-1][0] == script else text))
    return unescaped("".join(_in_script(script, text) for script, text in runs))


def unescaped(text: str) -> str:
    if "_x" in text:
        text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def _in_script(script: str, text: str) -> str:
    if script not in _SCRIPTS or _SAME_ON_THE_LINE.fullmatch(core := text.strip()):
        return text
    sign, characters = _SCRIPTS[script]
    if all(character in characters for character in core):
        return text.replace(core, "".join(characters[character] for character in core))
    return text.replace(core, f"{sign}{core}" if len(core) == 1 else f"{sign}({core})")
