"""One connection to the server that holds a queue, whatever the topology.

It uses redis-py's bare connection, which is much faster than the client around it and never
resends by itself: a command is sent again only where Redis said that it did not run.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import hiredis
import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.connection import AbstractConnection
from redis.retry import Retry

from workers.core.errors import (
    ConfigurationError,
    RedisFullError,
    RedisUnavailableError,
    ReplyLostError,
    WorkqueueError,
)
from workers.store.address import Address, Node
from workers.store.scripts import SOURCES, Command

TIMEOUT = 5.0
# Hosts and load balancers drop idle connections, some without a word.
LONGEST_IDLE = 120.0
_PAUSE_WHILE_SLOT_MOVES = 0.02
_DID_NOT_RUN = (exceptions.NoScriptError, exceptions.AskError, exceptions.TryAgainError)


class Connection:
    """Connects on first use and after any fault. For one thread at a time."""

    def __init__(self, address: Address, name: str, timeout: float = TIMEOUT) -> None:
        self.address = address
        self._name = name
        self._timeout = timeout
        self._bare: AbstractConnection | None = None
        self.used_at = 0.0
        self._slot_owner: Node | None = None
        self._nodes = list(address.nodes)

    def call(self, command: Command, blocks_for: float = 0) -> Any:
        return unless_refused(self.attempt([command], blocks_for))[0]

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """Send the commands in one round trip, and raise if any was refused."""
        return unless_refused(self.attempt(commands))

    def attempt(self, commands: Sequence[Command], blocks_for: float = 0) -> list[Any]:
        """Like `pipeline`, but a refusal is returned in the place of its command's reply."""
        replies = self._exchange(commands, blocks_for)
        if any(isinstance(reply, Exception) for reply in replies):
            self._resend_what_did_not_run(commands, replies, blocks_for)
            return [self._explain(r) if isinstance(r, Exception) else r for r in replies]
        return replies

    def close(self) -> None:
        bare, self._bare = self._bare, None
        if bare:
            bare.disconnect()  # type: ignore[no-untyped-call]

    def _exchange(self, commands: Sequence[Command], blocks_for: float) -> list[Any]:
        packed = b"".join(map(hiredis.pack_command, commands))
        bare = self._live()
        wait: dict[str, Any] = {"timeout": self._timeout + blocks_for} if blocks_for else {}
        replies = []
        try:
            bare.send_packed_command([packed], check_health=False)  # type: ignore[no-untyped-call]
            for _ in commands:
                try:
                    replies.append(bare.read_response(**wait))
                except exceptions.ResponseError as refusal:
                    replies.append(refusal)
        except BaseException as error:
            self.close()  # replies still on their way would answer the next commands
            if isinstance(error, exceptions.BusyLoadingError) and len(commands) == 1:
                raise self._explain(error) from None
            if isinstance(error, exceptions.RedisError):
                raise ReplyLostError(f"no reply from Redis at {self.address}: {error}") from None
            raise
        return replies

    def _resend_what_did_not_run(
        self, commands: Sequence[Command], replies: list[Any], blocks_for: float
    ) -> None:
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            places = [at for at, reply in enumerate(replies) if isinstance(reply, _DID_NOT_RUN)]
            if not places:
                return
            again = [commands[at] for at in places]
            refusal, loads = replies[places[0]], []
            if isinstance(refusal, exceptions.NoScriptError):
                digests = {command[1] for command in again if command[0] == "EVALSHA"}
                loads = [("SCRIPT", "LOAD", SOURCES[digest]) for digest in digests]
            elif not isinstance(refusal, exceptions.MovedError):
                time.sleep(_PAUSE_WHILE_SLOT_MOVES)
            elif self.address.topology == "cluster":
                self.close()
                self._slot_owner = refusal.host or self.address.nodes[0][0], refusal.port
            else:
                return
            answers = self._exchange([*loads, *again], blocks_for)
            for at, answer in zip(places, answers[len(loads) :], strict=True):
                replies[at] = answer

    def _live(self) -> AbstractConnection:
        last_used_at, self.used_at = self.used_at, time.monotonic()
        if self._bare:
            try:
                # A hang-up noticed before sending is a reconnect; after, it is a lost reply.
                is_fresh = self.used_at - last_used_at < LONGEST_IDLE
                if is_fresh and not self._bare.can_read():
                    return self._bare
            except exceptions.RedisError:
                pass
            self.close()
        try:
            self._bare = self._connect()
        except exceptions.RedisError as error:
            raise self._explain(error) from None
        return self._bare

    def _connect(self) -> AbstractConnection:
        nodes = list(self._nodes)
        if owner := self._slot_owner:
            nodes.insert(0, owner)
        for node in nodes[:-1]:
            try:
                return self._connect_through(node)
            except exceptions.RedisError:
                continue
        return self._connect_through(nodes[-1])

    def _connect_through(self, node: Node) -> AbstractConnection:
        options = self.address.options
        if self.address.topology == "single":
            return self._open(node, options)
        if self.address.topology == "cluster":
            bare = self._open(node, options)
            self._learn_cluster(bare, node)
            return bare
        tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
        sentinel = self._open(node, {**tls, "password": self.address.sentinel_password})
        try:
            master = _ask(sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.address.service)
        finally:
            sentinel.disconnect()  # type: ignore[no-untyped-call]
        if not master:
            raise ConfigurationError(
                f"Sentinel at {self.address} watches no service named {self.address.service!r}: "
                "correct the name in the Redis URL"
            )
        return self._open((master[0].decode(), int(master[1])), options)

    def _learn_cluster(self, bare: AbstractConnection, asked: Node) -> None:
        """Remember every node, since those in the URL may be the ones that fail."""
        with suppress(exceptions.ResponseError):
            found = [
                ((host or b"").decode() or asked[0], port)
                for _, _, *holders in _ask(bare, "CLUSTER", "SLOTS")
                for host, port, *_ in holders
            ]
            self._nodes = list(dict.fromkeys([*self.address.nodes, *found]))

    def _open(self, node: Node, options: dict[str, Any]) -> AbstractConnection:
        arguments: dict[str, Any] = {
            "socket_connect_timeout": self._timeout,
            **options,
            "socket_timeout": self._timeout,
            "socket_read_size": 256 * 1024,
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
            "driver_info": None,
        }
        kind: Any = redis.UnixDomainSocketConnection
        if "path" not in options:
            kind = redis.SSLConnection if self.address.tls else redis.Connection
            arguments |= {"host": node[0], "port": node[1], "socket_keepalive": True}
        bare: AbstractConnection = kind(**arguments)
        bare.connect()  # type: ignore[no-untyped-call]
        try:
            # Also draws out a refusal (no password, too many clients) before any real command.
            _ask(bare, "CLIENT", "SETNAME", self._name)
        except exceptions.ResponseError:
            _ask(bare, "PING")  # some managed servers forbid CLIENT
        return bare

    def _explain(self, error: Exception) -> WorkqueueError:
        where, text = f"Redis at {self.address}", str(error)
        if isinstance(error, exceptions.OutOfMemoryError) or "OOM command not allowed" in text:
            return RedisFullError(
                f"{where} is out of memory (maxmemory) and stored nothing: "
                "let the workers drain, purge dead letters, or give it more memory"
            )
        if fix := _fix_for(error):
            return ConfigurationError(f"{where} {fix} ({text})")
        if isinstance(error, exceptions.ReadOnlyError) or "READONLY" in text:
            self.close()  # after a failover, look for the master again
        return RedisUnavailableError(f"{where} is not available: {text}")


def unless_refused(replies: list[Any]) -> list[Any]:
    """The replies of an `attempt`, or else raise the first refusal among them."""
    for reply in replies:
        if isinstance(reply, WorkqueueError):
            raise reply
    return replies


def _ask(bare: AbstractConnection, *command: str) -> Any:
    bare.send_command(*command)  # type: ignore[no-untyped-call]
    return bare.read_response()


def _fix_for(error: Exception) -> str | None:
    """For a fault that waiting will not cure, what is wrong and what to do."""
    text = str(error)
    if isinstance(error, exceptions.AuthenticationError) or "AUTH" in text:
        return "refused the user name or password: correct them in the Redis URL"
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return (
            "has a certificate that cannot be verified: set WORKQUEUE_REDIS_TLS_VERIFY to the "
            "file that holds it or, where the host gives you none (Heroku), to false"
        )
    if isinstance(error, exceptions.NoPermissionError):
        return "does not allow this user a command or key: widen the user's ACL"
    if isinstance(error, exceptions.MovedError):
        return "is a Cluster: begin the URL with redis+cluster://"
    if "WRONGTYPE" in text:
        return "holds a key of the wrong type where the queue's stream belongs: use another key"
    if "DB index is out of range" in text or "SELECT is not allowed" in text:
        return "has no such database: correct the number in the Redis URL"
    return None
