"""The steps that one cell holds."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from cabbage_ingest.building.procedures.labels import (
    BULLET,
    NUMBER,
    bare,
    number_in,
    without_running_labels,
)
from cabbage_ingest.building.procedures.sentences import sentences_in
from cabbage_ingest.cells import BadRowError, text_of

MAX_BYTES = 40_000

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# NumPy, and so pandas and `datasets`, writes no commas: Python would read its items as one string.
_PYTHON_LIST = re.compile(rf"[\[(]\s*(?:(?:{_STRING})[\s,]*)*[\])]", re.DOTALL)
_OPENS_A_LIST = re.compile(r"\[\s*['\"{\]]|\('[^']*',")
_LINE_BREAK = re.compile(r"<br\s*/?>|_x000D_|(?<=[.!?:])\\n|\\n(?=\d+[.)]|- )", re.IGNORECASE)
_SEPARATORS = re.compile(r"\s*[|•]\s*")
_WEAK_SEPARATORS = re.compile(r"\s*(?:[;\uff1b→]|-+>)\s*(?![^()]*\))")
_MAY_PRECEDE_A_NUMBER = re.compile(r"^|(?<=[\s;:|])|(?<=[^\x00-\x7f])|(?<=\D\.)")
_PUNCTUATION = ".!?;:,\u3002\uff01\uff1f\uff1b\uff1a\uff0c"
_COLONS = (":", "\uff1a")
_TEXT_KEYS = ("text", "headline", "instruction", "description", "step")
_HEADING = "text before the first step is left out"


@dataclass(frozen=True)
class Steps:
    texts: tuple[str, ...]
    numbered: bool = False
    remarks: tuple[str, ...] = ()


def steps_in(value: object, column: str) -> Steps:
    if isinstance(value, list):
        return _listed(value, column)
    if isinstance(value, dict) and value:
        raise BadRowError(f'`{column}` holds an object; write it as ["first step", "second step"]')
    text = text_of(value, column)
    check_size([text])
    if _OPENS_A_LIST.match(text):
        return _listed(_list_in(text, column), column)
    lines = [line for line in _LINE_BREAK.sub("\n", text).splitlines() if line.strip()]
    return _from_lines(lines) if len(lines) > 1 else _from_paragraph("".join(lines))


def in_order(numbered: Sequence[tuple[int, str]]) -> Steps:
    numbers = sorted(number for number, _ in numbered)
    if repeated := [number for number, following in pairwise(numbers) if number == following]:
        raise BadRowError(
            f"two steps have the number {repeated[0]}; renumber them, "
            "or tell the procedures apart by their goals or with --map subject=COLUMN"
        )
    texts = _bare([text for _, text in sorted(numbered)])
    has_gaps = len(texts) > 1 and numbers[-1] - numbers[0] >= len(texts)
    return Steps(texts, True, ("the numbers skip, but the steps are taken to be complete",) * has_gaps)


def check_size(texts: Sequence[str]) -> None:
    if sum(len(text.encode()) for text in texts) > MAX_BYTES:
        raise BadRowError(f"the procedure has more than {MAX_BYTES:,} bytes of text; split it into several")


def _list_in(text: str, column: str) -> list[object]:
    try:
        return list(json.loads(text, strict=False))
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # of a stray backslash
            if _PYTHON_LIST.fullmatch(text):
                return [ast.literal_eval(item) for item in re.findall(_STRING, text, re.DOTALL)]
            return list(ast.literal_eval(text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise BadRowError(
            f"`{column}` opens like a list, but is neither JSON nor Python; check its quotes and brackets"
        ) from None


def _listed(items: Sequence[object], column: str) -> Steps:
    texts = [text for item in items if (text := _item_text(item, column))]
    if len(texts) > 1 and all(map(NUMBER.match, texts)):
        return _numbered(texts)
    unlabelled = without_running_labels(texts)
    return Steps(_bare(unlabelled or texts), numbered=bool(unlabelled))


def _item_text(item: object, column: str) -> str:
    if not isinstance(item, dict):
        return text_of(item, column)
    fields = {str(key).lower(): text_of(value, column) for key, value in item.items() if _is_flat(value)}
    text = next((fields[key] for key in _TEXT_KEYS if fields.get(key) and not fields[key].isdigit()), "")
    if not text:
        raise BadRowError(f"a step in `{column}` is an object with no `text`; add that, or write a string")
    number = next(
        (fields[key] for key in ("number", "position", "step") if fields.get(key, "").isdigit()), ""
    )
    return f"{number}. {text}" if number else text


def _is_flat(value: object) -> bool:
    return not isinstance(value, list | dict)


def _from_lines(lines: Sequence[str]) -> Steps:
    """A marked line opens a step. Other lines, and marked ones that are indented under it, continue it."""
    for marker in (NUMBER, BULLET):
        marked = [place for place, line in enumerate(lines) if marker.match(line.strip())]
        outer = [place for place in marked if not lines[place][0].isspace()]
        if len(marked) < 2 or (marker is NUMBER and not outer and BULLET.match(lines[0])):
            continue
        starts = outer if len(outer) > 1 else marked
        items = [_joined(lines[start:end]) for start, end in pairwise([*starts, len(lines)])]
        steps = _numbered(items) if marker is NUMBER else _listed(_unbulleted(items), "steps")
        return _headed(steps, starts[0] > 0)
    if NUMBER.match(lines[0]):
        return _from_paragraph(" ".join(lines))
    has_heading = lines[0].rstrip().endswith(_COLONS)
    items = []
    for line in map(str.strip, lines[has_heading:]):
        is_wrapped = items and items[-1][0].isupper() and items[-1][-1] not in ".!?" and line[0].islower()
        if is_wrapped and lines[-1].rstrip()[-1] in ".!?":
            items[-1] += f" {line}"
        else:
            items.append(line)
    return _headed(_listed(items, "steps") if len(items) > 1 else _from_paragraph(items[0]), has_heading)


def _joined(lines: Sequence[str]) -> str:
    text = lines[0].strip()
    for line in map(str.strip, lines[1:]):
        if BULLET.match(line) or NUMBER.match(line):
            text += f"{'' if text[-1] in _PUNCTUATION else ';'} {bare(line)}"
        else:
            text += f" {line}"
    return text


def _unbulleted(items: Sequence[str]) -> list[str]:
    return [item[found.end() :] if (found := BULLET.match(item)) else item for item in items]


def _from_paragraph(text: str) -> Steps:
    if not (text := " ".join(text.split())):
        return Steps(())
    if len(starts := _inline_numbers(text)) > 1:
        items = [text[start:end].rstrip(" |") for start, end in pairwise([*starts, len(text)])]
        return _headed(_numbered(items), starts[0] > 0)
    if len(items := _SEPARATORS.split(text)) == 1:
        items = sentences_in(bare(text) if NUMBER.match(text) else text)
    return _listed(items if len(items) > 1 else _WEAK_SEPARATORS.split(items[0]), "steps")


def _inline_numbers(text: str) -> list[int]:
    """Where 1, 2, 3 and so on stand in a paragraph that opens with the first, or with a heading."""
    places: dict[int, list[int]] = {}
    for label in NUMBER.finditer(text):
        if label.end() < len(text) and _MAY_PRECEDE_A_NUMBER.match(text, label.start()):
            places.setdefault(number_in(label), []).append(label.start())
    starts = [place for place in places.get(1, ()) if not place or text[:place].rstrip().endswith(_COLONS)][
        :1
    ]
    while starts and (later := [place for place in places.get(len(starts) + 1, ()) if place > starts[-1]]):
        # In "1. Thin to 2. 2. Water." it is the one after a full stop.
        closing = [place for place in later if _closes_a_step(text[max(0, place - 8) : place].rstrip())]
        starts.append((closing or later)[0])
    return starts


def _closes_a_step(text: str) -> bool:
    return text.endswith(tuple(_PUNCTUATION)) and not text.lower().endswith((" no.", " fig.", " approx."))


def _numbered(items: Sequence[str]) -> Steps:
    numbers = [number_in(label) for item in items if (label := NUMBER.match(item))]
    if len(set(numbers)) == 1:  # Markdown lets every step be "1."
        return Steps(_bare(items), True)
    return in_order(list(zip(numbers, items, strict=True)))


def _headed(steps: Steps, has_heading: bool) -> Steps:
    return replace(steps, remarks=(*steps.remarks, _HEADING)) if has_heading else steps


def _bare(items: Sequence[str]) -> tuple[str, ...]:
    return tuple(filter(None, map(bare, items)))
