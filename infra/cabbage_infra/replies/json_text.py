"""Finding JSON objects in a reply, with the place of each field."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

_DECODER = json.JSONDecoder(strict=False, parse_float=str, parse_int=str, parse_constant=str)
_OBJECT_START = re.compile(r'\{\s*"')
_BEFORE_KEY = re.compile(r'\s*[{,]\s*(?=")')
_BEFORE_VALUE = re.compile(r"\s*:\s*")
_OBJECT_END = re.compile(r"\s*,?\s*\}")
_THINKING = re.compile(r"\A.*</think(?:ing)?>", re.DOTALL)
_MOST_OBJECTS = 200


@dataclass(frozen=True)
class Field:
    """Numbers stay as they were written, so `value` is text for them too."""

    value: object
    key_start: int
    value_start: int


def end_of_thinking(text: str) -> int:
    """Where the reply proper starts, for servers that leave a model's thinking in its text."""
    thinking = None if text.lstrip().startswith("{") else _THINKING.match(text)
    return thinking.end() if thinking else 0


def objects_with(text: str, keys: Collection[str]) -> list[dict[str, Field]]:
    """The outermost objects that have all these keys, whether bare, fenced, in prose or nested."""
    found, taken_until = [], 0
    for start in islice(_OBJECT_START.finditer(text, end_of_thinking(text)), _MOST_OBJECTS):
        if start.start() >= taken_until and (parsed := _object_at(text, start.start())):
            fields, end = parsed
            if all(key in fields for key in keys):
                found.append(fields)
                taken_until = end
    return found


def _object_at(text: str, position: int) -> tuple[dict[str, Field], int] | None:
    fields = {}
    try:
        while before_key := _BEFORE_KEY.match(text, position):
            key, position = _DECODER.raw_decode(text, before_key.end())
            if not (before_value := _BEFORE_VALUE.match(text, position)):
                return None
            value, position = _DECODER.raw_decode(text, before_value.end())
            fields[key.strip().lower()] = Field(value, before_key.end(), before_value.end())
    except (ValueError, RecursionError):
        return None
    end = _OBJECT_END.match(text, position)
    return (fields, end.end()) if end else None
