"""Tools from other packages, through the entry point group `cabbage.tools`."""

import asyncio
import inspect
import math
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from importlib.metadata import EntryPoint, entry_points
from itertools import islice
from typing import Any

from cabbage_agents.tools.cache import HOUR
from cabbage_agents.tools.failures import reason
from cabbage_agents.tools.interface import Query, ToolError
from cabbage_agents.tools.pacing import Pace, Rate
from cabbage_agents.tools.passages import MOST_READ
from cabbage_agents.tools.source import Source
from cabbage_contracts.teams import Passage
from cabbage_infra.errors import InputError


class _Plugin:
    def __init__(self, tool: Any) -> None:
        self.description: str = getattr(tool, "description", "")
        if not isinstance(self.description, str) or not self.description.strip():
            raise ToolError("it needs a `description`")
        if not isinstance(getattr(tool, "online", None), bool):
            raise ToolError("it needs `online`, True or False")
        if not callable(getattr(tool, "search", None)):
            raise ToolError("it needs a `search` method")
        self.online: bool = tool.online
        self.pace = Pace(
            Rate(1, 60 / _number(tool, "searches_per_minute", 300 if tool.online else 60_000, 1))
        )
        self.cache_seconds = _number(tool, "cache_seconds", HOUR, 0)
        self._search = tool.search

    async def search(self, query: Query) -> Sequence[Passage]:
        await self.pace.turn()
        is_async = inspect.iscoroutinefunction(self._search)
        returned = self._search(query) if is_async else await _in_thread(self._search, query)
        passages: Sequence[Passage] = await returned if inspect.isawaitable(returned) else returned
        return passages


def plugins(taken: Collection[str], secrets: Sequence[str]) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    for entry in sorted(entry_points(group="cabbage.tools"), key=lambda entry: entry.name):
        try:
            if entry.name in taken or entry.name in sources:
                raise ToolError("another tool has that name")
            sources[entry.name] = _load(entry)
        except (Exception, SystemExit) as error:
            package = entry.dist.name if entry.dist else entry.value
            raise InputError(
                f"The tool {entry.name} can't be loaded: {reason(error, secrets)}. "
                f"Correct or uninstall the package {package}."
            ) from None
    return sources


def _load(entry: EntryPoint) -> Source:
    tool = _Plugin(entry.load()())
    origin = f"{entry.value} {entry.dist.version if entry.dist else ''}"
    return Source(tool, origin, tool.pace, lambda _: tool.cache_seconds)


def _number(tool: object, name: str, default: float, least: float) -> float:
    value = getattr(tool, name, default)
    if not isinstance(value, int | float) or not least <= value < math.inf:
        raise ToolError(f"`{name}` must be a number, at least {least}")
    return value


async def _in_thread(search: Callable[[Query], object], query: Query) -> Any:
    """A thread of its own, so that one that hangs holds up neither a shared pool nor the exit."""
    outcome: Future[object] = Future()

    def work() -> None:
        if not outcome.set_running_or_notify_cancel():
            return
        try:
            returned = search(query)
            outcome.set_result(
                list(islice(returned, MOST_READ)) if isinstance(returned, Iterator) else returned
            )
        except BaseException as error:
            # An asyncio future refuses StopIteration, and would never finish.
            passes = isinstance(error, Exception) and not isinstance(error, StopIteration)
            outcome.set_exception(error if passes else ToolError(f"it raised {type(error).__name__}"))

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(outcome)
