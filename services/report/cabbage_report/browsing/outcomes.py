"""How each planned answer of a run came out, in a byte, and which of them a filter selects."""

from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Integer, Select, cast, func, select

from cabbage_contracts.questions import QuestionType
from cabbage_contracts.runs import RunSpec
from cabbage_report.browsing.facets import Facets
from cabbage_report.browsing.shapes import AnswerFilter, Only, Outcome
from cabbage_report.queries import STREAMED, Queries, View
from cabbage_report.tables import answers

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
RIGHT, WRONG, UNUSABLE, MISSING, UNJUDGED = range(len(OUTCOMES))
# A judged answer is wrong below the middle of the scale, on its rubric's first criterion.
PASS_MARK = 3 - 1e-9

# Both are rows by models by repeats.
Outcomes = NDArray[np.uint8]
Selected = NDArray[np.bool_]


class _AnswerQueries(Queries):
    def each_answer(self, metric: str) -> Select[*tuple[Any, ...]]:
        s = self._scores.c
        slot = s["row", "model", "repeat"]
        sums = (func.count(), func.max(cast(s.unusable, Integer)), func.avg(s.value))
        return select(*slot, *sums).where(s.metric == metric).group_by(*slot)


def outcomes_of(connection: Connection, view: View, facets: Facets) -> Outcomes:
    """`view` accepts nothing as missing, so that every answer has its score."""
    spec = view.spec
    models = {model.name: at for at, model in enumerate(spec.models)}
    outcomes = np.full((spec.manifest.size, len(models), spec.repeats), MISSING, np.uint8)
    for kind in get_args(QuestionType):
        if not spec.manifest.count((kind,)):
            continue
        of_kind = facets.rows_with("type", kind).tolist()
        if not (metrics := spec.metrics(kind)):
            given = select(*answers.c["row", "model", "repeat", "unusable"]).where(answers.c.run == view.run)
            for row, model, repeat, unusable in connection.execute(given, execution_options=STREAMED):
                if of_kind[row]:
                    outcomes[row, models[model], repeat - 1] = UNUSABLE if unusable else UNJUDGED
            continue
        metric, judged = metrics[0]
        needed, mark = (len(spec.judges), PASS_MARK) if judged else (1, 1)
        scored = connection.execute(_AnswerQueries(view).each_answer(metric), execution_options=STREAMED)
        for row, model, repeat, count, unusable, mean in scored:
            if of_kind[row] and count >= needed:
                outcome = UNUSABLE if unusable else RIGHT if mean >= mark else WRONG
                outcomes[row, models[model], repeat - 1] = outcome
    return outcomes


def within(spec: RunSpec, facets: Facets, selection: AnswerFilter) -> Selected:
    """By all that is asked of the question and the model, but for the search."""
    rows = facets.codes["task"] >= 0
    for field in ("task", "category", "difficulty", "image_count"):
        if wanted := getattr(selection, field):
            rows &= facets.rows_with(field, wanted)
    if selection.metric:
        kinds = (k for k in get_args(QuestionType) if spec.manifest.count((k,)))
        rows &= facets.rows_with("type", *(k for k in kinds if selection.metric in dict(spec.metrics(k))))
    models = np.array([selection.model in ("", model.name) for model in spec.models])
    return np.repeat((rows[:, None] & models)[:, :, None], spec.repeats, axis=2)


def by_filter(outcomes: Outcomes, among: Selected) -> dict[Only, Selected]:
    right, wrong = outcomes == RIGHT, outcomes == WRONG
    some_right, some_wrong = right.any(axis=2), wrong.any(axis=2)
    # One model that is right in one repeat and wrong in another disagrees only with itself.
    several = (some_right | some_wrong).sum(axis=1) > 1
    disputed = some_right.any(axis=1) & some_wrong.any(axis=1) & several
    return {
        "all": among,
        "right": among & right,
        "wrong": among & wrong,
        "unusable": among & (outcomes == UNUSABLE),
        "missing": among & (outcomes == MISSING),
        "disagree": among & disputed[:, None, None],
    }
