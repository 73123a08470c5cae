"""The program of a run's second process. `runner_process` is the command's end of it."""

import asyncio
import gc
import json
import logging
import os
import pickle
import sys
import threading
from contextlib import suppress
from pkgutil import resolve_name

from cabbage.connection import connect_bus
from cabbage.event_loop import run_until_done
from cabbage.host import WorkerConfig, hosted
from cabbage.workflows.runner_process import FATAL, READY, Job
from cabbage_contracts.errors import CabbageError

_LOOK_SECONDS = 0.1
_log = logging.getLogger("cabbage")


def main(clients: list[str]) -> None:
    """Be the process: load these clients, wait for a job, and do it."""
    for client in clients:
        resolve_name(client)
    # It loaded without the collector, which from now on passes over all that was imported.
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    _log.addHandler(_ToCommand())
    _log.setLevel(logging.INFO)
    _log.propagate = False
    try:
        os.write(sys.stdout.fileno(), READY)
        job: Job = pickle.load(sys.stdin.buffer)
    except (BrokenPipeError, EOFError):  # The command was killed.
        return
    try:
        run_until_done(lambda stopping: _serve(job, stopping), "")
    except CabbageError as error:
        _log.log(FATAL, "%s", error)
    except Exception:
        _log.log(FATAL, "The process that asks the models failed.", exc_info=True)
    # Python can't shut down while a thread is reading its input.
    os._exit(0)


async def _serve(job: Job, stopping: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()

    def obey() -> None:
        for _ in sys.stdin.buffer:
            with suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(stopping.set)
        os._exit(1)

    threading.Thread(target=obey, daemon=True).start()
    async with connect_bus(job.addresses, job.env) as context, hosted(context, job.pool, stopping) as host:
        await host.serve(WorkerConfig(["runner"], job.models, ()), job.settings)
        while not stopping.is_set():
            if context.bus.refusal:
                raise context.bus.refusal  # The command may not have met the full disk yet.
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _LOOK_SECONDS)


class _ToCommand(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(json.dumps([record.levelno, self.format(record)]), flush=True)
