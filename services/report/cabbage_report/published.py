"""The papers' figures, for the tasks of a run that are their benchmarks."""

import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from importlib.resources import files
from typing import Any

from cabbage_report.results import Published, Report, TaskSummary
from cabbage_report.tasks import listed


def papers() -> list[dict[str, Any]]:
    data = files("cabbage_report").joinpath("published.toml").read_text(encoding="utf-8")
    return list(tomllib.loads(data)["papers"])


def with_published(report: Report) -> Report:
    """Only the figures that have a measured one to stand under."""
    measured = {(r.task, r.metric, None, None) for r in report.results} | {
        (r.task, r.metric, r.by, r.group) for r in report.breakdowns
    }
    figures, notes = [], []
    for paper in papers():
        every = (figure for task in report.tasks for figure in _figures(paper, task))
        if found := [f for f in every if (f.task, f.metric, f.by, f.group) in measured]:
            figures += found
            notes.append(paper["note"])
            if report.teams and "beside_teams" in paper:
                notes.append(paper["beside_teams"])
    matched = {figure.task for figure in figures}
    if matched:
        notes.append(_caveat(report, [task for task in report.tasks if task.name in matched]))
    else:
        notes.append(
            "No task of this run has published figures. "
            "There are some for twelve of CABBAGE's tasks, and for AgMMU's multiple-choice questions."
        )
    return replace(report, published=tuple(figures), notes=(*report.notes, *notes))


def _figures(paper: dict[str, Any], task: TaskSummary) -> Iterator[Published]:
    for table in paper["tables"]:
        shift = -2 if table.get("percentages") else 0
        for model, cells in table["rows"].items():
            for column, cell in zip(table["columns"], cells, strict=True):
                if column["benchmark"] == task.benchmark:
                    mean, *margin = (Decimal(number).scaleb(shift) for number in cell.split("±"))
                    yield Published(
                        model=model,
                        task=task.name,
                        benchmark=column["benchmark"],
                        metric=column["metric"],
                        by=column.get("by"),
                        group=column.get("group"),
                        mean=float(mean),
                        margin=float(margin[0]) if margin else None,
                        decimals=-int(mean.as_tuple().exponent),
                        paper=paper["name"],
                        table=table["number"],
                    )


def _caveat(report: Report, tasks: Sequence[TaskSummary]) -> str:
    left_off = [] if report.imported else sorted({part for task in tasks for part in task.without})
    departures = [
        *["has only a sample of the questions"] * any(task.sampled_from for task in tasks),
        *["skipped invalid rows"] * any(task.skipped for task in tasks),
        *(f"left off the {part}" for part in left_off),
        *["read a local file, which may hold only part of the benchmark"] * any(not t.origin for t in tasks),
    ]
    ours = f", and this run {listed(departures)}" if departures else ""
    return (
        "Published rows were not measured here, are not ranked, and may not be comparable: "
        f"their authors used their own prompts and scoring code{ours}."
    )
