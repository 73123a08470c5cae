"""The files that some paths stand for."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cabbage_agents.documents.formats.reading import KINDS, unopened
from cabbage_agents.documents.tally import Tally
from cabbage_infra.errors import InputError


def located(paths: Sequence[str]) -> list[Path]:
    """A link to a file keeps its own name, as it does when it is found in a folder."""
    found = []
    for given in paths:
        path = Path(os.path.expanduser(given))  # noqa: PTH111
        if not given or not os.path.exists(path):  # noqa: PTH110
            hint = " Save the page as a file first." if "://" in given else ""
            raise InputError(f"There is no file or folder {given!r}.{hint}")
        found.append(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)
    return list(dict.fromkeys(found))


def files_in(root: Path, tally: Tally) -> Iterator[Path]:
    for path in _walk(root, tally) if root.is_dir() else [root]:
        if path.suffix.lower() in KINDS:
            yield path
        else:
            tally.passed_over[path.suffix.lower() or "no ending"] += 1


def _walk(root: Path, tally: Tally) -> Iterator[Path]:
    def refused(error: OSError) -> None:
        tally.remark(Path(error.filename), unopened(error))

    def visible(names: list[str]) -> list[str]:
        kept = sorted(name for name in names if not name.startswith("."))
        tally.passed_over.update(["hidden"] * (len(names) - len(kept)))
        return kept

    linked: set[Path] = set()
    for name, folders, files in os.walk(root, onerror=refused, followlinks=True):
        folder = Path(name)
        real = folder.resolve()
        # A link into the folder itself, above it or to a place already seen would find files twice.
        if real != folder:
            if real.is_relative_to(root) or root.is_relative_to(real) or real in linked:
                folders.clear()
                continue
            linked.add(real)
        folders[:] = visible(folders)
        yield from (folder / file for file in visible(files))
