"""A staged row's images: noted without their bytes, and stored once the sample is known."""

import json
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from cabbage_contracts.questions import Image
from cabbage_infra.blobs.interface import digest_of
from cabbage_infra.errors import InputError
from cabbage_ingest.handing_over import results_of
from cabbage_ingest.image_intake import ImageIntake
from cabbage_ingest.images import BadImageError
from cabbage_ingest.rows import ImageFile, Row

_Taken = tuple[tuple[Image, ...], list[tuple[ImageFile, BadImageError]]]


class SpooledRow(NamedTuple):
    id: int
    task: int
    place: int
    line: int
    question: str
    files: str


def noted(files: tuple[ImageFile, ...]) -> str | None:
    """An embedded image is noted by its hash, so that a small sample copies no gigabytes."""
    notes = [
        (file.name, file.path and str(file.path), None if file.data is None else digest_of(file.data))
        for file in files
    ]
    return json.dumps(notes) if notes else None


def with_images(
    rows: Iterable[SpooledRow],
    intake: ImageIntake,
    findings: Sequence[Callable[[], Iterable[object]]],
    sides: tuple[int, int],
) -> Generator[tuple[SpooledRow, _Taken], None, None]:
    def jobs() -> Iterator[Callable[[], tuple[SpooledRow, _Taken]]]:
        for task, of_task in groupby(rows, key=attrgetter("task")):
            recall = _Recall(intake, findings[task])
            for row in of_task:
                yield partial(_taken, intake, row, *recall.images(row.place, row.files, sides))

    return results_of(jobs())


def _taken(
    intake: ImageIntake, row: SpooledRow, wanted: list[Image | ImageFile], side: int
) -> tuple[SpooledRow, _Taken]:
    images, faults = [], []
    for image in wanted:
        if isinstance(image, Image):
            images.append(image)
            continue
        try:
            images.append(intake.take(image, side))
        except BadImageError as error:
            faults.append((image, error))
    return row, (tuple(images), faults)


class _Recall:
    """Reads a task a second time, only as far as there are embedded images that were never prepared."""

    def __init__(self, intake: ImageIntake, findings: Callable[[], Iterable[object]]) -> None:
        self._intake = intake
        self._findings = findings
        self._rows: Iterator[tuple[int, Row]] | None = None

    def images(self, place: int, note: str, sides: tuple[int, int]) -> tuple[list[Image | ImageFile], int]:
        """What is ready and what is still to prepare, and at which size. `place` must only grow."""
        notes = json.loads(note)
        side = sides[len(notes) > 1]
        images = [
            self._intake.known(name, original, side) if original else ImageFile(name, path and Path(path))
            for name, path, original in notes
        ]
        ready = [image for image in images if image]
        return (ready if len(ready) == len(images) else [*self._files_at(place)]), side

    def _files_at(self, place: int) -> tuple[ImageFile, ...]:
        if self._rows is None:
            self._rows = enumerate(found for found in self._findings() if isinstance(found, Row))
        for number, row in self._rows:
            if number == place:
                return row.image_files
        raise InputError("A question file changed while it was being read. Run the command again.")
