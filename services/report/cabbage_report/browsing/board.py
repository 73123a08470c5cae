"""The leaderboard across runs, from their summaries. docs/leaderboard.md gives the rules."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from math import fsum
from statistics import fmean

from cabbage_report.browsing import identities
from cabbage_report.browsing.columns import Candidate, ColumnCache, Filled
from cabbage_report.browsing.editions import editions_in
from cabbage_report.browsing.shapes import BoardColumn, BoardRow, Leaderboard
from cabbage_report.browsing.summary import Summary
from cabbage_report.reports import RunRecord


def board_of(
    runs: Sequence[tuple[RunRecord, Summary]], editions: Collection[str], columns_of: ColumnCache
) -> Leaderboard:
    """`runs` are newest first."""
    found = list(editions_in(runs, editions))
    filled = [each for edition, sittings in found if edition.shown for each in columns_of(edition, sittings)]
    areas = [*dict.fromkeys(each.column.area for each in filled if each.column.area), None]
    filled.sort(key=lambda each: areas.index(each.column.area))
    traits = {
        who: identities.contestant(spec := source.sitting.record.spec, spec.models[source.model])
        for each in filled
        for who, source in each.sources.items()
    }
    rows = [
        _row(who, traits[who]["name"], variant, filled)
        for who, variant in identities.variants(traits).items()
    ]
    columns = _with_variants(filled)
    used = {cell.run for row in rows for cell in row.cells.values()}
    return Leaderboard(
        columns=columns,
        rows=tuple(sorted(rows, key=lambda row: _order(row, columns))),
        editions=tuple(edition for edition, _ in found),
        runs=tuple(record.run for record, _ in runs if record.run in used),
    )


def _with_variants(filled: Sequence[Filled]) -> tuple[BoardColumn, ...]:
    side_by_side: dict[tuple[str, str], dict[str, identities.Traits]] = defaultdict(dict)
    for each in filled:
        side_by_side[each.column.task, each.column.metric][each.column.key] = each.judge
    variants = {
        key: words for some in side_by_side.values() for key, words in identities.variants(some).items()
    }
    return tuple(replace(each.column, judge_variant=variants[each.column.key]) for each in filled)


def _row(who: str, model: str, variant: str, filled: Sequence[Filled]) -> BoardRow:
    own = [each for each in filled if who in each.cells]
    cells = {each.column.key: each.cells[who] for each in own}
    # Other metrics and judges score the same answers, and so does the same task under another name.
    by_questions: dict[str, list[Candidate]] = defaultdict(list)
    for source in (each.sources[who] for each in own):
        by_questions[source.sitting.figures.questions].append(source)
    paid_for = [max(sources, key=lambda source: source.merit) for sources in by_questions.values()]
    given = [source.sitting.figures.answers.get(model, 0) for source in paid_for]
    costs = [source.sitting.figures.costs[model] for source in paid_for]
    headline = [each.cells[who].result for each in [e for e in own if e.column.headline] or own]
    return BoardRow(
        key=who,
        model=model,
        variant=variant,
        complete=all(cell.complete for cell in cells.values()),
        coverage=1 - sum(r.missing for r in headline) / sum(r.planned for r in headline),
        answers=sum(given),
        cost=None if None in costs else round(fsum(filter(None, costs)), 12),
        cells=cells,
    )


def _order(row: BoardRow, columns: Sequence[BoardColumn]) -> tuple[bool, int, float, str, str]:
    """Means over different tasks say nothing about each other, so rows with more tasks come first."""
    shares = [
        (cell.result.mean - column.scale[0]) / (column.scale[1] - column.scale[0])
        for column in columns
        if column.headline and (cell := row.cells.get(column.key)) and cell.result.mean is not None
    ]
    return not row.complete, -len(shares), -fmean(shares or [0]), row.model, row.variant
