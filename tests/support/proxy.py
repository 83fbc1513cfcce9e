"""A TCP relay on loopback that can fail in the ways that a network does."""

import asyncio
import threading
from contextlib import contextmanager, suppress


class Proxy:
    def __init__(self, target_port, edit_reply=bytes, delay=None):
        self._delay = delay
        self._edit_reply = edit_reply
        self._target_port = target_port
        self._transports = set()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._refusing = self._dropping_replies = False
        self._doomed_reply = None
        self.attempts = []
        """When each connection came in."""
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    @contextmanager
    def refusing(self):
        """Hang up on every connection, old or new."""
        self._refusing = True
        self._run(self._hang_up())
        try:
            yield
        finally:
            self._refusing = False

    @contextmanager
    def silent(self):
        """Keep sockets open and pass nothing. What was sent meanwhile arrives afterwards."""
        self._loop.call_soon_threadsafe(self._flowing.clear)
        self._run(asyncio.sleep(0))
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._flowing.set)

    @contextmanager
    def dropping_replies(self):
        """Commands run, but no answer comes back. It ends by hanging up."""
        self._dropping_replies = True
        try:
            yield
        finally:
            self._run(self._hang_up())
            self._dropping_replies = False

    def lose_reply(self, containing=b""):
        """Hang up in place of the next reply that holds these bytes. The event says when."""
        lost = threading.Event()
        self._doomed_reply = containing, lost
        return lost

    def close(self):
        self._run(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _hang_up(self):
        for transport in self._transports:
            transport.abort()

    async def _shut_down(self):
        self._server.close()
        self._refusing = True
        self._flowing.set()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await self._hang_up()
            await asyncio.wait(others, timeout=0.1)

    async def _serve(self, requests, to_client):
        self.attempts.append(self._loop.time())
        ends = [to_client.transport]
        self._transports.update(ends)
        with suppress(OSError):
            if not self._refusing:
                replies, to_server = await asyncio.open_connection("127.0.0.1", self._target_port)
                ends.append(to_server.transport)
                self._transports.update(ends)
                await asyncio.gather(
                    self._relay(requests, to_server, are_replies=False),
                    self._relay(replies, to_client, are_replies=True),
                )
        for transport in ends:
            transport.abort()
        self._transports.difference_update(ends)

    async def _relay(self, source, sink, are_replies):
        with suppress(OSError):
            while True:
                data = await source.read(256 * 1024)
                if self._delay:
                    await asyncio.sleep(self._delay())
                await self._flowing.wait()
                if not data or sink.is_closing() or (are_replies and self._is_doomed(data)):
                    break
                if not (are_replies and self._dropping_replies):
                    sink.write(self._edit_reply(data) if are_replies else data)
                    await sink.drain()
        sink.close()

    def _is_doomed(self, reply):
        if not (self._doomed_reply and self._doomed_reply[0] in reply):
            return False
        (_, lost), self._doomed_reply = self._doomed_reply, None
        lost.set()
        return True
