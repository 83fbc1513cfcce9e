"""One connection of redis-py to one node. It never reconnects, and never resends."""

import inspect
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import hiredis
import redis

from workers.redis import sockets, tls
from workers.redis.address import Address, Node
from workers.redis.scripts import Command

# redis-py's own packer calls this too, but only after a pass in Python over every argument.
pack = hiredis.pack_command
# The timeout applies to each piece that is written or read, so a slow link is not a dead one.
_PIECE = 64 * 1024
# Options of every connection. Newer versions would look up their own number on disk for each.
COMMON: dict[str, Any] = {"protocol": 2}
if "driver_info" in inspect.signature(redis.connection.AbstractConnection).parameters:
    COMMON["driver_info"] = None


class Refusal(redis.ResponseError):
    """An error reply, in the server's own words."""

    @property
    def code(self) -> str:
        return str(self).partition(" ")[0]

    @property
    def is_of_the_connection(self) -> bool:
        """Whether the server will refuse every command that comes this way."""
        return self.code in ("NOAUTH", "DENIED") or "max number of clients" in str(self)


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

    def __init__(
        self, address: Address, node: Node, timeout: float, first_wait: float, **login: Any
    ) -> None:
        """`first_wait` takes the place of `timeout` until it has shown that the node answers."""
        self.node = node
        self.timeout = first_wait
        self._settings = {
            "socket_timeout": timeout,
            "socket_connect_timeout": address.options.get("socket_connect_timeout", first_wait),
            "socket_read_size": _PIECE,
            "parser_class": _Parser,
            **login,
        }
        db = address.options.get("db", 0)
        tcp = {"port": node[1], "db": db, "socket_keepalive": True}
        with faults():
            if "path" in address.options:
                self._connect(sockets.Unix, path=address.options["path"], db=db)
            elif address.tls:
                secure = partial(self._connect, sockets.Tls, dial=node[0], **tcp)
                tls.try_each_name(address, node, secure)
            else:
                self._connect(sockets.Tcp, host=node[0], **tcp)

    def _connect(self, kind: Any, **target: Any) -> None:
        self._redis = kind(redis_connect_func=log_in, **COMMON, **self._settings, **target)
        self._redis.patience = self.timeout
        with closed_on_error(self):
            self._redis.connect()
            if "port" in target:  # the name may lead elsewhere by the time that this is used again
                target["dial" if "dial" in target else "host"] = self._redis.socket.getpeername()[0]
        self.kind, self.target = kind, target

    def _expect(self, seconds: float, max_bytes: int | None = None) -> None:
        self._redis.socket.allowance = max_bytes or math.inf
        self._redis.patience = None if seconds == self._redis.socket_timeout else seconds

    def send(self, commands: Sequence[Command]) -> None:
        packed = b"".join(map(pack, commands))
        pieces = [packed[at : at + _PIECE] for at in range(0, len(packed), _PIECE)]
        with faults():
            self._redis.send_packed_command(pieces)

    def receive(self, count: int, blocks_for: float = 0, max_bytes: int | None = None) -> list[Any]:
        """The next so many replies. A Refusal takes the place of its command's."""
        self._expect(self.timeout + blocks_for, max_bytes)
        replies: list[Any] = []
        with faults(replies):
            for _ in range(count):
                try:
                    replies.append(self._redis.read_response())
                except Refusal as refusal:
                    replies.append(refusal.with_traceback(None))
        return replies

    def has_news(self, within: float) -> bool:
        """Whether the server has sent something unasked, as it does to a subscriber."""
        self._expect(self.timeout)
        with faults():
            return bool(self._redis.can_read(within))

    def ask(self, *command: Any) -> Any:
        return self.ask_all([command])[0]

    def ask_all(self, commands: Sequence[Command]) -> list[Any]:
        """One round trip, which raises the first refusal."""
        self.send(commands)
        for reply in (replies := self.receive(len(commands))):
            if isinstance(reply, Refusal):
                raise reply
        return replies

    @contextmanager
    def as_client(self) -> Iterator[redis.Redis]:
        """Lend it to a part of redis-py that asks through a client."""
        client = redis.Redis(connection_pool=redis.ConnectionPool())
        client.connection = self._redis
        self._expect(self.timeout)
        try:
            yield client
        finally:
            client.connection = None

    def is_usable(self) -> bool:
        """False once the server has hung up, or has sent what nobody asked for."""
        self._expect(self.timeout)
        return bool(self._redis.is_silent_for(0))

    def close(self) -> None:
        self._redis.disconnect()


def log_in(connection: Any) -> Any:
    """Without CLIENT SETINFO, which the least ACL forbids. The switch differs between versions."""
    connection.lib_name = connection.lib_version = connection.driver_info = None
    return connection.on_connect()


@contextmanager
def closed_on_error(transport: Transport) -> Iterator[None]:
    try:
        yield
    except BaseException:
        transport.close()
        raise


@contextmanager
def faults(replies: Sequence[Any] = ()) -> Iterator[None]:
    """Turn redis-py's network errors into Python's."""
    try:
        yield
    except Refusal:
        raise
    except redis.TimeoutError:
        raise TimeoutError("timed out") from None
    except redis.RedisError as error:
        raise HangUp(error, replies) from None
