"""Turns settings and files into a recorded run, with the deployment that each model's name stands for.

Whatever can be refused is refused here, before any call.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from cabbage.config import Settings
from cabbage.context import AppContext, Session
from cabbage.estimate.prices import prices_of
from cabbage.progress import ONCE, Display
from cabbage.workflows.batches import check_can_batch
from cabbage.workflows.naming import check_run_name
from cabbage.workflows.run import check_priced
from cabbage.workflows.variants import models_of, options_of, prompt_options, teams_by_row
from cabbage_agents.api import backbone_of, team_config
from cabbage_contracts.errors import InputError
from cabbage_contracts.messages.deployments import Deployment
from cabbage_contracts.rules.prompts import runs_with_older_prompts
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.runs import JudgeSpec, RunSpec
from cabbage_contracts.values.teams import DOCUMENTS, TeamSpec
from cabbage_infra.audit.seal import status_of
from cabbage_infra.bus.runs import run_history
from cabbage_infra.llm.providers.registry import check_name, is_in_process
from cabbage_infra.llm.providers.targets import check_ready
from cabbage_ingest.api import (
    DeploymentLookup,
    PlanOptions,
    Staging,
    publish_staged_run,
    staged_questions,
    with_generations,
)
from cabbage_report.api import halt_count, names_in_run

if TYPE_CHECKING:
    from cabbage.estimate.dry_run import Estimate

_log = logging.getLogger("cabbage")


async def with_deployments(
    context: AppContext, settings: Settings, names: Iterable[str], *, remote: bool = False, dry: bool = False
) -> Settings:
    """Return settings whose specs say which deployment each of these models is.

    A `dry` run notes nothing, and asks no server.
    """
    chosen = await _deployments(context, settings, names, remote=remote, dry=dry, look=not (dry or remote))
    return settings.model_copy(update={"deployments": {name: each.label for name, each in chosen.items()}})


async def without_moved_judges(context: AppContext, settings: Settings, spec: RunSpec) -> Settings:
    """Return settings under which a run's judges give recorded verdicts, but none from another deployment."""
    judges = {judge.model.name: Deployment.parse(judge.model.deployment) for judge in spec.called_judges}
    now = await _deployments(
        context, settings, judges, remote=False, dry=not settings.same_model, look=True, quiet=True
    )
    barred = {
        name: f"{name} is not at the address where it judged this run, or its server lists another model. "
        "If it is the same model, add --same-model. "
        f"Otherwise `cabbage rejudge {spec.run_id} --judge {name}` has it judge every answer."
        for name, then in judges.items()
        if now[name].server != then.server
    }
    return settings.model_copy(update={"barred": barred})


async def _deployments(
    context: AppContext,
    settings: Settings,
    names: Iterable[str],
    *,
    remote: bool,
    dry: bool,
    look: bool,
    quiet: bool = False,
) -> dict[str, Deployment]:
    if not (names := sorted(set(names))):
        return {}
    # One home may be used with several NATS servers, and a book serves one log.
    suffix = f"-{digest(context.log)[:8]}" if context.is_shared else ""
    lookup = DeploymentLookup(context.bus, context.home.path / f"addresses{suffix}.json", context.is_shared)
    await lookup.read(names, settings.providers(context.env), remote=remote, look=look)
    await context.catch_up()
    halts = {name: await context.read(halt_count, name) for name in names}
    served = {
        (name, run.run): await context.read(names_in_run, run.run, run.spec, name)
        for name, run in lookup.runs_without_a_record()
    }
    deployments, notices = await lookup.choose(halts, served, same_model=settings.same_model, dry=dry)
    if not quiet:
        for level, notice in notices:
            _log.log(level, "%s", notice, extra=ONCE)
    return deployments


def check_names(settings: Settings, env: Mapping[str, str], *, remote: bool = False) -> None:
    if team := next(filter(backbone_of, settings.judges), None):
        raise InputError(f"A judge is one model, not a team. Try --judge {backbone_of(team)}.")
    if settings.ablations and not any(map(backbone_of, settings.evaluated())):
        raise InputError("--ablations needs a team: --model agents/provider/model.")
    if settings.photo_ablation and settings.no_images:
        raise InputError("--photo-ablation asks both with and without the photos. Leave out --no-images.")
    evaluated = settings.evaluated()
    for name in (called := [*settings.called_for(evaluated), *settings.judges]):
        check_name(name, settings.providers(env), remote=remote)
    if settings.batch:
        check_can_batch(settings, remote=remote)
    if settings.max_cost is not None:
        check_priced(called, prices_of(called, settings, env))
    for name in sorted({*settings.model} - {*evaluated, *called} | {*settings.judge} - {*settings.judges}):
        _log.info("The config has settings for %s, which this command doesn't use.", name)


async def check_all_ready(
    context: AppContext, settings: Settings, spec: RunSpec, names: Iterable[str], *, remote: bool
) -> None:
    """Refuse models that lack a key or an address, unless workers call them or the run is complete."""
    if not remote and await status_of(context.bus, spec.run_id) != "complete":
        for name in names:
            check_ready(name, settings.providers(context.env))


@dataclass(frozen=True)
class StagedRun:
    """A run's checked questions, and its spec as far as the settings give it."""

    spec: RunSpec
    staging: Staging
    settings: Settings
    display: Display
    fresh: bool
    remote: bool

    async def submit(self, context: AppContext) -> RunSpec:
        spec = await self._whole_spec(context, dry=False)
        await check_all_ready(context, self.settings, spec, self._called(), remote=self.remote)
        await check_run_name(context, spec, self.settings.name)
        await publish_staged_run(context.bus, spec, self.staging, fresh=self.fresh)
        return spec

    async def estimate(self, context: AppContext) -> "Estimate":
        from cabbage.estimate.dry_run import estimate_for  # It loads the judge and the team.

        spec = await self._whole_spec(context, dry=True)
        return await estimate_for(
            context, self.settings, spec, self.staging, self.display, remote=self.remote
        )

    async def cost_of_newer_prompts(self, context: AppContext) -> str | None:
        """Return a warning if the run would pay again for answers that the log has under an older prompt."""
        if not runs_with_older_prompts(self.spec, await run_history(context.bus)):
            return None
        found = await self.estimate(context)
        # A live display would hold back a question that has no line end.
        self.display.next_run()
        return found.older_prompts

    async def _whole_spec(self, context: AppContext, *, dry: bool) -> RunSpec:
        """Return the spec with what only the log can tell: deployments, teams' documents and generations."""
        settings = await with_deployments(context, self.settings, self._called(), remote=self.remote, dry=dry)
        evaluated = settings.evaluated()
        spec = with_deployed_judges(self.spec, settings).model_copy(update={"models": models_of(settings)})
        if any(map(backbone_of, evaluated)):
            teams = teams_by_row(settings, await teams_of(context, settings, evaluated))
            spec = spec.model_copy(update={"teams": teams})
            if any(team.tools for team in spec.teams.values()) and (undated := self.staging.count_undated()):
                _log.info(
                    "Questions without a date, for which no evidence can be blocked as too recent: %d.",
                    undated,
                )
        return await with_generations(context.bus, spec, self.staging, self.fresh)

    def _called(self) -> list[str]:
        judges = (judge.model.name for judge in self.spec.judges)
        return [*self.settings.called_for(self.settings.evaluated()), *judges]


@contextmanager
def staged_run(
    session: Session, settings: Settings, *, fresh: bool, remote: bool, dry: bool = False
) -> Iterator[StagedRun]:
    """Check a run's settings, then read and check its questions."""
    settings.check_has_sources()
    if not settings.models:
        raise InputError("Name a model with --model provider/model.")
    if "margin" in settings.model_fields_set and not settings.until_decided:
        raise InputError("--margin is the margin of --until-decided. Add that, or leave out --margin.")
    if settings.until_decided and settings.precision:
        raise InputError("--until-decided and --precision are two rules for when to stop. Choose one.")
    if settings.until_decided and settings.photo_ablation:
        raise InputError("--photo-ablation needs a paired test, which --until-decided spoils. Choose one.")
    # A cap on an unknown price refuses a run, but a dry run only points it out.
    check_names(
        settings.model_copy(update={"max_cost": None}) if dry else settings, session.env, remote=remote
    )
    options = replace(plan_options(session, settings), prompts=prompt_options(settings), keeps_copy=not dry)
    with staged_questions(options, models_of(settings)) as (spec, staging):
        yield StagedRun(with_judges(spec, settings), staging, settings, session.display, fresh, remote)


def plan_options(session: Session, settings: Settings) -> PlanOptions:
    return options_of(settings, session.env, session.addresses.blobs_url, session.display.step)


def with_judges(spec: RunSpec, settings: Settings) -> RunSpec:
    """Return the spec with its scorers, and with its judges and rubrics if any question takes them."""
    spec = settings.scoring().applied_to(spec)
    if not spec.judged_types:
        if settings.judges:
            _log.info("No question here needs a judge, so none is called. See --judge-short.")
        return spec
    # Those that it has already came with its imported answers.
    return spec.model_copy(update={"judges": (*spec.judges, *judges_of(settings, spec))})


def with_deployed_judges(spec: RunSpec, settings: Settings) -> RunSpec:
    """Return the spec with its judges at the deployments that the settings have for them."""
    usual = spec.judge_temperature
    judges = tuple(j if j.is_imported else settings.judge_spec(j.model.name, usual) for j in spec.judges)
    return spec.model_copy(update={"judges": judges})


def judges_of(settings: Settings, spec: RunSpec) -> tuple[JudgeSpec, ...]:
    judges = tuple(settings.judge_spec(name, spec.judge_temperature) for name in sorted(set(settings.judges)))
    for judge in judges:
        if judge.style == "full" and is_in_process(judge.model.name):
            _log.info("A small model gives no signal as a full-style judge. Consider --judge-style simple.")
    return judges


async def teams_of(context: AppContext, settings: Settings, names: Iterable[str]) -> dict[str, TeamSpec]:
    """Return the specs of the teams among these names, with the tools and documents that are at hand now."""
    from cabbage_agents.api import DESCRIPTION, Toolbox, current_index

    toolbox = Toolbox(context.env, context.home.tool_cache, offline=settings.offline)
    index = await current_index(context.bus)
    tools = ({DOCUMENTS: DESCRIPTION} if index else {}) | toolbox.descriptions
    await toolbox.aclose()
    configs = {name: team_config(name, settings.agents) for name in names if backbone_of(name)}
    teams = {
        name: config.spec(partial(settings.member_spec, name), tools, index)
        for name, config in configs.items()
    }
    if online := sorted({tool for team in teams.values() for tool in team.tools} & toolbox.online):
        _log.info(
            "The team may send queries to these tools: %s. --offline leaves them out.", ", ".join(online)
        )
    if "reference" in online and not context.env.get("CABBAGE_CONTACT"):
        _log.info("Wikipedia allows few searches without a contact address. Set CABBAGE_CONTACT to yours.")
    if any("retriever" in configs[name].members and not team.tools for name, team in teams.items()):
        _log.info("The team has no tool, so it retrieves nothing. `cabbage index` gives it your documents.")
    return teams
