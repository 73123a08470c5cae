"""Studies of a finished run: the child run that each makes, and people's ratings of its answers.

Whatever can be refused is refused here.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from cabbage.config import Settings
from cabbage.context import AppContext, open_session
from cabbage.workflows.plan import check_all_ready, check_names, with_deployments
from cabbage.workflows.run import execute_run
from cabbage_agents.api import backbone_of
from cabbage_contracts.errors import InputError, ServiceError
from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.values.ratings import Rating
from cabbage_contracts.values.runs import JudgeSpec, Rewrite, RunSpec
from cabbage_infra.audit.seal import status_of
from cabbage_ingest.api import (
    StudyDesign,
    check_parent,
    collect_ratings,
    publish_child,
    publish_ratings,
    read_sheets,
    withdrawals,
)
from cabbage_judge.api import check_can_be_studied
from cabbage_report.api import (
    Findings,
    Report,
    RunRecord,
    answered_rows,
    criteria_in,
    current_ratings,
    items_among,
    last_revision,
    one_line,
    rubrics_in,
    study_findings,
)

_MANNER = ("style", "samples", "per_criterion")


def study(design: StudyDesign, settings: Settings, env: Mapping[str, str], *, remote: bool) -> Findings:
    def carry_out(part: StudyDesign, within: Settings) -> Report:
        submit = partial(_submit, settings=within, design=part, remote=remote)
        report = execute_run(session, within, submit, remote=remote)
        if report.status == "cancelled":
            raise ServiceError("The study was cancelled. The same command resumes it.")
        return report

    with open_session(env, busy=True) as session:
        record = session.inspect(AppContext.find, design.run)
        run, design = record.run, replace(design, run=record.run)
        if not design.only_shows(record.spec):
            run = (first := carry_out(design, settings)).run
            if design.name == "prompt-format":
                session.display.next_run()
                run = carry_out(replace(design, beside=run), _with_cap_left(settings, first)).run
        return session.inspect(_findings_at, run)


async def _submit(context: AppContext, settings: Settings, design: StudyDesign, *, remote: bool) -> RunSpec:
    record = await context.find(design.run)
    parent = record.spec
    await check_parent(context.bus, parent, to_judge=True)
    if (status := await status_of(context.bus, record.run)) != "complete" and not settings.accept_missing:
        raise InputError(
            f"Run {record.run} is {status}. Finish it, or add --accept-missing to study the questions that "
            "all its models have answered."
        )
    models = [model.name for model in design.models_in(parent)]
    judges, rewrites = _judges(design, settings, parent), _rewrites(design, settings, parent)
    rewriters = sorted({rewrite.rewriter.name for rewrite in rewrites.values()})
    called = settings.model_copy(
        update={"judges": [judge.model.name for judge in judges], "models": rewriters}
    )
    check_names(called, context.env, remote=remote)
    check_can_be_studied(scored := settings.scoring().applied_to(parent))
    rubrics = scored.rubrics
    # A judge whose verdicts the run already has is not called, so it needs no key and no address.
    is_whole = status == "complete" and not kind_of(parent).accepts_missing
    needs_no_more = is_whole and not rewrites and rubrics == parent.rubrics
    unheard = [judge.model.name for judge in judges if not (needs_no_more and judge in parent.judges)]
    settings = await with_deployments(context, settings, [*unheard, *rewriters], remote=remote)
    judges, rewrites = _judges(design, settings, parent), _rewrites(design, settings, parent)
    await context.catch_up()
    rows = await context.read(answered_rows, record, models)
    spec = await design.spec(context.bus, parent, rows, judges, rubrics, rewrites)
    await check_all_ready(context, settings, spec, [*spec.asked(), *unheard], remote=remote)
    await publish_child(context.bus, parent, spec)
    return spec


def _with_cap_left(settings: Settings, first: Report) -> Settings:
    """Return the settings with what the first run left of the cap, which holds for both runs of a study."""
    if settings.max_cost is None:
        return settings
    paid = sum(each.paid.known_cost for each in first.spend)
    return settings.model_copy(update={"max_cost": max(settings.max_cost - paid, 0)})


async def _findings_at(context: AppContext, run: str) -> Findings:
    status = await status_of(context.bus, run)
    return await context.read(study_findings, await context.find(run), status)


def _judges(design: StudyDesign, settings: Settings, parent: RunSpec) -> tuple[JudgeSpec, ...]:
    return design.as_studied([_judge(name, settings, parent) for name in design.judge_names(parent)])


def _judge(name: str, settings: Settings, parent: RunSpec) -> JudgeSpec:
    """Return a judge that is as in the run where nothing is set, so that the run's verdicts are reused."""
    earlier = next((judge for judge in parent.judges if judge.model.name == name), None)
    like = earlier or parent.judges[0]
    unset = [key for key in _MANNER if f"judge_{key}" not in settings.model_fields_set]
    inherited = settings.model_copy(update={f"judge_{key}": getattr(like, key) for key in unset})
    judge = inherited.judge_spec(name, parent.judge_temperature)
    if earlier and name not in settings.judge and judge.samples == earlier.samples:
        now = {"deployment": settings.deployments.get(name, earlier.model.deployment)}
        return judge.model_copy(update={"model": earlier.model.model_copy(update=now)})
    return judge


def _rewrites(design: StudyDesign, settings: Settings, parent: RunSpec) -> dict[str, Rewrite]:
    if design.name != "length":
        return {}
    if not design.rewriter:
        raise InputError("Name the model that rewrites the answers with --rewriter provider/model.")
    if backbone_of(design.rewriter) is not None:
        raise InputError("A rewriter is one model, not a team.")
    return design.rewrites(
        parent, settings.model_copy(update={"temperature": 0.0}).model_spec(design.rewriter)
    )


_PROBLEMS_SHOWN = 20


async def judged_run(context: AppContext, run: str) -> RunRecord:
    record = await context.find(run)
    rubrics_in(record)
    check_can_be_studied(record.spec)
    if (status := await context.status(record.run)) != "complete":
        raise InputError(
            f"Run {record.run} is {status}. Finish it first; `cabbage status {record.run}` says how."
        )
    return record


async def take_ratings(
    context: AppContext, record: RunRecord, files: Sequence[Path], rater: str | None, encoding: str | None
) -> list[str]:
    """Record all the ratings in these sheets or none, and return what to tell the user."""
    sheets = read_sheets(files, criteria_in(record), encoding)
    stored = await context.read(current_ratings)
    codes = {entry.item for sheet in sheets for entry in sheet.entries} | {rating.item for rating in stored}
    items = await context.read(items_among, record, codes)
    criteria_of = {code: [c.name for c in item.rubric.criteria] for code, item in items.items()}
    gathered = collect_ratings(sheets, criteria_of, stored, rater)
    if problems := gathered.problems:
        lines = [one_line(str(problem)) for problem in problems[:_PROBLEMS_SHOWN]]
        if len(problems) > _PROBLEMS_SHOWN:
            lines.append(f"and {len(problems) - _PROBLEMS_SHOWN:,} more")
        raise InputError(
            "\n  ".join(["No rating was recorded. Mend this, and read the sheets again:", *lines])
        )
    await _record(context, record, gathered.changes)
    return [*map(str, gathered.notices), *gathered.summaries]


async def forget(context: AppContext, record: RunRecord, raters: Collection[str]) -> list[str]:
    """Withdraw these raters' ratings of a run's answers."""
    stored = await context.read(current_ratings)
    items = await context.read(items_among, record, {rating.item for rating in stored})
    withdrawn, names = withdrawals(record.run, [rating for rating in stored if rating.item in items], raters)
    await _record(context, record, withdrawn)
    return [f"The ratings by {name} no longer count." for name in names]


async def _record(context: AppContext, record: RunRecord, ratings: Sequence[Rating]) -> None:
    await publish_ratings(context.bus, record.run, ratings, await context.read(last_revision) + 1)
    await context.catch_up()
