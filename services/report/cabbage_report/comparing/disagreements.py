"""The questions on which two models' scores differ."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from cabbage_contracts.questions import Question
from cabbage_report.comparing.paired import DIGITS, Floats, Integers
from cabbage_report.comparing.standings import Entrant, Pair, Standing
from cabbage_report.reports import RunRecord
from cabbage_report.tables import answers, questions

# A judge's scores nearly always differ a little.
JUDGED_GAP = 1
_ROWS_AT_ONCE = 500


def gaps_of(standing: Standing, pair: Pair) -> Floats:
    """a - b on each question, or 0 where that is no disagreement."""
    scores = standing.contest.scores
    gaps = np.nan_to_num(scores[pair.a] - scores[pair.b]).round(DIGITS)
    return np.where(np.abs(gaps) >= JUDGED_GAP * bool(standing.heat.judge), gaps, 0)


def disagreements(
    connection: Connection, records: Mapping[str, RunRecord], standing: Standing, pair: Pair, most: int | None
) -> Iterator[dict[str, Any]]:
    """The widest first, each model's wins in turn, so that a few of them show both sides."""
    gaps = gaps_of(standing, pair)
    widest = np.argsort(-np.abs(gaps), kind="stable")[: np.count_nonzero(gaps)]
    wins = gaps[widest] > 0
    turns = np.where(wins, np.cumsum(wins), np.cumsum(~wins))
    chosen = widest[np.argsort(turns, kind="stable")][:most]
    a, b = standing.entrants[pair.a], standing.entrants[pair.b]
    for start in range(0, len(chosen), _ROWS_AT_ONCE):
        places = chosen[start : start + _ROWS_AT_ONCE]
        query = select(questions.c.row, questions.c.body).where(
            questions.c.manifest == records[a.run].spec.manifest.digest,
            questions.c.row.in_(a.rows[places].tolist()),
        )
        bodies = {found.row: found.body for found in connection.execute(query)}
        sides = [
            (side, entrant.rows, standing.contest.scores[index], _answers(connection, entrant, places))
            for side, entrant, index in (("a", a, pair.a), ("b", b, pair.b))
        ]
        for place in places:
            question = Question.model_validate_json(bodies[a.rows[place]])
            told: dict[str, Any] = {
                "id": question.id,
                "question": question.text,
                "key": list(question.answers),
            }
            for side, rows, scores, given in sides:
                row, score = int(rows[place]), round(float(scores[place]), DIGITS)
                told |= {f"row_{side}": row, f"score_{side}": score, f"answers_{side}": given[row]}
            yield told


def _answers(connection: Connection, entrant: Entrant, places: Integers) -> dict[int, list[str | None]]:
    a = answers.c
    query = select(a.row, a.answer, a.unusable).where(
        a.run == entrant.run, a.model == entrant.model, a.row.in_(entrant.rows[places].tolist())
    )
    given = defaultdict(list)
    for row, answer, unusable in connection.execute(query.order_by(a.row, a.repeat)):
        given[row].append(None if unusable else answer)
    return given
