"""Which columns of a table hold which field, going by their names and by --map."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

from cabbage_contracts.questions import LETTERS
from cabbage_infra.errors import InputError
from cabbage_ingest.cells import quoted
from cabbage_ingest.packed import unpacked
from cabbage_ingest.rows import Record
from cabbage_ingest.spelling import (
    CLUSTER,
    FIELDS,
    OWN,
    SYNONYM,
    field_meant,
    field_named,
    may_name_photos,
    numbered,
    same_name,
)

MAPPABLE = FIELDS | {"distractors"}
LISTS = frozenset({"options", "distractors", "accepted_answers", "images"})
# No model sees these and no score hangs on them, so a fault in them is no reason to stop.
UNSEEN = frozenset({"id", "category", "question_type", "metadata"})
ABSENT = object()

# Alone, a column "A" or "Answer 1" is no option.
_ANSWER = re.compile(r"ans|answer|respuesta|resposta|reponse|antwort")
_NEEDS_A_SECOND = re.compile(rf"|op|{_ANSWER.pattern}")


class Source(NamedTuple):
    """One column, or a series of them, that may hold a field."""

    columns: tuple[str, ...]
    rank: int
    labels: tuple[str, ...] = ()  # of a series


def parse_map(pairs: Iterable[str], extra_fields: Collection[str] = ()) -> dict[str, str]:
    """Each field's column, from --map flags. An empty column switches the field off."""
    fields = sorted(MAPPABLE | {CLUSTER, *extra_fields})
    columns: dict[str, str] = {}
    for pair in pairs:
        name, equals, column = (part.strip() for part in pair.partition("="))
        field = next((f for f in fields if same_name(name, f) or same_name(f"{name}s", f)), None)
        if not equals or field is None:
            cause = f"{quoted(name)} is not a field" if equals else "there is no ="
            raise InputError(
                f"In --map {quoted(pair)}, {cause}. Write --map FIELD=COLUMN, "
                f"where FIELD is one of {', '.join(fields)}."
            )
        if (earlier := columns.get(field, column)) != column:
            if field not in LISTS or not (earlier and column):
                raise InputError(
                    f"--map gives `{field}` both {quoted(earlier)} and {quoted(column)}. Keep one."
                )
            column = f"{earlier},{column}"
        columns[field] = column
    return columns


def is_header(cells: Sequence[str], columns: Mapping[str, str]) -> bool:
    """Whether a row of a sheet names the columns of a question table, unlike a title or a note above it."""
    names = [cell for cell in cells if cell.strip()]
    found = {
        field
        for field, sources in sources_in(names, columns).items()
        if any(column_in(names, name) is not None for source in sources for name in source.columns)
    }
    return len(found) >= 2 and not found.isdisjoint({"question", "answer", *columns})


def is_needed(named: Iterable[str], name: str) -> bool:
    """Whether a column may decide what is asked or how it is scored. `named` are the columns in flags."""
    if any(column_in([name], column.strip()) for flag in named for column in (flag, *flag.split(","))):
        return True
    if meant := field_meant(name):
        return meant[0] not in UNSEEN
    return bool(numbered(name) or may_name_photos(name))


def cell_at(record: Record, column: str) -> object:
    """A cell by its exact name, then ignoring case and spacing, then as a dotted path; None if absent."""
    value = look_up(record, column)
    return None if value is ABSENT else value


def look_up(value: object, path: str) -> object:
    """Like `cell_at`, but tells an empty cell from an `ABSENT` one."""
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, Mapping):
        return ABSENT
    if (name := _named(value, path)) is not None:
        return value[name]
    if (name := column_in(value, path)) is None:
        return ABSENT
    return look_up(unpacked(value[name]), path.split(".", name.count(".") + 1)[-1])


def column_in(names: Collection[str], path: str) -> str | None:
    """The column that a name or a dotted path starts from."""
    starts = (path, *(path[: dot.start()] for dot in re.finditer(r"\.", path)))
    return next((name for start in starts if (name := _named(names, start)) is not None), None)


def sources_in(names: Sequence[str], columns: Mapping[str, str]) -> dict[str, list[Source]]:
    """For each field, the columns that may hold it, best first."""
    mapped = {field: _mapped(names, field, column) for field, column in columns.items() if column}
    taken = {name for source in mapped.values() for name in source.columns}
    free = [name for name in names if name not in taken]
    found: dict[str, list[Source]] = defaultdict(list)
    for field, source in _series_in(free):
        found[field].append(source)
        taken.update(source.columns)
    for name in free:
        if name not in taken and (meant := field_meant(name)):
            found[meant[0]].append(Source((name,), meant[1]))
    if "type" in columns:
        found.pop("question_type", None)
    if "options" in columns:
        found.pop("distractors", None)
    if columns.get("distractors"):
        found.pop("options", None)
    return {
        **{
            f: sorted(sources, key=lambda source: source.rank)
            for f, sources in found.items()
            if f not in columns
        },
        **{field: [source] for field, source in mapped.items()},
    }


def _named(names: Collection[str], wanted: str) -> str | None:
    return wanted if wanted in names else next((name for name in names if same_name(name, wanted)), None)


def _mapped(names: Sequence[str], field: str, column: str) -> Source:
    several = field in LISTS and _named(names, column) is None
    wanted = [part.strip() for part in column.split(",") if part.strip()] if several else [column]
    found = tuple(_named(names, name) or name for name in wanted or [column])
    series = next((s for f, s in _series_in(found) if f == field and s.columns == found), None)
    return Source(found, OWN, series.labels if series and len(found) > 1 else ())


def _series_in(names: Sequence[str]) -> list[tuple[str, Source]]:
    members: dict[tuple[str, str, bool], list[tuple[int, str, str]]] = defaultdict(list)
    for name in names:
        if not field_named(name) and (member := numbered(name)):
            field, stem, label = member
            place = int(label) if label.isdigit() else LETTERS.index(label) + 1
            members[field, stem, label.isdigit()].append((place, label, name))
    _join_continued(members)
    found = []
    for (field, stem, _), series in members.items():
        series.sort()
        if field == "options":
            series = _unbroken(series, whole=not _NEEDS_A_SECOND.fullmatch(stem))
        elif (plain := _first_of(names, field, stem)) and series[0][0] == 2:
            series.insert(0, (1, "1", plain))
        if series:
            _, labels, columns = zip(*series, strict=True)
            found.append((field, Source(columns, SYNONYM, labels)))
    return found


def _join_continued(members: dict[tuple[str, str, bool], list[tuple[int, str, str]]]) -> None:
    """An "Option E" goes on from A to D, as "E" does from "Option D"."""
    kinds = [kind for kind in members if kind[0] == "options" and not _ANSWER.fullmatch(kind[1])]
    for first, later in permutations(kinds, 2):
        if first in members and later in members and first[2] == later[2]:
            run = _unbroken(sorted(members[first]), whole=False)
            if run and min(members[later])[0] == run[-1][0] + 1:
                members[first] += members.pop(later)


def _unbroken(series: list[tuple[int, str, str]], whole: bool) -> list[tuple[int, str, str]]:
    """The options from the first on. Columns N, P and K beside A to D are something else."""
    end = next((i for i in range(1, len(series)) if series[i][0] > series[i - 1][0] + 2), len(series))
    return series[:end] if series[0][0] <= 1 and (whole or end > 1) else []


def _first_of(names: Sequence[str], field: str, stem: str) -> str | None:
    """The "Photo" that goes with "Photo 2"."""
    return next((name for name in names if numbered(f"{name}1") == (field, stem, "1")), None)
