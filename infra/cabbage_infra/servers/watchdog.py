"""Stops a home's servers when no command is left to: the last one was killed, or the home was deleted."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from cabbage_infra.errors import ServiceError
from cabbage_infra.home import Home
from cabbage_infra.servers import annex
from cabbage_infra.servers.daemon import Daemon, is_gone, signal_group
from cabbage_infra.servers.locks import locked
from cabbage_infra.servers.supervisor import Supervisor
from cabbage_infra.servers.waiting import wait_until

_TICK_SECONDS = 0.5


def watch(supervisor: Supervisor) -> None:
    # Remembered as we go, because a deleted home takes its records with it.
    processes: dict[Daemon, psutil.Process] = {}
    recorded_annex = None
    while _is_still_home(supervisor):
        with suppress(OSError, ServiceError):  # Whatever is wrong may have been put right by the next tick.
            seen = {daemon: process for daemon in supervisor.daemons if (process := daemon.process())}
            state = supervisor.state.read()
            if not _is_still_home(supervisor):
                break
            processes |= seen
            recorded_annex = state.annex or recorded_annex
            if supervisor.is_idle() and _stop_if_idle(supervisor):
                break
        time.sleep(_TICK_SECONDS)
    # After an orderly stop this finds nothing. Otherwise there is nothing left to save, and an orderly stop
    # could write into a new home at the same path.
    for daemon, process in processes.items():
        signal_group(process, daemon.abort_signal)
    wait_until(lambda: all(map(is_gone, processes.values())), seconds=10)
    annex.remove(recorded_annex, supervisor.home.path)


def _stop_if_idle(supervisor: Supervisor) -> bool:
    with locked(supervisor.control_lock):
        if not _is_still_home(supervisor) or not supervisor.is_idle():
            return False
        supervisor.stop_servers()
        supervisor.watchdog.mark_stopping()
        return True


def _is_still_home(supervisor: Supervisor) -> bool:
    """Whether our lock, which is our standard input, is still the one in the home."""
    try:
        return os.path.samestat(os.fstat(0), supervisor.watchdog.lock.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False


if __name__ == "__main__":
    watch(Supervisor(Home(Path(sys.argv[1])), {}))
