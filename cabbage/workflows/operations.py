"""The ways to make a run, as blocking calls for the command line and the Python API."""

import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from cabbage.config import Settings
from cabbage.context import AppContext, open_session
from cabbage.workflows import plan
from cabbage.workflows.naming import check_run_name
from cabbage.workflows.plan import with_deployments, without_moved_judges
from cabbage.workflows.run import execute_run
from cabbage.workflows.runner_process import RunnerProcess
from cabbage_contracts.errors import CabbageError, InputError
from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.values.runs import RunSpec
from cabbage_ingest.api import check_parent, publish_child, rejudged_spec, rescored_spec, staged_answers
from cabbage_report.api import Report, finished_judges

if TYPE_CHECKING:
    from cabbage.estimate.dry_run import Estimate

_log = logging.getLogger("cabbage")


def run(
    settings: Settings,
    env: Mapping[str, str],
    *,
    fresh: bool = False,
    remote: bool = False,
    quiet: bool = False,
    may_ask: bool = False,
    runner: RunnerProcess | None = None,
) -> Report:
    with (
        open_session(env, busy=True, quiet=quiet) as session,
        plan.staged_run(session, settings, fresh=fresh, remote=remote) as staged,
    ):
        if not fresh and (warning := session.inspect(staged.cost_of_newer_prompts)):
            _get_consent(warning, may_ask=may_ask)
        report = execute_run(session, settings, staged.submit, remote=remote, runner=runner)
        if report.status == "complete" and (copy := staged.staging.kept_at):
            copy.unlink(missing_ok=True)
        return report


def _get_consent(warning: str, *, may_ask: bool) -> None:
    """Show the warning. In a terminal, go on only after a yes."""
    _log.warning("%s", warning)
    if may_ask and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        print("Ask the models again? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise CabbageError("No model was called.")


def estimate(settings: Settings, env: Mapping[str, str], *, fresh: bool, remote: bool) -> "Estimate":
    """Return what a run would call and cost. It reads the log, and adds nothing to it."""
    with (
        open_session(env, busy=True) as session,
        plan.staged_run(session, settings, fresh=fresh, remote=remote, dry=True) as staged,
    ):
        return session.inspect(staged.estimate)


def import_answers(
    files: Sequence[str], model: str | None, settings: Settings, env: Mapping[str, str], *, remote: bool
) -> Report:
    async def submit(context: AppContext) -> RunSpec:
        judges = [judge.model.name for judge in judged.called_judges]
        deployed = await with_deployments(context, settings, judges, remote=remote)
        spec = plan.with_deployed_judges(judged, deployed)
        await plan.check_all_ready(context, deployed, spec, judges, remote=remote)
        await check_run_name(context, spec, settings.name)
        await replace(answers, spec=spec).publish(context.bus)
        return spec

    with open_session(env, busy=True) as session:
        plan.check_names(settings, env, remote=remote)
        with staged_answers(files, model, settings.map, plan.plan_options(session, settings)) as answers:
            judged = plan.with_judges(answers.spec, settings)
            return execute_run(session, settings, submit, remote=remote)


def rejudge(run: str, settings: Settings, env: Mapping[str, str], *, remote: bool = False) -> Report:
    async def submit(context: AppContext) -> RunSpec:
        parent = await context.find(run)
        scored = settings.scoring().applied_to(parent.spec)
        await check_parent(context.bus, parent.spec, to_judge=not scored.judged_types)
        deployed = await with_deployments(context, settings, settings.judges, remote=remote)
        added = plan.judges_of(deployed, scored)
        finished = await context.read(finished_judges, parent)
        spec = await rejudged_spec(context.bus, parent.spec, added, scored, finished)
        await plan.check_all_ready(context, deployed, spec, settings.judges, remote=remote)
        await check_run_name(context, spec, settings.name)
        await publish_child(context.bus, parent.spec, spec)
        return spec

    if not settings.judges:
        raise InputError("Name a judge with --judge provider/model.")
    with open_session(env, busy=True) as session:
        plan.check_names(settings, env, remote=remote)
        return execute_run(session, settings, submit, remote=remote)


def rescore(run: str, settings: Settings, env: Mapping[str, str], *, remote: bool = False) -> Report:
    async def submit(context: AppContext) -> RunSpec:
        spec = await rescored_spec(context.bus, parent)
        await check_run_name(context, spec, settings.name)
        await publish_child(context.bus, parent, spec)
        return spec

    if settings.batch:
        raise InputError("rescore sends no batches. Remove batch from the config file.")
    with open_session(env, busy=True) as session:
        parent = session.inspect(AppContext.find, run).spec
        if not remote:
            settings = session.inspect(without_moved_judges, settings, parent)
        # What the parent did without, its child can't get either.
        if kind_of(parent).accepts_missing:
            settings = settings.model_copy(update={"accept_missing": True})
        return execute_run(session, settings, submit, remote=remote)
