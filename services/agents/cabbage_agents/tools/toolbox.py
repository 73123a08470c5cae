"""The one way in which the team uses a tool. A tool's failure is a result here, never an exception."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cabbage_agents.tools.built_in import NAMES, built_in
from cabbage_agents.tools.cache import Cache
from cabbage_agents.tools.failures import reason, secrets_in
from cabbage_agents.tools.interface import Query, Tool
from cabbage_agents.tools.pacing import deadline
from cabbage_agents.tools.passages import MOST_PASSAGES, is_blocked, tidied
from cabbage_agents.tools.plugins import plugins
from cabbage_agents.tools.source import PausedError
from cabbage_contracts.base import digest
from cabbage_contracts.teams import DOCUMENTS, Passage
from cabbage_infra.errors import ServiceError


@dataclass(frozen=True)
class Found:
    passages: tuple[Passage, ...] = ()
    blocked: int = 0
    failure: str | None = None
    cached: bool = False  # also where it shared another question's request


@dataclass
class _Flight:
    task: asyncio.Task[Found]
    waiting: int = 0


class Toolbox:
    def __init__(self, env: Mapping[str, str], cache: Path, *, offline: bool) -> None:
        self._secrets = secrets_in(env)
        sources, self._webs = ({}, []) if offline else built_in(env)
        sources |= plugins((*NAMES, DOCUMENTS), self._secrets)
        self._sources = {name: each for name, each in sources.items() if not (offline and each.tool.online)}
        self._cache = Cache(cache)
        self._flights: dict[str, _Flight] = {}
        self.descriptions = {name: source.tool.description for name, source in self._sources.items()}
        self.online = frozenset(name for name, source in self._sources.items() if source.tool.online)

    async def use(
        self, name: str, query: Query, blocked_sites: Sequence[str], *, tool: Tool | None = None
    ) -> Found:
        """`tool` stands for one that is not in the box. It has no cache, rate limit or pause."""
        if tool is not None:
            found = await self._outside(name, query, tool)
        elif name in self._sources:
            found = await self._shared(name, query)
        else:
            return Found(failure=f"The {name} tool is not available on this worker.")
        allowed = [each for each in found.passages if not is_blocked(each, blocked_sites, query.not_after)]
        blocked = len(found.passages) - len(allowed)
        return replace(found, passages=tuple(allowed[:MOST_PASSAGES]), blocked=blocked)

    async def aclose(self) -> None:
        tasks = [flight.task for flight in self._flights.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for web in self._webs:
            await web.aclose()

    async def _outside(self, name: str, query: Query, tool: Tool) -> Found:
        try:
            async with deadline():
                return Found(tidied(await tool.search(query)))
        except ServiceError:
            raise
        except BaseException as error:
            return self._failure(name, error)

    async def _shared(self, name: str, query: Query) -> Found:
        """Identical queries share one search, which goes on for as long as any of them waits."""
        dates = str(query.date or query.date_as_written), str(query.not_after)
        key = digest(name, self._sources[name].origin, query.text, query.location, *dates)
        joined = key in self._flights
        if not joined:
            self._flights[key] = _Flight(asyncio.create_task(self._cached(name, query, key)))
        flight = self._flights[key]
        flight.waiting += 1
        try:
            found = await asyncio.shield(flight.task)
        except asyncio.CancelledError as error:
            return self._failure(name, error)  # unless it is this caller that is cancelled
        finally:
            flight.waiting -= 1
            if not flight.waiting:
                del self._flights[key]
                flight.task.cancel()
        return replace(found, cached=True) if joined and not found.failure else found

    async def _cached(self, name: str, query: Query, key: str) -> Found:
        source = self._sources[name]
        try:
            seconds = source.lifetime(query)
            if seconds and (kept := await asyncio.to_thread(self._cache.get, key)) is not None:
                return Found(kept, cached=True)
            passages = await source.search(query)
            if seconds:
                await asyncio.to_thread(self._cache.put, key, passages, seconds)
            return Found(passages)
        except BaseException as error:
            return self._failure(name, error)

    def _failure(self, name: str, error: BaseException) -> Found:
        """A tool may also call `sys.exit`, or let out the cancellation of a task of its own."""
        if isinstance(error, KeyboardInterrupt | GeneratorExit):
            raise error
        if (
            isinstance(error, asyncio.CancelledError)
            and (task := asyncio.current_task())
            and task.cancelling()
        ):
            raise error
        state = "failed"
        if isinstance(error, PausedError) and error.__cause__:
            state, error = "is paused after failing", error.__cause__
        return Found(
            failure=f"The {name} tool {state}: {reason(error, self._secrets)}".removesuffix(".") + "."
        )
