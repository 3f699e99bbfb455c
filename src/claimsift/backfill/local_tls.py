"""TLS settings for Dask that keep an error on one connection from affecting the others.

Python leaves a failed system call's error on OpenSSL's error queue. The thread's next read, on
any connection, then fails too, and Dask drops a healthy worker.
"""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed.security import Security


class ErrorQueueClearingSecurity(Security):
    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _install_socket_class(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _install_socket_class(super().get_listen_args(role))


def _install_socket_class(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].sslsocket_class = _ErrorQueueClearingSocket
    return arguments


class _ErrorQueueClearingSocket(ssl.SSLSocket):
    def do_handshake(self, *arguments: Any) -> None:
        with self._clear_error_queue_on_failure():
            super().do_handshake(*arguments)

    def read(self, *arguments: Any) -> Any:
        with self._clear_error_queue_on_failure():
            return super().read(*arguments)

    def send(self, *arguments: Any) -> int:
        with self._clear_error_queue_on_failure():
            return super().send(*arguments)

    @contextmanager
    def _clear_error_queue_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Python has no API to clear the queue, but clears it whenever it raises an SSLError.
            if not isinstance(error, ssl.SSLError):
                with suppress(ssl.SSLError):
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")
            raise
