"""What a host puts before Redis: one address, which can be switched, and limits of its own."""

from contextlib import suppress

import hiredis

from tests.support.proxy import Proxy


class Front(Proxy):
    """`refuse(command)` gives the error with which to answer in Redis's place, if any."""

    def __init__(self, target_port, refuse=lambda _: None):
        super().__init__(target_port)
        self.refuse = refuse
        self.port = int(self.url.rpartition(":")[2])

    def switch_to(self, server):
        """As when a DNS record changes, open connections stay where they are."""
        self._target_port = server.port

    async def _relay(self, source, sink, are_replies):
        if are_replies:
            await super()._relay(source, sink, are_replies)
            return
        reader = hiredis.Reader()
        with suppress(OSError):
            while data := await source.read(256 * 1024):
                reader.feed(data)
                while command := reader.gets():
                    if error := self.refuse(command):  # Redis echoes it, so it comes in its turn
                        command = "EVAL", "return {err = ARGV[1]}", 0, error
                    sink.write(hiredis.pack_command(tuple(command)))
                await sink.drain()
        sink.close()
