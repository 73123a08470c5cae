"""A task whose files are at hand, and what the user said about how to read it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from cabbage_contracts.values.metrics import MetricSpec
from cabbage_infra.home import Home
from cabbage_ingest.benchmarks.layout import Layout
from cabbage_ingest.benchmarks.registry import LAYOUTS, layout_for
from cabbage_ingest.benchmarks.suites import TaskConfig
from cabbage_ingest.questions.columns import CLUSTER, OF_NUMBERS, is_header, is_needed, numbered
from cabbage_ingest.questions.parse_row import RowRules
from cabbage_ingest.readers.base import Item, TableHints
from cabbage_ingest.readers.files import usable_records_in
from cabbage_ingest.readers.records import Problem, Record
from cabbage_ingest.sources.archives import unpacked
from cabbage_ingest.sources.hub.local import DataSet


@dataclass(frozen=True)
class ReadOptions:
    rules: RowRules = field(default_factory=RowRules)
    sheet: str | None = None
    encoding: str | None = None
    images: Literal["needed", "if_found", "left_off"] = "needed"
    image_source: Path | None = None
    fetch_images: bool = False
    context: bool = True
    local_copy: Path | None = None
    revision: str | None = None
    subset: str | None = None
    split: str | None = None
    keyless: Collection[str] = ()  # the tasks whose rows need no answer; "*" is all
    env: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def without(self) -> tuple[str, ...]:
        """The parts of a question that are left off."""
        left_off = {"images": self.images == "left_off", "context": not self.context}
        return tuple(part for part, is_off in left_off.items() if is_off)

    def unpacked(self, archive: Path) -> Path:
        return unpacked(archive, Home.from_env(self.env).unpacked_archives)


@dataclass(frozen=True)
class Task:
    name: str
    files: tuple[Path, ...]
    recipe: TaskConfig = field(default_factory=TaskConfig)
    benchmark: str | None = None
    data: DataSet | None = None
    image_folders: tuple[Path, ...] = ()
    has_photo_folder: bool = False  # whether the first of them was named, as by --images
    # Rows that somebody else wrote must not name the user's own files, which would go to a provider.
    trusted: bool = True
    folder: Path | None = None  # of class folders, from which its file was made
    marks: Collection[MetricSpec] = ()  # that a file of results may hold
    is_built_in: bool = False  # named as a task of a built-in suite, whose rows the user can't mend
    limit: int | None = None  # its sample's size, where the user gives none
    notes: tuple[str, ...] = ()  # for the report

    @property
    def source(self) -> str:
        """The task's name in messages."""
        return self.name if self.data else str(self.folder or self.files[0])

    def fetch(self, options: ReadOptions, name: str) -> Path | None:
        """Fetch a file of the data set. An image folder's table names files from where it lies itself."""
        if not self.data:
            return None
        if self.files[0].is_relative_to(self.data.folder):
            beside = self.files[0].parent.relative_to(self.data.folder) / name
            if found := self.data.file(beside.as_posix()):
                return found
        return self.data.file(name) or self._unpacked(self.data, options, name)

    @staticmethod
    def _unpacked(data: DataSet, options: ReadOptions, name: str) -> Path | None:
        """Find FOLDER/1.jpg in FOLDER.zip, which may or may not have that folder inside it."""
        folder, _, rest = name.partition("/")
        if not (rest and (archive := data.file(f"{folder}.zip"))):
            return None
        inside = DataSet(options.unpacked(archive))
        return inside.file(name) or inside.file(rest)

    def rules(self, options: ReadOptions) -> RowRules:
        given, own = options.rules, self.recipe
        columns = {**own.map, **given.columns}
        named = (given.cluster_by, given.columns.get(CLUSTER), own.cluster_by, columns.pop(CLUSTER, None))
        cluster_by = next((column for column in named if column is not None), None)
        return RowRules(
            type=given.type or own.type,
            columns=columns,
            keys=given.keys or own.keys,
            cluster_by=cluster_by,
            question=given.question or own.question,
            labels=given.labels or own.labels,
            needs_answer={"*", self.name}.isdisjoint(options.keyless),
        )

    def records(self, options: ReadOptions) -> Iterator[Item]:
        """Yield the records of all the task's files, numbered on from one shard to the next."""
        rules, own = self.rules(options), LAYOUTS[self.recipe.layout] if self.recipe.layout else None
        hints = TableHints(
            partial(self.is_header, options),
            options.sheet or self.recipe.sheet,
            options.encoding,
            partial(
                is_needed,
                [
                    *rules.columns.values(),
                    rules.cluster_by or CLUSTER,
                    *(OF_NUMBERS if rules.type == "number" else ()),
                ],
            ),
            in_series=numbered,
            keeps_spaces=lambda column: bool(own and own.keeps_spaces(column)),
        )
        last = 0
        for file in self.files:
            before = last
            for item in usable_records_in(file, hints):
                if isinstance(item, tuple):
                    yield (last := before + item[0]), item[1]
                elif isinstance(item, Problem) and item.line:
                    yield replace(item, source=self.source, line=(last := before + item.line))
                else:
                    yield item

    def is_header(self, options: ReadOptions, names: Sequence[str]) -> bool:
        rules = self.rules(options)
        if is_header(names, rules.columns, 2 if rules.needs_answer else 1):
            return True
        return any(column in names for layout in LAYOUTS for column in layout.marker_columns)

    def layout(self, options: ReadOptions) -> Layout:
        return LAYOUTS[self.recipe.layout] if self.recipe.layout else layout_for(self.first_record(options))

    def first_record(self, options: ReadOptions) -> Record:
        return next((item[1] for item in self.records(options) if isinstance(item, tuple)), {})
