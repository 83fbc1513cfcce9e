"""Waits for any of many keys to change, without taking from them or asking again and again."""

import time
from collections.abc import Sequence
from typing import Any

from workers.core.clock import monotonic
from workers.redis.address import Address
from workers.redis.connection import LONGEST_IDLE, TIMEOUT, Connection, unless_refused
from workers.redis.discovery import discovery_for
from workers.redis.scripts import Command
from workers.redis.transport import Refusal, Transport

# Where the server does not allow tracking.
_BETWEEN_READS = 0.05


class Tracker:
    """Redis tells one connection, once, of a change to each key that the other has read."""

    def __init__(self, address: Address, name: str) -> None:
        self.connection = Connection(address, name)
        self._discovery = discovery_for(address, name, TIMEOUT)
        self._listener: Transport | None = None
        self._listener_id = 0
        self._listen_anew_at = 0.0

    def read(self, commands: Sequence[Command]) -> list[Any]:
        if monotonic() >= self._listen_anew_at:
            self._listen()
        if not self._listener:
            return self.connection.pipeline(commands)
        # Each time, since the connection may be a new one.
        track = "CLIENT", "TRACKING", "ON", "REDIRECT", self._listener_id
        answer, *replies = self.connection.attempt([track, *commands])
        if isinstance(answer, Exception):
            self._stop_listening()
        return unless_refused(replies)

    def wait(self, seconds: float) -> bool:
        """Returns whether a key that was read may have changed."""
        if not self._listener:
            time.sleep(min(seconds, _BETWEEN_READS))
            return True
        has_changed = False
        try:
            while self._listener.has_news(0 if has_changed else seconds):
                self._listener.receive(1)
                has_changed = True
        except OSError:
            self.close()
            return True
        return has_changed

    def close(self) -> None:
        self._stop_listening()
        self._listen_anew_at = 0
        self._discovery.close()
        self.connection.close()

    def _listen(self) -> None:
        self._stop_listening()
        self._listen_anew_at = monotonic() + LONGEST_IDLE
        try:
            self._listener = self._discovery.connect()
            self._listener_id = self._listener.ask("CLIENT", "ID")
            self._listener.ask("SUBSCRIBE", "__redis__:invalidate")
        except (OSError, Refusal):
            self._stop_listening()

    def _stop_listening(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            listener.close()
