"""What a server's listing tells of the model behind a name."""

import gzip
import json
from itertools import repeat

import pytest

from cabbage_infra.llm.providers import listings
from cabbage_infra.llm.providers.listings import listed_models, read_listing
from cabbage_infra.llm.providers.registry import ProviderSettings
from cabbage_infra.llm.providers.targets import resolve
from tests.support.listings import listing, llamacpp, ollama, proxy, sglang, vllm
from tests.support.model_server import HangsUp, ModelServer, Raw, Streams

WHOLE = json.dumps(vllm(m="/srv/big")).encode()


def read(body, name):
    return read_listing(json.dumps(body).encode(), resolve(name, ProviderSettings({})))


@pytest.mark.parametrize(
    ("name", "before", "after", "is_swap"),
    [
        ("llamacpp/m", llamacpp("a.gguf"), llamacpp("b.gguf"), True),
        ("llamacpp/m", llamacpp("m", size=8_000_000_000), llamacpp("m", size=5_000_000_000), True),
        ("llamacpp/m", llamacpp("m", n_ctx=4096), llamacpp("m", n_ctx=8192), False),
        ("sglang/m", sglang("a"), sglang("b"), True),
        ("vllm/m", vllm(m="m"), vllm(m="/srv/b"), True),
        ("vllm/m", vllm(base="a", m="/lora/1"), vllm(base="a", m="/lora/2"), True),
        ("vllm/m", vllm(m="a"), vllm(adapter="/lora/1", m="a"), False),
        ("ollama/M", ollama(m="aa", other="cc"), ollama(m="bb", other="cc"), True),
        ("ollama/m:latest", ollama(m="aa"), ollama(other="cc", m="aa"), False),
    ],
)
def test_a_listing_changes_only_with_the_model(name, before, after, is_swap):
    assert (read(before, name).facts != read(after, name).facts) == is_swap


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("vllm/m", proxy("a", "m", "b")),
        ("vllm/m", proxy("a", "m", root="whichever replied")),
        ("vllm/m", proxy("a")),
        ("llamacpp/m", proxy("a", "b")),
        ("vllm/m", vllm(other="/srv/other")),
        ("vllm/m", listing(*vllm(m="a")["data"], *vllm(m="b")["data"])),
        ("llamacpp/m", listing({"id": "a.gguf", "owned_by": "llamacpp", "meta": None})),
        ("llamacpp/m", listing({"id": "a", "owned_by": "llamacpp", "status": {"value": "unloaded"}})),
        ("llamacpp/m", listing()),
        ("llamacpp/m", listing({"id": 3})),
        ("llamacpp/m", ["a.gguf"]),
        ("ollama/m", ollama(other="aa")),
        ("ollama/m", ollama(m="")),
    ],
)
def test_an_unclear_listing_says_nothing(name, body):
    assert read(body, name) is None


@pytest.fixture
def listing_server():
    with ModelServer() as server:
        yield server


async def look_at(url):
    return await listed_models([resolve("vllm/m", ProviderSettings({"VLLM_BASE_URL": url}))])


async def test_the_request_has_the_credentials_of_a_call(listing_server):
    listing_server.listing = Raw(WHOLE)

    found = await look_at(listing_server.url.replace("//", "//me:pw@") + "/v1?token=t")

    [look] = listing_server.looks
    assert list(found) == ["vllm/m"]
    assert (look.headers["Authorization"], dict(look.query)) == ("Basic bWU6cHc=", {"token": "t"})


@pytest.mark.parametrize(
    "answer",
    [
        Raw(WHOLE, status=401),
        Raw(WHOLE + b" " * 3_000_000),
        HangsUp(),
        Streams(repeat(b" " * 65536)),
        Streams([WHOLE], breaks=True),
        Streams([gzip.compress(WHOLE + b" " * 3_000_000)], headers={"Content-Encoding": "gzip"}),
        Streams([], status=307, headers={"Location": "/v1/models?again"}),
    ],
    ids=["refused", "long", "hangs up", "endless", "broken", "compressed", "redirect"],
)
async def test_a_failed_look_says_nothing_and_is_not_repeated(listing_server, answer):
    listing_server.listing = answer

    assert (await look_at(f"{listing_server.url}/v1"), len(listing_server.looks)) == ({}, 1)


async def test_ollama_is_asked_for_its_digests(listing_server):
    listing_server.listing = Raw(ollama(m="aa"))
    settings = ProviderSettings({"OLLAMA_BASE_URL": f"{listing_server.url}/v1"})

    found = await listed_models([resolve("ollama/m", settings)])

    assert (found["ollama/m"].facts, [look.path for look in listing_server.looks]) == (("aa",), ["/api/tags"])


async def test_a_silent_server_is_not_waited_for(listing_server, monkeypatch):
    monkeypatch.setattr(listings, "SECONDS", 0.05)
    listing_server.listing, listing_server.listing_delay = Raw(WHOLE), 3

    assert await look_at(f"{listing_server.url}/v1") == {}
