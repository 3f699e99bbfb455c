"""A transport that sends a response's headers and body with one system call."""

import asyncio
from typing import Any


class CoalescingTransport:
    """Holds a write until the next one, or else until the event loop's next iteration.

    uvicorn writes the headers and the body separately. For a small response, the second TCP
    segment costs the server and the client more than building the response does.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._loop = transport, asyncio.get_running_loop()
        self._pending_data = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._pending_data:
            self._flush_data(data)
        else:
            self._pending_data = data
            self._loop.call_soon(self._flush_data)

    def close(self) -> None:
        self._flush_data()
        self._transport.close()

    def _flush_data(self, next_data: bytes = b"") -> None:
        data, self._pending_data = self._pending_data + next_data, b""
        if data and not self.is_closing():
            self._transport.write(data)
