"""Where a home has called each model. Only the home knows, since no address may enter the log."""

import hmac
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError

from cabbage_contracts.errors import InputError
from cabbage_contracts.messages.deployments import Deployment
from cabbage_infra.files import write_atomically
from cabbage_infra.llm.providers.registry import PROVIDERS, ProviderSettings, is_in_process
from cabbage_infra.llm.providers.targets import address_of, resolve
from cabbage_infra.servers.state import locked

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_USUAL_PORTS = {"http": 80, "https": 443}
# Query parameters that choose no model: credentials, and the version of the API.
_NO_ROUTE = re.compile(r"key|token|secret|sig|code|auth|pass|user|api.version", re.IGNORECASE)


class Address(NamedTuple):
    """A public address leads to the same model from every machine.

    Where a server has listed several models under one name, each later one counts as at an address of its
    own. `listing` then tells them apart.
    """

    spelling: str
    is_public: bool = False
    can_be_called: bool = True
    listing: str = ""


WORKERS = Address("workers")
_BY_NAME_ALONE = Address("none", is_public=True)


class Visit(BaseModel):
    """A model's last use at one address."""

    deployment: str
    # What `--same-model` would still go back to.
    before: str | None = None
    # How often the model had been halted by then, at any address.
    halts: int = 0

    @property
    def server(self) -> str:
        return Deployment.parse(self.deployment).server


class Listings(BaseModel):
    """The models that one server has listed under one name, each as a keyed hash."""

    # The one that has the plain address.
    first: str = ""
    last: str = ""
    # Whether the latest command got a clear listing.
    is_fresh: bool = False
    # Each one's deployment when it was last listed.
    deployments: dict[str, str] = {}

    def applied_to(self, address: Address) -> Address:
        return address._replace(listing="" if self.last == self.first else self.last)


class AddressBook(BaseModel):
    """A home's record of where it has called each model.

    `visits` are by model and by the label of an address, with the latest last.
    `listings` are by the label of a plain address.
    """

    secret: str = Field(default_factory=lambda: secrets.token_hex(32))
    visits: dict[str, dict[str, Visit]] = {}
    listings: dict[str, Listings] = {}

    def label(self, model: str, address: Address) -> str:
        """Return a name for the address by which nobody without this book can confirm a guess."""
        return self.hashed(" ".join(filter(None, (model, address.spelling, address.listing))))

    def hashed(self, text: str) -> str:
        return hmac.new(self.secret.encode(), text.encode(), "sha256").hexdigest()[:8]


@contextmanager
def opened_book(path: Path) -> Iterator[AddressBook]:
    """Hold the book against other commands, and save any change. The block must not await."""
    with locked(path.with_suffix(".lock")):
        stored = path.read_bytes() if path.exists() else None
        try:
            book = AddressBook() if stored is None else AddressBook.model_validate_json(stored)
        except ValidationError:
            raise InputError(
                f"{path} is damaged. Delete it. Add --same-model where a model is then taken for another."
            ) from None
        yield book
        if (changed := book.model_dump_json(indent=1).encode()) != stored:
            write_atomically(path, changed)


def locate(name: str, settings: ProviderSettings) -> Address | None:
    """Return where a model would be called, or None if the settings give no valid address."""
    prefix = name.partition("/")[0]
    if is_in_process(name):
        return _BY_NAME_ALONE
    if is_plugin(name, settings):
        url = settings.env.get(f"{re.sub(r'[^A-Z0-9]', '_', prefix.upper())}_BASE_URL", "").strip()
        return Address(plain_spelling(url)) if url else _BY_NAME_ALONE
    url, target = "", None
    # A dry run, or a run that is complete, needs no key.
    with suppress(InputError):
        url = address_of(name, settings) or ""
        target = resolve(name, settings)
    if not url:
        return None
    query = target.query if target else {}
    route = sorted(f"{key}={value}" for key, value in query.items() if not _NO_ROUTE.search(key))
    # Another request template, or another path to the answer, makes another application.
    template = settings.endpoints[prefix].fingerprint if prefix in settings.endpoints else ""
    spelling = " ".join(filter(None, [plain_spelling(url), *route, template]))
    hosted = (plain_spelling(each.default_url or "") for each in PROVIDERS.values() if each.hosted)
    return Address(spelling, is_public=spelling in hosted, can_be_called=target is not None)


def is_plugin(name: str, settings: ProviderSettings) -> bool:
    prefix = name.partition("/")[0]
    return prefix not in PROVIDERS and prefix not in settings.endpoints


def plain_spelling(url: str) -> str:
    """Return the host, port and path, without what can change while the server stays the same."""
    try:
        parts = urlsplit(url)
        port = None if parts.port == _USUAL_PORTS.get(parts.scheme) else parts.port
    except ValueError:
        return url
    host = (parts.hostname or "").rstrip(".")
    path = "/".join(filter(None, parts.path.split("/")))
    host = "localhost" if host in _THIS_MACHINE else host
    return f"{host}:{port or ''}/{path}".removesuffix("/v1").rstrip("/")
