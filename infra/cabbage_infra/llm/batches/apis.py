"""Opens the providers' batch APIs, words their failures alike, and cancels a batch."""

import asyncio
from collections.abc import Awaitable, Iterable
from dataclasses import replace
from typing import TypeVar, cast

from cabbage_contracts.errors import InputError, ServiceError
from cabbage_infra.bus.client import now
from cabbage_infra.llm.batches.interface import (
    BatchApi,
    Progress,
    Sought,
    UndecidedError,
    batch_api,
    server_of,
)
from cabbage_infra.llm.batches.records import BatchRecord
from cabbage_infra.llm.interface import AttemptError
from cabbage_infra.llm.providers.errors import classify, explain_failure
from cabbage_infra.llm.providers.registry import Api, ProviderSettings
from cabbage_infra.llm.providers.targets import resolve
from cabbage_infra.redaction import described

T = TypeVar("T")

_LONGEST_TRANSFER_SECONDS = 3600
_LOOK_SECONDS = 300


class BatchApis:
    """The clients of one command. A batch is read through the API that it was made for."""

    def __init__(self, providers: ProviderSettings) -> None:
        self._providers = providers
        self._opened: dict[tuple[str, str], BatchApi] = {}

    def of(self, model: str, api: str) -> BatchApi:
        """Return a model's client. Raises `InputError`."""
        if (model, api) not in self._opened:
            target = replace(resolve(model, self._providers), api=cast(Api, api))
            self._opened[model, api] = batch_api(target)
        return self._opened[model, api]

    async def aclose(self) -> None:
        await asyncio.gather(*(api.client.aclose() for api in self._opened.values()))


async def answer_of(api: BatchApi, call: Awaitable[T], seconds: float = _LONGEST_TRANSFER_SECONDS) -> T:
    """Await a call of a batch API, and raise any failure of it as an `AttemptError`."""
    try:
        async with asyncio.timeout(seconds):
            return await call
    except TimeoutError:
        raise AttemptError(f"no reply within {seconds:g} s", timed_out=True) from None
    except (AttemptError, UndecidedError, InputError):
        raise
    except Exception as error:  # Each SDK has errors of its own for a reply that it can't read.
        raise AttemptError(described(error, api.target.secrets), billed=True) from None


async def progress_of(api: BatchApi, batch_id: str) -> Progress:
    return await answer_of(api, api.progress(batch_id), _LOOK_SECONDS)


async def find_batch(api: BatchApi, record: BatchRecord, known: Iterable[BatchRecord] = ()) -> str | None:
    """Return the provider's id for a batch that was planned. Raises `UndecidedError` too."""
    others = {each.provider_id for each in known if each.provider_id and each.name != record.name}
    sought = Sought(record.name, record.planned_at, record.requests, others)
    return await answer_of(api, api.find(sought), _LOOK_SECONDS)


async def is_running(apis: BatchApis, record: BatchRecord) -> bool:
    """Say whether the provider is known to be working on a batch."""
    api = apis.of(record.model, record.api)
    try:
        found = record.provider_id or await find_batch(api, record)
        return found is not None and (await progress_of(api, found)).state != "ended"
    except UndecidedError:
        return True
    except AttemptError:
        return False


async def cancel_batch(apis: BatchApis, record: BatchRecord) -> str:
    """Cancel a batch if it still runs, and return the end of a sentence on what became of it."""
    # So a batch can be given up even where its provider or its key is gone for good.
    if record.state == "ended" or now() > record.ends_by:
        return "had ended."
    api = apis.of(record.model, record.api)
    if server_of(api.target) != record.server:
        raise InputError("It was sent to another address. Use the run's variables and --config.")
    try:
        record.provider_id = record.provider_id or await find_batch(api, record)
        if not record.provider_id:
            return "was never created."
        if (await progress_of(api, record.provider_id)).state == "ended":
            return "had ended."
        await answer_of(api, api.cancel(record.provider_id), _LOOK_SECONDS)
    except UndecidedError:
        return "is given up, but may still run: it can't be told from others. See the provider's console."
    except AttemptError as error:
        if classify(error) == "not_found":
            return "is given up. The provider doesn't know it under this key."
        raise ServiceError(explain_failure(error, api.target)) from None
    return "is cancelled."
