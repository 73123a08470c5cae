"""Trying a model as a run would, with no server."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import aclosing

from cabbage.config import Settings
from cabbage.event_loop import run_briefly
from cabbage_agents.api import backbone_of
from cabbage_contracts.errors import InputError
from cabbage_infra.llm.endpoint import Endpoint
from cabbage_infra.llm.providers.registry import PROVIDERS, check_name, installed_plugins, package_of
from cabbage_infra.llm.providers.targets import check_ready
from cabbage_runner.api import CALLS, CheckResult, run_checks


def check_model(
    name: str,
    settings: Settings,
    env: Mapping[str, str],
    tell: Callable[[str], None],
    on_result: Callable[[CheckResult], None],
) -> None:
    """Run every check on a model, and pass on each result as it comes."""

    async def check() -> None:
        try:
            check_ready(name, settings.providers(env))
        except InputError as error:
            on_result(CheckResult("import", "fail", str(error)))
            return
        endpoint = Endpoint(name, settings.providers(env), settings.concurrency_of(name), asyncio.Event())
        async with aclosing(endpoint):
            async for result in run_checks(endpoint, settings.model_spec(name)):
                on_result(result)

    _check_reachable(name, settings, env)
    tell(f"Making {CALLS} real calls to {name}. They may cost money, and are not recorded.")
    run_briefly(check)


def _check_reachable(name: str, settings: Settings, env: Mapping[str, str]) -> None:
    provider, is_team = name.partition("/")[0], backbone_of(name) is not None
    is_taken = is_team or provider in PROVIDERS or provider in settings.endpoints
    if is_taken and (entries := installed_plugins().get(provider)):
        raise InputError(
            f"{provider}/ is built in or in the config file, so the plug-in of that name is never used. "
            f"Rename the entry point of {package_of(entries[0])}."
        )
    if is_team:
        raise InputError(f"{name} is a team. Check each of its models, such as {backbone_of(name)}.")
    check_name(name, settings.providers(env))
