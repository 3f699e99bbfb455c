import asyncio

from claimsift.server.coalescing_transport import CoalescingTransport


class RecordingTransport(asyncio.Transport):
    def __init__(self):
        super().__init__()
        self.writes, self.is_closed = [], False

    def write(self, data):
        self.writes.append(data)

    def close(self):
        self.is_closed = True

    def is_closing(self):
        return self.is_closed


def test_writes_are_joined_and_flushed_in_order():
    async def write_responses(target):
        transport = CoalescingTransport(target)
        transport.write(b"headers,")
        transport.write(b"body")
        transport.write(b"100 Continue")
        assert target.writes == [b"headers,body"]
        await asyncio.sleep(0)
        assert target.writes == [b"headers,body", b"100 Continue"]
        transport.write(b"400")
        transport.close()
        transport.write(b"after closing")
        await asyncio.sleep(0)

    target = RecordingTransport()
    asyncio.run(write_responses(target))
    assert target.writes == [b"headers,body", b"100 Continue", b"400"]
