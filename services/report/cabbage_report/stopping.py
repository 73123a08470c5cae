"""What a reader must know of a run with a precision."""

from collections.abc import Iterator, Sequence

from cabbage_contracts.runs import RunSpec, Status
from cabbage_report.results import Calls, TaskSummary
from cabbage_report.tasks import listed


def notes_on_stopping(
    spec: RunSpec, status: Status, tasks: Sequence[TaskSummary], look_ahead: Calls | None
) -> Iterator[str]:
    if spec.precision is None or spec.study:
        return
    flag = f"--precision {spec.precision:g}"
    if not spec.stopped:
        yield (
            f"No task met {flag} before its last question."
            if status == "complete"
            else f"With {flag}, not all that is missing will be asked, but all before a cut-off must be."
        )
        return
    cutoffs = listed(
        [f"{task.name} after {task.stopped_at:,} questions" for task in tasks if task.stopped_at]
    )
    if spec.stopped.of == spec.answers_from:
        yield f"Stopped early at {flag}: {cutoffs}. A smaller precision, or none, pays only for what is new."
    else:
        yield f"Its answers are of a run that stopped early at {flag}: {cutoffs}. New judges had no say."
    if look_ahead and look_ahead.calls:
        yield f"Calls beyond the cut-offs, which count in the spend and in no score: {look_ahead.calls:,}."
