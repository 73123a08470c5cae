"""The photos that belong together: those in a folder, and those named after one id."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cabbage_ingest.cells import BadRowError, quoted, storable
from cabbage_ingest.photo_index import PhotoIndex, is_photo
from cabbage_ingest.photo_names import folded, natural, numbered, photo_stem

_NAMED = 5


class _Photo(NamedTuple):
    labels: tuple[str, ...]
    prefix: str
    name: str


def photos_in(folder: Path, bounds: tuple[Path, ...] | None) -> list[str]:
    """The names of the images directly in a folder, in numeric order."""
    try:
        with os.scandir(folder) as listing:
            return sorted((item.name for item in listing if is_photo(item, bounds)), key=natural)
    except OSError as error:
        raise BadRowError(
            f"the folder {storable(str(folder))} can't be read ({error.strerror}); check its permissions"
        ) from error


def photos_of(id: str, index: PhotoIndex, bounds: tuple[Path, ...] | None) -> list[str]:
    """The paths, from the index's root, of an id's photos: in numeric order, and each once."""
    entries = index.owned_by(id)
    entries = [
        entry for entry in entries if entry.name.startswith(id)
    ] or entries  # ids may differ by case alone
    photos = [
        _Photo(entry.place.labels, f"{entry.relative}/", name)
        for entry in entries
        if entry.is_folder
        for name in photos_in(index.root / entry.relative, bounds)
    ]
    # Beside a folder of its own, an id gets nothing from folders that are about something else.
    photos += [
        _Photo(entry.place.labels, entry.place.prefix, entry.name)
        for entry in entries
        if not entry.is_folder and not (photos and entry.place.labels)
    ]
    by_position = defaultdict(list)
    for photo in photos:
        by_position[_position(photo.name, folded(id))].append(photo)
    return [
        path
        for position in sorted(by_position)
        for path in _one_copy(id, sorted(by_position[position]), index.root)
    ]


def listed(paths: Sequence[str]) -> str:
    names = [repr(storable(path)) for path in sorted(paths)[:_NAMED]]
    return " or ".join(names) + f" or {len(paths) - _NAMED:,} more" * (len(paths) > _NAMED)


def _position(name: str, id: str) -> tuple[int, int, tuple[str | int, ...]]:
    stem = folded(photo_stem(name))
    if stem == id:
        return 0, -1, ()
    if (series := numbered(stem)) and series[0] == id:
        return 0, series[1], ()
    return 1, 0, tuple(natural(name)[0])


def _one_copy(id: str, copies: list[_Photo], root: Path) -> list[str]:
    """`images/` and `copied_images/` hold copies of a photo; `healthy/` and `rust/` need not."""
    first = copies[0]
    for other in copies[1:] if first.labels else ():
        paths = [first.prefix + first.name, other.prefix + other.name]
        if other.labels != first.labels and not _alike(root / paths[0], root / paths[1]):
            raise BadRowError(
                f"the image of {quoted(id)} could be {listed(paths)}; name the right folder with --images"
            )
    return [photo.prefix + photo.name for photo in copies if photo.prefix == first.prefix]


def _alike(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return filecmp.cmp(one, other, shallow=False)
    return False
