"""Opening the bus through a FastStream broker."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import nats.errors
from faststream.nats import NatsBroker

from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.credentials import access_to
from cabbage_infra.errors import ServiceError
from cabbage_infra.urls import public

_SECONDS_PER_SERVER = 2
# Three unanswered pings end a connection. By default a silent server is trusted for six minutes.
_PING_SECONDS = 10
_log = logging.getLogger("cabbage")


class RefusedError(ServiceError):
    """The server is there, and waiting won't get us in."""


@asynccontextmanager
async def open_broker(
    url: str, env: Mapping[str, str], inbox: str = "_INBOX"
) -> AsyncIterator[tuple[NatsBroker, Bus]]:
    servers, security = access_to(url, env)
    address = ", ".join(map(public, servers))
    last_error: list[Exception] = []

    async def note(error: Exception) -> None:
        last_error[:] = [error]
        _log.debug("NATS: %r", error)

    async def note_or_give_up(error: Exception) -> None:
        await note(error)
        if reason := _refusal(error):
            raise RefusedError(f"Can't connect to NATS at {address}: {reason}") from None

    # With finite reconnects, FastStream spins and ignores SIGTERM once they run out.
    broker = NatsBroker(
        servers,
        security=security,
        max_reconnect_attempts=-1,
        reconnect_time_wait=1,
        connect_timeout=_SECONDS_PER_SERVER,
        ping_interval=_PING_SECONDS,
        inbox_prefix=inbox,
        error_cb=note_or_give_up,
        logger=None,
        apply_types=False,
    )
    try:
        async with asyncio.timeout(3 + _SECONDS_PER_SERVER * len(servers)):
            connection = await broker.connect()
    except (OSError, nats.errors.Error) as error:
        cause = str(last_error[0] if last_error else error) or "no answer"
        raise ServiceError(f"Can't connect to NATS at {address} ({cause}). Check CABBAGE_NATS_URL.") from None
    # FastStream's own callback raises on a refusal, as ours did, and that would end reconnecting for good.
    connection._error_cb = note
    try:
        if not connection.is_connected:
            raise ServiceError(
                f"NATS at {address} hung up. If it asks for a client certificate, check "
                "CABBAGE_NATS_CERT_FILE and CABBAGE_NATS_KEY_FILE."
            )
        yield broker, Bus(connection)
    finally:
        # It flushes what is pending, also into a socket that has gone.
        with suppress(OSError, RuntimeError):
            await connection.close()


def _refusal(error: Exception) -> str | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message.rstrip('.')}). "
            "Check CABBAGE_NATS_CA_FILE, and that the URL has the name that is in the certificate."
        )
    if isinstance(error, ssl.SSLError) and "ALERT" in (error.reason or ""):
        return (
            f"it refused the TLS connection ({error.reason}). "
            "Check the client certificate in CABBAGE_NATS_CERT_FILE and CABBAGE_NATS_KEY_FILE."
        )
    if isinstance(error, nats.errors.SecureConnWantedError):
        return "it offers no TLS. Turn that on, or use nats:// and no certificate files."
    if "authorization violation" in str(error).lower():
        return (
            "it refused the login. Check the credentials in CABBAGE_NATS_URL, or CABBAGE_NATS_USER and "
            "_PASSWORD, _TOKEN, _CREDS_FILE or _NKEY_FILE."
        )
    return None
