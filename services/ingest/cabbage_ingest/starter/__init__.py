"""The suite that ships in the package: model-written text questions, and leaf diagrams drawn by code."""

from pathlib import Path

SUITE = "starter"
TASKS = tuple(f"{SUITE}/{name}" for name in ("choice", "short", "long", "procedure", "leaves"))


def file_of(task: str, scratch: Path) -> Path:
    """The JSON Lines file of one of `TASKS`. The leaves are drawn into `scratch` first."""
    name = task.removeprefix(f"{SUITE}/")
    if name != "leaves":
        return Path(__file__).with_name(f"{name}.jsonl")
    from cabbage_ingest.starter.leaves import write_task

    return write_task(scratch.absolute() / task)
