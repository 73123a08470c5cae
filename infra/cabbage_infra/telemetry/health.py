"""A worker's HTTP endpoints. They share its event loop, so that any answer shows that the loop is alive."""

import errno
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client.exposition import choose_encoder

from cabbage_infra.errors import InputError
from cabbage_infra.telemetry import listening
from cabbage_infra.telemetry.metrics import Metrics

_log = logging.getLogger("cabbage")


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        if (number := getattr(error, "errno", 0)) == errno.EADDRINUSE:
            raise InputError(
                f"Port {port} on {host} is in use. Choose another with --port or CABBAGE_WORKER_PORT."
            ) from None
        cause = os.strerror(number) if number in errno.errorcode else "no such host"
        raise InputError(f"Can't listen on {host}, port {port} ({cause}). Check --host and --port.") from None


@asynccontextmanager
async def serving(
    listener: socket.socket, why_not_ready: Callable[[], Awaitable[str]]
) -> AsyncIterator[None]:
    metrics = Metrics()

    async def alive(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_request: web.Request) -> web.Response:
        reason = await why_not_ready()
        return web.Response(text=f"{reason or 'ok'}\n", status=503 if reason else 200)

    async def measured(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(metrics.registry), headers={"Content-Type": content_type})

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", measured)])
    # A stranger's malformed request is no fault of the worker's, and needs no traceback in its log.
    unheard = logging.Logger("health", logging.CRITICAL)
    runner = web.AppRunner(app, access_log=None, logger=unheard, shutdown_timeout=1)
    await runner.setup()
    try:
        await (site := web.SockSite(runner, listener)).start()
        _log.info("Health and metrics are at %s.", site.name)
        with listening(metrics):
            yield
    finally:
        await runner.cleanup()
