"""A load generator that costs about 10 us a request, as it shares the cores with the server."""

import re
import selectors
import socket
from contextlib import ExitStack
from time import perf_counter
from urllib.parse import urlsplit

import numpy as np

_CONTENT_LENGTH = re.compile(rb"content-length: (\d+)")


def build_request(token, body, *headers, path="/v1/records"):
    """Return a complete POST request to `path`, as bytes."""
    lines = [
        f"POST {path} HTTP/1.1",
        "Host: 127.0.0.1",
        f"Authorization: Bearer {token}",
        f"Content-Length: {len(body)}",
        *(headers or ["Content-Type: application/json"]),
    ]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body


def send_requests(url, requests, connection_count=16):
    """Keep one request in flight per connection. Return the total seconds and the latencies."""
    address = urlsplit(url)
    pending_requests = iter(requests)
    latencies: list[float] = []
    send_times, buffers = {}, {}

    def send_next_request(connection):
        if (request := next(pending_requests, None)) is not None:
            send_times[connection], buffers[connection] = perf_counter(), b""
            connection.sendall(request)

    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        connections = [
            stack.enter_context(socket.create_connection((address.hostname, address.port)))
            for _ in range(connection_count)
        ]
        start = perf_counter()
        for connection in connections:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(connection, selectors.EVENT_READ, data=connection)
            send_next_request(connection)
        while len(latencies) < len(requests):
            if not (ready := selector.select(60)):
                raise TimeoutError("The server sent no response for 60 seconds.")
            for key, _ in ready:
                connection = key.data
                if not (data := connection.recv(1 << 17)):
                    raise ConnectionError("The server closed a connection.")
                response = buffers[connection] = buffers[connection] + data
                body_offset = response.find(b"\r\n\r\n") + 4
                length_match = _CONTENT_LENGTH.search(response, 0, body_offset)
                if length_match and len(response) - body_offset == int(length_match[1]):
                    if not response.startswith(b"HTTP/1.1 200"):
                        raise RuntimeError(response.decode())
                    latencies.append(perf_counter() - send_times[connection])
                    send_next_request(connection)
        return perf_counter() - start, np.array(latencies)
