"""From a task to its rows: the benchmark's layout, then the question, then its images."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from cabbage_contracts.questions import Question
from cabbage_ingest.cells import BadRowError
from cabbage_ingest.columns import cell_at
from cabbage_ingest.layouts import agmmu, cabbage_rows
from cabbage_ingest.layouts.adapted import Adapted, literal
from cabbage_ingest.locating import ImageFinder
from cabbage_ingest.parsing import questions_in
from cabbage_ingest.preambles import preamble_of
from cabbage_ingest.records import Parsed
from cabbage_ingest.rows import ImageFile, Notice, Problem, Record, Row
from cabbage_ingest.tasks import ReadOptions, Task

Finding = Row | Problem | Notice

_IDS_NAMED = 20
_GIVEN_AWAY = "the context holds the right answer's text, which --no-context would leave off"
_OTHER_COUNT = "another number of images was found than the row states, and those found are used"
_NO_PHOTO = "no photo is named after the id, so the question is asked as text"


def read(task: Task, options: ReadOptions) -> Iterator[Finding]:
    """Stream a task's rows. A bad row gives Problems instead; it never raises."""
    return _Reader(task, options).findings()


def gives_answer_away(question: Question) -> bool:
    def is_in_context(text: str) -> bool:
        return bool(re.search(rf"(?<![a-z0-9]){re.escape(text.casefold())}", context))

    context = (question.context or "").casefold()
    if not context or not all(len(answer) > 1 and is_in_context(answer) for answer in question.answers):
        return False
    return not question.options or not all(map(is_in_context, question.options))


@dataclass
class _Tally:
    count: int = 0
    ids: list[str] = field(default_factory=list)


class _Reader:
    def __init__(self, task: Task, options: ReadOptions) -> None:
        self._task, self._options, self._source = task, options, task.source
        first = task.first_record(options)
        self._layout = next((layout for layout in (agmmu, cabbage_rows) if layout.fits(first)), None)
        self._asked_rules = self._rules = task.rules(options)
        if self._layout:
            columns = {name: column for name, column in self._rules.columns.items() if name != "options"}
            self._rules = replace(self._rules, columns=columns, keys="text")
        fetch = task.fetch if task.data and task.data.origin else None
        self._finder = ImageFinder(task.image_folders, not task.trusted, options.fetch_images, fetch)
        self._remarks: dict[str, _Tally] = {}
        self._filtered = 0

    def findings(self) -> Iterator[Finding]:
        wants_images, by_id = self._options.images != "left_off", self._pairs_by_id()
        if wants_images and by_id and not any(map(self._has_images, self._questions())):
            wants_images = False
            if self._options.images == "needed":
                yield Problem(self._source, None, self._where_images_belong())
        empty = True
        for item in questions_in(self._records, self._source, self._rules):
            empty = empty and isinstance(item, Notice)
            if not isinstance(item, tuple):
                yield item
                continue
            line, record, parsed = item
            try:
                yield self._row(line, record, parsed, wants_images, by_id)
            except BadRowError as error:
                yield from (Problem(self._source, line, fault) for fault in error.args)
        if empty and self._filtered:
            yield Notice(self._source, "no row belongs to this task, so it is left out")
        elif empty:
            yield Problem(
                self._source, None, "the file is empty; it needs a row with a question and an answer"
            )
        yield from self._notices()

    def _records(self) -> Iterator[tuple[int, Record] | Problem | Notice]:
        for item in self._task.records(self._options):
            if not isinstance(item, tuple):
                yield item
                continue
            line, record = item
            if not self._belongs(record):
                self._filtered += 1
            elif not self._layout:
                yield item
            else:
                try:
                    yield line, self._layout.adapt(record, self._asked_rules, self._task.files[0], line)
                except BadRowError as error:
                    yield from (Problem(self._source, line, fault) for fault in error.args)

    def _belongs(self, record: Record) -> bool:
        recipe = self._task.recipe
        # The authors' results hold only their task's rows, and none of the images.
        if cabbage_rows.is_result(record):
            return True
        if recipe.only_with:
            row = cabbage_rows.row_of(record) if self._layout is cabbage_rows else record
            if not cell_at(row, recipe.only_with):
                return False
        if recipe.image_count is None:
            return True
        images = literal(cell_at(record, self._rules.columns.get("images", "images")))
        return recipe.image_count == (len(images) if isinstance(images, list) else int(bool(images)))

    def _questions(self) -> Iterator[tuple[int, Record, Parsed]]:
        found = questions_in(self._records, self._source, self._rules)
        return (item for item in found if isinstance(item, tuple))

    def _pairs_by_id(self) -> bool:
        """Whether photos belong to rows by their file names, and not by a column."""
        if self._layout is agmmu:
            return True
        is_named = self._options.image_source or self._task.recipe.images
        return bool(is_named) and not any(parsed.images for _, _, parsed in self._questions())

    def _has_images(self, item: tuple[int, Record, Parsed]) -> bool:
        try:
            return bool(self._image_files(item[1], item[2], by_id=True))
        except BadRowError:
            return False

    def _image_files(self, record: Record, parsed: Parsed, by_id: bool) -> tuple[ImageFile, ...]:
        if self._layout is agmmu and isinstance(record, Adapted):
            return agmmu.images_of(record, self._finder)
        if by_id:
            return self._finder.named_after(parsed.question.id)
        return self._finder.find(parsed.images) if parsed.images else ()

    def _row(self, line: int, record: Record, parsed: Parsed, wants_images: bool, by_id: bool) -> Row:
        question = parsed.question
        changes: dict[str, object] = {}
        if self._task.recipe.preamble:
            changes["preamble"] = preamble_of(question, self._task.recipe.preamble)
        if not self._options.context:
            changes |= dict.fromkeys(("context", "location", "date"))
        elif gives_answer_away(question):
            self._remark(_GIVEN_AWAY, question)
        files: tuple[ImageFile, ...] = ()
        try:
            files = self._image_files(record, parsed, by_id) if wants_images else ()
        except BadRowError:
            if self._options.images == "needed":
                raise
        stated = len(parsed.images) or (record.image_count if isinstance(record, Adapted) else 0)
        if self._task.recipe.needs_images and not files:
            if self._options.images == "needed":
                raise BadRowError("the row has no image, and its task is about one; --no-images asks anyway")
            stated = stated or self._task.recipe.image_count or 1
        if stated and not files:
            changes["absent_images"] = stated
        elif by_id and wants_images and (not files or stated not in (0, len(files))):
            self._remark(_OTHER_COUNT if files else _NO_PHOTO, question)
        given = record.given if isinstance(record, Adapted) else ()
        return Row(line, question.model_copy(update=changes) if changes else question, files, given)

    def _where_images_belong(self) -> str:
        names = "ID-1.jpg or ID/ID_1.png" if self._layout is agmmu else "ID.jpg, ID_1.jpg or ID/1.jpg"
        return (
            f"none of its images is under {self._task.image_folders[0]} (looked for names such as {names}); "
            "name their folder with --images, or ask without them with --no-images"
        )

    def _remark(self, remark: str, question: Question) -> None:
        tally = self._remarks.setdefault(remark, _Tally())
        tally.count += 1
        tally.ids += [question.id] * (tally.count <= _IDS_NAMED)

    def _notices(self) -> Iterator[Notice]:
        for remark, tally in self._remarks.items():
            ids = ", ".join(tally.ids) + ", ..." * (tally.count > _IDS_NAMED)
            yield Notice(self._source, f"in {tally.count:,} row{'s' * (tally.count > 1)}, {remark}: {ids}")
        if example := self._finder.example:
            yield Notice(
                self._source,
                f"images that are not just where the file says: {self._finder.loosely:,}; "
                f"for one, {example[0]} is taken to be {example[1]}",
            )
