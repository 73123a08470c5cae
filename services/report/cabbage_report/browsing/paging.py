"""One page of the answers that a filter selects."""

from heapq import nsmallest
from math import ceil
from typing import get_args

import numpy as np
from sqlalchemy import Connection

from cabbage_contracts.base import digest
from cabbage_infra.errors import InputError
from cabbage_report.browsing.facets import in_reading_order
from cabbage_report.browsing.lines import lines_of
from cabbage_report.browsing.outcomes import OUTCOMES, by_filter, within
from cabbage_report.browsing.searching import matching
from cabbage_report.browsing.shapes import AnswerFilter, AnswerLine, AnswerPage, Facet, Only
from cabbage_report.browsing.summary import Summary
from cabbage_report.comparing.paired import Integers
from cabbage_report.reports import RunRecord

MOST_PER_PAGE = 200
_LONGEST_SEARCH = 200


def check(selection: AnswerFilter, page: int, per_page: int) -> None:
    if selection.filter not in get_args(Only):
        raise InputError(f"There is no filter {selection.filter!r}. Use {', '.join(get_args(Only))}.")
    if len(selection.q) > _LONGEST_SEARCH:
        raise InputError(f"A search has at most {_LONGEST_SEARCH} characters.")
    if page < 1:
        raise InputError("Pages count from 1.")
    if not 1 <= per_page <= MOST_PER_PAGE:
        raise InputError(f"A page holds 1 to {MOST_PER_PAGE} answers.")


def page_of(
    connection: Connection,
    record: RunRecord,
    summary: Summary,
    selection: AnswerFilter,
    page: int,
    per_page: int,
) -> AnswerPage:
    among = within(record.spec, summary.facets, selection)
    if selection.q.strip():
        among &= matching(connection, record, selection.q)
    selected = by_filter(summary.outcomes, among)
    positions = np.flatnonzero(selected[selection.filter])
    values = summary.facets.values
    return AnswerPage(
        run=record.run,
        selection=selection,
        total=len(positions),
        page=page,
        pages=max(ceil(len(positions) / per_page), 1),
        per_page=per_page,
        counts={name: int(np.count_nonzero(each)) for name, each in selected.items()},
        choices={
            "model": tuple(model.name for model in record.spec.models),
            "task": tuple(values["task"]),
            "metric": tuple(dict(record.spec.all_metrics())),
            **{by: tuple(sorted(values[by], key=in_reading_order)) for by in get_args(Facet)},
        },
        answers=_lines_at(connection, record, summary, positions[(page - 1) * per_page : page * per_page]),
        behind=False,
    )


def sample_of(
    connection: Connection, record: RunRecord, summary: Summary, size: int
) -> tuple[AnswerLine, ...]:
    """Each model's first answer to `size` questions. The seed alone decides which, on any machine."""
    among = within(record.spec, summary.facets, AnswerFilter())
    rows = np.flatnonzero(among[:, 0, 0]).tolist()
    drawn = np.zeros_like(among)
    drawn[nsmallest(size, rows, key=lambda row: digest("sample", record.spec.seed, row)), :, 0] = True
    return _lines_at(connection, record, summary, np.flatnonzero(drawn))


def _lines_at(
    connection: Connection, record: RunRecord, summary: Summary, positions: Integers
) -> tuple[AnswerLine, ...]:
    models, outcomes = record.spec.models, summary.outcomes
    slots = [
        ((int(row), models[model].name, int(repeat) + 1), OUTCOMES[outcomes[row, model, repeat]])
        for row, model, repeat in zip(*np.unravel_index(positions, outcomes.shape), strict=True)
    ]
    return lines_of(connection, record, slots)
