"""Finding JSON objects in a reply, with the place of each field."""

import json
import re
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass

from cabbage_infra.replies.thinking import without_thinking

_DECODER = json.JSONDecoder(strict=False, parse_float=str, parse_int=str, parse_constant=str)
_OBJECT_START = re.compile(r'\{\s*"')
_BEFORE_KEY = re.compile(r'\s*[{,]\s*(?=")')
_BEFORE_VALUE = re.compile(r"\s*:\s*")
_OBJECT_END = re.compile(r"\s*,?\s*\}")
_MOST_OBJECTS = 200


@dataclass(frozen=True)
class Field:
    """Numbers stay as they were written, so `value` is text for them too."""

    value: object
    key_start: int
    value_start: int


@dataclass(frozen=True)
class JsonObject:
    fields: dict[str, Field]
    start: int
    end: int


def objects_with(reply: str, keys: Collection[str]) -> list[dict[str, Field]]:
    """Return the fields of the objects that have all these keys, other than in the model's thinking."""
    found = find_objects(without_thinking(reply) or "", lambda present: all(key in present for key in keys))
    return [each.fields for each in found]


def find_objects(text: str, is_wanted: Callable[[Collection[str]], bool]) -> list[JsonObject]:
    """Return the outermost objects whose keys are wanted, whether bare, fenced, in prose or nested."""
    found, taken_until = [], 0
    # The last ones, since the last answer counts.
    for start in deque(_OBJECT_START.finditer(text), _MOST_OBJECTS):
        if start.start() >= taken_until and (parsed := _object_at(text, start.start())):
            fields, end = parsed
            if is_wanted(fields):
                found.append(JsonObject(fields, start.start(), end))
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
