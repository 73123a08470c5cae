"""The commands that make a run: run, import-answers, rejudge, rescore and demo."""

import shlex
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from cabbage.cli.exits import INTERRUPTED
from cabbage.cli.options import (
    Config,
    Fresh,
    Json,
    More,
    Remote,
    Run,
    Source,
    argument,
    option,
    repeatable,
    switch,
    with_settings,
)
from cabbage.cli.output import print_report, tell, tell_next
from cabbage.config import Settings, environment, load_settings
from cabbage.setting_sections import (
    BatchSettings,
    HubSettings,
    JudgingSettings,
    PaceSettings,
    ReadingSettings,
    ScoringSettings,
    SpendingSettings,
)
from cabbage.setting_tables import ModelSettings
from cabbage_infra.extras import require_extra

if TYPE_CHECKING:
    from cabbage_report.api import Report

_DEMO_MODEL = "local/HuggingFaceTB/SmolVLM-500M-Instruct"
_DEMO_QUESTIONS_PER_TASK = 4


@with_settings(Settings)
def run(
    *sources: Source,
    config: Config = None,
    dry_run: Annotated[bool, switch("Print the calls, tokens and cost, and pay nothing.")] = False,
    fresh: Fresh = False,
    remote: Remote = False,
    json: Json = False,
    **flags: Any,
) -> int:
    """Example: cabbage run quiz.csv --model openai/MODEL --limit 50

    The same command resumes a run that stopped, and pays only for the rest.
    """
    from cabbage.workflows.runner_process import runner_process

    settings, env = load_settings(config, flags | {"sources": list(sources)}), environment()
    if dry_run:
        from cabbage.cli.dry_run import print_estimate
        from cabbage.workflows.operations import estimate

        print_estimate(estimate(settings, env, fresh=fresh, remote=remote), as_json=json)
        return 0
    # The second process starts first, so that the two load side by side.
    with runner_process(settings, env, remote=remote) as runner:
        from cabbage.workflows import operations

        return _evaluate(
            lambda: operations.run(settings, env, fresh=fresh, remote=remote, may_ask=True, runner=runner),
            json,
        )


@with_settings(
    JudgingSettings,
    ScoringSettings,
    ReadingSettings,
    HubSettings,
    SpendingSettings,
    BatchSettings,
    PaceSettings,
)
def import_answers(
    files: Annotated[list[str], argument("FILE", "A file of answers, or a folder of them.")],
    /,
    *later: More,
    questions: Annotated[
        list[str] | None, repeatable("SOURCE", "The questions that a table's ids name.")
    ] = None,
    model: Annotated[str | None, option("NAME", "Who answered, if FILE doesn't say.")] = None,
    config: Config = None,
    remote: Remote = False,
    json: Json = False,
    **flags: Any,
) -> int:
    """Example: cabbage import-answers answers.csv --questions quiz.csv --model ours"""
    from cabbage.workflows import operations

    # Words after a flag go on with --questions, as in `--questions tasks/*.csv`.
    (questions or files).extend(later)
    # A config file's sources and models are those of a run that asks, but a judge's price and limits hold.
    settings = load_settings(config, flags)
    tables = {name: table for name, table in settings.model.items() if name in settings.judges}
    settings = settings.model_copy(update={"sources": tuple(questions or ()), "models": (), "model": tables})
    return _evaluate(
        lambda: operations.import_answers(files, model, settings, environment(), remote=remote),
        json,
        asks=False,
    )


@with_settings(JudgingSettings, "name", "accept_missing", SpendingSettings, BatchSettings, PaceSettings)
def rejudge(
    run: Run, /, *, config: Config = None, remote: Remote = False, json: Json = False, **flags: Any
) -> int:
    """Example: cabbage rejudge latest --judge google/JUDGE

    The child run has the same answers and verdicts, and only the judges that you name are called.
    An earlier judge is left out if its verdicts are unfinished, or its settings or rubric changed.
    """
    from cabbage.workflows import operations

    settings = _child_settings(config, flags)
    return _evaluate(
        lambda: operations.rejudge(run, settings, environment(), remote=remote), json, parent=run
    )


@with_settings("name", "accept_missing", SpendingSettings, PaceSettings)
def rescore(
    run: Run, /, *, config: Config = None, remote: Remote = False, json: Json = False, **flags: Any
) -> int:
    """Example: cabbage rescore latest"""
    from cabbage.workflows import operations

    settings = _child_settings(config, flags)
    return _evaluate(
        lambda: operations.rescore(run, settings, environment(), remote=remote), json, parent=run, asks=False
    )


def demo(*, json: Json = False) -> int:
    """Example: cabbage demo

    SmolVLM-500M answers four questions of each starter task, and judges itself.
    It needs the `local` extra, and downloads 1 GB once.
    """
    from cabbage.workflows import operations

    require_extra("local", "The demo")
    settings = Settings(
        sources=("starter",),
        models=(_DEMO_MODEL,),
        judges=(_DEMO_MODEL,),
        judge_style="simple",
        limit=_DEMO_QUESTIONS_PER_TASK,
        model={_DEMO_MODEL: ModelSettings(extra={"max_chars": 120})},
    )
    tell("A tiny local model (a 1 GB download, once) answers part of the starter suite.")
    status = _evaluate(lambda: operations.run(settings, environment()), json, is_demo=True)
    if status == 0:
        tell(
            "\nThis was a demonstration: a tiny model judged itself on a few model-written\n"
            "questions. It shows that the services work, and says nothing about agronomy.\n"
            "For a hosted model (after `make`, first run `. .venv/bin/activate`):\n\n"
            "  export OPENAI_API_KEY=...\n"
            "  cabbage run starter --model openai/MODEL --judge openai/JUDGE"
        )
    return status


def _child_settings(config: str | None, flags: dict[str, Any]) -> Settings:
    """A name in the config file is the parent's, so a child takes only one that was typed."""
    settings = load_settings(config, flags)
    return settings if flags.get("name") else settings.model_copy(update={"name": None})


def _evaluate(
    evaluation: Callable[[], "Report"],
    as_json: bool,
    *,
    parent: str | None = None,
    asks: bool = True,
    is_demo: bool = False,
) -> int:
    """Make a run and print its report. If it stops short, say how to go on."""
    from cabbage.workflows.run import Interrupted

    try:
        report = evaluation()
    except Interrupted as interrupted:
        report = interrupted.report
        print_report(report, as_json=as_json)
        advice = (
            "The run goes on. To watch it again" if report.status == "running" else "Interrupted. To resume"
        )
        tell(f"\n{advice}: {_command_again(report, parent)}")
        return INTERRUPTED
    status = print_report(report, as_json=as_json)
    if not status:
        if not (as_json or is_demo):
            tell_next(_next_commands(report))
        return 0
    if as_json:
        tell("\n".join(report.notes))
    # A run that asks for no answers and has no judge has nothing to resume.
    if asks or any(result.judge for result in report.results):
        tell(f"\n{_how_to_resume(report, _command_again(report, parent))}")
    else:
        tell(f"\nThe run is {report.status}.")
    if report.status == "incomplete" and not (is_demo or report.accept_missing or report.halted):
        tell("Where a failure is permanent, --accept-missing ranks on the questions that all models have.")
    return status


def _next_commands(report: "Report") -> dict[str, str]:
    from cabbage_report.api import is_large

    commands = {}
    if len({result.model for result in report.results}) > 1 and not report.decision:
        commands[f"cabbage compare {report.run}"] = "Test the gaps, and see where the models disagree."
    if is_large(report):
        commands[f"cabbage report {report.run} --details"] = "Print every task's table in full."
    return commands | {"cabbage serve": "Read each answer in a browser."}


def _how_to_resume(report: "Report", again: str) -> str:
    from cabbage_report.api import cause_in_words

    if any(f"stopped ({cause_in_words('other_model')})" in note for note in report.notes):
        return f"The run is {report.status}. To ask the model that is served now, as another run: {again}"
    if report.paused:
        return "The run is paused. The same command with a higher --max-cost pays only for the rest."
    unknown = any(f"stopped ({cause_in_words('not_found')})" in note for note in report.notes)
    first = " If a model's name is mistyped, correct it first." if unknown else ""
    return f"The run is {report.status}.{first} To resume, paying only for the rest: {again}"


def _command_again(report: "Report", parent: str | None) -> str:
    """Return the command as typed, but with the parent's id, since `latest` has come to mean the child."""
    # It is remembered, and a second time it would vouch for whatever has changed since.
    words = (word for word in sys.argv[1:] if word != "--same-model")
    return shlex.join(["cabbage", *(report.parent or word if word == parent else word for word in words)])
