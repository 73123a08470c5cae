"""A folder of class-named subfolders, read as a table with the columns file, folder and subfolder."""

import os
from collections.abc import Iterator
from pathlib import Path

from cabbage_ingest.building.identify.columns import CROP_AND_DAMAGE
from cabbage_ingest.building.identify.names import key
from cabbage_ingest.building.output import MANIFEST
from cabbage_ingest.photo_names import is_hidden, photo_stem
from cabbage_ingest.rows import Record

_NOT_CLASSES = {"train", "training", "test", "testing", "val", "valid", "validation", "images", "photos"}


def class_rows(root: Path, notes: list[str]) -> Iterator[Record]:
    loose = 0
    seen = set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        here = Path(folder)
        subfolders[:] = sorted(name for name in subfolders if not _is_ours_or_hidden(here / name))
        if (real := here.resolve()) in seen:  # a link back to where we have been
            subfolders.clear()
            continue
        seen.add(real)
        parts = [part for part in here.relative_to(root).parts if key(part) not in _NOT_CLASSES]
        parts = parts[next((place for place, part in enumerate(parts) if CROP_AND_DAMAGE in part), 0) :]
        for name in sorted(files):
            if photo_stem(name) and not is_hidden(name):
                loose += not parts
                if parts:
                    file = (here / name).relative_to(root).as_posix()
                    yield {"file": file, **dict(zip(("folder", "subfolder"), parts, strict=False))}
    if loose:
        notes.append(f"photos that are in no class's folder, and are not used: {loose:,}")


def _is_ours_or_hidden(folder: Path) -> bool:
    of_one_file = folder.with_name(f".{folder.name.removesuffix('-images')}.jsonl{MANIFEST}")
    return (
        is_hidden(folder.name)
        or os.access(folder / MANIFEST, os.F_OK)
        or (folder.name.endswith("-images") and os.access(of_one_file, os.F_OK))
    )
