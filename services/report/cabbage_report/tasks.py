"""Where a run's questions came from, and what was left out of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from cabbage_contracts.questions import QuestionType
from cabbage_contracts.runs import RunSpec, TaskPlan
from cabbage_report.results import TaskSummary

_NAMED_AT_MOST = 3
_ROWS_NAMED = 5
_LEFT_OFF = {"images": "their images", "context": "their context"}


def summaries(spec: RunSpec) -> tuple[TaskSummary, ...]:
    return tuple(
        TaskSummary(
            name=task.name,
            area=task.area,
            benchmark=task.benchmark,
            origin=task.origin,
            questions=len(task.rows),
            sampled_from=task.sampled_from,
            skipped=task.skipped,
            left_out=task.left_out,
            without=task.without,
            metrics=_first_metrics(spec, task),
            stopped_at=spec.stopped.cutoffs.get(task.name) if spec.stopped and spec.stopped_early else None,
        )
        for task in spec.manifest.tasks
    )


def _first_metrics(spec: RunSpec, task: TaskPlan) -> tuple[str, ...]:
    kinds = (kind for kind in get_args(QuestionType) if task.types.get(kind))
    return tuple(dict.fromkeys(metric for kind in kinds for metric, _ in spec.metrics(kind)[:1]))


def notes_on_tasks(tasks: Sequence[TaskSummary], *, imported: bool) -> Iterator[str]:
    def named(some: Sequence[TaskSummary]) -> str:
        if len(some) <= _NAMED_AT_MOST:
            return listed([task.name for task in some])
        return f"all {len(some)} tasks" if len(some) == len(tasks) else f"{len(some)} of the tasks"

    by_origin = defaultdict(list)
    for task in tasks:
        if task.origin:
            by_origin[task.origin].append(task)
    for origin, some in by_origin.items():
        name, _, revision = origin.partition("@")
        yield f"The questions of {named(some)} are from the Hub data set {name}, revision {revision}."

    if skipped := [
        f"{task.skipped:,} in {task.name}" for task in tasks if task.skipped and not task.left_out
    ]:
        yield f"Rows skipped as invalid: {listed(skipped)}."
    yield from (_rows_left_out(task) for task in tasks if task.left_out)
    if sampled := [task for task in tasks if task.sampled_from]:
        asked, rows = sum(t.questions for t in sampled), sum(t.sampled_from or 0 for t in sampled)
        yield f"This is a sample: {asked:,} of the {rows:,} questions of {named(sampled)}."
    # Those who made imported answers may well have had what this run lacks.
    for part, words in () if imported else _LEFT_OFF.items():
        if some := [task for task in tasks if part in task.without]:
            yield f"The questions of {named(some)} were asked without {words}."


def _rows_left_out(task: TaskSummary) -> str:
    rows = list(task.left_out[:_ROWS_NAMED])
    if more := task.skipped - len(rows):
        rows.append(f"and {more:,} more, which `cabbage check {task.name}` lists")
    return f"Left out of {task.name} as invalid in the published data: {'; '.join(rows)}."


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
