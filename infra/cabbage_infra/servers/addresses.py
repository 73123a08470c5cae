"""Where the three servers are, and which of them the environment names."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from cabbage_infra.errors import InputError
from cabbage_infra.urls import public


@dataclass(frozen=True, repr=False)
class Addresses:
    """The URLs carry credentials: print them through `public`."""

    nats_url: str
    blobs_url: str
    database_url: str

    def __repr__(self) -> str:
        return f"Addresses({', '.join(map(public, (self.nats_url, self.blobs_url, self.database_url)))})"


@dataclass(frozen=True, repr=False)
class Overrides:
    """Servers that someone else runs. Each replaces ours on its own."""

    nats_url: str | None
    blobs_url: str | None
    database_url: str | None

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> "Overrides":
        nats, blobs, database = (
            env.get(f"CABBAGE_{name}_URL", "").strip() for name in ("NATS", "S3", "DATABASE")
        )
        return cls(
            nats or None,
            _blobs_url(blobs, env) if blobs else None,
            _database_url(database) if database else None,
        )


def _blobs_url(url: str, env: Mapping[str, str]) -> str:
    if url.startswith("file:///"):
        return url
    scheme, _, rest = url.partition("://")
    if scheme not in ("http", "https"):
        raise InputError(
            f"CABBAGE_S3_URL is {public(url)}; write it as http(s)://ACCESS:SECRET@host:port[/bucket-prefix]."
        )
    access, secret = env.get("AWS_ACCESS_KEY_ID", ""), env.get("AWS_SECRET_ACCESS_KEY", "")
    if "@" in rest or not (access or secret):
        return url
    if not (access and secret):
        raise InputError(
            "CABBAGE_S3_URL needs both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; one is not set."
        )
    return f"{scheme}://{quote(access, safe='')}:{quote(secret, safe='')}@{rest}"


def _database_url(url: str) -> str:
    scheme, _, rest = url.partition("://")
    if scheme in ("postgres", "postgresql", "postgresql+psycopg"):
        return f"postgresql+psycopg://{rest}"
    if scheme == "sqlite":
        return url
    raise InputError(
        f"CABBAGE_DATABASE_URL is {public(url)}; write it as postgresql://USER:PASSWORD@host:port/database "
        "or sqlite:///path."
    )
