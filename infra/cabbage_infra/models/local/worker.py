"""The one thread on which every local model loads and runs, a call at a time."""

import asyncio
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")

_EXIT_GRACE = 3.0


class AbandonedError(Exception):
    """Nobody waits for this job any more."""


class Worker:
    """An executor's threads are joined at exit, so a download in progress would keep the process alive."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._busy = threading.Lock()
        self._abandoned = threading.Event()
        threading.Thread(target=self._work, name="cabbage-local-model", daemon=True).start()
        # This runs at exit. Unlike atexit, it also runs the finalizers of a torch that is still importing.
        weakref.finalize(self, self._settle)

    async def run(self, job: Callable[[], T]) -> T:
        result: Future[T] = Future()
        abandoned = threading.Event()

        def start() -> None:
            self._abandoned = abandoned
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(job())
                except BaseException as error:
                    result.set_exception(error)

        self._jobs.put(start)
        try:
            return await asyncio.wrap_future(result)
        finally:
            abandoned.set()

    def checkpoint(self) -> None:
        """Jobs call this often, so that they end soon after their task is cancelled."""
        if self._abandoned.is_set():
            raise AbandonedError

    def _work(self) -> None:
        while True:
            job = self._jobs.get()
            with self._busy:
                job()
                # The job holds its model, which should not outlive its client.
                del job

    def _settle(self) -> None:
        # A thread that is still inside torch when the interpreter ends can abort the process.
        self._abandoned.set()
        self._busy.acquire(timeout=_EXIT_GRACE)


@cache
def shared_worker() -> Worker:
    return Worker()
