"""A staged row's images: noted without their bytes, and stored once the sample is known."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from cabbage_contracts.questions import Image
from cabbage_infra.blobs.interface import digest_of
from cabbage_infra.errors import InputError
from cabbage_ingest.image_intake import ImageIntake
from cabbage_ingest.rows import ImageFile, Row


def noted(files: tuple[ImageFile, ...]) -> str | None:
    """An embedded image is noted by its hash, so that a small sample copies no gigabytes."""
    notes = [
        (file.name, file.path and str(file.path), None if file.data is None else digest_of(file.data))
        for file in files
    ]
    return json.dumps(notes) if notes else None


class Recall:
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
