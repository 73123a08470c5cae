"""What each model costs: the config's price, or else the list price that genai-prices ships with."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any

from cabbage.settings import ModelSettings, Settings
from cabbage_agents.lineup import backbone_of
from cabbage_contracts.allowances import Price
from cabbage_infra.models.providers import PROVIDERS

# The library knows these by the same names.
_LISTED = ("openai", "google", "anthropic")
# What tells the releases of one model apart: -20250514, -2025-04-14, -05-20, -09-2025, -001, -latest.
_RELEASE = re.compile(r"(-(latest|preview|\d{8}|\d{4}-\d\d-\d\d|\d\d-\d\d(\d\d)?|0\d\d))+$")
_log = logging.getLogger("cabbage")


def prices_of(names: Iterable[str], settings: Settings, env: Mapping[str, str]) -> dict[str, Price]:
    """An unknown price is absent. A team has none, since its members do."""
    prices = {}
    for name in dict.fromkeys(name for name in names if backbone_of(name) is None):
        own = settings.model.get(name, ModelSettings())
        if own.price:
            prices[name] = own.price
        elif listed := list_price(name, datetime.now(UTC), _service_tier(name, settings)):
            prices[name] = listed
            if _is_moved(name.partition("/")[0], settings, env):
                _say_once(f"{name} is taken to cost its list price, though it is called at another address.")
    return prices


def list_price(name: str, when: datetime, service_tier: str | None = None) -> Price | None:
    """For prompts below the length at which some providers charge more."""
    provider, _, model = name.partition("/")
    if provider not in _LISTED:
        return None
    from genai_prices.data import providers

    model = model.lower().removeprefix("models/")
    entry = next(each for each in providers if each.id == provider).find_model(model)
    if entry is None:
        return None
    # The library would take any name that starts or ends like one that it knows.
    if _RELEASE.sub("", model) not in {
        _RELEASE.sub("", each) for each in (entry.id, *_spellings(entry.match))
    }:
        _say_once(f"The price of {name} is unknown: it only resembles {entry.id}, which is listed.")
        return None
    rates = vars(entry.get_prices(when, {"service_tier": service_tier} if service_tier else None))
    read, written, cached = (_base(rates.get(f"{kind}_mtok")) for kind in ("input", "output", "cache_read"))
    return None if read is None or written is None else Price(input=read, output=written, cached_input=cached)


@cache
def _say_once(notice: str) -> None:
    _log.info("%s", notice)


def _spellings(clause: Any) -> Iterator[str]:
    for kind, value in vars(clause).items():
        if isinstance(value, list):
            for part in value:
                yield from _spellings(part)
        elif kind != "regex":
            yield value


def _base(rate: Any) -> float | None:
    return None if rate is None else float(getattr(rate, "base", rate))


def _service_tier(name: str, settings: Settings) -> str | None:
    tables = (table[name] for table in (settings.model, settings.judge) if name in table)
    return next((str(own.extra["service_tier"]) for own in tables if "service_tier" in own.extra), None)


def _is_moved(provider: str, settings: Settings, env: Mapping[str, str]) -> bool:
    config = settings.endpoints.get(provider)
    url = (config and config.base_url) or env.get(f"{provider.upper()}_BASE_URL", "").strip()
    return bool(url) and url.rstrip("/") != PROVIDERS[provider].default_url
