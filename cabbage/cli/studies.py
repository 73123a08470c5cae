"""The studies of judges: arena, length, prompt-format and calibrate."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

from cabbage.cli.exits import INCOMPLETE
from cabbage.cli.options import (
    Config,
    FindingsFormat,
    Json,
    Remote,
    Run,
    argument,
    like_setting,
    option,
    repeatable,
    switch,
    with_settings,
)
from cabbage.cli.output import check_plot, print_findings, print_json, tell
from cabbage.config import environment, load_settings
from cabbage.setting_sections import BatchSettings, JudgingSettings, PaceSettings, SpendingSettings
from cabbage_contracts.errors import InputError
from cabbage_report.api import one_line

if TYPE_CHECKING:
    from cabbage.context import AppContext
    from cabbage_report.api import Findings, WrittenSheet

_MOST_TRIALS = 100
_USUAL_SHEET_SIZE = 200
_SETTINGS = ("limit", "accept_missing", SpendingSettings, BatchSettings, PaceSettings)
_MODELS = "Use only this model's answers."
_JUDGES = "A judge to study. By default, the run's judges"


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Output:
    """The flags that say how a study is shown."""

    format: FindingsFormat = "table"
    plot: Annotated[
        str | None, option("FILE", "Draw it into this .png, .svg or .pdf file. Default: STUDY-RUN.png.")
    ] = None
    no_plot: Annotated[bool, switch("Draw nothing.")] = False
    json: Json = False

    def show(self, findings: "Findings", usual_plot: str | None) -> None:
        plot = None if self.no_plot else self.plot or usual_plot
        print_findings(findings, as_json=self.json, format=self.format, plot=plot)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options(Output):
    """The flags of the studies that call models."""

    trials: Annotated[int, option("N", "Average N verdicts on each answer.")] = 1
    config: Config = None
    remote: Remote = False


_USUAL_OUTPUT, _USUAL_OPTIONS = Output(), Options()


@with_settings(JudgingSettings, *_SETTINGS, models=_MODELS, judges=f"{_JUDGES} and its models.")
def arena(run: Run, /, *, options: Options = _USUAL_OPTIONS, **flags: Any) -> int:
    """Example: cabbage study arena latest --limit 50"""
    return _study("arena", run, options, flags)


@with_settings(JudgingSettings, *_SETTINGS, models=_MODELS, judges=f"{_JUDGES}.")
def length(
    run: Run,
    /,
    *,
    rewriter: Annotated[str | None, option("P/M", "The model that rewrites the answers. Required.")] = None,
    options: Options = _USUAL_OPTIONS,
    **flags: Any,
) -> int:
    """Example: cabbage study length latest --rewriter openai/MODEL"""
    return _study("length", run, options, flags, rewriter)


@with_settings("judge_samples", *_SETTINGS, models=_MODELS, judges=f"{_JUDGES}.")
def prompt_format(run: Run, /, *, options: Options = _USUAL_OPTIONS, **flags: Any) -> int:
    """Example: cabbage study prompt-format latest --limit 50"""
    return _study("prompt-format", run, options, flags)


def _study(name: Any, run: str, options: Options, flags: dict[str, Any], rewriter: str | None = None) -> int:
    from cabbage.workflows.study import study
    from cabbage_ingest.api import StudyDesign

    check_plot(options.plot)
    if not 1 <= options.trials <= _MOST_TRIALS:
        raise InputError(f"--trials is a number from 1 to {_MOST_TRIALS}.")
    # From flags alone, since a config's models, judges and limit are those of the run.
    design = StudyDesign(
        name=name,
        run=run,
        judges=tuple(flags.get("judges", ())),
        models=tuple(flags.get("models", ())),
        limit=flags.get("limit"),
        trials=options.trials,
        rewriter=rewriter,
    )
    findings = study(design, load_settings(options.config, flags), environment(), remote=options.remote)
    options.show(findings, f"{name}-{findings.data['of']}.png")
    if (status := findings.data["status"]) == "complete":
        return 0
    if options.json:
        tell("\n".join(findings.notes))
    tell(f"\nThe study is {status}. The command that began it resumes it, and pays only for the rest.")
    return INCOMPLETE


_WRITING, _READING = Group("Writing a sheet", sort_key=0), Group("Reading sheets", sort_key=1)


def calibrate(
    run: Run,
    /,
    *sheets: Annotated[str, argument("FILE", "Filled sheets, each named after its rater.")],
    sheet: Annotated[
        str | None, option("FILE", "A new .xlsx or .csv file. Default: ratings-RUN.xlsx.", group=_WRITING)
    ] = None,
    limit: Annotated[
        int | None, option("N", f"At most N answers. Default: {_USUAL_SHEET_SIZE}.", group=_WRITING)
    ] = None,
    seed: Annotated[
        int | None, option("N", "The seed for the sample and its order. Default: 0.", group=_WRITING)
    ] = None,
    ratings: Annotated[
        list[str] | None, option("FILE...", "The same as FILE.", consume_multiple=1, group=_READING)
    ] = None,
    rater: Annotated[
        str | None, option("NAME", "Whose they are, if no `rater` column says.", group=_READING)
    ] = None,
    encoding: Annotated[str | None, like_setting("encoding", group=_READING)] = None,
    forget: Annotated[
        list[str] | None, repeatable("RATER", "Withdraw that rater's ratings.", group=_READING)
    ] = None,
    output: Output = _USUAL_OUTPUT,
) -> int:
    """Example: cabbage study calibrate latest maria.xlsx joao.xlsx"""
    from cabbage.context import inspect
    from cabbage.workflows import study as workflow
    from cabbage_report.api import WrittenSheet, calibration, write_sheet

    files = [Path(name).expanduser() for name in (*sheets, *(ratings or ()))]
    wants_sheet = any(value is not None for value in (sheet, limit, seed))
    check_plot(output.plot)
    if wants_sheet and (files or forget):
        raise InputError(
            "--sheet, --limit and --seed write a new sheet. Leave them out to work on filled ones."
        )
    if files and forget:
        raise InputError("Use --forget in a command of its own, and read the sheets in the next.")
    if limit is not None and limit < 1:
        raise InputError("--limit must be 1 or more.")
    if rater is not None and not (files and rater.strip()):
        raise InputError("--rater says whose sheet is read. Give it a name, and name the filled sheet too.")
    notices: list[str] = []

    async def look(context: "AppContext") -> tuple[str, "Findings | WrittenSheet | None"]:
        record = await workflow.judged_run(context, run)
        if forget:
            notices.extend(await workflow.forget(context, record, forget))
        if files:
            notices.extend(await workflow.take_ratings(context, record, files, rater, encoding))
        findings = None if wants_sheet else await context.read(calibration, record)
        if findings or files or forget:
            return record.run, findings
        target = Path(sheet or f"ratings-{record.run}.xlsx").expanduser()
        size = limit or _USUAL_SHEET_SIZE
        return record.run, await context.read(write_sheet, record, target, size, seed or 0)

    run_id, outcome = inspect(environment(), look)
    for notice in notices:
        tell(one_line(notice))
    if isinstance(outcome, WrittenSheet):
        _print_written(run_id, outcome, as_json=output.json, has_own_limit=limit is not None)
    elif outcome:
        output.show(outcome, f"calibrate-{run_id}.png")
    else:
        output.show(_unrated(run_id), None)
    return 0


def _unrated(run: str) -> "Findings":
    from cabbage_report.api import Findings

    lists = ("raters", "judges", "between_raters", "pairs", "comments")
    nothing = {"run": run, "study": "calibrate", "items": 0, **dict.fromkeys(lists, ())}
    return Findings(headline=f"Run {run} has no ratings.", data=nothing, tables=())


def _print_written(run: str, written: "WrittenSheet", *, as_json: bool, has_own_limit: bool) -> None:
    if as_json:
        guide = written.instructions and str(written.instructions)
        print_json({"run": run, "sheet": str(written.sheet), "instructions": guide, "items": written.items})
    else:
        print(f"Wrote {written.sheet}. Answers to rate: {written.items:,}.")
    if written.is_sample and not has_own_limit:
        tell("That is the usual limit; --limit N sets another.")
    beside, kind = f", with {written.instructions}," if written.instructions else "", written.sheet.suffix
    tell(
        f"\nSend a copy{beside} to each rater. With two or more, you also see how well people agree.\n"
        "Name each filled copy after its rater, and read them back:\n"
        f"  cabbage study calibrate {run} maria{kind} joao{kind}"
    )
