"""The bad rows of a built-in suite. Its user can't mend them, so they are left out and named."""

from collections.abc import Iterable
from itertools import takewhile

from cabbage_ingest.cells import quoted
from cabbage_ingest.rows import Problem
from cabbage_ingest.suites import built_in_tasks
from cabbage_ingest.tasks import ReadOptions, Task

_MOST_NAMED = 20
_LONGEST_REASON = 200
_ID_COLUMNS = ("id", "faq-id")


def may_leave_out(task: Task, bad_rows: int, good_rows: int) -> bool:
    """Return whether a task goes on without its bad rows. If most are bad, the fault is hardly the rows'."""
    is_built_in = task.data is not None and built_in_tasks().get(task.name) is task.recipe
    return is_built_in and bad_rows <= max(1, good_rows)


def named_rows(task: Task, options: ReadOptions, problems: Iterable[Problem]) -> tuple[str, ...]:
    """Return the number, the id and the first fault of each of the first bad rows."""
    faults: dict[int, str] = {}
    for problem in problems:
        if problem.line:
            faults.setdefault(problem.line, problem.message)
    if not (lines := sorted(faults)[:_MOST_NAMED]):
        return ()
    names = {line: f"row {line}" for line in lines}
    records = (item for item in task.records(options) if isinstance(item, tuple))
    for line, record in takewhile(lambda item: item[0] <= lines[-1], records):
        ids = [record[column] for column in _ID_COLUMNS if isinstance(record.get(column), str | int)]
        if line in names and ids:
            names[line] += f", id {quoted(str(ids[0]))}"
    return tuple(f"{names[line]}: {_reason(task, faults[line])}" for line in lines)


def _reason(task: Task, message: str) -> str:
    """Drop the advice, and this machine's folders: a report is passed on, and a run's id holds the text."""
    folders = [str(folder) for folder in task.image_folders]
    message = message.replace(" or ".join(folders), "its folders") if folders else message
    for folder in sorted(folders, key=len, reverse=True):
        message = message.replace(folder, "...")
    return (message.rpartition("; ")[0] or message)[:_LONGEST_REASON]
