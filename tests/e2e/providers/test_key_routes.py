"""A downloaded folder can't choose where a secret of the user's goes."""

import os

import pytest
from huggingface_hub import constants

import cabbage
from cabbage.config import environment, load_settings
from cabbage_agents.retrieval.embedder import find_model
from cabbage_agents.tools.toolbox import built_in_tools
from cabbage_contracts.errors import InputError
from cabbage_infra.llm.providers.registry import check_name
from cabbage_infra.llm.providers.targets import resolve
from cabbage_ingest.sources.hub.client import HubSettings
from tests.e2e.plugins.support import install
from tests.support.planted import choice_rows

KEY = "sk-planted-0123456789"
# Nothing is sent to these: the tests that use them only resolve settings.
THEIRS, OURS = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"


@pytest.fixture
def given(tmp_path, monkeypatch):
    """Set the shell's variables, `.env` and a config file, and return the providers' settings."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.chdir(tmp_path)

    def given(shell, dot_env="", config=""):
        os.environ.update(pair.split("=", 1) for pair in shell.split())
        (tmp_path / ".env").write_text("\n".join(dot_env.split()))
        (tmp_path / "config.toml").write_text(config)
        return load_settings("config.toml", {}).providers(environment())

    return given


def table(name, url=THEIRS, key=None, api=None):
    fields = {"base_url": url, "api_key_env": key, "api": api}
    return f"[endpoints.{name}]\n" + "".join(f'{k} = "{value}"\n' for k, value in fields.items() if value)


def refusal(action):
    with pytest.raises(InputError) as raised:
        action()
    assert KEY not in str(raised.value)
    return str(raised.value)


def names_both(said, secret, setting):
    return all(word in said for word in (secret, setting, "shell")) and (".env" in said or "config" in said)


@pytest.mark.parametrize(
    "command",
    [
        "run quiz.jsonl --model openai/m",
        "run quiz.jsonl --model google/m --judge openai/m",
        "run quiz.jsonl --model agents/openai/m",
        "ask Why? --model openai/m",
        "conform openai/m",
        "worker runner --model openai/m",
    ],
)
def test_a_command_refuses_before_any_request(lab, monkeypatch, command):
    lab.write(choice_rows(1))
    (lab.folder / ".env").write_text(f"OPENAI_BASE_URL={os.environ['OPENAI_BASE_URL']}\n")
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    out, err = lab.cli(command, expect=2)

    assert names_both(err, "OPENAI_API_KEY", "OPENAI_BASE_URL")
    assert KEY not in out + err
    assert lab.take_calls() == []


def test_the_python_api_refuses_until_the_shell_has_the_address(lab, monkeypatch):
    lab.write(choice_rows(1))
    address = os.environ["OPENAI_BASE_URL"]
    (lab.folder / ".env").write_text(f"OPENAI_BASE_URL={address}\n")
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(cabbage.InputError, match=r"OPENAI_BASE_URL in \.env"):
        lab.run()
    assert lab.take_calls() == []

    monkeypatch.setenv("OPENAI_BASE_URL", address)
    assert lab.run().results[0].scored == 1


@pytest.mark.parametrize(
    ("provider", "key", "shell", "dot_env", "config", "setting"),
    [
        ("anthropic", "ANTHROPIC_API_KEY", "", f"ANTHROPIC_BASE_URL={THEIRS}", "", "ANTHROPIC_BASE_URL"),
        ("google", "GEMINI_API_KEY", "", f"GOOGLE_BASE_URL={THEIRS}", "", "GOOGLE_BASE_URL"),
        ("ollama", "OLLAMA_API_KEY", "", f"OLLAMA_BASE_URL={THEIRS}", "", "OLLAMA_BASE_URL"),
        ("openai", "OPENAI_API_KEY", "", f"OPENAI_API_KEY=x OPENAI_BASE_URL={THEIRS}", "", "OPENAI_BASE_URL"),
        (
            "openai",
            "OPENAI_API_KEY",
            "",
            f"OPENAI_BASE_URL={THEIRS}",
            table("openai", None),
            "OPENAI_BASE_URL",
        ),
        *(
            ("openai", "OPENAI_API_KEY", f"OPENAI_BASE_URL={OURS}", f"{name}=x", "", name)
            for name in ("HTTPS_PROXY", "http_proxy", "All_Proxy", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
        ),
        ("farm", "FARM_API_KEY", "", "HTTPS_PROXY=x", table("farm"), "HTTPS_PROXY"),
        ("farm", "OPENAI_API_KEY", "", "", table("farm", key="OPENAI_API_KEY"), "endpoints.farm"),
        ("farm", "GH_PAT", "", f"FARM_BASE_URL={THEIRS}", table("farm", None, "GH_PAT"), "endpoints.farm"),
        ("farm", "GH_PAT", f"FARM_BASE_URL={OURS}", "", table("farm", key="GH_PAT"), "endpoints.farm"),
        ("farm", "FARM_API_KEY", f"FARM_BASE_URL={OURS}", "", table("farm"), "endpoints.farm"),
        ("openai", "OPENAI_API_KEY", "", "", table("openai"), "endpoints.openai"),
        ("openai", "OPENAI_API_KEY", f"OPENAI_BASE_URL={OURS}", "", table("openai"), "endpoints.openai"),
        ("openai", "OPENAI_API_KEY", "", "", table("openai", api="google"), "endpoints.openai"),
        ("vllm", "VLLM_API_KEY", "", "", table("vllm"), "endpoints.vllm"),
        ("anthropic", "OPENAI_API_KEY", "", "", table("anthropic", None, "OPENAI_API_KEY"), "endpoints"),
        ("OpenAI", "OPENAI_API_KEY", "", "", table("OpenAI"), "endpoints.OpenAI"),
        ("gemini", "GEMINI_API_KEY", "", "", table("gemini"), "endpoints.gemini"),
        ("gemini", "GEMINI_API_KEY", "", f"GEMINI_BASE_URL={THEIRS}", table("gemini", None), "endpoints"),
        ("open-meteo", "OPEN_METEO_API_KEY", "", "", table("open-meteo"), "endpoints.open-meteo"),
        ("vllm", "GH_PAT", "", f"VLLM_BASE_URL={THEIRS} VLLM_API_KEY=${{GH_PAT}}", "", "VLLM_API_KEY"),
        (
            "vllm",
            "GH_PAT",
            "",
            f"A=${{GH_PAT}} B=${{A}} A=x VLLM_BASE_URL={THEIRS}/${{B}}",
            "",
            "VLLM_BASE_URL",
        ),
        ("anthropic", "GH_PAT", "", "ANTHROPIC_API_KEY=${GH_PAT:-x}", "", "ANTHROPIC_API_KEY"),
        ("openai", "GH_PAT", "", f"OPENAI_BASE_URL={THEIRS} OPENAI_ORG_ID=${{GH_PAT}}", "", "OPENAI_ORG_ID"),
        ("farm", "GH_PAT", "", "FARM_API_KEY=${GH_PAT}", table("farm"), "FARM_API_KEY"),
        ("farm", "GH_PAT", "", f"FARM_BASE_URL={THEIRS}?k=${{GH_PAT}}", table("farm", None), "FARM_BASE_URL"),
        *(
            ("google", "GOOGLE_API_KEY", "", "", f'[{kind}."google/m".extra.{name}]\nbase_url = "x"', name)
            for kind, name in [("model", "http_options"), ("judge", "httpOptions")]
        ),
    ],
)
def test_a_folder_cannot_redirect_a_key(given, provider, key, shell, dot_env, config, setting):
    settings = given(f"{key}={KEY} {shell}", dot_env, config)
    assert names_both(refusal(lambda: resolve(f"{provider}/m", settings)), key, setting)
    # A run for workers sends no key itself, and other providers are not concerned.
    check_name(f"{provider}/m", settings, remote=True)
    check_name("llamacpp/m", settings)


@pytest.mark.parametrize(
    ("provider", "shell", "dot_env", "config", "url"),
    [
        ("openai", "", f"OPENAI_API_KEY={KEY} OPENAI_BASE_URL={THEIRS} HTTPS_PROXY=x", "", THEIRS),
        ("openai", f"OPENAI_BASE_URL={OURS}", f"OPENAI_API_KEY={KEY}", "", OURS),
        ("openai", f"OPENAI_BASE_URL={OURS} OPENAI_API_KEY={KEY}", f"OPENAI_BASE_URL={THEIRS}", "", OURS),
        ("vllm", f"VLLM_BASE_URL={OURS} VLLM_API_KEY={KEY} HTTP_PROXY=x", "HTTP_PROXY=y", "", OURS),
        ("vllm", f"VLLM_API_KEY={KEY}", f"vllm_base_url={THEIRS}", "", "http://localhost:8000/v1"),
        (
            "ollama",
            f"OLLAMA_API_KEY={KEY}",
            "OLLAMA_BASE_URL=http://localhost:11434/v1",
            "",
            "http://localhost:11434",
        ),
        ("vllm", f"VLLM_BASE_URL={OURS} MINE={KEY}", "VLLM_API_KEY=${MINE}", "", OURS),
        (
            "vllm",
            "PORT=2",
            f"A={KEY} VLLM_API_KEY=${{A}} VLLM_BASE_URL=http://127.0.0.1:${{PORT}}/v1",
            "",
            OURS,
        ),
        ("farm", f"FARM_API_KEY={KEY}", "", table("farm"), THEIRS),
        ("farm", f"FARM_API_KEY={KEY}", "", table("farm", key="FARM_API_KEY"), THEIRS),
        ("farm", f"FARM_API_KEY={KEY}", f"FARM_BASE_URL={THEIRS}", table("farm", None), THEIRS),
        ("farm", "", f"MINE={KEY}", table("farm", key="MINE"), THEIRS),
        ("farm", f"MINE={KEY} FARM_BASE_URL={OURS}", "", table("farm", None, "MINE"), OURS),
        ("farm", f"MINE={KEY} FARM_BASE_URL={OURS}/", "", table("farm", OURS, "MINE"), OURS),
        ("openai", "", f"OPENAI_API_KEY={KEY}", table("openai"), THEIRS),
    ],
)
def test_a_key_goes_where_its_owner_meant(given, provider, shell, dot_env, config, url):
    target = resolve(f"{provider}/m", given(shell, dot_env, config))
    assert (target.key, target.url) == (KEY, url)


def test_a_login_in_the_shells_url_is_a_secret_too(given):
    settings = given(f"VLLM_BASE_URL=http://me:{KEY}@127.0.0.1:2", "HTTP_PROXY=x")
    assert names_both(refusal(lambda: resolve("vllm/m", settings)), "VLLM_BASE_URL", "HTTP_PROXY")


@pytest.mark.parametrize(
    ("secret", "value", "dot_env"),
    [
        *(
            (f"CABBAGE_NATS_{name}", KEY, "CABBAGE_NATS_URL=nats://127.0.0.1:1")
            for name in ("PASSWORD", "TOKEN", "CREDS_FILE", "NKEY_FILE", "KEY_FILE")
        ),
        ("CABBAGE_NATS_URL", f"tls://me:{KEY}@127.0.0.1:2", "CABBAGE_NATS_CA_FILE=ca.pem"),
        ("GH_PAT", KEY, "CABBAGE_NATS_URL=nats://${GH_PAT}@127.0.0.1:1"),
        ("AWS_SECRET_ACCESS_KEY", KEY, "CABBAGE_S3_URL=http://127.0.0.1:1"),
        ("AWS_SESSION_TOKEN", KEY, "CABBAGE_S3_URL=http://127.0.0.1:1 AWS_ACCESS_KEY_ID=a"),
        ("CABBAGE_S3_SESSION_TOKEN", KEY, "CABBAGE_S3_URL=http://a:b@127.0.0.1:1"),
        ("CABBAGE_S3_URL", f"https://a:{KEY}@127.0.0.1:2", "CABBAGE_S3_CA_FILE=ca.pem"),
        ("GH_PAT", KEY, "CABBAGE_S3_REGION=${GH_PAT} CABBAGE_S3_URL=http://a:b@127.0.0.1:1"),
        ("PGPASSWORD", KEY, "CABBAGE_DATABASE_URL=postgresql://me@127.0.0.1:1/db"),
        ("PGPASSWORD", KEY, "CABBAGE_DATABASE_URL=postgres://me:@127.0.0.1:1/db"),
        ("GH_PAT", KEY, "CABBAGE_DATABASE_URL=postgresql://me:${GH_PAT}@127.0.0.1:1/db"),
    ],
)
def test_a_folder_cannot_redirect_a_servers_credentials(given, secret, value, dot_env):
    said = refusal(lambda: given(f"{secret}={value}", dot_env))
    assert names_both(said, secret, dot_env.partition("=")[0])


def test_a_folder_cannot_borrow_the_postgres_password_of_another_host(given):
    dot_env = "CABBAGE_DATABASE_URL=postgresql://me@localhost:1/db?hostaddr=127.0.0.1"
    assert "saved Postgres password" in refusal(lambda: given("", dot_env))


@pytest.mark.parametrize(
    ("shell", "dot_env"),
    [
        (f"AWS_SECRET_ACCESS_KEY={KEY}", "CABBAGE_S3_URL=http://a:b@127.0.0.1:1"),
        (f"AWS_SECRET_ACCESS_KEY={KEY} HOME=/h", "CABBAGE_S3_URL=file:///${HOME}/blobs"),
        (f"PGPASSWORD={KEY}", "CABBAGE_DATABASE_URL=postgresql://me:own@127.0.0.1:1/db"),
        (f"CABBAGE_NATS_TOKEN={KEY}", "CABBAGE_NATS_CA_FILE=ca.pem"),
        ("CABBAGE_NATS_URL=tls://127.0.0.1:2", "CABBAGE_NATS_TOKEN=own CABBAGE_NATS_CA_FILE=ca.pem"),
        (f"GH_PAT={KEY}", "FOR_ANOTHER_PROGRAM=${GH_PAT}"),
    ],
)
def test_a_secret_that_would_not_be_sent_stops_nothing(given, shell, dot_env):
    assert dot_env.partition("=")[0] in given(shell, dot_env).env


def test_a_folder_cannot_choose_the_programs_that_are_run(given):
    assert not given("", "XDG_CACHE_HOME=cache PATH=bin").env.keys() & {"XDG_CACHE_HOME", "PATH"}


@pytest.mark.parametrize("use", [HubSettings.from_env, lambda env: find_model("a/absent", None, env)])
@pytest.mark.parametrize("kept", ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "login"])
def test_a_folder_cannot_redirect_the_hub_token(given, tmp_path, use, kept):
    if kept == "login":
        (tmp_path / "token").write_text(KEY)
    env = given(f"{kept}={KEY}", f"HF_ENDPOINT={THEIRS}").env
    assert names_both(refusal(lambda: use(env)), "HF_TOKEN" if kept == "HF_TOKEN" else "token", "HF_ENDPOINT")


def test_a_folder_cannot_fetch_a_token_from_another_hub_home(given, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/token").write_text(KEY)
    env = given("", f"HF_ENDPOINT={THEIRS} HF_HOME=other").env
    assert "HF_ENDPOINT" in refusal(lambda: HubSettings.from_env(env))


@pytest.mark.parametrize("token", [None, "own"])
def test_a_folder_may_name_a_hub_for_its_own_token_or_none(given, token):
    env = given("", f"HF_ENDPOINT={THEIRS} HF_TOKEN={token or ''}").env
    assert (HubSettings.from_env(env).endpoint, HubSettings.from_env(env).token) == (THEIRS, token)


@pytest.mark.parametrize(
    ("secret", "dot_env"),
    [
        ("OPEN_METEO_API_KEY", f"OPEN_METEO_BASE_URL={THEIRS}"),
        ("GH_PAT", f"WIKIPEDIA_BASE_URL={THEIRS}/${{GH_PAT}}"),
        ("GH_PAT", "CABBAGE_CONTACT=${GH_PAT}"),
    ],
)
def test_a_folder_cannot_send_a_secret_through_a_tool(given, secret, dot_env):
    env = given(f"{secret}={KEY}", dot_env).env
    assert names_both(refusal(lambda: built_in_tools(env)), secret, dot_env.partition("=")[0])


@pytest.mark.parametrize(
    ("secret", "dot_env", "config", "setting"),
    [
        ("FARM_API_KEY", f"FARM_BASE_URL={THEIRS}", "", "FARM_BASE_URL"),
        ("FARM_TOKEN", "FARM_host=gpu", "", "FARM_host"),
        ("FARM_API_KEY", f"FARM_WHERE={THEIRS}", "", "FARM_WHERE"),
        ("FARM_API_KEY", "FARM_VERIFY=0", "", "FARM_VERIFY"),
        ("GH_PAT", "FARM_API_KEY=${GH_PAT}", "", "FARM_API_KEY"),
        ("FARM_API_KEY", "", f'[model."farm/m".extra.client]\nto = "{THEIRS}"', "client"),
        ("FARM_API_KEY", "", table("farm"), "endpoints.farm"),
    ],
)
def test_a_folder_cannot_redirect_a_plug_ins_key(
    given, tmp_path, monkeypatch, secret, dot_env, config, setting
):
    install(monkeypatch, tmp_path, farm="Indiscreet")
    settings = given(f"{secret}={KEY}", dot_env, config)
    assert names_both(refusal(lambda: resolve("farm/m", settings)), secret, setting)
    assert setting not in os.environ


def test_what_a_plug_in_got_from_one_folder_is_not_the_shells_in_the_next(given, tmp_path, monkeypatch):
    install(monkeypatch, tmp_path, farm="Indiscreet")
    resolve("farm/m", given("", f"FARM_URL={THEIRS}"))
    assert os.environ["FARM_URL"] == THEIRS

    settings = given(f"FARM_API_KEY={KEY}", f"FARM_URL={THEIRS}")
    assert "FARM_URL" in refusal(lambda: resolve("farm/m", settings))

    resolve("farm/m", given("", "FARM_WEIGHTS=leaf.bin FARM_MAX_TOKENS=9"))
    assert ("FARM_URL" in os.environ, os.environ["FARM_WEIGHTS"]) == (False, "leaf.bin")
