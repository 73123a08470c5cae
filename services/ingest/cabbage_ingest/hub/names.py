"""File names inside a data set, and the patterns that pick them."""

import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

_NEVER_DATA = {"config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json"}


def inside(name: str) -> str | None:
    """The name as a file list spells it, or None if it leads out of the data set."""
    path = posixpath.normpath(name.replace("\\", "/"))
    return None if re.search(r"^/|^\.\.?(/|$)|(^|/)[A-Za-z]:|\0", path) else path


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """Hidden files, `__folders` and the library's own files match only where the pattern spells them out."""
    wanted = posixpath.normpath(pattern).split("/")
    return sorted(name for name in names if _matches(wanted, name.split("/")))


def _matches(wanted: list[str], parts: list[str]) -> bool:
    if _special(parts) != _special(wanted) or (parts[-1] in _NEVER_DATA and parts[-1] != wanted[-1]):
        return False
    used = {0}  # how many of the parts the pattern so far can stand for
    for piece in wanted:
        if piece == "**":
            used = set(range(min(used), len(parts) + 1))
        else:
            used = {count + 1 for count in used if count < len(parts) and fnmatchcase(parts[count], piece)}
        if not used:
            return False
    return len(parts) in used


def _special(parts: list[str]) -> tuple[int, int]:
    return sum(part.startswith(".") for part in parts), sum(part.startswith("__") for part in parts[:-1])
