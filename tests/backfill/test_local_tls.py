import socket
import ssl
from contextlib import suppress

import pytest

from claimsift.backfill.local_tls import ErrorQueueClearingSecurity


@pytest.fixture(scope="module")
def security():
    return ErrorQueueClearingSecurity.temporary()


def create_tls_pair(server_security, client_security):
    """Return the non-blocking TLS sockets of a scheduler and a worker, after the handshake."""
    tls_arguments = (
        server_security.get_listen_args("scheduler"),
        client_security.get_connection_args("worker"),
    )
    tls_sockets = []
    for raw_socket, arguments, is_server in zip(
        socket.socketpair(), tls_arguments, (True, False), strict=True
    ):
        raw_socket.setblocking(False)
        tls_sockets.append(arguments["ssl_context"].wrap_socket(raw_socket, is_server, False))
    for tls_socket in tls_sockets * 4:
        with suppress(ssl.SSLWantReadError):
            tls_socket.do_handshake()
    return tls_sockets


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    "operation", [lambda tls_socket: tls_socket.send(b"x"), lambda tls_socket: tls_socket.recv(1)]
)
def test_connection_error_does_not_affect_other_connections(security, operation, side):
    healthy, broken = create_tls_pair(security, security), create_tls_pair(security, security)
    broken[1 - side].close()
    with pytest.raises(ConnectionError):
        operation(broken[side])
    with pytest.raises(ssl.SSLWantReadError):
        healthy[0].recv(1)
    healthy[1].send(b"y")
    assert healthy[0].recv(1) == b"y"


def test_key_from_another_run_is_rejected(security):
    with pytest.raises(ssl.SSLCertVerificationError):
        create_tls_pair(security, ErrorQueueClearingSecurity.temporary())
