"""Reading the body of `POST /v1/records`, tested in process through the ASGI interface."""

import asyncio

import httpx
import pytest

from claimsift.auth.tokens import TokenStore
from claimsift.server import limits
from claimsift.server.app import create_app
from claimsift.server.write_queue import WriteQueue
from claimsift.workspace.writer import WorkspaceWriter


@pytest.fixture
def write_queue(tmp_path):
    with WorkspaceWriter(tmp_path / "workspace") as workspace:
        yield WriteQueue(workspace)


def post_chunks(write_queue, chunks, delay_seconds=0, disconnect=False):
    """Post a chunked body, check that its buffered bytes are released, and return the response."""
    secret = TokenStore(write_queue.reader.directory).create_token("billing", "submit", "test")
    app = create_app(write_queue)

    async def generate_chunks():
        for chunk in chunks:
            yield chunk
            await asyncio.sleep(delay_seconds)

    async def call_app(scope, receive, send):
        async def receive_or_disconnect():
            message = await receive()
            is_last = not message["more_body"]
            return {"type": "http.disconnect"} if disconnect and is_last else message

        await app(scope, receive_or_disconnect, send)

    async def send_request():
        client = httpx.AsyncClient(transport=httpx.ASGITransport(call_app))
        headers = {"Authorization": f"Bearer {secret}"}
        async with write_queue.run_worker(), client:
            return await client.post(
                "http://localhost/v1/records", content=generate_chunks(), headers=headers
            )

    response = asyncio.run(send_request())
    assert write_queue.buffered_bytes == 0
    return response


def test_chunked_body_is_concatenated(write_queue):
    assert post_chunks(write_queue, [b"[", b" ", b"]"]).json() == []


def test_slow_body_returns_408(write_queue, monkeypatch):
    monkeypatch.setattr(limits, "BODY_TIMEOUT_SECONDS", 0.01)
    assert post_chunks(write_queue, [b"[", b"]"], delay_seconds=30).status_code == 408


def test_exceeding_the_buffer_limit_returns_429(write_queue, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BUFFERED_BYTES", 2)
    assert post_chunks(write_queue, [b"[", b" ", b"]"]).status_code == 429


def test_disconnect_is_a_client_error(write_queue):
    assert post_chunks(write_queue, [b"["], disconnect=True).status_code == 400
