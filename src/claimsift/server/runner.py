"""Opening the listening socket and running uvicorn on it."""

import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable, Collection
from contextlib import suppress

import uvicorn

from claimsift.errors import InputError
from claimsift.server import limits
from claimsift.server.app import create_app
from claimsift.server.connection_timeout import TimeoutProtocol
from claimsift.server.write_queue import WriteQueue
from claimsift.workspace.writer import WorkspaceWriter

_DEFAULT_PORTS = range(8000, 8020)


def open_listener(host: str, port: int | None) -> socket.socket:
    """Listen on `port`, or on the first free default port if it is None."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in _DEFAULT_PORTS if port is None else [port]:
        try:
            listener = socket.create_server((host, candidate), family=family, backlog=2048)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
        else:
            # uvicorn writes a response's headers and body separately, so Nagle's algorithm would
            # hold the body until the client's delayed ACK. uvloop disables it, but asyncio's loop
            # does not for this socket. Accepted sockets inherit the option.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            return listener
    raise InputError(f"Cannot listen on {host}, port {candidate}: {cause}. See --port and --host.")


def get_base_url(listener: socket.socket) -> str:
    """Return the URL of `listener`, with loopback in place of a wildcard address."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_server(
    workspace: WorkspaceWriter,
    listener: socket.socket,
    allowed_hosts: Collection[str],
    on_ready: Callable[[], None],
) -> None:
    """Serve until Ctrl-C or SIGTERM, then complete the requests in flight.

    `on_ready` is called once the application is built, just before the event loop starts.
    """
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        # The access log is disabled because a URL can contain a member's id or a token.
        config = uvicorn.Config(
            create_app(WriteQueue(workspace), allowed_hosts),
            http=TimeoutProtocol,
            lifespan="on",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=limits.CLIENT_TIMEOUT_SECONDS,
            timeout_graceful_shutdown=30,
        )
        # Otherwise each full garbage collection pauses the server to traverse every module.
        gc.freeze()
        # At the default threshold, every commit triggers a traversal of the requests in flight.
        gc.set_threshold(20_000)
        # The event loop and the writer thread both need the GIL, so frequent switches gain nothing.
        sys.setswitchinterval(0.005)
        on_ready()
        uvicorn.Server(config).run([listener])
