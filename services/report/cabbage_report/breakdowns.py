"""Results by category and by image count, for the tasks whose papers report them so."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from cabbage_contracts.runs import TaskPlan
from cabbage_report.leaderboard import Cell, Place, Scoreboard, cells_of, evened_cells, result_of
from cabbage_report.queries import GROUPS, View
from cabbage_report.results import UNWEIGHTED_MEAN, Breakdown, TaskSummary
from cabbage_report.tasks import listed

AGMMU_TYPES = (
    "disease/issue identification",
    "insect/pest",
    "species",
    "management instructions",
    "symptom/visual description",
)


def breakdowns_of(connection: Connection, view: View) -> list[Breakdown]:
    rows: list[Breakdown] = []
    for task in view.spec.manifest.tasks:
        for by in (by for by in task.breakdowns if by in GROUPS):
            rows += _by_one_field(connection, replace(view, by=by, task=task), task)
    return rows


def notes_on_breakdowns(tasks: Sequence[TaskSummary], rows: Sequence[Breakdown]) -> Iterator[str]:
    for task in filter(_is_agmmu, tasks):
        for metric in task.metrics:
            mine = (row for row in rows if (row.task, row.by, row.metric) == (task.name, "category", metric))
            present = {row.group for row in mine}
            if UNWEIGHTED_MEAN not in present:
                continue
            mean = f"The unweighted mean of {task.name}" + f" ({metric})" * (len(task.metrics) > 1)
            if absent := [kind for kind in AGMMU_TYPES if kind not in present]:
                yield (
                    f"{mean} is over only {len(AGMMU_TYPES) - len(absent)} of AgMMU's five types, "
                    f"so it is not the paper's Average. Absent: {listed(absent)}."
                )
            if others := sorted(map(str, present - {*AGMMU_TYPES, UNWEIGHTED_MEAN})):
                yield f"{mean} leaves out what is none of AgMMU's five types: {listed(others)}."


def _is_agmmu(task: TaskPlan | TaskSummary) -> bool:
    return (task.benchmark or "").startswith("agmmu/")


def _by_one_field(connection: Connection, view: View, task: TaskPlan) -> list[Breakdown]:
    cells = cells_of(connection, view)
    groups = {place.group for place in cells}
    if view.by == "image_count" and groups == {"0"}:
        return []
    evened: set[str] = set()
    if view.by == "category":
        evened = groups & {*AGMMU_TYPES} if _is_agmmu(task) else groups
        cells |= _unweighted(connection, view, cells, evened)
    unranked = [Breakdown(**vars(result_of(*placed)), by=view.by) for placed in cells.items()]
    rows = Scoreboard(connection, view).ranked(unranked, evened)
    places = {kind: place for place, kind in enumerate(AGMMU_TYPES)} if _is_agmmu(task) else {}
    return sorted(rows, key=lambda r: (r.group == UNWEIGHTED_MEAN, places.get(r.group or "", len(places))))


def _unweighted(
    connection: Connection, view: View, cells: dict[Place, Cell], groups: set[str]
) -> dict[Place, Cell]:
    means = evened_cells(connection, view, cells, groups, UNWEIGHTED_MEAN)
    for place, cell in cells.items():
        # A mean over fewer groups than the other models' would be another figure under the same name.
        if place.group in groups and not cell.moments:
            mean = place._replace(group=UNWEIGHTED_MEAN)
            means[mean] = replace(means[mean], moments=None, repeat_sums={})
    return means
