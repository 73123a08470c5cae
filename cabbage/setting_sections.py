"""The settings that have a flag, in the sections of the help. Each is declared once, here."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    Field,
)

from cabbage.setting_tables import (
    Concurrency,
    Count,
    Dollars,
    Effort,
    Name,
    PerMinute,
    Samples,
    Shots,
    Side,
    SystemPrompt,
    Table,
    Temperature,
)
from cabbage_contracts.values.protocols import Protocol
from cabbage_contracts.values.questions import Keys, TypeName
from cabbage_contracts.values.runs import JudgeStyle


@dataclass(frozen=True)
class Flag:
    """How a setting is given on the command line. One that has a flag is also a keyword of `cabbage.run`."""

    help: str
    metavar: str | None
    name: str | None  # where it is not the setting's own


def _flag(default: object, metavar: str | None, help: str, *, name: str | None = None) -> Any:
    field: Any = Field(default)
    field.metadata.append(Flag(help, metavar, name))
    return field


def _switch(help: str) -> Any:
    return _flag(False, None, help)


class AskingSettings(Table):
    """Asking"""

    models: tuple[Name, ...] = _flag((), "P/M", "A model, as provider/model, or a variant.", name="--model")
    repeats: Annotated[int, Field(ge=1, le=1000)] = _flag(1, "N", "How many times each question is asked.")
    limit: Count | None = _flag(None, "N", "Take a seeded sample of N questions from each task.")
    precision: float | None = _flag(
        None, "X", "Stop a task once its intervals are this narrow, such as 0.02."
    )
    until_decided: bool = _switch("Stop asking a model once it is beaten, and stop once the best is known.")
    margin: float = _flag(0.02, "X", "With --until-decided, a gap in overall score too small to matter.")
    seed: int = _flag(0, "N", "The seed for the sample and the order of options.")
    temperature: Temperature = _flag(0.2, "T", "The temperature of answers.")
    max_tokens: Count | None = _flag(
        None, "N", "Cap each reply, and count a cut-off as a mistake. By default it gets the room it needs."
    )
    reasoning_effort: Effort | None = _flag(None, "LEVEL", "How hard the answering models think.")
    image_size: Side = _flag(1024, "PIXELS", "The longest side of a photo as it is sent.")
    photo_ablation: bool = _switch("Add each model without its photos, to show what they contribute.")


class PromptSettings(Table):
    """Prompts"""

    system: SystemPrompt | None = _flag(None, "TEXT", "A system prompt.")
    prompt: Path | None = _flag(None, "FILE", "A template for each question, with fields such as {{ crop }}.")
    raw: bool = _switch("Send the question alone, with no JSON instruction.")
    shots: Shots = _flag(0, "N", "Show N worked examples, with their photos, before each question.")
    examples: Path | None = _flag(None, "SOURCE", "Where they come from. By default, the task's other rows.")


class JudgingSettings(Table):
    """Judging"""

    judges: tuple[Name, ...] = _flag((), "P/M", "A model that grades long answers.", name="--judge")
    judge_style: JudgeStyle = _flag("full", "STYLE", "The judge's prompt; simple suits small local judges.")
    judge_samples: Samples = _flag(1, "K", "Sample K verdicts instead of reading logprobs.")
    judge_per_criterion: bool = _switch("Use one prompt for each criterion.")
    judge_short: bool = _switch("Judge whether a short answer that differs from its key means the same.")
    rubrics: dict[str, str] = _flag(
        {}, "[TASK=]FILE", "A rubric for long answers, or for one task or type.", name="--rubric"
    )


class ScoringSettings(Table):
    """Scoring"""

    name: str | None = _flag(None, "TEXT", "A name for the run, accepted wherever RUN is.")
    scorers: tuple[str | Callable[..., Any], ...] = _flag(
        (), "FILE.py", "Score with the Python functions in this file; also FILE.py:NAME.", name="--scorer"
    )
    protocol: Protocol = _flag("paper", "NAME", "Follow the paper's text, or its authors' code.")
    accept_missing: bool = _switch("Rank on the questions that all models have.")


class ReadingSettings(Table):
    """Reading questions"""

    type: TypeName | None = _flag(None, "TYPE", "Read the questions as this type.")
    question: str | None = _flag(None, "TEXT", "The question for rows that have none, as in class folders.")
    labels: str | None = _flag(None, "LIST", "The classes, or the levels from the lowest, with ; between.")
    map: dict[str, str] = _flag({}, "FIELD=COLUMN", "Say what a column holds.")
    keys: Keys | None = _flag(None, "KIND", "How the answer names an option, where that is unclear.")
    cluster_by: str | None = _flag(None, "COLUMN", "Rows with one value in this column are not independent.")
    sheet: str | None = _flag(None, "NAME", "The worksheet to read.")
    encoding: str | None = _flag(None, "NAME", "The encoding of a text file, where it is unclear.")
    images: Path | None = _flag(None, "FOLDER", "Where the photos are; also a zip or tar file.")
    no_images: bool = _switch("Ask without the photos.")
    no_context: bool = _switch("Ask without background, place and date.")
    fetch_images: bool = _switch("Download the images that are given as URLs.")
    skip_invalid: bool = _switch("Go on without bad rows, and count them.")


class HubSettings(Table):
    """Hub data sets"""

    data: Path | None = _flag(None, "FOLDER", "A local copy of the data set, to read instead.")
    revision: str | None = _flag(None, "REV", "A commit, tag or branch. By default, main.")
    subset: str | None = _flag(None, "NAME", "The subset of a data set that is named directly.")
    split: str | None = _flag(None, "NAME", "Its split. By default test, else validation, else the only one.")


class TeamSettings(Table):
    """Agent teams"""

    offline: bool = _switch("Teams search only your own documents.")
    ablations: bool = _switch("Add each team's backbone, the team without each role, and a majority vote.")


class SpendingSettings(Table):
    """Spending"""

    max_cost: Dollars | None = _flag(None, "USD", "Pause the run once it has paid this.")
    same_model: bool = _switch("The model only moved to another address, so reuse its answers.")


class BatchSettings(Table):
    """Batches"""

    batch: bool = _switch("Ask through the provider's batch API, at half the price. It may take a day.")
    batch_poll_seconds: Annotated[float, Field(gt=0, le=3600)] = 30


class PaceSettings(Table):
    """Pace of calls"""

    concurrency: Concurrency = _flag(16, "N", "The most calls in flight for each model.")
    requests_per_minute: PerMinute | None = _flag(None, "N", "A limit for each model, over all workers.")
    tokens_per_minute: PerMinute | None = _flag(None, "N", "A limit for each model, over all workers.")
    max_retries: Annotated[int, Field(ge=0, le=100)] | None = _flag(
        None, "N", "Retries for each call. By default there are 6, and a rate limit is waited out."
    )
    timeout: Annotated[float, Field(gt=0)] = 600
