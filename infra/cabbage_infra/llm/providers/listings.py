"""Asking a self-hosted server which model stands behind a name. No model is called, so it costs nothing."""

import asyncio
import ssl
from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

from msgspec import UNSET, Struct, UnsetType

from cabbage_infra.http import read_up_to
from cabbage_infra.llm.providers.responses import decode
from cabbage_infra.llm.providers.targets import Target

SECONDS = 2
_MOST_BYTES = 2_000_000
_ROUTES = {"openai": "models", "responses": "models", "ollama": "api/tags"}
# These answer to any name with the one model that they have loaded.
_ANY_NAME = ("llamacpp", "sglang")


class ListedModel(NamedTuple):
    """What a server says of a model. Either field may hold a path, so neither may be stored or shown."""

    facts: tuple[str | int | None, ...]
    # The name that its replies carry, where the listing tells that.
    served_as: str | None = None


class _Card(Struct):
    id: str
    owned_by: str | None = None
    # vLLM's weights, or an adapter's.
    root: str | None = None
    # llama.cpp's figures of the weights, which are null while it loads them.
    meta: dict[str, Any] | UnsetType | None = UNSET
    # Only a router, which loads the model that is asked for, gives this.
    status: Any = None


class _Cards(Struct):
    data: list[_Card]


class _Tag(Struct):
    name: str
    digest: str = ""


class _Tags(Struct):
    models: list[_Tag]


async def listed_models(targets: Sequence[Target]) -> dict[str, ListedModel]:
    """Return, by name, the models that their servers describe clearly. Each provider is asked once."""
    askable = [target for target in targets if target.api in _ROUTES]
    servers = {target.provider: target for target in askable}
    fetches = (_fetch(target, f"{target.url}/{_ROUTES[target.api]}") for target in servers.values())
    bodies = dict(zip(servers, await asyncio.gather(*fetches), strict=True))
    found = {target.name: read_listing(bodies[target.provider], target) for target in askable}
    return {name: listed for name, listed in found.items() if listed}


def read_listing(body: bytes, target: Target) -> ListedModel | None:
    """Return what a listing says of the target's model, or None if that is unclear."""
    found: set[ListedModel | None]
    if target.api == "ollama":
        tags = decode(body, _Tags) or _Tags([])
        names = (target.model.casefold(), f"{target.model.casefold()}:latest")
        found = {
            ListedModel((tag.digest,)) for tag in tags.models if tag.digest and tag.name.casefold() in names
        }
    else:
        cards = (decode(body, _Cards) or _Cards([])).data
        is_alone = len(cards) == 1
        found = {_described(card, target, is_alone) for card in cards if is_alone or card.id == target.model}
    # A balancer may list one name several times, with different models.
    return found.pop() if len(found) == 1 else None


def _described(card: _Card, target: Target, is_alone: bool) -> ListedModel | None:
    is_known = card.owned_by in _ANY_NAME or target.provider in _ANY_NAME
    takes_any_name = is_alone and is_known and card.status is None
    if card.meta is None or not (takes_any_name or card.id == target.model):
        return None
    root = card.root if is_alone or card.owned_by in ("vllm", "sglang") else None
    # Other figures, such as the context's size, change while the model stays the same.
    weights = _figure(card, "n_params"), _figure(card, "size")
    if not (takes_any_name or root or any(weights)):
        return None
    served_as = card.id if takes_any_name and card.owned_by == "llamacpp" else None
    return ListedModel((card.id, root or card.id, *weights), served_as)


def _figure(card: _Card, name: str) -> int | None:
    value = card.meta.get(name) if isinstance(card.meta, dict) else None
    return value if isinstance(value, int) else None


async def lists_as_ollama(target: Target) -> bool:
    """Say whether the server's OpenAI-style listing is Ollama's."""
    body = await _fetch(target, f"{target.url.removesuffix('/v1')}/v1/models")
    cards = (decode(body, _Cards) or _Cards([])).data
    return bool(cards) and all(map(_is_ollamas, cards))


def _is_ollamas(card: _Card) -> bool:
    """Ollama names a model `[[host/]namespace/]model:tag`, and gives the namespace as its owner."""
    *path, model = card.id.split("/")
    return ":" in model and card.owned_by == (path[-1] if path else "library")


async def _fetch(target: Target, url: str) -> bytes:
    """Return the server's listing, or nothing if it does not come whole and soon."""
    # The SDK's client is this one too, but would add a second to a command that makes no call.
    import httpx2

    # Nothing is decompressed, so the limit holds for memory too.
    headers = {"Accept-Encoding": "identity", **target.headers_with_key}
    # Plain HTTP needs no certificates, and loading them takes longer than the request.
    verify = True if url.startswith("https:") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with suppress(Exception):  # Each proxy and transport has errors of its own, and a call will name them.
        async with (
            httpx2.AsyncClient(headers=headers, params=target.query, verify=verify) as client,
            asyncio.timeout(SECONDS),
            client.stream("GET", url, follow_redirects=False) as response,
            aclosing(response.aiter_raw()) as chunks,
        ):
            if response.status_code == 200:
                body = await read_up_to(chunks, _MOST_BYTES)
                return bytes(body) if len(body) <= _MOST_BYTES else b""
    return b""
