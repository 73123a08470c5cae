"""The commands that call models: run, rejudge and demo."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Callable

from cabbage import operations
from cabbage.cli.common import print_report, settings_from, tell
from cabbage.cli.main import INTERRUPTED
from cabbage.settings import ModelSettings, Settings, environment
from cabbage_report.results import Report

_DEMO_MODEL = "local/HuggingFaceTB/SmolVLM-500M-Instruct"
_DEMO_QUESTIONS_PER_TASK = 4


def run(arguments: Namespace) -> int:
    settings = settings_from(arguments)
    return _evaluate(
        arguments,
        lambda: operations.run(settings, environment(), fresh=arguments.fresh, remote=arguments.remote),
    )


def rejudge(arguments: Namespace) -> int:
    settings = settings_from(arguments)
    return _evaluate(
        arguments, lambda: operations.rejudge(arguments.run, settings, environment(), remote=arguments.remote)
    )


def demo(arguments: Namespace) -> int:
    settings = Settings(
        sources=("starter",),
        models=(_DEMO_MODEL,),
        judges=(_DEMO_MODEL,),
        judge_style="simple",
        limit=_DEMO_QUESTIONS_PER_TASK,
        model={_DEMO_MODEL: ModelSettings(extra={"max_chars": 120})},
    )
    tell("A tiny model (a 1 GB download, once) answers part of the starter suite on this machine.")
    status = _evaluate(arguments, lambda: operations.run(settings, environment()))
    if status == 0:
        tell(
            "\nThis was a demonstration: a tiny model judged itself on a few model-written questions.\n"
            "It shows that the services work, and says nothing about agronomy. For a hosted model:\n\n"
            "  export OPENAI_API_KEY=...\n"
            "  cabbage run starter --model openai/MODEL --judge openai/JUDGE"
        )
    return status


def _evaluate(arguments: Namespace, evaluation: Callable[[], Report]) -> int:
    again = shlex.join(["cabbage", *sys.argv[1:]])
    try:
        report = evaluation()
    except operations.Interrupted as interrupted:
        print_report(interrupted.report, arguments)
        goes_on = interrupted.report.status == "running"
        tell(f"\n{'The run goes on. To watch it again' if goes_on else 'Interrupted. To resume'}: {again}")
        return INTERRUPTED
    status = print_report(report, arguments)
    if status:
        if arguments.json:
            tell("\n".join(report.notes))
        tell(f"\nThe run is {report.status}. To resume, paying only for what is missing: {again}")
        if (
            report.status == "incomplete"
            and not report.accept_missing
            and hasattr(arguments, "accept_missing")
        ):
            tell(
                "Where a failure is permanent, --accept-missing ranks on the questions that all models have."
            )
    return status
