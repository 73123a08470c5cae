"""Finds a row's image files, from the paths that it gives or from its id."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote

from cabbage_ingest.images.index import (
    MAX_ENTRIES,
    Bounds,
    PhotoIndex,
    folder_labels,
    listed_paths,
    photos_in,
    portable_parts,
    real,
    within,
)
from cabbage_ingest.images.references import ImageFile, embedded_name, is_url, public_url
from cabbage_ingest.readers.cells import BadRowError, quoted, storable
from cabbage_ingest.readers.records import Embedded

MAX_IMAGES = 100

_CROWD = 100
_QUOTES = "\"'`\u2018\u2019\u201c\u201d \t\r\n\u00a0\u202a\u202c"  # Windows copies paths with the last two
_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:")
_SIMPLE = re.compile(r"\w[\w .-]*(?:/\w[\w .-]*)*(?<=\w)")
_FILE_URL = re.compile(r"file:(//(localhost)?(?=/|[a-z]:))?(/(?=[a-z]:))?", re.IGNORECASE)


@dataclass
class ImageFinder:
    folders: Sequence[Path]  # searched in order
    confined: bool = False  # the rows are untrusted, so nothing may lead outside the folders
    urls: bool = False
    fetch: Callable[[str], Path | None] | None = None  # asks a data set for a file by its relative name
    loosely: int = field(default=0, init=False)  # references that were found, but not as written
    example: tuple[str, Path] | None = field(default=None, init=False)
    _indexes: dict[Path, PhotoIndex] = field(default_factory=dict, init=False, repr=False)
    _claims: dict[str, tuple[str, ...]] = field(default_factory=dict, init=False, repr=False)
    _crowded: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def find(self, references: Sequence[str | Embedded]) -> tuple[ImageFile, ...]:
        _check_count(len(references))
        files: list[ImageFile] = []
        faults: list[str] = []
        for reference in references:
            try:
                files += self._files(reference) if isinstance(reference, str) else [_embedded(reference)]
            except BadRowError as error:
                faults += error.args
        if faults:
            raise BadRowError(*faults)
        _check_count(len(files))
        return tuple(files)

    def named_after(self, id: str) -> tuple[ImageFile, ...]:
        """Return the photos named after an id, or refuse them if too many or if two sets compete."""
        for index in self._indexed():
            if names := index.photos_of(id):
                _check_count(len(names))
                return tuple(ImageFile(storable(name), index.root / name) for name in names)
        return ()

    @cached_property
    def _roots(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(map(real, self.folders)))

    @cached_property
    def _real_folder(self) -> Callable[[str], Path]:
        root = self._roots[0]
        return lru_cache(maxsize=1024)(lambda folder: real(root / folder))

    @property
    def _bounds(self) -> Bounds:
        return self._roots if self.confined else None

    def _indexed(self) -> Iterator[PhotoIndex]:
        for root in self._roots:
            if root not in self._indexes:
                self._indexes[root] = PhotoIndex(root, self._bounds)
            yield self._indexes[root]

    def _files(self, name: str) -> list[ImageFile]:
        if path := self._plainly(name):
            return [ImageFile(name, path)]
        bare = name.strip(_QUOTES)
        if is_url(bare):
            return [self._at_url(bare)]
        if scheme := _FILE_URL.match(bare):
            bare = unquote(bare[scheme.end() :])
        bare = bare.replace("\\", "/")
        if not bare or "\0" in bare:
            raise BadRowError(f"the image {quoted(name)} is not a file name; correct or remove it")
        path = self._as_written(name, bare) or self._fetched(bare) or self._moved(name, bare)
        if path.is_file():
            return [ImageFile(name, path)]
        if not path.is_dir():
            raise BadRowError(f"the image {quoted(name)} is a pipe or device, not a file; save it as one")
        if not (photos := photos_in(path, self._bounds)):
            raise BadRowError(
                f"the folder {quoted(name)} has no images directly in it; add them, or name a file"
            )
        folder = name.strip(_QUOTES).rstrip("/\\")
        return [ImageFile(f"{folder}/{storable(photo)}", path / photo) for photo in photos]

    def _plainly(self, name: str) -> Path | None:
        """Find the usual case quickly: a simple name of a file under the first folder, and not of a link."""
        if not (self._roots and _SIMPLE.fullmatch(name)):
            return None
        folder, _, file = name.rpartition("/")
        with suppress(OSError, ValueError):
            path = (inside := self._real_folder(folder)) / file
            if stat.S_ISREG(path.lstat().st_mode) and within(inside, self._bounds):
                return path
        return None

    def _at_url(self, url: str) -> ImageFile:
        if not url.lower().startswith(("http://", "https://")):
            fix = "only http and https can be fetched, so download it and give its path"
        elif not self.urls:
            fix = "add --fetch-images to download it, or give the path of a file"
        else:
            return ImageFile(url)
        raise BadRowError(f"the image {quoted(public_url(url))} is a URL; {fix}")

    def _as_written(self, name: str, bare: str) -> Path | None:
        # A backslash is a Windows separator and a quote is stray, unless a file really has one in its name.
        spellings = dict.fromkeys((name, bare, bare if self.confined else os.path.expanduser(bare)))  # noqa: PTH111
        # A full path needs no folder.
        for root in self._roots or ([] if self.confined else [Path(os.devnull)]):
            for spelling in spellings:
                with suppress(OSError, ValueError):  # too long a name, or a folder that we may not enter
                    path = root / spelling
                    if self.confined and not within(Path(os.path.normpath(path)), self._roots):
                        continue
                    if path.exists() and within(path := real(path), self._bounds):
                        return path
        return None

    def _fetched(self, bare: str) -> Path | None:
        parts = [part for part in bare.split("/") if part not in ("", ".")]
        if not self.fetch or not parts or ".." in parts or _ABSOLUTE.match(bare):
            return None
        return self.fetch("/".join(parts))

    def _moved(self, name: str, bare: str) -> Path:
        """The one file that a path from another machine can mean."""
        if name in self._crowded:
            raise BadRowError(self._crowded[name])
        parts, absolute = portable_parts(bare), bool(_ABSOLUTE.match(bare))
        fits = [
            ((*rank, -order), index.root, entry.relative)
            for order, index in enumerate(self._indexed() if parts else ())
            for rank, entry in index.fits(parts, absolute)
        ]
        if not fits:
            raise BadRowError(self._not_found(name, bare, parts))
        top, root, _ = max(fits)
        best = [relative for rank, _, relative in fits if rank == top]
        path = real(root / best[0])
        if any(real(root / other) != path for other in best[1:]):
            fault = f"the image {quoted(name)} could be {listed_paths(best)}; give its path from {root}"
            if len(best) > _CROWD:  # each row may say 1.jpg, and each folder hold one
                self._crowded[name] = fault
            raise BadRowError(fault)
        # Once folders are merged, healthy/1.jpg and rust/1.jpg must not both become the 1.jpg that is left.
        label, (_, shared_labels, *_) = folder_labels(parts[:-1])[-1:], top
        if label and not shared_labels and self._claims.setdefault(str(path), label) != label:
            raise BadRowError(
                f"the image {quoted(name)} is not a file, and {listed_paths(best)} "
                "already stands for the one in "
                f"{quoted(self._claims[str(path)][0])}; correct the path, or restore the folders"
            )
        self.loosely += 1
        self.example = self.example or (name, path)
        return path

    def _not_found(self, name: str, bare: str, parts: tuple[str, ...]) -> str:
        image = f"the image {quoted(name)}"
        if self.confined and (_ABSOLUTE.match(bare) or ".." in bare.split("/") or self._links_out(bare)):
            return f"{image} leads outside the data set's folder; name a folder that holds it with --images"
        places = " or ".join(map(str, self._roots))
        missing = f"{image} is not a file in or under {places}" if places else f"{image} is not a file"
        for index in self._indexed() if parts else ():
            if other := next(index.namesakes(parts[-1]), None):
                return f"{missing}; if {listed_paths([other.relative])} is meant, write that"
        if not all(index.complete for index in self._indexes.values()):
            missing += f" (the search stopped after {MAX_ENTRIES:,} files)"
        return f"{missing}; correct the path, or name the folder of photos with --images"

    def _links_out(self, bare: str) -> bool:
        with suppress(OSError, ValueError):
            return any(not within(real(root / bare), self._roots) for root in self._roots)
        return False


def _embedded(image: Embedded) -> ImageFile:
    return ImageFile(storable(image.name or "") or embedded_name(image.data), data=image.data)


def _check_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise BadRowError(f"the row has {count:,} images, and the limit is {MAX_IMAGES}; name fewer")
