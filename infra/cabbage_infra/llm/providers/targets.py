"""Turns a model's name and the settings into what a client needs: the API, the address and the key.

No SDK is imported here, and of the plug-ins only the one that is asked for.
"""

import os
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from cabbage_contracts.errors import InputError
from cabbage_infra.extras import require_extra
from cabbage_infra.http import is_http_url
from cabbage_infra.llm.capabilities import Capabilities, Support
from cabbage_infra.llm.providers.endpoint_tables import (
    EndpointConfig,
    fields_in,
    filled,
    is_secret_header,
)
from cabbage_infra.llm.providers.registry import (
    CLAUDE_AS_CHAT,
    PROVIDERS,
    USUAL_SUPPORT,
    Api,
    Provider,
    ProviderSettings,
    check_name,
    installed_plugins,
    key_variable_of,
    package_of,
    provider_of,
    read_variable,
    url_variable,
    variable_stem,
)
from cabbage_infra.redaction import described
from cabbage_infra.secret_routes import (
    TRANSPORT,
    export,
    from_file,
    same_address,
)

# OpenAI's models that have no chat completions. Any other says so when it is first called.
_RESPONSES_ONLY = re.compile(
    r"computer-use|(gpt|o\d)-(.*-)?(pro|codex|deep-research|cyber|law|healthcare|rosalind|daybreak)(-|$)"
)
_HAVE_CHAT_TOO = ("anthropic", "responses")
_IMITATED_BY_OLLAMA = ("openai", "responses", "anthropic")


@dataclass(frozen=True, slots=True)
class Target:
    """All that is needed to call one model. Credentials are kept out of `url` and of the repr."""

    name: str
    api: Api
    model: str
    support: Support
    configured: frozenset[str]
    url: str = ""
    url_setting: str = ""
    key_variable: str = ""
    key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)
    plugin: type[Any] | None = None
    application: EndpointConfig | None = field(default=None, repr=False)
    # The API to turn to, if the server says that the model is not served through this one.
    other_api: Api | None = None
    # Set where Vertex AI is called with the user's Google Cloud login, and not with a key.
    project: str | None = None
    location: str | None = None
    # Set at Ollama's own API, if the user named another. It is the one to go back to.
    turned_from: "Target | None" = field(default=None, repr=False)
    # Whether Ollama answers here, behind a gateway that hides its own API.
    relays_ollama: bool = False

    @property
    def provider(self) -> str:
        return self.name.partition("/")[0]

    @property
    def may_be_ollama(self) -> bool:
        """Whether an Ollama could be answering here, through another API than its own."""
        if self.api not in _IMITATED_BY_OLLAMA or self.provider == "azure" or self.relays_ollama:
            return False
        hosted = (provider.default_url or "" for provider in PROVIDERS.values() if provider.hosted)
        return not any(same_address(self.url, url) for url in hosted)

    @property
    def headers_with_key(self) -> dict[str, str]:
        """The headers for a request that no SDK sends. A login in the URL wins over the key."""
        bearer = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        return {**bearer, **self.headers}


def address_of(name: str, settings: ProviderSettings) -> str | None:
    """Return a model's URL without credentials, or None if it has none. No key is needed."""
    prefix = name.partition("/")[0]
    config = settings.endpoints.get(prefix)
    provider = provider_of(prefix, config)
    setting, url = _own_url(prefix, config, settings.env)
    if provider.api in ("local", "plugin") or not (url := url or provider.default_url or ""):
        return None
    target = Target(name, provider.api, "", provider.support, frozenset(), url_setting=setting)
    return _with_url(target, url, {}).url


def check_ready(name: str, settings: ProviderSettings) -> None:
    """Find what would stop the first call, without the network."""
    resolve(name, settings)


def resolve(name: str, settings: ProviderSettings) -> Target:
    if name in settings.barred:
        raise InputError(settings.barred[name])
    check_name(name, settings)
    prefix, _, model = name.partition("/")
    config = settings.endpoints.get(prefix)
    provider = provider_of(prefix, config)
    declared = settings.capabilities.get(name, Capabilities()).model_dump(exclude_none=True)
    if provider.api in ("google", "vertex") and "token_limit_field" in declared:
        raise InputError(f"{name} has only one token limit field. Remove token_limit_field from its config.")
    if provider.api in ("ollama", "anthropic", "responses"):
        declared.pop("token_limit_field", None)
    target = Target(name, provider.api, model, replace(provider.support, **declared), frozenset(declared))
    if provider.api == "plugin":
        return _plugged_in(target, settings.env)
    if provider.api != "local":
        target = _located(target, provider, config or EndpointConfig(), settings.env)
        return target if config and "api" in config.model_fields_set else _with_other_api(target, provider)
    require_extra("local", name)
    return target


def _with_other_api(target: Target, provider: Provider) -> Target:
    """Choose between the two APIs that a provider may serve a model through."""
    if target.provider in ("openai", "azure"):
        target = replace(target, other_api="responses")
        if not _RESPONSES_ONLY.match(target.model):
            return target
        target = through_other_api(target)
    # A gateway may offer chat completions alone.
    is_moved = not same_address(target.url, provider.default_url or "")
    return replace(target, other_api="openai") if is_moved and target.api in _HAVE_CHAT_TOO else target


def through_other_api(target: Target) -> Target:
    """Return the same model at its `other_api`. What the user declared of it still holds."""
    assert target.other_api
    if target.other_api == "responses":
        usual = USUAL_SUPPORT["responses"]
    else:
        usual = CLAUDE_AS_CHAT if target.api == "anthropic" else PROVIDERS["openai"].support
    return _through(target, target.other_api, usual)


def through_ollama(target: Target) -> Target:
    """Return the same model on the same server, at Ollama's own API."""
    target = replace(target, url=target.url.removesuffix("/v1"), turned_from=target)
    return _through(target, "ollama", PROVIDERS["ollama"].support)


def as_ollamas_gateway(target: Target) -> Target:
    """Return the same model at a gateway, which passes on to Ollama only the API that the user named."""
    # Ollama ignores the other name.
    if target.api == "openai" and "token_limit_field" not in target.configured:
        target = replace(target, support=replace(target.support, token_limit_field="max_tokens"))
    return replace(target, relays_ollama=True)


def _through(target: Target, api: Api, usual: Support) -> Target:
    declared = {name: getattr(target.support, name) for name in target.configured - {"token_limit_field"}}
    return replace(target, api=api, other_api=None, support=replace(usual, **declared))


def _plugged_in(target: Target, env: Mapping[str, str]) -> Target:
    start = f"{variable_stem(target.provider)}_"
    variables = {n: value for n, value in env.items() if n.startswith(start) and not TRANSPORT.fullmatch(n)}
    # A plug-in that is already imported may still hold the key of an earlier .env.
    keys = {source.get(f"{start}API_KEY", "").strip() for source in (env, os.environ)}
    secrets = tuple(keys - {""})
    export(variables, start)
    return replace(target, secrets=secrets, plugin=_load_plugin(target.provider, variables, secrets))


def _own_url(prefix: str, config: EndpointConfig | None, env: Mapping[str, str]) -> tuple[str, str]:
    """Return the setting that holds the provider's address, and its value, which may be empty."""
    if config and config.base_url:
        return f"base_url in [endpoints.{prefix}]", config.base_url
    variable = url_variable(prefix, env)
    return variable, read_variable(env, variable)


def _located(target: Target, provider: Provider, config: EndpointConfig, env: Mapping[str, str]) -> Target:
    prefix = target.provider
    url_setting, own_url = _own_url(prefix, config, env)
    url = own_url or provider.default_url
    if not url:
        setting = url_setting if provider.other_url_variables else f"base_url in [endpoints.{prefix}]"
        raise InputError(f"{target.name} has no address. Set {setting}.")

    key_variable = key_variable_of(prefix, provider, config, env)
    key = read_variable(env, key_variable)
    needs_key = config.api_key_env or "key" in fields_in(config.headers) or (provider.hosted and not own_url)
    if not key and provider.api == "vertex" and not config.api_key_env:
        target = _with_cloud_project(target, env)
    elif not key and needs_key:
        raise InputError(f"{target.name} needs a key. Set {key_variable} in the environment or in .env.")

    headers = {
        h: value for h, name in provider.header_variables.items() if (value := read_variable(env, name))
    }
    if key and prefix == "azure":
        headers["api-key"] = key
    target = replace(target, url_setting=url_setting, key_variable=key_variable, key=key or None)
    if provider.api == "http":
        return _as_application(_with_url(target, url, {}), config)
    return _with_url(target, url, headers)


def _with_cloud_project(target: Target, env: Mapping[str, str]) -> Target:
    """Add the project and region in which Vertex AI is called with the user's Google Cloud login."""
    if not (project := read_variable(env, "GOOGLE_CLOUD_PROJECT")):
        raise InputError(
            f"{target.name} needs GOOGLE_CLOUD_PROJECT, to use your Google Cloud login, or VERTEX_API_KEY."
        )
    # Such a file can name any address, and any file or program as the source of its secret.
    if from_file(env, "GOOGLE_APPLICATION_CREDENTIALS"):
        raise InputError("Set GOOGLE_APPLICATION_CREDENTIALS in the shell, and not in .env.")
    location = read_variable(env, "GOOGLE_CLOUD_LOCATION") or "global"
    # They become parts of the host's name and of the path.
    if not re.fullmatch(r"[a-z0-9-]+", location):
        raise InputError("GOOGLE_CLOUD_LOCATION must be a region, such as europe-west4, or global.")
    if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", project):
        raise InputError("GOOGLE_CLOUD_PROJECT must be a project's id, such as my-farm-123.")
    return replace(target, project=project, location=location)


def _as_application(target: Target, config: EndpointConfig) -> Target:
    """Add the table's headers. The key is a bearer token, unless one of them places it."""
    if "model" in fields_in(config.headers) and not target.model.isascii():
        raise InputError(f"{target.name} is sent in a header, so give it a name in ASCII.")
    own = filled(config.headers, {"key": target.key, "model": target.model}.get)
    usual = target.headers if "key" in fields_in(config.headers) else target.headers_with_key
    replaced = {name.lower() for name in own}
    headers = {name: value for name, value in usual.items() if name.lower() not in replaced} | own
    written = [value.split()[-1] for name, value in own.items() if is_secret_header(name) and value.strip()]
    return replace(target, application=config, headers=headers, secrets=(*target.secrets, *written))


def _with_url(target: Target, url: str, headers: dict[str, str]) -> Target:
    """Take the credentials and the query out of the URL, so that what is left can be shown."""
    if not is_http_url(url):
        raise InputError(f"{target.url_setting} is not a URL. Write it like http://localhost:8000/v1.")
    parts = urlsplit(url)
    if parts.query and target.api in ("google", "vertex"):
        raise InputError(f"{target.url_setting} can't have a query. Put the key in {target.key_variable}.")

    query = dict(parse_qsl(parts.query))
    secrets = [target.key, *query.values()]
    if parts.username is not None:
        user, password = unquote(parts.username), unquote(parts.password or "")
        token = b64encode(f"{user}:{password}".encode()).decode()
        headers = headers | {"Authorization": f"Basic {token}"}
        secrets += [token, user, password, parts.password]
    # A model's address is a base, and an application's is the whole of it.
    path = parts.path if target.api == "http" else parts.path.rstrip("/")
    if target.api == "ollama":
        path = re.sub("/(v1|api)$", "", path)
    elif target.provider == "azure" and target.api != "http" and path in ("", "/openai"):
        path = "/openai/v1"
    return replace(
        target,
        url=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}",
        headers=headers,
        query=query,
        secrets=tuple(secret for secret in secrets if secret),
    )


def _load_plugin(provider: str, variables: Mapping[str, str], secrets: Iterable[str]) -> type[Any]:
    entries = installed_plugins().get(provider, [])
    packages = " and ".join(sorted(map(package_of, entries))) or "none"
    if len(entries) != 1:
        raise InputError(f"One package must provide {provider}/, and {packages} do. Keep only one installed.")
    # A plug-in reads os.environ, which lacks what is set in .env.
    for name, value in variables.items():
        os.environ.setdefault(name, value)
    try:
        model: type[Any] = entries[0].load()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The plug-in {provider} can't be imported ({described(error, secrets)}). "
            f"Install what it lacks, or correct the package {packages}."
        ) from None
    if not (isinstance(model, type) and callable(getattr(model, "complete", None))):
        raise InputError(
            f"The plug-in {provider} names {entries[0].value}, which is not a class with a `complete` "
            f"method. Correct the package {packages}."
        )
    return model
