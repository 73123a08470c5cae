"""Each judge against people's ratings, beside the people against each other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
from sqlalchemy import Connection

from cabbage_contracts.ratings import Rating
from cabbage_report.findings import Findings
from cabbage_report.reports import RunRecord
from cabbage_report.studies import concordance
from cabbage_report.studies.calibration_views import Row, draw_calibration, tables_of
from cabbage_report.studies.concordance import FEWEST, MEASURES, Clusters, Figure, Pair
from cabbage_report.studies.estimates import Floats
from cabbage_report.studies.rated_items import Item, criteria_in, current_ratings, items_among

_ALIKE_BY_CHANCE = 20  # ratings
_FEW_QUESTIONS = 30


@dataclass(frozen=True)
class _Scores:
    """On one criterion. Each array has a place for every rated item."""

    criterion: str
    judges: dict[str, Floats]
    raters: dict[str, Floats]
    clusters: Clusters

    @property
    def people(self) -> dict[tuple[str, str], Pair]:
        pairs = {(a, b): (self.raters[a], self.raters[b]) for a, b in combinations(self.raters, 2)}
        return {names: pair for names, pair in pairs.items() if concordance.shared(pair).any()}

    def against(self, judge: str) -> dict[tuple[str, str], Pair]:
        return {(judge, rater): (self.judges[judge], given) for rater, given in self.raters.items()}


def calibration(connection: Connection, record: RunRecord) -> Findings | None:
    """None where nobody has rated any of the run's answers."""
    criteria = criteria_in(record)
    stored = current_ratings(connection)
    found = items_among(connection, record, {rating.item for rating in stored})
    ratings = [rating for rating in stored if rating.item in found]
    items = [found[code] for code in sorted({rating.item for rating in ratings if rating.scores})]
    if not items:
        return None
    judges = [judge.model.name for judge in record.spec.judges]
    raters = sorted({rating.rater for rating in ratings if rating.scores})
    rated = [each for name in criteria if (each := _scores(name, items, judges, ratings)).raters]
    rows = [row for each in rated for row in _rows(each)]
    data = {
        "run": record.run,
        "study": "calibrate",
        "raters": raters,
        "items": len(items),
        "judges": [row.to_dict() for row in rows if row.judge],
        "between_raters": [row.to_dict() for row in rows if not row.judge],
        "pairs": [pair for each in rated for pair in _pairs(each)],
        "comments": [r.model_dump(include={"rater", "item", "comment"}) for r in ratings if r.comment],
    }
    notes = [*_notes_on_rows(rows, raters, criteria), *_notes_on_scorers(rated), *_notes_on_methods(items)]
    return Findings(
        headline=f"Run {record.run}: its judges against {', '.join(raters)}. Answers rated: {len(items):,}.",
        data=data,
        tables=tables_of(rows),
        notes=notes,
        draw=partial(draw_calibration, rows),
    )


def _scores(criterion: str, items: Sequence[Item], judges: list[str], ratings: Sequence[Rating]) -> _Scores:
    given = {(r.rater, r.item): r.scores[criterion] for r in ratings if criterion in r.scores}

    def verdict(item: Item, judge: str) -> float:
        found = item.verdicts.get((criterion, judge))
        return fmean(score for score, _ in found) if found else np.nan

    return _Scores(
        criterion,
        {judge: np.array([verdict(item, judge) for item in items]) for judge in judges},
        {
            rater: np.array([given.get((rater, item.code), np.nan) for item in items])
            for rater in sorted({rater for rater, _ in given})
        },
        np.array([item.cluster for item in items]),
    )


def _rows(scores: _Scores) -> Iterator[Row]:
    clusters, people = scores.clusters, list(scores.people.values())

    def row(judge: str | None, pairs: list[Pair], **more: Figure) -> Row:
        inside = concordance.covered(pairs, len(clusters))
        figures = concordance.agreement(pairs, clusters) | more
        return Row(scores.criterion, judge, int(inside.sum()), len(set(clusters[inside])), figures)

    for judge in scores.judges:
        pairs = list(scores.against(judge).values())
        yield row(judge, pairs, kappa_gap=concordance.kappa_gap(pairs, people, clusters))
    # Among several pairs of people, an error has no direction.
    yield row(None, people, **({"mean_error": Figure(None)} if len(people) > 1 else {}))


def _pairs(scores: _Scores) -> Iterator[dict[str, Any]]:
    for pairs in (*map(scores.against, scores.judges), scores.people):
        for (a, b), pair in pairs.items():
            if count := int(concordance.shared(pair).sum()):
                yield {"criterion": scores.criterion, "a": a, "b": b, "n": count} | concordance.measures_of(
                    pair
                )


def _notes_on_rows(rows: Sequence[Row], raters: Sequence[str], criteria: Sequence[str]) -> Iterator[str]:
    if unrated := [name for name in criteria if all(row.criterion != name for row in rows)]:
        yield f"Nobody rated {', '.join(unrated)}."
    if len(raters) == 1:
        yield (
            "With one rater, nothing shows how well people agree with each other. "
            "Have a second person fill in a copy of the same sheet."
        )
    elif apart := [row.criterion for row in rows if not row.judge and not row.n]:
        yield f"No two raters rated the same answer for {', '.join(apart)}, so they can't be compared there."
    if any(row.n and row.figures[name].value is None for row in rows for name in MEASURES[:3]):
        yield (
            f"Rho, tau and kappa need {FEWEST} answers in common, and scores that vary on both sides "
            "(for kappa, after rounding)."
        )
    if any(f.value is not None and not f.ci95 for row in rows for f in row.figures.values()):
        yield f"An interval needs {FEWEST} questions, and scores that vary on more than one of them."
    if any(row.questions < _FEW_QUESTIONS and f.ci95 for row in rows for f in row.figures.values()):
        yield f"Intervals from fewer than {_FEW_QUESTIONS} questions are rough. Have more answers rated."


def _notes_on_scorers(rated: Sequence[_Scores]) -> Iterator[str]:
    constant: dict[str, list[str]] = {}
    differences: dict[tuple[str, str], list[float]] = {}
    for scores in rated:
        for rater, given in scores.raters.items():
            if len(known := given[~np.isnan(given)]) >= FEWEST and not np.ptp(known):
                constant.setdefault(rater, []).append(scores.criterion)
        for names, pair in scores.people.items():
            differences.setdefault(names, []).extend((pair[0] - pair[1])[concordance.shared(pair)])
    for rater, criteria in constant.items():
        yield f"{rater} rated all answers alike for {', '.join(criteria)}, which counts in the errors only."
    for (a, b), found in differences.items():
        if len(found) >= _ALIKE_BY_CHANCE and found.count(0) >= 0.95 * len(found):
            yield (
                f"{a} and {b} agree on {found.count(0):,} of {len(found):,} ratings. "
                "If one sheet is a copy or a correction of the other, withdraw it with --forget RATER."
            )


def _notes_on_methods(items: Sequence[Item]) -> Iterator[str]:
    methods: dict[str, set[str]] = {}
    for item in items:
        for (_, judge), verdicts in item.verdicts.items():
            methods.setdefault(judge, set()).update(method for _, method in verdicts)
    for judge, used in sorted(methods.items()):
        if len(used) > 1:
            yield f"The scores of {judge} mix methods: {', '.join(sorted(used))}."
