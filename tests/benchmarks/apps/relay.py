"""A network's delay on loopback: `python -m ... PORT REDIS_PORT ROUND_TRIP_SECONDS`."""

import asyncio
import selectors
import sys
from contextlib import suppress

PORT, REDIS_PORT, ONE_WAY = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]) / 2


async def forward(source, sink):
    later = asyncio.get_running_loop().call_later
    with suppress(ConnectionError):
        while data := await source.read(1 << 20):
            later(ONE_WAY, sink.write, data)
    later(ONE_WAY, sink.close)


async def connect(requests, to_client):
    replies, to_server = await asyncio.open_connection("127.0.0.1", REDIS_PORT)
    await asyncio.gather(forward(requests, to_server), forward(replies, to_client))


async def serve():
    server = await asyncio.start_server(connect, "127.0.0.1", PORT)
    await server.serve_forever()


# epoll rounds a timeout up to whole milliseconds, and select does not.
asyncio.SelectorEventLoop(selectors.SelectSelector()).run_until_complete(serve())
