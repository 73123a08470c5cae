"""Which plug-ins are installed. Only the one that is asked for is ever imported."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from cabbage_infra.errors import InputError
from cabbage_infra.models.plugins.interface import Model
from cabbage_infra.models.redaction import described

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


def installed() -> "dict[str, list[EntryPoint]]":
    """By provider. This reads every package's metadata, so built-in providers go without it."""
    from importlib.metadata import entry_points

    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group="cabbage.models"):
        found.setdefault(entry.name, []).append(entry)
    return found


def package_of(entry: "EntryPoint") -> str:
    return entry.dist.name if entry.dist else entry.module


def load(provider: str, variables: Mapping[str, str], secrets: Iterable[str]) -> type[Model]:
    entries = installed().get(provider, [])
    packages = " and ".join(sorted(map(package_of, entries))) or "none"
    if len(entries) != 1:
        raise InputError(f"One package must provide {provider}/, and {packages} do. Keep only one installed.")
    # A plug-in reads os.environ, which lacks what is set in .env.
    for name, value in variables.items():
        os.environ.setdefault(name, value)
    try:
        model: type[Model] = entries[0].load()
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
