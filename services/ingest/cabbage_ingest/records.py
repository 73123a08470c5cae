"""Turns one decoded record into a question, whatever format it came from. No I/O."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from pydantic import JsonValue

from cabbage_contracts.base import digest
from cabbage_contracts.questions import Question, QuestionType
from cabbage_ingest.cells import BadRowError, date_of, json_of, quoted, storable, text_of, texts_of
from cabbage_ingest.choices import accepted_options, options_of, right_options
from cabbage_ingest.spelling import FIELDS, TYPES, field_named, field_resembled, type_resembled

# An event holds 1 MB, and carries a question's text more than once.
MAX_ROW_BYTES = 200_000
_BYTES_PER_STORED_IMAGE = 170

_URL = re.compile(r"[a-z][a-z0-9+.-]+://|data:", re.IGNORECASE)
_IMAGE_NAME = re.compile(r"\.(jpe?g|png|webp|gif|bmp|tiff?|avif|heic)\s*$", re.IGNORECASE)
_STEP_NUMBER = re.compile(r"(?:step\s*)?(\d{1,3})[.):]\s+", re.IGNORECASE)

T = TypeVar("T")
Record = Mapping[str, object]


class Parsed(NamedTuple):
    question: Question
    image_names: list[str]
    unknown_fields: list[str]
    remarks: list[str]  # from a fixed set, so that a reader can collect them in constant memory


def parse(
    record: Record, open_type: QuestionType | None, override: QuestionType | None = None
) -> Parsed | None:
    """Validate a record, or raise `BadRowError` with all of its faults.

    `open_type` is the type of a row that has neither a type nor options. Finding it takes a pass over the
    whole file, so it may be left out: the result is then None for a row that needs it.
    """
    fields, unknown = _split(record)
    faults: list[str] = []
    remarks: list[str] = []

    def read(field: str, reader: Callable[[object, str], T], fallback: T) -> T:
        if (value := fields.get(field)) is None:
            return fallback
        try:
            return reader(value, field)
        except BadRowError as error:
            faults.extend(error.args)
            return fallback

    text = read("question", text_of, "")
    answers: list[str] = read("answer", texts_of, [])
    options: list[str] = read("options", options_of, [])
    accepted: list[str] = read("accepted_answers", texts_of, [])
    images: list[str] = read("images", _image_names, [])
    context = read("context", text_of, "")
    location = read("location", text_of, "")
    date = read("date", date_of, "")
    category = read("category", text_of, "")
    given_id = read("id", text_of, "")
    label = read("type", _type_label, "")
    metadata: dict[str, JsonValue] = read("metadata", _metadata, {})
    if unknown or not (text and answers):
        faults += _absences(fields, unknown)
    if faults:
        raise BadRowError(*faults)

    declared = TYPES.get(label.lower())
    if declared and declared != label:
        remarks.append(f"a `type` of `{declared}` in another letter case is read as `{declared}`")
    elif label and not declared:
        remarks.append(
            f"a `type` other than {', '.join(TYPES)} is read as a category (as metadata, if the row has one)"
        )
        if category:
            unknown["type"] = label
        category = category or label
    kind = override or declared or ("choice" if options else open_type)
    if kind is None:
        return None

    right = right_options(answers, options) if options else answers
    names = [name.replace("\\", "/") for name in images]
    question_id = given_id or "q-" + digest(text, options, right, names, context, location, date)[:12]
    if kind == "choice":
        if not options:
            raise BadRowError("a `choice` question needs `options`; add them, or use another type")
        accepted = accepted and accepted_options(accepted, answers, options)
    elif options:
        if not override:
            remarks.append("rows whose `type` is not `choice` are asked without their options")
        right, options = [_without_options(right, kind)], []
    elif len(right) > 1:
        right, accepted = _from_list(
            right, accepted, declared if declared in ("short", "procedure") else kind
        )

    question = Question(
        id=question_id,
        type=kind,
        text=text,
        options=tuple(options),
        answers=tuple(right),
        accepted_answers=tuple(other for other in dict.fromkeys(accepted) if [other] != right),
        category=category or None,
        context=context or None,
        location=location or None,
        date=date or None,
        metadata=_merged(metadata, unknown) if unknown else metadata,
    )
    _check_size(question, images)
    return Parsed(question, images, [key for key in unknown if key != "type"], remarks)


def untyped_answer(record: Record) -> str:
    """The answer of a row that has neither a type nor options; empty for any other row."""
    try:
        fields, _ = _split(record)
        if text_of(fields.get("type"), "type").lower() in TYPES or options_of(
            fields.get("options"), "options"
        ):
            return ""
        return max(texts_of(fields.get("answer"), "answer"), key=len, default="")
    except BadRowError:
        return ""  # `parse` reports it


def _split(record: Record) -> tuple[Record, dict[str, object]]:
    """The layout's fields under their proper names, and the other fields."""
    if FIELDS.issuperset(record):
        return record, {}
    fields: dict[str, object] = {}
    unknown: dict[str, object] = {}
    for key, value in record.items():
        field = field_named(key)
        group, name = (fields, field) if field else (unknown, storable(key).strip())
        if name in group:
            raise BadRowError(f"{quoted(name)} appears twice, in different case or spacing; keep one")
        group[name] = value
    return fields, unknown


def _is_empty(value: object) -> bool:
    if isinstance(value, list):
        return not any((isinstance(item, list | dict) and item) or text_of(item, "") for item in value)
    return not (value if isinstance(value, dict) else text_of(value, ""))


def _absences(fields: Record, unknown: Record) -> list[str]:
    """Required fields that are missing, and fields that seem to be there under another name."""
    lookalikes: dict[str, str] = {}
    for key, value in unknown.items():
        first = value[0] if isinstance(value, list) and value else value
        field = "images" if isinstance(first, str) and _IMAGE_NAME.search(first) else field_resembled(key)
        if field and not _is_empty(value):
            lookalikes.setdefault(field, key)
    faults = []
    for field in ("question", "answer", "options", "images", "accepted_answers"):
        required = field in ("question", "answer")
        if not (required or field in lookalikes) or not _is_empty(fields.get(field)):
            continue
        if field in lookalikes:
            otherwise = "" if required else ", or move it into `metadata` if it is something else"
            faults.append(f"{quoted(lookalikes[field])} is not a field; rename it to `{field}`{otherwise}")
        else:
            faults.append(f"`{field}` is missing or empty; every row needs one")
    return faults


def _type_label(value: object, field: str) -> str:
    label = text_of(value, field)
    if label.lower() not in TYPES and (meant := type_resembled(label)):
        raise BadRowError(
            f"{quoted(label)} is not a type; write `{meant}`, or move it to `category` if it is one"
        )
    return label


def _image_names(value: object, field: str) -> list[str]:
    names = texts_of(value, field)
    if urls := [name for name in names if _URL.match(name)]:
        raise BadRowError(
            *(f"the image {quoted(url)} is a URL; save it as a file and give its path" for url in urls)
        )
    return names


def _metadata(value: object, field: str) -> dict[str, JsonValue]:
    if _is_empty(value):
        return {}
    kept = json_of(value if isinstance(value, dict) else {field: value})
    assert isinstance(kept, dict)
    return kept


def _merged(metadata: dict[str, JsonValue], unknown: Record) -> dict[str, JsonValue]:
    extra = {key: json_of(value, depth=1) for key, value in unknown.items()}
    for key in sorted(extra.keys() & metadata.keys()):
        if extra[key] != metadata[key]:
            raise BadRowError(f"{quoted(key)} has one value in the row and another in `metadata`; rename one")
    return metadata | extra


def _without_options(right: list[str], kind: QuestionType) -> str:
    if len(right) > 1 and kind == "short":
        raise BadRowError(
            "several options are right together, which exact match can't score; use `choice` or `long`"
        )
    return "; ".join(right)


def _from_list(
    answers: list[str], accepted: list[str], kind: QuestionType | None
) -> tuple[list[str], list[str]]:
    """The reference and the accepted answers of an open question whose `answer` is a list."""
    if kind == "short":
        return answers[:1], answers[1:] + accepted
    if kind == "procedure":
        return ["\n".join(_numbered(step, number) for number, step in enumerate(answers, 1))], accepted
    raise BadRowError(
        "a `long` answer is one text, not a list; join it, or set `type` to `procedure` or `short`"
    )


def _numbered(step: str, number: int) -> str:
    own = _STEP_NUMBER.match(step)
    return f"{number}. {step[own.end() :] if own and int(own[1]) == number else step}"


def _check_size(question: Question, images: list[str]) -> None:
    size = len(question.__pydantic_serializer__.to_json(question))
    for name in images:
        size += len(name.encode()) + _BYTES_PER_STORED_IMAGE
    if size > MAX_ROW_BYTES:
        raise BadRowError(f"the row takes {size:,} bytes, and the limit is {MAX_ROW_BYTES:,}; shorten it")
