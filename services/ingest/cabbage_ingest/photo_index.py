"""The photos somewhere under a folder, by name and by the id that they are named after."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cabbage_ingest.photo_names import common_tail, folded, is_hidden, labels, owners, photo_stem

MAX_ENTRIES = 300_000

_FEW = 16


@dataclass(frozen=True, slots=True, eq=False)
class Place:
    """A folder, from the root of the index."""

    prefix: str  # empty, or ending in a slash
    parts: tuple[str, ...]  # folded
    labels: tuple[str, ...]


class Entry(NamedTuple):
    place: Place
    name: str
    is_folder: bool

    @property
    def relative(self) -> str:
        return self.place.prefix + self.name


class PhotoIndex:
    def __init__(self, root: Path, bounds: tuple[Path, ...] | None) -> None:
        self.root = root
        self.complete = True
        self._bounds = bounds
        self._root_parts = tuple(map(folded, root.parts[1:]))
        self._root_labels = labels(self._root_parts)
        self._entries = list(self._walk())
        self._crowds: dict[str, dict[tuple[str, ...], list[Entry]]] = {}

    def owned_by(self, id: str) -> list[Entry]:
        """The folders called `id`, and the photos named after it."""
        return self._by_owner.get(folded(id), [])

    def namesakes(self, name: str) -> Iterator[Entry]:
        """What has this folded name, whatever its suffix and folder."""
        for stem in dict.fromkeys((name, photo_stem(name))):
            yield from self._by_stem.get(stem, ())

    def fits(self, parts: tuple[str, ...], absolute: bool) -> Iterator[tuple[tuple[int, ...], Entry]]:
        """What a path that leads nowhere may mean, each with a rank: the higher, the closer."""
        folders, name = parts[:-1], parts[-1]
        wanted = labels(folders)
        for stem in dict.fromkeys((name, photo_stem(name))):
            for entry in self._likely(stem, wanted):
                if stem != name and folded(entry.name) != name:
                    continue
                place = entry.place
                same_place = place.parts == folders
                shared = common_tail(wanted, self._root_labels + place.labels)
                # In part of a tree, nothing shows that a photo is the only one of its name.
                if same_place or (self.complete and self._may_have_moved(wanted, place, shared, absolute)):
                    yield (same_place, shared, common_tail(folders, self._root_parts + place.parts)), entry

    def _may_have_moved(self, wanted: tuple[str, ...], place: Place, shared: int, absolute: bool) -> bool:
        """Whether the folders differ only in where a collection is kept, and not in what it shows."""
        if shared == len(wanted):
            return True
        if wanted[-shared - 1] in self._folder_names:  # that folder is here, without this photo
            return False
        if shared < len(place.labels):
            return absolute and shared > 0
        return absolute or shared > 0 or not labels((self._root_parts + place.parts)[-1:])

    def _likely(self, stem: str, wanted: tuple[str, ...]) -> list[Entry]:
        """Where thousands of folders each hold a 1.jpg, only those that can fit are looked at."""
        entries = self._by_stem.get(stem, [])
        if len(entries) <= _FEW or not wanted:
            return entries
        if stem not in self._crowds:
            self._crowds[stem] = defaultdict(list)
            for entry in entries:
                self._crowds[stem][entry.place.labels[-1:]].append(entry)
        return self._crowds[stem].get(wanted[-1:], []) + self._crowds[stem].get((), [])

    @cached_property
    def _folder_names(self) -> set[str]:
        return {folded(entry.name) for entry in self._entries if entry.is_folder}

    @cached_property
    def _by_stem(self) -> dict[str, list[Entry]]:
        found = defaultdict(list)
        for entry in self._entries:
            found[folded(entry.name if entry.is_folder else photo_stem(entry.name))].append(entry)
        return found

    @cached_property
    def _by_owner(self) -> dict[str, list[Entry]]:
        found = defaultdict(list)
        for entry in self._entries:
            name, folder = folded(entry.name), "".join(entry.place.parts[-1:])
            for owner in [name] if entry.is_folder else owners(photo_stem(name), folder):
                found[owner].append(entry)
        return found

    def _walk(self) -> Iterator[Entry]:
        """Nearest first, so that the limit cuts off what lies deepest."""
        waiting = deque([Place("", (), ())])
        visited: set[tuple[int, int]] = set()
        count = 0
        while waiting:
            place = waiting.popleft()
            with suppress(OSError):
                status = (self.root / place.prefix).stat()
                if status.st_ino and (status.st_dev, status.st_ino) in visited:
                    continue
                visited.add((status.st_dev, status.st_ino))
                below = []
                with os.scandir(self.root / place.prefix) as listing:
                    for item in listing:
                        if (count := count + 1) > MAX_ENTRIES:
                            self.complete = False
                            return
                        if is_photo(item, self._bounds):
                            yield Entry(place, item.name, False)
                        elif _is_folder(item, self._bounds):
                            yield Entry(place, item.name, True)
                            below.append((item.is_symlink(), item.name))
                for _, name in sorted(below):
                    part = (folded(name),)
                    waiting.append(
                        Place(f"{place.prefix}{name}/", place.parts + part, place.labels + labels(part))
                    )


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it doesn't raise on a loop of links


def within(path: Path, bounds: tuple[Path, ...] | None) -> bool:
    return bounds is None or any(path.is_relative_to(folder) for folder in bounds)


def is_photo(item: os.DirEntry[str], bounds: tuple[Path, ...] | None) -> bool:
    with suppress(OSError):
        return bool(photo_stem(item.name)) and _may_be_used(item, bounds) and item.is_file()
    return False


def _is_folder(item: os.DirEntry[str], bounds: tuple[Path, ...] | None) -> bool:
    with suppress(OSError):
        return _may_be_used(item, bounds) and item.is_dir()
    return False


def _may_be_used(item: os.DirEntry[str], bounds: tuple[Path, ...] | None) -> bool:
    return not is_hidden(item.name) and (not item.is_symlink() or within(real(item.path), bounds))
