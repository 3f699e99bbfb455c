"""The HTTP protocol with a timeout for clients that stall. uvicorn has one only for keep-alive."""

import asyncio
from typing import cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from claimsift.server import limits
from claimsift.server.coalescing_transport import CoalescingTransport

_CHECKS_PER_TIMEOUT = 5
_TIMEOUT_BODY = b'{"detail":"The body stopped arriving. Send the request again."}'
_TIMEOUT_RESPONSE = (
    b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/json\r\nconnection: close\r\n"
    b"content-length: %d\r\n\r\n%b" % (len(_TIMEOUT_BODY), _TIMEOUT_BODY)
)


class TimeoutProtocol(HttpToolsProtocol):
    """Closes a connection whose client makes no progress for `limits.CLIENT_TIMEOUT_SECONDS`.

    Progress is a complete header section, `limits.MIN_BODY_PROGRESS_BYTES` of a body, or reading
    part of a response. Time spent waiting for the application does not count. Each connection has
    one periodic timer, so a request only updates counters.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, CoalescingTransport(transport)))
        self._client_transport = transport
        self._pending_response_count = 0
        self._is_body_pending = False
        self._body_progress_bytes = 0
        self._unsent_bytes = 0
        self._stalled_check_count = 0
        self._schedule_check()

    def connection_lost(self, exc: Exception | None) -> None:
        self._check_timer.cancel()
        super().connection_lost(exc)

    def on_headers_complete(self) -> None:
        self._pending_response_count += 1
        self._is_body_pending = True
        self._stalled_check_count = self._body_progress_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._body_progress_bytes += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_body_pending = False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._pending_response_count -= 1
        self._stalled_check_count = 0
        super().on_response_complete()

    def _schedule_check(self) -> None:
        self._check_timer = asyncio.get_running_loop().call_later(
            limits.CLIENT_TIMEOUT_SECONDS / _CHECKS_PER_TIMEOUT, self._check_progress
        )

    def _check_progress(self) -> None:
        transport = self._client_transport
        unsent_bytes = transport.get_write_buffer_size()
        # Reading is paused while the application has not consumed the body received so far.
        is_waiting_for_client = (
            unsent_bytes > 0
            or not self._pending_response_count
            or (self._is_body_pending and transport.is_reading())
        )
        has_progress = (
            unsent_bytes != self._unsent_bytes
            or self._body_progress_bytes >= limits.MIN_BODY_PROGRESS_BYTES
        )
        self._unsent_bytes = unsent_bytes
        if has_progress or not is_waiting_for_client:
            self._stalled_check_count = self._body_progress_bytes = 0
        else:
            self._stalled_check_count += 1
        if self._stalled_check_count <= _CHECKS_PER_TIMEOUT:
            self._schedule_check()
            return
        if self._pending_response_count and not unsent_bytes:
            transport.write(_TIMEOUT_RESPONSE)
        # `close` would wait for the client to read the buffered output.
        transport.abort()
