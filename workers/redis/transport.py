"""One connection of redis-py to one node. It never reconnects, and never resends."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import hiredis
import redis

from workers.redis import sockets
from workers.redis.address import Address, Node
from workers.redis.scripts import Command

# redis-py's own packer calls this too, but only after a pass in Python over every argument.
pack = hiredis.pack_command


class Refusal(redis.ResponseError):
    """An error reply, in the server's own words."""

    @property
    def code(self) -> str:
        return str(self).partition(" ")[0]


class HangUp(ConnectionError):
    """The connection ended, having given only the first few `replies`."""

    def __init__(self, cause: Exception, replies: Sequence[Any]) -> None:
        super().__init__(str(cause))
        self.replies = list(replies)


class _Parser(redis.connection.DefaultParser):  # type: ignore[misc,valid-type]
    # redis-py would cut off an error's code, and take some refusals for a broken connection.
    parse_error = Refusal


class Transport:
    """A network fault is an OSError. After any exception but a Refusal, it must be closed."""

    def __init__(self, address: Address, node: Node, timeout: float, **session: Any) -> None:
        """`session` holds redis-py's options for the login and the database."""
        self.node = node
        self.timeout = timeout
        with _faults():
            self._redis = sockets.connect(address, node, timeout, parser_class=_Parser, **session)
        self._socket = self._redis.socket
        self._socket.limit(timeout)
        with closed_on_error(self), _faults():
            self._redis.on_connect()

    def send(self, commands: Sequence[Command]) -> None:
        self._socket.limit(self.timeout)
        with _faults():
            self._redis.send_packed_command([b"".join(map(pack, commands))])

    def receive(self, count: int, blocks_for: float = 0, max_bytes: int | None = None) -> list[Any]:
        """The next so many replies. A Refusal takes the place of its command's."""
        self._socket.limit(self.timeout + blocks_for, max_bytes or math.inf)
        replies: list[Any] = []
        with _faults(replies):
            for _ in range(count):
                try:
                    replies.append(self._redis.read_response())
                except Refusal as refusal:
                    replies.append(refusal.with_traceback(None))
        return replies

    def ask(self, *command: Any) -> Any:
        return self.ask_all([command])[0]

    def ask_all(self, commands: Sequence[Command]) -> list[Any]:
        """One round trip, which raises the first refusal."""
        self.send(commands)
        for reply in (replies := self.receive(len(commands))):
            if isinstance(reply, Refusal):
                raise reply
        return replies

    def is_usable(self) -> bool:
        """False once the server has hung up, or has sent what nobody asked for."""
        self._socket.limit(self.timeout)
        with suppress(redis.RedisError):
            return not self._redis.can_read()
        return False

    def close(self) -> None:
        self._redis.disconnect()


@contextmanager
def closed_on_error(transport: Transport) -> Iterator[None]:
    try:
        yield
    except BaseException:
        transport.close()
        raise


@contextmanager
def _faults(replies: Sequence[Any] = ()) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except redis.TimeoutError:
        raise TimeoutError("timed out") from None
    except redis.RedisError as error:
        raise HangUp(error, replies) from None
