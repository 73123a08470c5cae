"""Lists and objects that were written into one cell of text."""

import ast
import json
import re
import warnings

from cabbage_ingest.cells import Number, text_of, texts_of

_MAX_PYTHON_LITERAL = 200_000
_STRING = re.compile(r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\"""")
# NumPy prints a list without commas, which Python would read as one long string.
_STRINGS = re.compile(rf"\[\s*+(?:(?:{_STRING.pattern})\s*+,?\s*+)++\]")
_SEPARATORS = (re.compile(r"[\r\n]+"), re.compile(r"[|\uff5c]"), re.compile(r"[;\uff1b]"))


def unpacked(value: object) -> object:
    """The list or object that a text spells in JSON or Python. Any other value comes back as it is."""
    if not isinstance(value, str) or (text := value.strip())[:1] + text[-1:] not in ("[]", "{}", "()"):
        return value
    try:
        return json.loads(text, parse_int=Number, parse_float=Number, strict=False)
    except (ValueError, RecursionError):
        pass
    try:
        if _STRINGS.fullmatch(text):
            return [_literal(item) if "\\" in item else item[1:-1] for item in _STRING.findall(text)]
        found = _literal(text)
    except (ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError):
        return value
    return found if isinstance(found, list | dict) else value


def separators_in(text: str) -> list[re.Pattern[str]]:
    """Those of line break, bar and semicolon that the text has, in that order."""
    return [separator for separator in _SEPARATORS if separator.search(text)]


def split(text: str) -> list[str]:
    """The parts between the text's first kind of separator."""
    separators = separators_in(text)
    return [part.strip() for part in separators[0].split(text)] if separators else [text]


def listed(value: object, field: str, separated: bool) -> list[str]:
    """The texts of a list, of a cell that holds one, or of a tuple of such cells."""
    if isinstance(value, tuple):
        return [text for cell in value for text in listed(cell, field, separated)]
    if isinstance(items := unpacked(value), list):
        return texts_of(items, field)
    text = text_of(value, field)
    return [part for part in (split(text) if separated else [text]) if part]


def _literal(text: str) -> object:
    if len(text) > _MAX_PYTHON_LITERAL:
        raise ValueError("too long")
    with warnings.catch_warnings(action="ignore"):  # of backslashes that escape nothing
        return _as_decoded(ast.literal_eval(text))


def _as_decoded(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _as_decoded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_decoded(item) for item in value]
    if isinstance(value, set):
        return sorted(map(_as_decoded, value), key=str)
    if value is None or isinstance(value, str | bool):
        return value
    return Number(value) if isinstance(value, int | float) else str(value)
