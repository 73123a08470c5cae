"""Decides where the rows are in a file that is one JSON object."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cabbage_ingest.cells import quoted
from cabbage_ingest.formats.base import BadFileError, IsHeader

Kind = Literal["scalar", "object", "objects", "list"]
Layout = Literal["row", "wrapper", "split", "columns", "rows by id", "answers by id"]

_USUAL_WRAPPERS = ("questions", "data", "rows", "items", "records", "examples")


@dataclass(frozen=True)
class Member:
    """What is kept of one of the object's values."""

    key: str
    kind: Kind
    size: int = 0
    inner: Sequence[str] = ()  # the first keys of the object, or of the first of the objects

    @property
    def usual(self) -> bool:
        return self.key.casefold() in _USUAL_WRAPPERS


def layout_of(members: Sequence[Member], is_header: IsHeader, *, row_expected: bool) -> tuple[Layout, str]:
    """The layout, and a wrapper's key. `row_expected` settles doubt in favour of one lone row."""
    keys = [member.key for member in members]
    kinds = {member.kind for member in members}
    if {"columns", "data"} <= set(keys) <= {"columns", "data", "index"} and kinds == {"list"}:
        return "split", ""
    known = is_header(keys)
    alike = len(members) > 1 and len({(m.size, m.kind == "object") for m in members}) == 1
    same_labels = len({frozenset(member.inner) for member in members if member.kind == "object"}) <= 1
    if known and alike and same_labels and "scalar" not in kinds and not _lists_of_rows(members, is_header):
        return "columns", ""
    if (wrapper := _wrapper(members, is_header, row_expected)) is not None:
        return "wrapper", wrapper
    if known or not members:
        return "row", ""
    rows = sum(member.kind == "object" and is_header(member.inner) for member in members)
    if rows > len(members) / 2:
        return "rows by id", ""
    if row_expected:
        return "row", ""
    if kinds == {"object"}:
        numbered = all(key.isdigit() for member in members for key in member.inner)
        return "columns" if alike and numbered else "rows by id", ""
    return "answers by id" if kinds <= {"scalar", "list"} else "row", ""


def _lists_of_rows(members: Sequence[Member], is_header: IsHeader) -> list[Member]:
    return [member for member in members if member.kind == "objects" and is_header(member.inner)]


def _wrapper(members: Sequence[Member], is_header: IsHeader, row_expected: bool) -> str | None:
    wanted = _lists_of_rows(members, is_header)
    lists = [member for member in members if member.kind == "objects"]
    if is_header([member.key for member in members if member.kind != "objects" and not member.usual]):
        # The object is a row itself, and its lists are options or images, unless one is plainly the rows.
        found = [member for member in wanted if member.usual]
    else:
        usual = [member for member in members if member.usual and _may_hold_rows(member, is_header)]
        in_doubt = row_expected or is_header([member.key for member in members])
        found = (
            [member for member in wanted if member.usual] or wanted or usual or ([] if in_doubt else lists)
        )
    if len(found) > 1:
        names = ", ".join(quoted(member.key) for member in found[:10])
        raise BadFileError(f"the file holds several lists of rows ({names}); put each in a file of its own")
    return found[0].key if found else None


def _may_hold_rows(member: Member, is_header: IsHeader) -> bool:
    if member.kind == "object":
        return not is_header(member.inner) or any(key.casefold() in _USUAL_WRAPPERS for key in member.inner)
    return member.kind == "objects" or (member.kind == "list" and not member.size)
