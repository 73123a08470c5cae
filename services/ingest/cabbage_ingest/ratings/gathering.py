"""Whose ratings the sheets hold, and whether they fit the run and each other."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from cabbage_contracts.ratings import RATER, Rating
from cabbage_ingest.cells import quoted, storable
from cabbage_ingest.ratings.sheets import Entry, FilledSheet, rater_name
from cabbage_ingest.rows import Notice, Problem


@dataclass
class Gathered:
    """With an empty rating for each row that was left blank."""

    ratings: dict[tuple[str, str], Rating] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)


def gather(
    sheets: Sequence[FilledSheet],
    criteria_of: Mapping[str, Collection[str]],
    stored: Sequence[Rating],
    rater: str | None,
) -> Gathered:
    """`criteria_of` has the run's items. `rater` is for the sheets that name none."""
    gathered = Gathered(problems=[] if rater else list(_mistaken_identities(sheets, stored)))
    if gathered.problems:
        return gathered
    spellings = {rating.rater.casefold(): rating.rater for rating in stored}
    for sheet in sheets:
        gathered.notices += sheet.notices
        gathered.problems += sheet.problems
        if fault := _sheet_fault(sheet, criteria_of):
            gathered.problems.append(Problem(str(sheet.path), None, fault))
            continue
        gathered.notices += _notices(sheet, criteria_of)
        named = _named_in(sheet)
        usual = "" if len(named) > 1 else next(iter(named), rater or _stem(sheet))
        for entry in sheet.entries:
            name = entry.rater or usual
            name = spellings.setdefault(name.casefold(), name)
            if fault := _add(gathered.ratings, sheet, entry, name, criteria_of):
                gathered.problems.append(Problem(str(sheet.path), entry.line, fault))
    return gathered


def _add(
    ratings: dict[tuple[str, str], Rating],
    sheet: FilledSheet,
    entry: Entry,
    rater: str,
    criteria_of: Mapping[str, Collection[str]],
) -> str | None:
    """Or say why not."""
    if entry.item not in criteria_of:
        fault = f"this run has no item {quoted(entry.item)}; copy the code back from the empty sheet"
        return f"{fault}, or delete the row" if entry.scores else None
    if not rater:
        return (
            f"the `{RATER}` cell is empty, and the file names several; fill it in" if entry.scores else None
        )
    scores = {name: score for name, score in entry.scores.items() if name in criteria_of[entry.item]}
    comment, source = entry.comment, storable(f"{sheet.path.name}, row {entry.line}")
    if twin := ratings.get((rater, entry.item)):
        if differing := [name for name in scores if twin.scores.get(name, scores[name]) != scores[name]]:
            return (
                f"{rater} rated this item in {twin.source} too, with another {differing[0]}; "
                f"delete one of the rows, or if they are two people's, name them in a `{RATER}` column"
            )
        scores, comment = twin.scores | scores, twin.comment or comment
        source = twin.source if twin.scores else source
    ratings[rater, entry.item] = Rating(
        rater=rater, item=entry.item, scores=scores, comment=comment, source=source, file=sheet.digest
    )
    return None


def _sheet_fault(sheet: FilledSheet, criteria_of: Mapping[str, Collection[str]]) -> str | None:
    if sheet.entries and not any(entry.item in criteria_of for entry in sheet.entries):
        return "none of its items is an answer in this run; name the run that the sheet was written for"
    if not sheet.problems and not any(entry.scores for entry in sheet.entries):
        return "it has no ratings yet; fill in 1 to 5 under the criteria, and save it"
    return None


def _notices(sheet: FilledSheet, criteria_of: Mapping[str, Collection[str]]) -> Iterator[Notice]:
    known = [entry for entry in sheet.entries if entry.item in criteria_of]
    if absent := {name for entry in known for name in criteria_of[entry.item]} - sheet.criteria:
        yield Notice(str(sheet.path), f"there is no column for {', '.join(sorted(absent))}")
    if stray := [entry.line for entry in known if entry.scores.keys() - set(criteria_of[entry.item])]:
        message = f"ratings under a criterion of another rubric were left out, first in row {stray[0]}"
        yield Notice(str(sheet.path), message)


def _mistaken_identities(sheets: Sequence[FilledSheet], stored: Sequence[Rating]) -> Iterator[Problem]:
    """Where file names say who rated, one person could count twice, or two as one."""
    unnamed = [sheet for sheet in sheets if sheet.digest and not _named_in(sheet)]
    for index, sheet in enumerate(unnamed):
        name, source = _stem(sheet), str(sheet.path)
        owners = {rating.rater.casefold(): rating.rater for rating in stored if rating.file == sheet.digest}
        if twin := next((other for other in unnamed[:index] if other.digest == sheet.digest), None):
            fix = f"leave one out, or if two people rated alike, name each in a `{RATER}` column"
            yield Problem(
                source, None, f"it is a copy of {twin.path}, and would count as a second rater; {fix}"
            )
        elif twin := next((o for o in unnamed[:index] if _stem(o).casefold() == name.casefold()), None):
            fix = "rename each file after its rater, or leave out the older one"
            yield Problem(source, None, f"it and {twin.path} would both be the rater {quoted(name)}; {fix}")
        elif owners and name.casefold() not in owners:
            fix = "say whose it is with --rater NAME"
            yield Problem(source, None, f"the same file was read before as {min(owners.values())}'s; {fix}")


def _named_in(sheet: FilledSheet) -> list[str]:
    return list({entry.rater.casefold(): entry.rater for entry in sheet.entries if entry.rater}.values())


def _stem(sheet: FilledSheet) -> str:
    # The same name under any locale.
    return rater_name(os.fsencode(sheet.path.stem).decode(errors="replace")) or "rater"
