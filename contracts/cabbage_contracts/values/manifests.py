"""A run's questions: their tasks, rows and pages. Runs that ask the same questions share a manifest."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from pydantic import Field

from cabbage_contracts.values.base import Digest, Value, is_unset, rows_in
from cabbage_contracts.values.headlines import Headline
from cabbage_contracts.values.metrics import MetricSpec
from cabbage_contracts.values.protocols import RULES, Protocol
from cabbage_contracts.values.questions import Image, Question, TypeName
from cabbage_contracts.values.rubrics import optional
from cabbage_contracts.values.variants import Material


class Excerpt(Value):
    """Which rows of a larger manifest a run's own are, in the same order."""

    manifest: Digest
    rows: str = Field(description="A bitmap, lowest bit first, as base64 of its zlib compression.")

    def row_there(self, row: int) -> int:
        return rows_in(self.rows)[row]

    def row_here(self, there: int) -> int | None:
        rows = rows_in(self.rows)
        row = bisect_left(rows, there)
        return row if row < len(rows) and rows[row] == there else None


class TaskPlan(Value):
    name: str
    first_row: int = Field(ge=0)
    types: dict[TypeName, int] = Field(description="How many questions there are of each type.")
    area: str | None = Field(None, description="The heading under which tables show it.")
    benchmark: str | None = Field(None, description="The built-in task that it is, or has the rows of.")
    breakdowns: tuple[str, ...] = Field((), description="Fields by which its paper reports it.")
    origin: str | None = Field(None, description="A Hub data set, as NAME@REVISION.")
    sampled_from: int | None = Field(None, description="How many good rows there were, if not all are asked.")
    skipped: int = Field(0, description="How many bad rows were left out.")
    left_out: tuple[str, ...] = Field((), description="Where and why, for the first bad rows of a suite.")
    without: tuple[str, ...] = Field((), description="What was left off on request: `images`, `context`.")
    labels: tuple[str, ...] = Field(
        (), exclude_if=is_unset, description="The classes that its `class` questions share."
    )
    key_span: float | None = Field(
        None, exclude_if=lambda span: span is None, description="The range of its `number` keys."
    )
    units: tuple[str, ...] = optional((), "Those of its `number` keys. An empty one stands for none.")
    headlines: tuple[Headline, ...] = optional((), "Its part in the figures that its authors report.")
    marks: tuple[MetricSpec, ...] = optional((), "The metrics whose values are taken from imported files.")
    own_reference: bool = optional(False, "Whether the `reference` protocol counts its unusable answers.")
    notes: tuple[str, ...] = optional((), "What a reader must know to compare it with its authors' figures.")

    @property
    def rows(self) -> range:
        return range(self.first_row, self.first_row + sum(self.types.values()))

    def counts_unusable(self, protocol: Protocol, *kinds: TypeName) -> bool:
        """Say whether unusable answers enter its figures, on those types of question or else on all."""
        # AgEval's code drops a reply that is no number.
        return all(
            RULES[protocol].counts_unusable_in(kind) or (self.own_reference and kind != "number")
            for kind in kinds or self.types
        )


class PlannedQuestion(Value):
    row: int = Field(ge=0)
    task: str
    line: int = Field(description="Where it stood in its source.")
    cluster: int = Field(description="Rows that share an image, or are alike, have one cluster.")
    question: Question
    material: Material | None = Field(
        None, exclude_if=is_unset, description="Only where a variant needs some."
    )

    def all_images(self) -> Iterator[Image]:
        """Yield its own images and those of its examples, in each size in which they are sent."""
        material = self.material or Material()
        for image in (image for each in (self.question, *material.examples) for image in each.images):
            yield image
            for blobs in material.resized.values():
                if image.original in blobs:
                    yield image.model_copy(update={"blob": blobs[image.original]})

    @property
    def content(self) -> str:
        """What the manifest's digest covers, besides its task, line and cluster."""
        parts = filter(None, (self.question, self.material))
        return "".join(part.model_dump_json(exclude_defaults=True) for part in parts)


class Manifest(Value):
    digest: Digest
    tasks: tuple[TaskPlan, ...] = Field(min_length=1)
    page_starts: tuple[int, ...] = Field(description="The first row of each page of questions.")

    @property
    def size(self) -> int:
        return self.tasks[-1].rows.stop

    def count(self, types: tuple[TypeName, ...]) -> int:
        return sum(task.types.get(kind, 0) for task in self.tasks for kind in types)

    def labelled(self, question: Question, row: int) -> Question:
        """Return a stored question with the classes of its task."""
        labels = (
            next(task.labels for task in self.tasks if row in task.rows) if question.type == "class" else ()
        )
        return question.model_copy(update={"task_labels": labels}) if labels else question

    def page_of(self, row: int) -> int:
        return bisect_right(self.page_starts, row) - 1
