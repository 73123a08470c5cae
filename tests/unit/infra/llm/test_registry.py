import subprocess
import sys

import pytest
from pydantic import ValidationError

from cabbage_contracts.errors import InputError
from cabbage_infra.llm.capabilities import Capabilities
from cabbage_infra.llm.providers.registry import EndpointConfig, ProviderSettings, check_name
from cabbage_infra.llm.providers.targets import check_ready, resolve

NOTHING = ProviderSettings(env={})


@pytest.mark.parametrize("name", ["gpt", "openai/", "/gpt", "openai/ gpt", "openai/a\nb", ""])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(InputError, match="provider/model"):
        check_name(name, NOTHING)


@pytest.mark.parametrize(("typed", "meant"), [("opnai", "openai"), ("Gemini", "google"), ("farmm", "farm")])
def test_an_unknown_provider_gets_the_nearest_suggested(typed, meant):
    settings = ProviderSettings(env={}, endpoints={"farm": EndpointConfig(base_url="http://127.0.0.1:1")})
    with pytest.raises(InputError, match=f"Did you mean {meant}/m"):
        check_name(f"{typed}/m", settings)


def test_a_model_name_may_hold_slashes():
    assert resolve("vllm/Qwen/Qwen3-VL", NOTHING).model == "Qwen/Qwen3-VL"


@pytest.mark.parametrize("provider", ["openai", "google", "anthropic"])
def test_a_hosted_provider_needs_a_key_in_the_settings(provider, monkeypatch):
    variable = f"{provider.upper()}_API_KEY"
    monkeypatch.setenv(variable, "only-in-the-process")
    with pytest.raises(InputError, match=f"Set {variable}"):
        check_ready(f"{provider}/m", ProviderSettings(env={variable: " "}))


def test_a_key_is_optional_with_a_base_url_or_a_self_hosted_server():
    assert resolve("openai/m", ProviderSettings(env={"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"})).key is None
    assert resolve("ollama/m", NOTHING).key is None


def test_gemini_has_a_second_key_variable():
    assert resolve("google/m", ProviderSettings(env={"GEMINI_API_KEY": "b"})).key == "b"
    assert (
        resolve("google/m", ProviderSettings(env={"GEMINI_API_KEY": "b", "GOOGLE_API_KEY": "a"})).key == "a"
    )


def test_a_further_endpoint_reads_variables_named_after_it():
    env = {"MY_FARM_API_KEY": "k", "MY_FARM_BASE_URL": "http://127.0.0.1:1/v1/"}
    target = resolve("my-farm/m", ProviderSettings(env=env, endpoints={"my-farm": EndpointConfig()}))
    assert (target.url, target.key) == ("http://127.0.0.1:1/v1", "k")


@pytest.mark.parametrize(
    ("config", "fix"),
    [
        (EndpointConfig(), "Set base_url"),
        (EndpointConfig(base_url="http://127.0.0.1:1", api_key_env="FARM_TOKEN"), "Set FARM_TOKEN"),
        (EndpointConfig(base_url="localhost:8000"), "not a URL"),
        (EndpointConfig(base_url="http://me:hunter2@localhost:port"), "not a URL"),
    ],
)
def test_an_incomplete_endpoint_names_its_fix(config, fix):
    with pytest.raises(InputError, match=fix) as raised:
        check_ready("farm/m", ProviderSettings(env={}, endpoints={"farm": config}))
    assert "hunter2" not in str(raised.value)


def test_a_key_pasted_as_a_variable_name_is_not_echoed():
    with pytest.raises(ValidationError) as raised:
        EndpointConfig(api_key_env="sk-abcdef")
    assert "abcdef" not in str(raised.value)


def test_no_repr_shows_a_secret():
    settings = ProviderSettings(
        env={"VLLM_API_KEY": "hunter1", "VLLM_BASE_URL": "http://a:hunter2@h/?k=hunter3"}
    )
    assert "hunter" not in f"{settings} {resolve('vllm/m', settings)}"


@pytest.mark.parametrize("fields", [{"top_logprobs": 21}, {"structured": "yaml"}, {"logprobs": True}])
def test_wrong_capabilities_are_refused(fields):
    with pytest.raises(ValidationError):
        Capabilities(**fields)


def test_a_local_model_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setattr("cabbage_infra.extras.find_spec", lambda _module: None)
    with pytest.raises(InputError, match=r"local extra.*pip install torch transformers llguidance"):
        check_ready("local/a/b", NOTHING)


def test_checking_and_constructing_import_no_sdk():
    script = """
import asyncio, sys
from cabbage_infra.llm.endpoint import Endpoint
from cabbage_infra.llm.providers.registry import ProviderSettings
from cabbage_infra.llm.providers.targets import check_ready
settings = ProviderSettings(env={"OPENAI_API_KEY": "k", "GOOGLE_API_KEY": "k"})
for name in ("openai/m", "google/m", "local/m"):
    check_ready(name, settings)
    Endpoint(name, settings, 1, asyncio.Event())
print({"openai", "google.genai", "torch", "transformers"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
