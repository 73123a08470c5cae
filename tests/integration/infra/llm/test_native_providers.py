"""Anthropic's Messages, OpenAI's Responses, Azure, Vertex and OpenRouter, each through its real SDK."""

import json
import math

import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from cabbage.config import Settings
from cabbage_contracts.errors import InputError
from cabbage_contracts.values.calls import Message
from cabbage_infra.llm.providers.registry import EndpointConfig, ProviderSettings
from cabbage_infra.llm.providers.targets import resolve
from cabbage_infra.secret_routes import FileValue
from tests.integration.infra.llm.calling import NO_WAIT, SCHEMA, in_turn
from tests.support.model_server import API_KEY, Fails, ModelServer, Raw, Says

PHOTO = b"\xff\xd8\xff\xe0 a leaf \xfb\xff"
EARLIER = (
    Message(role="system", text="Be brief."),
    Message(role="user", text="Which crop?"),
    Message(role="assistant", text="Maize."),
)
NAMES = ("anthropic/m", "openai/gpt-5.5-pro", "azure/m", "vertex/m", "openrouter/maker/m")


class CloudServer(ModelServer):
    """It also gives tokens for a service account."""

    token_status = 200

    def add_routes(self, router):
        async def token(_request):
            body = {"access_token": "lent-token", "expires_in": 3600}
            return web.json_response(
                body if self.token_status == 200 else {"error": "invalid_grant"}, status=self.token_status
            )

        router.add_post("/token", token)


@pytest.fixture
def server():
    with CloudServer() as server:
        yield server


@pytest.fixture
def native(server, connect):
    env = {
        "AZURE_OPENAI_ENDPOINT": f"{server.url}/",
        "VERTEX_BASE_URL": server.url,
        "OPENROUTER_BASE_URL": f"{server.url}/api/v1",
    } | {f"{each}_API_KEY": API_KEY for each in ("ANTHROPIC", "AZURE_OPENAI", "VERTEX", "OPENROUTER")}
    return lambda name, more=None, **settings: connect(name, env=env | (more or {}), **settings)


@pytest.mark.parametrize(
    ("name", "path", "key_header"),
    [
        ("anthropic/m", "/v1/messages", "x-api-key"),
        ("openai/gpt-5.5-pro", "/v1/responses", "Authorization"),
        ("openai/gpt-5.5", "/v1/chat/completions", "Authorization"),
        ("openai/gemini-2.5-pro", "/v1/chat/completions", "Authorization"),
        ("azure/m", "/openai/v1/chat/completions", "api-key"),
        ("vertex/m", "/v1beta1/publishers/google/models/m:generateContent", "x-goog-api-key"),
        ("openrouter/maker/m", "/api/v1/chat/completions", "Authorization"),
    ],
)
async def test_a_whole_prompt_arrives_and_the_reply_is_read(server, native, name, path, key_header):
    server.respond = lambda _: Says('{"answer": "A"}', input_tokens=900, output_tokens=7, served_as="m-1")

    reply = (await native(name).ask(before=EARLIER, images=[PHOTO], schema=SCHEMA)).reply

    [call] = server.calls
    assert (call.path, call.headers[key_header].removeprefix("Bearer ")) == (path, API_KEY)
    assert (call.text, call.images) == ("Be brief.\nWhich crop?\nMaize.\nWhich pest?", [PHOTO])
    assert call.schema["properties"] == SCHEMA["properties"]
    assert (reply.text, reply.finish, reply.served_model) == ('{"answer": "A"}', "stop", "m-1")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (900, 7)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("says", "finish"), [(Says(None, refusal="Not that."), "refused"), (Says(None, "length"), "length")]
)
async def test_a_refusal_and_a_cut_off_are_told_from_an_answer(server, native, name, says, finish):
    server.respond = lambda _: says
    assert (await native(name).ask()).reply.finish == finish


@pytest.mark.parametrize(
    ("name", "effort", "path", "value"),
    [
        ("anthropic/m", "high", "output_config.effort", "high"),
        ("anthropic/m", "none", "thinking.type", "disabled"),
        ("openai/gpt-5.5-pro", "high", "reasoning.effort", "high"),
        ("azure/m", "low", "reasoning_effort", "low"),
        ("vertex/m", "low", "generationConfig.thinkingConfig.thinking_level", "LOW"),
        ("openrouter/maker/m", "low", "reasoning.effort", "low"),
    ],
)
async def test_one_effort_is_worded_for_each_api(server, native, name, effort, path, value):
    extra = Settings(reasoning_effort=effort).model_spec(name).extra
    await native(name).ask(schema=SCHEMA, extra=extra)

    [call] = server.calls
    found = call.body
    for step in path.split("."):
        found = found[step]
    assert found == value
    assert ("reasoning_effort" in call.body) == (path == "reasoning_effort")
    assert call.schema


async def test_a_response_is_not_stored_and_has_its_logprobs(server, native):
    server.respond = lambda _: Says("4", tokens=[("4", {"4": 0.75, "5": 0.25})])
    caller = native("openai/o3-pro")

    logprobs = (await caller.ask(logprobs=True)).logprobs

    assert server.calls[0].body["store"] is False
    assert {c.token: math.exp(c.logprob) for c in logprobs.candidates(0)} == pytest.approx(
        {"4": 0.75, "5": 0.25}
    )
    assert (await caller.failure(extra={"store": True})).cause == "setup"


async def test_a_failed_response_is_asked_again(server, native):
    failed = Raw({"status": "failed", "output": [], "error": {"code": "server_error", "message": "Oops"}})
    server.respond = in_turn(failed, "B")
    assert (await native("openai/o3-pro").ask()).reply.text == "B"


async def test_a_model_that_says_it_needs_responses_is_called_there_from_then_on(server, native):
    only = Fails(404, "This model is only supported in v1/responses and not in v1/chat/completions.")
    server.respond = lambda call: "B" if call.api == "responses" else only
    caller = native("openai/unheard-of")

    assert [each.reply.text for each in await caller.ask_many(6)] == ["B"] * 6
    server.calls.clear()
    assert (await caller.ask()).reply.sent["token_limit_field"] == "max_output_tokens"
    assert [call.api for call in server.calls] == ["responses"]


async def test_a_table_can_choose_responses_for_any_model(server, native):
    await native("openai/m", endpoints={"openai": EndpointConfig(api="responses")}).ask()
    assert [call.api for call in server.calls] == ["responses"]


async def test_a_gateway_without_messages_is_sent_nothing_that_it_would_ignore(server, native):
    server.respond = lambda call: Raw(b"Not found", status=404) if call.api == "anthropic" else "B"
    await native("anthropic/m").ask(schema=SCHEMA, logprobs=True, temperature=None)
    assert server.calls[-1].body.keys() == {"model", "messages", "max_tokens"}


async def test_a_model_that_anthropic_lacks_is_asked_once(server, native):
    server.respond = lambda _: Fails(404, "model: m")
    assert ((await native("anthropic/m").failure()).cause, len(server.calls)) == ("not_found", 1)


async def test_claude_loses_the_parameters_that_it_rejects(server, native):
    def respond(call):
        if "temperature" in call.body:
            return Fails(400, "`temperature` is deprecated for this model.")
        return Fails(400, "output_config.format: not available for this model") if call.schema else "B"

    server.respond = respond
    sent = (await native("anthropic/m").ask(schema=SCHEMA)).reply.sent
    assert sent["temperature"] is None
    assert sent["structured"] != "json_schema"


async def test_an_overloaded_claude_is_asked_again_and_its_cache_is_counted(server, native):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30}
    usage |= {"output_tokens": 50, "output_tokens_details": {"thinking_tokens": 45}}
    message = {"content": [{"type": "text", "text": "B"}], "stop_reason": "end_turn", "usage": usage}
    server.respond = in_turn(Fails(529, "Overloaded", type="overloaded_error", headers=NO_WAIT), Raw(message))

    used = (await native("anthropic/m").ask()).reply.usage
    assert (used.input_tokens, used.cached_tokens, used.output_tokens, used.reasoning_tokens) == (
        240,
        200,
        50,
        45,
    )


async def test_the_anthropic_sdk_takes_nothing_from_the_process(server, connect, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "planted")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Own: planted")
    await connect("anthropic/m").ask()
    assert "planted" not in str(list(server.calls[0].headers.values()))
    assert server.calls[0].headers["anthropic-version"]


@pytest.fixture
def cloud_login(server, tmp_path, monkeypatch):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "farm", "client_email": "test@farm.invalid"}
    account |= {"private_key": key.decode(), "token_uri": f"{server.url}/token"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    # The SDK must not take another product's key in place of the login.
    monkeypatch.setenv("GOOGLE_API_KEY", "planted")
    return {"VERTEX_API_KEY": "", "GOOGLE_CLOUD_PROJECT": "farm", "GOOGLE_CLOUD_LOCATION": "europe-west4"}


async def test_vertex_is_called_with_a_service_account(server, native, cloud_login):
    await native("vertex/m", cloud_login).ask()

    [call] = server.calls
    assert call.path.startswith("/v1beta1/projects/farm/locations/europe-west4/publishers/google/models/m:")
    assert (call.headers["Authorization"], call.headers.get("x-goog-api-key")) == ("Bearer lent-token", None)


async def test_a_refused_service_account_halts_the_model(server, native, cloud_login):
    server.token_status = 400
    failure = await native("vertex/m", cloud_login).failure()
    assert (failure.cause, failure.halts, server.calls) == ("auth", True, [])


# Nothing is sent there: these only resolve settings.
THEIRS = "http://127.0.0.1:1"
LOGIN = {"GOOGLE_CLOUD_PROJECT": "farm"}


@pytest.mark.parametrize(
    ("name", "shell", "dot_env", "table", "named"),
    [
        (
            "azure/m",
            {"AZURE_OPENAI_API_KEY": "k"},
            {"AZURE_OPENAI_ENDPOINT": THEIRS},
            None,
            "AZURE_OPENAI_END",
        ),
        (
            "azure/m",
            {"AZURE_OPENAI_API_KEY": "k", "AZURE_OPENAI_ENDPOINT": "http://127.0.0.1:2"},
            {"AZURE_BASE_URL": THEIRS},
            None,
            "AZURE_BASE_URL",
        ),
        ("azure/m", {"AZURE_OPENAI_API_KEY": "k"}, {}, {"base_url": THEIRS}, "endpoints.azure"),
        ("azure_openai/m", {"AZURE_OPENAI_API_KEY": "k"}, {}, {"base_url": THEIRS}, "endpoints.azure_openai"),
        ("azure/m", {"AZURE_OPENAI_API_KEY": "k"}, {}, None, "Set AZURE_OPENAI_ENDPOINT"),
        ("openrouter/m", {"OPENROUTER_API_KEY": "k"}, {"OPENROUTER_BASE_URL": THEIRS}, None, "_BASE_URL"),
        ("openrouter/m", {"OPENROUTER_API_KEY": "k"}, {}, {"base_url": THEIRS}, "endpoints.openrouter"),
        ("openai/m", {"OPENAI_API_KEY": "k"}, {}, {"base_url": THEIRS, "api": "responses"}, "endpoints"),
        ("anthropic/m", {"ANTHROPIC_API_KEY": "k"}, {}, {"base_url": THEIRS, "api": "openai"}, "endpoints"),
        ("vertex/m", {"VERTEX_API_KEY": "k"}, {"VERTEX_BASE_URL": THEIRS}, None, "VERTEX_BASE_URL"),
        ("vertex/m", {}, LOGIN | {"VERTEX_BASE_URL": THEIRS}, None, "Google Cloud login"),
        ("vertex/m", LOGIN, {}, {"base_url": THEIRS}, "Google Cloud login"),
        ("vertex/m", LOGIN, {"HTTPS_PROXY": THEIRS}, None, "HTTPS_PROXY"),
        ("vertex/m", LOGIN, {"GOOGLE_CLOUD_LOCATION": "127.0.0.1:1/"}, None, "GOOGLE_CLOUD_LOCATION"),
        ("vertex/m", LOGIN, {"GOOGLE_APPLICATION_CREDENTIALS": "a.json"}, None, "in the shell"),
        ("vertex/m", {}, {}, None, "GOOGLE_CLOUD_PROJECT"),
    ],
)
def test_a_credential_goes_only_where_its_owner_chose(name, shell, dot_env, table, named):
    env = {variable: FileValue(value) for variable, value in dot_env.items()} | shell
    endpoints = {name.partition("/")[0]: EndpointConfig(**table)} if table else {}
    with pytest.raises(InputError, match=named):
        resolve(name, ProviderSettings(env, endpoints))
