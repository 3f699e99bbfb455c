"""A stalled client is disconnected, and a slow application or a progressing client is not."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest
import uvicorn

from claimsift.server import limits
from claimsift.server.connection_timeout import TimeoutProtocol
from claimsift.server.runner import open_listener

GET_REQUEST = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST_HEADERS = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000000\r\n\r\n"
CHUNKED_HEADERS = b"POST / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(autouse=True)
def shorten_timeout(monkeypatch):
    monkeypatch.setattr(limits, "CLIENT_TIMEOUT_SECONDS", 0.1)


async def send_response(send, body=b"ok"):
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def read_body_and_respond(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    await send_response(send)


@asynccontextmanager
async def run_server(app):
    """Yield a function that opens a connection to `app` and sends bytes."""
    writers = []

    async def open_connection(data=b""):
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writers.append(writer)
        writer.write(data)
        return reader, writer

    config = uvicorn.Config(
        app, http=TimeoutProtocol, lifespan="off", log_config=None, timeout_keep_alive=600
    )
    server = uvicorn.Server(config)
    with open_listener("127.0.0.1", 0) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            async with asyncio.timeout(60):
                yield open_connection
        finally:
            for writer in writers:
                writer.transport.abort()
            server.should_exit = True
            await task


async def wait_for_timeouts(open_connection, count=3):
    for _ in range(count):
        reader, _ = await open_connection()
        await reader.read()


async def send_repeatedly(writer, data):
    while not writer.is_closing():
        writer.write(data)
        await asyncio.sleep(0.005)


def test_stalled_connections_are_closed():
    expected_statuses = {
        b"": [],
        GET_REQUEST[:20]: [],
        GET_REQUEST + GET_REQUEST[:20]: [b"200"],
        POST_HEADERS: [b"408"],
        POST_HEADERS + b"[": [b"408"],
        CHUNKED_HEADERS + b"1\r\n[\r\n": [b"408"],
        GET_REQUEST + POST_HEADERS: [b"200", b"408"],
    }

    async def read_statuses(open_connection, data):
        reader, _ = await open_connection(data)
        return [response[:3] for response in (await reader.read()).split(b"HTTP/1.1 ")[1:]]

    async def run_clients():
        async with run_server(read_body_and_respond) as open_connection:
            return await asyncio.gather(
                *(read_statuses(open_connection, data) for data in expected_statuses)
            )

    assert asyncio.run(run_clients()) == list(expected_statuses.values())


@pytest.mark.parametrize("prefix", [b"GET / HTTP/1.1\r\nCookie: ", POST_HEADERS])
def test_sending_single_bytes_does_not_prevent_the_timeout(prefix):
    async def run_client():
        async with run_server(read_body_and_respond) as open_connection:
            reader, writer = await open_connection(prefix)
            sender = asyncio.create_task(send_repeatedly(writer, b"a"))
            with suppress(ConnectionError):
                assert b"200 OK" not in await reader.read()
            sender.cancel()

    asyncio.run(run_client())


def test_client_that_does_not_read_is_disconnected():
    body_size = 32 * limits.MIB

    async def send_large_response(scope, receive, send):
        await send_response(send, bytes(body_size))

    async def run_client():
        async with run_server(send_large_response) as open_connection:
            reader, _ = await open_connection(GET_REQUEST)
            await wait_for_timeouts(open_connection, 5)
            with suppress(ConnectionError):
                assert len(await reader.read()) < body_size

    asyncio.run(run_client())


def test_slow_application_and_progressing_body_do_not_time_out():
    async def run_clients():
        is_released = asyncio.Event()

        async def respond_when_released(scope, receive, send):
            if scope["path"] == "/":
                await is_released.wait()
            await read_body_and_respond(scope, receive, send)

        chunk = b"4000\r\n" + bytes(0x4000) + b"\r\n"
        async with run_server(respond_when_released) as open_connection:
            waiting_reader, _ = await open_connection(GET_REQUEST)
            paused_reader, _ = await open_connection(CHUNKED_HEADERS + chunk * 64 + b"0\r\n\r\n")
            upload_reader, writer = await open_connection(CHUNKED_HEADERS.replace(b"/ ", b"/a "))
            sender = asyncio.create_task(send_repeatedly(writer, chunk))
            await wait_for_timeouts(open_connection)
            sender.cancel()
            writer.write(b"0\r\n\r\n")
            is_released.set()
            readers = waiting_reader, paused_reader, upload_reader
            return [await reader.readline() for reader in readers]

    assert asyncio.run(run_clients()) == [b"HTTP/1.1 200 OK\r\n"] * 3
