"""Turns the fields of one record into a question, whatever format it came from. No I/O."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from cabbage_contracts.rules.question_types import QUESTION_TYPES, check_question
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.metrics import FIRST_TYPES
from cabbage_contracts.values.questions import Keys, Question, TypeName
from cabbage_ingest.images.references import images_of
from cabbage_ingest.questions.columns import CLUSTER, OF_NUMBERS, same_name
from cabbage_ingest.questions.dates import accidental_date, date_of
from cabbage_ingest.questions.fields import Fields, extras_of
from cabbage_ingest.questions.file_profile import FileProfile, answers_of
from cabbage_ingest.questions.open_answers import (
    are_numbers_together,
    as_true_or_false,
    check_key_can_be_scored,
    check_options_are_not_lost,
    from_list,
    kind_of_untyped,
    speaks_of_boxes,
    without_options,
)
from cabbage_ingest.questions.options.choices import (
    Options,
    is_filler,
    like_species,
    options_of,
    truth_of,
    verbatim_options,
    with_distractors,
)
from cabbage_ingest.questions.options.inline import (
    inline_choice,
    other_names_of_key,
    without_repeated_options,
)
from cabbage_ingest.questions.options.keys import (
    accepted_options,
    check_key_is_no_order,
    marked_options,
    marks_in,
    right_options,
)
from cabbage_ingest.questions.photos import (
    Gallery,
    PhotoNeeds,
    RowTexts,
    Stray,
    strays_in,
    with_photos_as_names,
)
from cabbage_ingest.questions.row_rules import RowRules as RowRules
from cabbage_ingest.questions.row_type import TRUE_FALSE, Declared, allows_options, declared_in, has_options
from cabbage_ingest.questions.scales import is_scale
from cabbage_ingest.readers.cells import SHEET_ERROR, BadRowError, Number, listed, quoted, text_of, texts_of
from cabbage_ingest.readers.records import Embedded

# An event holds 1 MB, and carries a question's text more than once.
MAX_ROW_BYTES = 200_000
_BYTES_PER_STORED_IMAGE = 170

T = TypeVar("T")


class Parsed(NamedTuple):
    question: Question
    images: list[str | Embedded]
    unknown_fields: list[str]
    remarks: list[str]  # from a fixed set, so that a reader can collect them in constant memory
    in_source_order: bool  # false where the order of the options is ours
    photo_needs: PhotoNeeds
    strays: list[Stray]


class RowParser:
    """Reads a row's fields as text, and then settles its options, type, key and photos in turn.

    It raises `BadRowError` with all of the row's faults. `profile` takes a pass over the whole file, so it is
    called only where the row needs it.
    """

    def __init__(self, fields: Fields, profile: Callable[[], FileProfile], rules: RowRules) -> None:
        values, self.embedded = with_photos_as_names(fields.values)
        self.fields = fields if values is fields.values else fields._replace(values=values)
        self.profile, self.rules = profile, rules
        self.faults: list[str] = []

        try:
            self.declared = declared_in(self.fields)
            if is_scale(self.declared.kind) and not profile().has_scale_types:
                self.declared = declared_in(self.fields, scales=False)
        except BadRowError as error:
            self.declared = Declared(None, {}, [])
            self.faults += error.args
        self.stated_type = rules.kind(self.declared.kind)
        self.is_scaled = is_scale(self.stated_type)

        self.text = self._read("question", text_of, "") or rules.default_question(self.stated_type)
        self.answers: list[str] = self._read("answer", texts_of if rules.verbatim else answers_of, [])
        self.options = Options([]) if self.is_scaled else self._read("options", self._options, Options([]))
        self.has_own_options = bool(self.options.texts)
        # How the answers name the options, where that is known.
        self.keys: Keys | None = "text" if rules.verbatim else rules.keys
        if self.answers and "distractors" in values and not self.is_scaled:
            self.options, self.keys = self._read("distractors", self._distractors, self.options), "text"
        self.accepted: list[str] = self._read("accepted_answers", listed, [])
        self.images: list[str | Embedded] = self._read("images", images_of, [])
        self.context = self._read("context", text_of, "")
        self.location = self._read("location", text_of, "")
        self.date = self._read("date", self._date, "")
        self.category = unicodedata.normalize("NFC", ", ".join(self._read("category", texts_of, [])))
        self.id = self._read("id", text_of, "")
        self.keep_order = self._read("keep_order", _truth, False)
        self._find_sheet_accidents()
        if self.faults:
            raise BadRowError(*self.faults)
        self.remarks = self.declared.remarks
        if not (rules.needs_answer or self.stated_type or self.options.texts):
            self.stated_type = "long"
        if not self.answers:
            if (
                self.options.texts
                or self.stated_type == TRUE_FALSE
                or QUESTION_TYPES[self.stated_type or "long"].metrics
            ):
                raise BadRowError(
                    "`answer` is missing or empty; only a row that a judge scores can do without"
                )
            self.answers = [""]
        if not (rules.question or self.images or text_of(values.get("question"), "question")):
            raise BadRowError("the row has neither a question nor a photo; add one, or give --question")
        self.is_called_a_choice = has_options(rules.type) or has_options(self.declared.kind)

    def parse(self) -> Parsed:
        fields, rules = self.fields, self.rules
        labels = dict(self.declared.categories)
        if labels and not self.category:
            self.category = labels.pop(next(iter(labels)))
        extras = extras_of(fields.values.get("metadata"), {**self._other_columns(), **labels})

        scale = self._scale()
        if scale:
            kind, right, accepted = str(self.stated_type), self.answers[:1], list[str]()
        else:
            self._take_options_from_text()
            kind = self._settle_type()
            right, accepted = self._right_and_accepted(kind)

        gallery = Gallery(fields, self.images, self.embedded)
        self.remarks += gallery.add_from_other_columns(extras, rules.columns)
        texts = RowTexts(self.text, self.context, self.options.texts, right, accepted)
        (text, context, shown, right, accepted), needs = gallery.tie(texts, rules.verbatim)
        if gallery.has_photo_options:
            if not has_options(kind):
                raise BadRowError(
                    "the options are photos, so the row can't be asked without them; use `choice`"
                )
            self.remarks.append(
                "options that are photos are sent as images, and shown as 'Image 1' and so on"
            )

        images, location, date = gallery.photos, self.location, self.date
        row_id = self.id or "q-" + digest(text, shown, right, _names(images), context, location, date)[:12]
        if not has_options(kind):
            right, accepted = self._open_reference(kind, right, accepted)
            shown = []
        question = Question(
            id=row_id,
            type=kind,
            text=text,
            options=tuple(shown),
            answers=tuple(right),
            accepted_answers=tuple(other for other in dict.fromkeys(accepted) if [other] != right),
            category=self.category or None,
            context=context or None,
            location=location or None,
            date=date or None,
            metadata=extras.metadata,
            keep_order=self.keep_order and bool(shown),
        )
        question = _within_size(
            question.model_copy(update=scale) if scale else question, images, self.remarks
        )
        try:
            check_question(question)
        except ValueError as error:
            raise BadRowError(f"the row is no valid `{kind}` question: {error}") from None

        used = [rules.cluster_by or CLUSTER, *(path.partition(".")[0] for path in rules.columns.values())]
        unknown = [
            name
            for name in fields.unknown
            if name in extras.metadata and not any(same_name(name, one) for one in used)
        ]
        strays = [] if rules.verbatim else strays_in(fields, question, bool(images))
        in_source_order = self.has_own_options or not shown
        return Parsed(question, images, unknown, self.remarks, in_source_order, needs, strays)

    def _scale(self) -> dict[str, object]:
        """Return the key and the labels or quantity of a class, ordinal or number row. Others have none."""
        if not (self.is_scaled and self.stated_type):
            return {}
        evidence, rules = self.profile().scales, self.rules
        if self.stated_type == "number":
            scale = evidence.of_number(self.fields, rules.columns)
        else:
            scale = evidence.of_label(self.stated_type, self.fields, rules.labels, rules.keys)
        self.remarks += scale.remarks
        return scale.fields

    def _other_columns(self) -> Mapping[str, object]:
        if not (self.is_scaled and self.stated_type == "number"):
            return self.fields.unknown
        read = [self.rules.columns.get(name, each) for name in OF_NUMBERS for each in (name, f"{name}s")]
        return {n: cell for n, cell in self.fields.unknown.items() if not any(same_name(n, r) for r in read)}

    def _read(self, field: str, reader: Callable[[object, str], T], fallback: T) -> T:
        """Read one field. A fault is noted and not raised, so that the row's faults come together."""
        try:
            found = fallback if (value := self.fields.values.get(field)) is None else reader(value, field)
        except BadRowError as error:
            self.faults += error.args
            return fallback
        has_default = field == "question" and self.rules.default_question(self.stated_type)
        if not found and field in self.rules.required and not has_default:
            self.faults.append(f"`{field}` is missing or empty; every row needs one")
        return found

    def _options(self, value: object, _field: str) -> Options:
        if self.rules.verbatim:
            return verbatim_options(value)
        return options_of(value, lambda: self.profile().option_style)

    def _distractors(self, value: object, _field: str) -> Options:
        return with_distractors(self.answers, value, self.text)

    def _date(self, value: object, field: str) -> str:
        return date_of(value, field, lambda: self.profile().date_orders)

    def _find_sheet_accidents(self) -> None:
        seen = [self.text, *self.answers, *self.options.texts, self.context, self.location, self.date]
        if not self.rules.verbatim and (lost := next(filter(SHEET_ERROR.fullmatch, seen), "")):
            self.faults.append(f"a cell holds the spreadsheet error {lost}; correct or empty it")
        values = self.fields.values
        if date := accidental_date(values.get("answer"), values.get("options") or values.get("distractors")):
            self.faults.append(
                f"the sheet stores an answer or option as the date {date}, as it does when 1-2 or 3/4 is "
                "typed; format the cell as Text, and type it again"
            )

    def _take_options_from_text(self) -> None:
        """Move the options that a question's text lists out of it. Their order may matter, so it is kept."""
        if not allows_options(self.stated_type):
            return
        inline = None
        if self.options.texts:
            inline = without_repeated_options(self.text, self.options, self.answers, self.keys)
        elif not self.rules.verbatim:
            has_label_keys = self.keys not in (None, "text") and bool(marks_in(self.answers[0]))
            is_choice = has_label_keys or self.is_called_a_choice
            if inline := inline_choice(self.text, self.answers, is_choice, lambda: self.profile().lists):
                self.remarks.append(
                    "a labelled list in a question is read as its options, which are not shuffled; "
                    "--type short keeps it as text"
                )
        if inline:
            self.text, self.options, self.answers = inline.question, inline.options, inline.answers
            self.keys, self.has_own_options, self.keep_order = inline.keys or self.keys, True, True

    def _settle_type(self) -> TypeName:
        """Return the row's type. A true-or-false row gets its options here."""
        kind = self.stated_type
        if not self.options.texts:
            verbatim = self.rules.verbatim
            kind = kind or kind_of_untyped(self.fields, self.answers, self.profile(), self.remarks, verbatim)
            if allows_options(kind):
                self.options, self.answers = as_true_or_false(self.answers, kind, self.declared)
                self.keys = "text"
            elif any(self.answers):
                self._check_open_key(kind)
        return "choice" if kind is None or kind == TRUE_FALSE else kind

    def _check_open_key(self, kind: TypeName) -> None:
        rules, declared, cell = self.rules, self.declared.kind, self.fields.values["answer"]
        if not rules.verbatim and (declared is None or has_options(declared)):
            check_options_are_not_lost(self.answers, self.fields, self.profile, rules.type, self.keys)
        if kind in FIRST_TYPES:
            may_locate = bool(self.images) or speaks_of_boxes(self.text)
            check_key_can_be_scored(cell, self.answers, declared, rules.type, may_locate)
        elif are_numbers_together(cell, self.answers, said_short=False):
            # An added type may well score a box. It gets one text, as it would from a CSV file.
            self.answers = [f"[{', '.join(self.answers)}]"]

    def _right_and_accepted(self, kind: TypeName) -> tuple[list[str], list[str]]:
        """Return the reference and the accepted answers, as the texts of options where the row has those."""
        accepted, verbatim = self.accepted, self.rules.verbatim
        if not (QUESTION_TYPES[kind].rubric or verbatim or set(accepted).issubset(self.options.texts)):
            accepted = listed(self.fields.values["accepted_answers"], "accepted_answers", separated=True)
        if self.options.texts:
            right, way = self._right_options()
            return right, accepted_options(accepted, self.options, way) if has_options(kind) else accepted
        is_guessed_short = kind == "short" and not (verbatim or self.stated_type)
        if is_guessed_short and (names := other_names_of_key(self.text, self.answers[0])):
            self.remarks.append(
                "where an open question's answer is an item of a list in it, both its label and its text "
                "are right; --type choice asks the list as options"
            )
            accepted = [*accepted, *names]
        return self.answers, accepted

    def _right_options(self) -> tuple[list[str], Keys]:
        answers, keys, shown, verbatim = self.answers, self.keys, self.options.texts, self.rules.verbatim
        ours = self._is_in_our_layout()
        as_given = verbatim or (ours and len(set(answers).intersection(shown)) == len(answers))
        if not as_given and (marked := marked_options(answers, shown, bool(keys))):
            answers, keys = marked, "text"
            self.remarks.append(
                "a list of 0 and 1, or of true and false, is read as marking the right options"
            )
        right, way = right_options(answers, self.options, keys, lambda: self.profile().keys, ours)
        if len(right) == len(shown) and not (verbatim or self.is_called_a_choice):
            check_key_is_no_order(answers, shown)
        if way in ("from-0", "from-1") and not keys:
            self.remarks.append(
                f"numbers as answers are read as positions {way.replace('-', ' ')}; --keys overrides this"
            )
        if not verbatim:
            self.remarks += _remarks_on(self.options)
        return right, way

    def _is_in_our_layout(self) -> bool:
        answer = self.fields.values["answer"]
        items = answer if isinstance(answer, list) else [answer]
        return (
            isinstance(self.fields.values.get("options"), list)
            and not self.options.labels
            and self.fields.sources.keys().isdisjoint(("answer", "options"))
            and not any(isinstance(item, Number | int) for item in items)
        )

    def _open_reference(
        self, kind: TypeName, right: list[str], accepted: list[str]
    ) -> tuple[list[str], list[str]]:
        """Return the one reference of a question that is asked without options, and its accepted answers."""
        if self.options.texts:
            if not self.rules.type:
                self.remarks.append("rows whose `type` is not `choice` are asked without their options")
            return [without_options(right, kind)], accepted
        if len(right) == 1:
            return right, accepted
        # The row's own type says what its list means, even where --type asks it in another way.
        declared = self.declared.kind
        return from_list(right, accepted, declared if declared in ("short", "procedure") else kind)


def _truth(value: object, field: str) -> bool:
    if (truth := truth_of((text := text_of(value, field)) or "false")) is None:
        raise BadRowError(f"`{field}` is {quoted(text)}; write true or false")
    return truth


def _remarks_on(options: Options) -> Iterator[str]:
    if like_species(options.texts):
        yield "options such as 'A. niger' are read as names of species, and keep their letter"
    if options.fillers:
        yield "'-' or 'N/A' in the last option columns is read as an empty cell"
    if options.labels and any(map(is_filler, options.texts)):
        yield "a '-' or 'N/A' that may be an option is kept as one; empty its cell if it is none"


def _names(images: list[str | Embedded]) -> list[str]:
    return [
        image.replace("\\", "/") if isinstance(image, str) else hashlib.sha256(image.data).hexdigest()
        for image in images
    ]


def _within_size(question: Question, images: list[str | Embedded], remarks: list[str]) -> Question:
    """Leave out the largest metadata until the question fits into an event, or refuse it."""
    if (excess := _size(question, images) - MAX_ROW_BYTES) <= 0:
        return question
    kept = dict(question.metadata)
    sizes = {
        name: len(json.dumps([name, value], ensure_ascii=False, separators=(",", ":")).encode()) - 2
        for name, value in kept.items()
    }
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess > 0:
            excess -= sizes[name]
            del kept[name]
    question = question.model_copy(update={"metadata": kept})
    if (size := _size(question, images)) > MAX_ROW_BYTES:
        raise BadRowError(f"the row takes {size:,} bytes, and the limit is {MAX_ROW_BYTES:,}; shorten it")
    remarks.append(f"in rows above {MAX_ROW_BYTES:,} bytes, the largest metadata is left out")
    return question


def _size(question: Question, images: list[str | Embedded]) -> int:
    size = len(question.__pydantic_serializer__.to_json(question))
    for image in images:
        name = image if isinstance(image, str) else image.name or ""
        size += len(name.encode(errors="replace")) + _BYTES_PER_STORED_IMAGE
    return size
