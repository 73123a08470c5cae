"""The suite that ships in the package: model-written text questions, and leaf diagrams drawn by code."""

from pathlib import Path

from cabbage_contracts.values.metrics import FIRST_TYPES
from cabbage_contracts.values.questions import TypeName

SUITE = "starter"
TASKS: dict[str, TypeName] = {
    **{f"{SUITE}/{kind}": kind for kind in FIRST_TYPES},
    f"{SUITE}/leaves": "choice",
}


def file_of(task: str, scratch: Path) -> Path:
    """Return the JSON Lines file of one of `TASKS`. The leaves are drawn into `scratch` first."""
    name = task.removeprefix(f"{SUITE}/")
    if name != "leaves":
        return Path(__file__).with_name(f"{name}.jsonl")
    from cabbage_ingest.benchmarks.starter.leaves import write_task

    return write_task(scratch.absolute() / task)
