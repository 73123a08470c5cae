"""What is asked of each provider's batch API, and which providers have one."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from pkgutil import resolve_name
from typing import IO, ClassVar, Literal, NamedTuple

import msgspec

from cabbage_contracts.errors import InputError
from cabbage_contracts.messages.batches import MOST_REQUESTS
from cabbage_contracts.values.base import digest
from cabbage_infra.llm.capabilities import Parameters
from cabbage_infra.llm.interface import AttemptError, ModelRequest
from cabbage_infra.llm.providers.client import BatchReader
from cabbage_infra.llm.providers.registry import CLIENTS
from cabbage_infra.llm.providers.targets import Target

_PROVIDERS = ("openai", "anthropic", "google")
_APIS = {
    "openai": "cabbage_infra.llm.batches.openai:OpenAIBatches",
    "responses": "cabbage_infra.llm.batches.openai:OpenAIBatches",
    "anthropic": "cabbage_infra.llm.batches.anthropic:AnthropicBatches",
    "google": "cabbage_infra.llm.batches.google:GoogleBatches",
}
_CONNECTIONS = 4
# By how much our clock may differ from the provider's.
CLOCK_ERROR = timedelta(hours=1)
# How long a cancelled batch is waited for. OpenAI says that it may take ten minutes to end.
CANCELLING_SECONDS = 900
# The status of a request that was never run, because its batch expired or was cancelled.
NOT_RUN = 408


@dataclass(frozen=True)
class Progress:
    """Where a batch stands. One that is `checking` may still be turned away as a whole."""

    state: Literal["checking", "running", "ended"]
    # Where the results of an ended batch are.
    files: tuple[str, ...] = ()
    # Why the whole batch was turned away. Status 429 means that the queue is full.
    refusal: AttemptError | None = None


class Result(NamedTuple):
    """One request's outcome, as the status and body that a direct call would have had."""

    request: str
    status: int
    body: bytes


class Sought(NamedTuple):
    """What is known of a batch that may have been created."""

    name: str
    planned_at: datetime
    requests: int
    # The provider's ids of batches that are known to be others.
    others: Collection[str] = ()


class UndecidedError(Exception):
    """A batch that may be ours can't be told from another's until it has ended."""


class BatchApi(ABC):
    """One model's batches. Every call may raise `AttemptError`, and none is repeated."""

    most_requests: ClassVar[int] = MOST_REQUESTS
    most_bytes: ClassVar[int]

    def __init__(self, target: Target) -> None:
        self.target = target
        self.client: BatchReader = resolve_name(CLIENTS[target.api])(target, _CONNECTIONS)

    @abstractmethod
    def line(self, name: str, request: ModelRequest, parameters: Parameters) -> object:
        """Return a request as a line of the batch with this name."""

    @abstractmethod
    async def upload(self, name: str, lines: IO[bytes]) -> str:
        """Store the lines where the provider needs that first, and return their id. It costs nothing."""

    @abstractmethod
    async def create(self, name: str, upload: str, lines: IO[bytes]) -> str:
        """Create the batch, and return the provider's id for it."""

    @abstractmethod
    async def find(self, sought: Sought) -> str | None:
        """Return the id of a batch, or None if the provider doesn't list it. Raises `UndecidedError`."""

    @abstractmethod
    async def progress(self, batch_id: str) -> Progress: ...

    @abstractmethod
    async def download(self, file: str, into: IO[bytes]) -> None: ...

    @abstractmethod
    def result(self, line: bytes) -> Result:
        """Read a line of a downloaded file. Raises `msgspec.DecodeError`."""

    @abstractmethod
    async def cancel(self, batch_id: str) -> None: ...


def check_has_batches(model: str) -> None:
    if model.partition("/")[0] not in _PROVIDERS:
        raise InputError(
            f"{model} takes no batches: --batch is for openai/, anthropic/ and google/ models. "
            "Leave out --batch, or run that model by itself."
        )


def batch_api(target: Target) -> BatchApi:
    """Connect to a model's batch API. Raises `InputError` if it has none."""
    check_has_batches(target.name)
    if target.api not in _APIS or (target.provider == "anthropic" and target.api != "anthropic"):
        raise InputError(f"The server of {target.name} takes no batches. Leave out --batch.")
    api: BatchApi = resolve_name(_APIS[target.api])(target)
    return api


def server_of(target: Target) -> str:
    """Return what tells a provider's addresses apart in the log, which holds none."""
    return digest(target.url)[:8]


def request_id(key: str) -> str:
    """Return a call's id in a batch. It is half of its key, since Anthropic takes only 64 characters."""
    return key[:32]


def error_body(error: object) -> bytes:
    return msgspec.json.encode({"error": error})
