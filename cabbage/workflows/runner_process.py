"""A second process that asks a large run's models, while the command queues and scores on another core.

It is one more worker of the command's private pool, so the two meet only on the bus. Pipes tie their lives
together: a line from the command asks for a gentle stop, and the end of that pipe stops it at once, so it
never outlives a command that is killed. Its log comes back as lines of JSON.

This module imports little, so that the process can start before the command has loaded the rest.
"""

import asyncio
import json
import logging
import math
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from cabbage.config import Settings
from cabbage_agents.api import backbone_of
from cabbage_contracts.errors import InputError, ServiceError
from cabbage_contracts.values.runs import RunSpec
from cabbage_infra.llm.providers.registry import CLIENTS
from cabbage_infra.llm.providers.targets import resolve
from cabbage_infra.servers.addresses import Addresses

if TYPE_CHECKING:
    from cabbage.host import Host, WorkerConfig

# With fewer calls in flight, or fewer answers, one core keeps up with any real server.
FEWEST_IN_FLIGHT, FEWEST_ANSWERS = 64, 1000
_A_ROW_A_LINE = (".csv", ".tsv", ".jsonl")
_SMALL_BYTES = 5_000_000
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")

# A Ctrl-C reaches the whole process group, and the command alone decides what it means.
_PROGRAM = (
    "from signal import *; signal(SIGINT, SIG_IGN); signal(SIGTERM, SIG_IGN); "
    "import gc, sys; gc.disable(); from cabbage.workflows.runner_main import main; main(sys.argv[1:])"
)
READY = b"ready\n"
FATAL = logging.CRITICAL
_log = logging.getLogger("cabbage")


@dataclass(frozen=True)
class Job:
    models: list[str]
    settings: Settings
    env: dict[str, str]
    addresses: Addresses
    pool: str


class RunnerProcess:
    """The command's end. `clients` names the client class of each model that the process may ask."""

    def __init__(self, clients: Mapping[str, str]) -> None:
        from cabbage_infra.servers.programs import python_path  # It needs fcntl.

        self._models = clients.keys()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, *set(clients.values())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": python_path()},
        )
        assert self._process.stdin and self._process.stdout
        self._orders, self._news = self._process.stdin, self._process.stdout

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._news.close()
        with suppress(BrokenPipeError):
            self._orders.close()

    async def take_over(
        self, host: "Host", config: "WorkerConfig", spec: RunSpec, settings: Settings
    ) -> "WorkerConfig":
        """Have the process ask its models if the run is large, and return what is left for the host."""
        if spec.planned_answers < FEWEST_ANSWERS or await asyncio.to_thread(self._news.readline) != READY:
            self._process.kill()
            return config
        context, pool = host.context, host.tasks.pool
        models = [name for name in config.models if name in self._models]
        # A scorer may be a function that only this process has.
        portable = settings.model_copy(update={"scorers": ()})
        self._tell(pickle.dumps(Job(models, portable, dict(context.env), context.addresses, pool)))
        host.tasks.run_until_stopped(self._attend(host.tasks.stopping))
        return replace(config, models=[name for name in config.models if name not in models])

    async def _attend(self, stopping: asyncio.Event) -> None:
        """Pass on the stop and the log. Raises `ServiceError` if the process ends by itself."""
        stop = asyncio.ensure_future(stopping.wait())
        stop.add_done_callback(lambda _: self._tell(b"stop\n"))
        try:
            while line := await asyncio.to_thread(self._news.readline):
                level, message = json.loads(line)
                if level == FATAL:
                    raise ServiceError(message)
                _log.log(level, "%s", message)
            if status := await asyncio.to_thread(self._process.wait):
                raise ServiceError(
                    f"The process that asks the models ended with status {status}. "
                    "What it recorded is kept, and the same command resumes."
                )
        finally:
            self._process.kill()
            stop.cancel()

    def _tell(self, order: bytes) -> None:
        with suppress(BrokenPipeError):  # Its status says why.
            self._orders.write(order)
            self._orders.flush()


@contextmanager
def runner_process(
    settings: Settings, env: Mapping[str, str], *, remote: bool
) -> Iterator[RunnerProcess | None]:
    """Start the process if it may pay. That is before the run's size is known, so that it loads meanwhile."""
    runner = None
    # Bad settings are refused in their turn, and without the process the command asks the models itself.
    with suppress(InputError, OSError):
        may_pay = not (remote or settings.batch) and _spare_cores()
        clients = _portable_clients(settings, env) if may_pay else {}
        if sum(map(settings.concurrency_of, clients)) >= FEWEST_IN_FLIGHT and _may_be_large(settings):
            runner = RunnerProcess(clients)
    try:
        yield runner
    finally:
        if runner:
            runner.close()


def _portable_clients(settings: Settings, env: Mapping[str, str]) -> dict[str, str]:
    """Return the client of each model that another process can ask.

    A judge or a team's member stays, since a model's limits hold across its roles. So does a model that
    is code or weights in this process.
    """
    evaluated, providers = settings.evaluated(), settings.providers(env)
    teams = [name for name in evaluated if backbone_of(name)]
    staying = {*teams, *settings.called_for(teams), *settings.judges}
    apis = {name: resolve(name, providers).api for name in evaluated if name not in staying}
    return {name: CLIENTS[api] for name, api in apis.items() if api not in ("local", "plugin")}


def _may_be_large(settings: Settings) -> bool:
    """Guess from the lines of small files, so that a quick trial loads no second process."""
    rows = 0
    for source in map(Path, settings.sources):
        if source.suffix not in _A_ROW_A_LINE or not source.is_file() or source.stat().st_size > _SMALL_BYTES:
            return True
        rows += source.read_bytes().count(b"\n") + 1
    return rows * len(settings.contestants()) * settings.repeats >= FEWEST_ANSWERS


def _spare_cores() -> int:
    if sys.platform != "linux":
        return 0 if sys.platform == "win32" else (os.cpu_count() or 1) - 1
    cores = len(os.sched_getaffinity(0))
    # A container sees every core of its machine, whatever its share of them. With no limit, that is "max".
    with suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores - 1
