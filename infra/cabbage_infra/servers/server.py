"""Getting any one server to listen."""

import logging
import socket
from collections.abc import Callable, Mapping
from typing import Protocol

from cabbage_infra.servers.daemon import Daemon, Launch
from cabbage_infra.servers.state import State
from cabbage_infra.servers.waiting import wait_until

LOOPBACK = "127.0.0.1"
# A server that is alive but silent may be recovering a large store; one that fails exits at once.
START_SECONDS = 1800
PORT_ATTEMPTS = 5


class Server(Protocol):
    @property
    def daemon(self) -> Daemon: ...

    def prepare(self, state: State, env: Mapping[str, str]) -> Callable[[int], Launch]:
        """Do the slow work, and return how to launch it on a port, which must not stay unclaimed for long."""

    def is_ready(self, state: State) -> bool:
        """Whether this very server, not another one on its port, takes requests."""

    def url(self, state: State) -> str: ...


def ensure(server: Server, state: State, env: Mapping[str, str], save: Callable[[State], None]) -> str:
    """Adopt the server if it runs, else start it, and return its URL."""
    daemon = server.daemon
    if daemon.is_running() and daemon.name in state.ports and _comes_up(server, state):
        return server.url(state)
    daemon.stop()
    launch_on = server.prepare(state, env)
    port = _free_port(state.ports.get(daemon.name, 0))
    for _ in range(PORT_ATTEMPTS):
        if state.ports.get(daemon.name) != port:
            state.ports[daemon.name] = port
            save(state)
        daemon.start(launch_on(port))
        if _comes_up(server, state):
            return server.url(state)
        if b"already in use" not in daemon.log.read_bytes().lower():
            break
        port = _free_port(0)
    raise daemon.failure("failed to start")


def _comes_up(server: Server, state: State) -> bool:
    daemon = server.daemon
    ready = False

    def settled() -> bool:
        nonlocal ready
        ready = server.is_ready(state)
        return ready or not daemon.is_running()

    if not wait_until(settled, seconds=10):
        logging.getLogger("cabbage").info("Waiting for %s to start; its log is %s.", daemon.name, daemon.log)
        if not wait_until(settled, seconds=START_SECONDS):
            daemon.stop()
            raise daemon.failure(f"did not answer within {START_SECONDS // 60} minutes")
    return ready


def _free_port(preferred: int) -> int:
    with socket.socket() as probe:
        # As the servers do, so that connections lingering from the last run don't count as use.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, preferred))
        except OSError:
            probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def first_line(port: int, request: bytes = b"") -> bytes:
    """The start of what a local port answers; empty if it doesn't."""
    try:
        with socket.create_connection((LOOPBACK, port), timeout=2) as connection:
            connection.sendall(request)
            return connection.recv(4096).partition(b"\n")[0]
    except OSError:
        return b""
