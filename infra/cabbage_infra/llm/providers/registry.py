"""The providers that a `provider/model` name may have, and which keys and addresses each may use.

A new provider is an entry in `PROVIDERS`. One with a wire protocol of its own also needs a client, in
`CLIENTS`. No SDK or plug-in is imported here.
"""

import difflib
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import EntryPoint, entry_points
from typing import Literal

from pydantic import JsonValue

from cabbage_contracts.errors import InputError
from cabbage_infra.llm.capabilities import Capabilities as Capabilities, Support
from cabbage_infra.llm.providers.endpoint_tables import (
    EndpointConfig as EndpointConfig,
    fields_in,
)
from cabbage_infra.secret_routes import (
    Route,
    check_extra_moves_nothing,
    check_nothing_copied,
    check_plugin_route,
    check_route,
    check_transport,
    from_shell,
    moved_by_table,
    same_address,
    shell_secret,
)

Api = Literal["openai", "responses", "anthropic", "google", "vertex", "ollama", "http", "local", "plugin"]
# Named and not imported, because each SDK takes about a second to import.
CLIENTS: Mapping[Api, str] = {
    "openai": "cabbage_infra.llm.providers.openai:OpenAIClient",
    "responses": "cabbage_infra.llm.providers.openai_responses:ResponsesClient",
    "anthropic": "cabbage_infra.llm.providers.anthropic:AnthropicClient",
    "google": "cabbage_infra.llm.providers.google:GoogleClient",
    "vertex": "cabbage_infra.llm.providers.google:GoogleClient",
    "ollama": "cabbage_infra.llm.providers.ollama:OllamaClient",
    "http": "cabbage_infra.llm.providers.application:ApplicationClient",
    "local": "cabbage_infra.llm.local.client:LocalClient",
    "plugin": "cabbage_infra.llm.plugins.client:PluginClient",
}

_log = logging.getLogger("cabbage")


@dataclass(frozen=True, slots=True)
class ProviderSettings:
    env: Mapping[str, str] = field(repr=False)
    endpoints: Mapping[str, EndpointConfig] = field(default_factory=dict)
    capabilities: Mapping[str, Capabilities] = field(default_factory=dict)
    # None is our default, which waits out a rate limit.
    max_retries: int | None = None
    timeout: float = 600
    # Each model's `extra`, as an answerer and as a judge.
    extras: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    # By model, why this command must not call it.
    barred: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Provider:
    api: Api
    default_url: str | None = None
    hosted: bool = False
    support: Support = field(default_factory=Support)
    other_key_variables: tuple[str, ...] = ()
    # Header name to variable name.
    header_variables: Mapping[str, str] = field(default_factory=dict)
    other_url_variables: tuple[str, ...] = ()


_GEMINI = Support(token_limit_field="max_output_tokens")
_CLAUDE = Support(top_logprobs=0)
# Anthropic's chat completions ignore schemas and logprobs without an error, so neither could be learnt.
CLAUDE_AS_CHAT = Support(structured="none", top_logprobs=0)

PROVIDERS: Mapping[str, Provider] = {
    "openai": Provider(
        "openai",
        "https://api.openai.com/v1",
        hosted=True,
        support=Support(token_limit_field="max_completion_tokens"),
        header_variables={"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
    ),
    "google": Provider(
        "google",
        "https://generativelanguage.googleapis.com",
        hosted=True,
        support=_GEMINI,
        other_key_variables=("GEMINI_API_KEY",),
    ),
    "anthropic": Provider("anthropic", "https://api.anthropic.com/v1", hosted=True, support=_CLAUDE),
    "azure": Provider(
        "openai",
        support=Support(token_limit_field="max_completion_tokens"),
        other_key_variables=("AZURE_OPENAI_API_KEY",),
        other_url_variables=("AZURE_OPENAI_ENDPOINT",),
    ),
    "vertex": Provider("vertex", "https://aiplatform.googleapis.com", hosted=True, support=_GEMINI),
    "openrouter": Provider("openai", "https://openrouter.ai/api/v1", hosted=True),
    "vllm": Provider("openai", "http://localhost:8000/v1"),
    "sglang": Provider("openai", "http://localhost:30000/v1"),
    "ollama": Provider("ollama", "http://localhost:11434", support=Support(token_limit_field="num_predict")),
    "llamacpp": Provider("openai", "http://localhost:8080/v1"),
    "local": Provider("local"),
}


# An endpoint can't make one of these its own by taking the name.
_TAKEN_KEYS = {
    *(f"{name.upper()}_API_KEY" for name in PROVIDERS),
    *(variable for provider in PROVIDERS.values() for variable in provider.other_key_variables),
    "OPEN_METEO_API_KEY",
}


_PLUGIN = Provider("plugin", support=Support(top_logprobs=0))
USUAL_SUPPORT = {
    "google": _GEMINI,
    "anthropic": _CLAUDE,
    "responses": Support(token_limit_field="max_output_tokens"),
}


def is_in_process(name: str) -> bool:
    provider = PROVIDERS.get(name.partition("/")[0])
    return provider is not None and provider.api == "local"


def check_name(name: str, settings: ProviderSettings, *, remote: bool = False) -> None:
    """Refuse an unknown provider, or settings of the folder's that would redirect its key.

    With `remote` only the form is checked, since workers have their own plug-ins and keys.
    """
    provider, _, model = name.partition("/")
    if not (provider and model and name.isprintable() and model == model.strip()):
        raise InputError(f"{name!r} is not a model name. Write provider/model, such as ollama/gemma3.")
    if listed := re.search(rf",\s*({'|'.join(map(re.escape, [*PROVIDERS, *settings.endpoints]))})/", model):
        raise InputError(
            f"{name!r} names several models. Repeat the flag for each, as in "
            f"--model {provider}/{model[: listed.start()]} --model {listed[1]}/..."
        )
    if provider in PROVIDERS or provider in settings.endpoints or provider in installed_plugins():
        if not remote:
            _check_key_route(name, settings)
        return
    known = list(dict.fromkeys([*PROVIDERS, *settings.endpoints, *sorted(installed_plugins())]))
    spellings = {each: each for each in known} | {"gemini": "google", "hf": "local"}
    nearest = difflib.get_close_matches(provider.lower(), spellings, n=1)
    hint = f" Did you mean {spellings[nearest[0]]}/{model}?" if nearest else ""
    if not remote:
        raise InputError(
            f"Unknown provider {provider!r} in {name}.{hint} Use one of {', '.join(known)}, "
            "install its plug-in, or add an [endpoints.NAME] table to the config file."
        )
    _log.info("%s/ is not known here, so %s needs a worker that serves it.%s", provider, name, hint)


def _check_key_route(name: str, settings: ProviderSettings) -> None:
    prefix, env, extra = name.partition("/")[0], settings.env, settings.extras.get(name, {})
    config, stem = settings.endpoints.get(prefix), variable_stem(prefix)
    provider = provider_of(prefix, config)
    if provider.api == "local":
        return
    if provider.api == "plugin":
        check_plugin_route(name, f"{stem}_", env, extra)
        return
    key, address = key_variable_of(prefix, provider, config, env), url_variable(prefix, env)
    headers, secret = tuple(provider.header_variables.values()), shell_secret(env, [key])
    written = config.base_url if config else None
    in_shell = env[address] if from_shell(env, address) else None
    # Without a key, the SDK finds the user's login by itself.
    saved = "your Google Cloud login" if provider.api == "vertex" and not read_variable(env, key) else None
    if (secret := secret or saved) and provider.api in ("google", "vertex"):
        # The other APIs put `extra` in the body, where it moves nothing.
        check_extra_moves_nothing(extra, secret, name, address)
    if in_shell and (not written or same_address(written, in_shell)):
        check_route(Route(address, (key,), headers), env, saved)
    elif not written and key in _key_variables(prefix, provider) and _is_built_in(prefix, provider):
        check_route(Route(address, (key,), headers, default=provider.default_url or ""), env, saved)
    else:
        check_nothing_copied(env, [key, *headers] if written else [key, *headers, address])
        if secret:
            # An address in the shell shows where the owner meant the key to go.
            if in_shell or not _is_meant_for(key, prefix, provider, written):
                raise moved_by_table(secret, prefix, address)
            check_transport(env, secret)


def _is_built_in(prefix: str, provider: Provider) -> bool:
    return prefix in PROVIDERS and provider.default_url == PROVIDERS[prefix].default_url


def _is_meant_for(key: str, prefix: str, provider: Provider, url: str | None) -> bool:
    """Say whether an endpoint table may use this key of the shell's, with no address in the shell."""
    # An application's table also words the request, and could have any server publish the key.
    if provider.api == "http" or key not in _key_variables(prefix, provider):
        return False
    if url and provider.default_url:
        return same_address(url, provider.default_url)
    return key not in _TAKEN_KEYS and variable_stem(prefix) not in map(variable_stem, installed_plugins())


def effort_as_extra(name: str, effort: str, endpoints: Mapping[str, EndpointConfig]) -> dict[str, JsonValue]:
    """Return a reasoning effort as it enters a model's `extra`, and so its keys. Clients word it further."""
    prefix = name.partition("/")[0]
    api = provider_of(prefix, endpoints.get(prefix)).api
    # It would be ignored, and two variants would then differ only in name.
    if api == "local" or (prefix, api) == ("anthropic", "openai"):
        raise InputError(f"{name} takes no reasoning_effort. Give its own parameters in `extra`.")
    if (api, effort) == ("anthropic", "minimal"):
        raise InputError(f"{name} has no reasoning_effort of minimal. Use none or low.")
    if api in ("google", "vertex"):
        return {"thinking_config": {"thinking_budget": 0} if effort == "none" else {"thinking_level": effort}}
    return {"reasoning_effort": effort}


def provider_of(prefix: str, config: EndpointConfig | None) -> Provider:
    """Return a name's provider. A table with a built-in's name only moves it, unless it changes the API."""
    built_in = PROVIDERS.get(prefix)
    if config is None:
        return built_in or _PLUGIN
    # Ollama serves both APIs at one address, and its OpenAI-style one cuts prompts.
    api: Api = "ollama" if (prefix, config.api) == ("ollama", "openai") else config.api
    if built_in and ("api" not in config.model_fields_set or api == built_in.api):
        return built_in
    if built_in and (built_in.api, api) in (("openai", "responses"), ("anthropic", "openai")):
        return replace(built_in, api=api, support=USUAL_SUPPORT.get(api, CLAUDE_AS_CHAT))
    if config.api == "http":
        takes_temperature = "temperature" in fields_in(config.request)
        return Provider("http", support=Support("none", top_logprobs=0, temperature=takes_temperature))
    return Provider(config.api, support=USUAL_SUPPORT.get(config.api, Support()))


def variable_stem(prefix: str) -> str:
    return re.sub(r"[^A-Z0-9]", "_", prefix.upper())


def read_variable(env: Mapping[str, str], variable: str) -> str:
    value = env.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{variable} holds a line break or a character outside ASCII. Set it again.")
    return value


def url_variable(prefix: str, env: Mapping[str, str]) -> str:
    own = f"{variable_stem(prefix)}_BASE_URL"
    others = PROVIDERS[prefix].other_url_variables if prefix in PROVIDERS else ()
    return next((name for name in (own, *others) if env.get(name, "").strip()), next(iter(others), own))


def _key_variables(prefix: str, provider: Provider) -> list[str]:
    return [f"{variable_stem(prefix)}_API_KEY", *provider.other_key_variables]


def key_variable_of(
    prefix: str, provider: Provider, config: EndpointConfig | None, env: Mapping[str, str]
) -> str:
    variables = [config.api_key_env] if config and config.api_key_env else _key_variables(prefix, provider)
    return next((variable for variable in variables if env.get(variable, "").strip()), variables[0])


def installed_plugins() -> dict[str, list[EntryPoint]]:
    """Return the plug-ins by provider. This reads every package's metadata, so built-in providers skip it."""
    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group="cabbage.models"):
        found.setdefault(entry.name, []).append(entry)
    return found


def package_of(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module
