"""One connection to the server that holds a queue, whatever the topology.

A command is sent again only where Redis said that it did not run.
"""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from workers.core.clock import monotonic
from workers.core.errors import (
    NotReplicatedError,
    RedisUnavailableError,
    ReplyLostError,
    WorkqueueError,
)
from workers.redis import replication
from workers.redis.address import Address, Node
from workers.redis.discovery import ClusterDiscovery, discovery_for
from workers.redis.refusals import explain
from workers.redis.resending import code_of, is_rejection, resends_for, up_to_a_rejection
from workers.redis.scripts import Command, loading
from workers.redis.sockets import Overflow
from workers.redis.topology import cluster_nodes
from workers.redis.transport import Refusal, Transport

TIMEOUT = 5.0
# Hosts and load balancers drop idle connections, some without a word.
LONGEST_IDLE = 120.0
_PAUSE_WHILE_SLOT_MOVES = 0.02


class ReplyTooLargeError(WorkqueueError):
    """The command ran, and its reply was dropped, with the connection, for passing `max_reply`."""


@dataclass(slots=True)
class Sent:
    """Commands that have been sent, and their replies or the loss of them, once that is known."""

    commands: Sequence[Command]
    blocks_for: float
    max_reply: int | None
    confirmation: Sequence[Command] = ()  # goes with the commands, each time that they are sent
    outcome: list[Any] | Exception | None = None


@dataclass(frozen=True)
class Route:
    """Where a connection went and how it logged in, so that another can do the same."""

    kind: type
    options: dict[str, Any] = field(repr=False)
    timeout: float
    holds_until: float = field(compare=False)


class Connection:
    """Connects on first use and after any fault. For one thread at a time.

    `node` ties it to that node, for a command that each node answers for itself.
    """

    def __init__(
        self, address: Address, name: str, timeout: float = TIMEOUT, *, node: Node | None = None
    ) -> None:
        self.address = address
        self.used_at = 0.0
        self.timeout = timeout
        self._node = node
        self._discovery = discovery_for(address, name, timeout)
        self._transport: Transport | None = None
        self._unread: deque[Sent] = deque()

    @property
    def is_down(self) -> bool:
        """After an error: whether it was the connection that failed, and not just one command."""
        return self._transport is None

    @property
    def route(self) -> Route | None:
        if not (transport := self._transport):
            return None
        options = transport.target | self._discovery.login.current
        return Route(transport.kind, options, self.timeout, self._discovery.due_at(transport.node))

    def call(self, command: Command, blocks_for: float = 0, *, max_reply: int | None = None) -> Any:
        return unless_refused(self.attempt([command], blocks_for, max_reply=max_reply))[0]

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """Send the commands in one round trip, and raise if any was refused."""
        return unless_refused(self.attempt(commands))

    def attempt(
        self, commands: Sequence[Command], blocks_for: float = 0, *, max_reply: int | None = None
    ) -> list[Any]:
        """Like `pipeline`, but a refusal is returned in the place of its command's reply."""
        return self.receive(self.send(commands, blocks_for, max_reply))

    def enqueue(self, commands: Sequence[Command]) -> list[Any]:
        """An `attempt` that also waits for as many replicas as the settings ask for."""
        return self.receive(self._send(self._live(), self._enqueueing(commands)))

    def conclude(self, commands: Sequence[Command], answers: list[Any]) -> list[Any]:
        """The rest of an `enqueue` that went by another connection, and got these answers."""
        sent = self._enqueueing(commands)
        sent.outcome = self._confirmed(answers, sent.confirmation)
        return self.receive(sent)

    def masters(self) -> list[Node]:
        """Those of a Cluster."""
        try:
            nodes = cluster_nodes(self._live())
        except (OSError, Refusal) as error:
            self.close()
            raise explain(self.address, error) from None
        return [node for node, role in nodes.items() if role == "primary"]

    def send(
        self, commands: Sequence[Command], blocks_for: float = 0, max_reply: int | None = None
    ) -> Sent:
        """The first half of an `attempt`. The connection may be used before the second."""
        transport = self._transport
        if transport and self._unread and monotonic() >= self._discovery.due_at(transport.node):
            self._read_through(self._unread[-1])
        if not (transport and self._unread):
            transport = self._live()
        return self._send(transport, Sent(commands, blocks_for, max_reply))

    def receive(self, sent: Sent) -> list[Any]:
        replies = self._replies_to(sent)
        if Refusal not in map(type, replies):
            return replies
        if self._unread:  # what follows may log in, or connect elsewhere
            self._read_through(self._unread[-1])
        self._resend_what_did_not_run(sent, replies)
        return list(map(self._explained, replies))

    def close(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            transport.close()
        self._discovery.close()
        if self._unread:
            self._give_up(ConnectionAbortedError("the connection was closed"))

    def _enqueueing(self, commands: Sequence[Command]) -> Sent:
        confirmation = replication.confirmation(self.address, commands)
        return Sent(commands, self.address.replication_timeout, None, confirmation)

    def _give_up(self, error: Exception) -> None:
        """Abandon what has been sent. Those who wait for it raise."""
        if isinstance(error, OSError):
            error = lost(self.address, error)
        while self._unread:
            self._unread.pop().outcome = error
        self.close()  # replies still on their way would answer the next commands

    def _send(self, transport: Transport, sent: Sent) -> Sent:
        self._unread.append(sent)
        self.used_at = monotonic()
        try:
            transport.send([*sent.commands, *sent.confirmation])
        except OSError as error:
            self._give_up(error)
        except BaseException:
            self.close()
            raise
        return sent

    def _replies_to(self, sent: Sent) -> list[Any]:
        outcome = self._read_through(sent)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _read_through(self, last: Sent) -> list[Any] | Exception:
        while last.outcome is None:
            assert self._transport
            sent = self._unread[0]
            count = len(sent.commands) + len(sent.confirmation)
            try:
                replies = self._transport.receive(count, sent.blocks_for, sent.max_reply)
                sent.outcome = self._confirmed(replies, self._unread.popleft().confirmation)
            except Overflow:
                text = f"a reply from Redis at {self.address} passed {sent.max_reply:,} bytes"
                self._give_up(ReplyTooLargeError(text))
            except OSError as error:
                if replies := up_to_a_rejection(error, count):
                    sent.outcome = self._confirmed(replies, self._unread.popleft().confirmation)
                self._give_up(error)
            except BaseException:
                self.close()
                raise
        return last.outcome

    def _confirmed(self, replies: list[Any], confirmation: Sequence[Command]) -> list[Any]:
        if confirmation:
            replies = replication.confirmed(self.address, replies, confirmation)
            if NotReplicatedError in map(type, replies):
                self._leave()  # its replicas may have gone over to a new primary
        return replies

    def _explained(self, reply: Any) -> Any:
        if not isinstance(reply, Refusal):
            return reply
        error = explain(self.address, reply)
        if isinstance(error, RedisUnavailableError) or is_rejection(reply):
            self._leave()  # another server may have taken its place by the next call
        return error

    def _leave(self) -> None:
        if self._transport:
            self._discovery.distrust(self._transport.node)
        self.close()

    def _resend_what_did_not_run(self, sent: Sent, replies: list[Any]) -> None:
        deadline = monotonic() + self.timeout
        left = resends_for(self.address, replies)
        while monotonic() < deadline:
            places = [at for at, reply in enumerate(replies) if left.get(code_of(reply))]
            if not places:
                return
            refusal, again = replies[places[0]], [sent.commands[at] for at in places]
            left[code_of(refusal)] -= 1
            try:
                transport = self._clear_the_way(refusal, again)
            except (OSError, Refusal, WorkqueueError) as error:
                self.close()
                for at in places:
                    replies[at] = explain(self.address, error)
                return
            resent = self._send(transport, replace(sent, commands=again, outcome=None))
            for at, answer in zip(places, self._replies_to(resent), strict=True):
                replies[at] = answer

    def _clear_the_way(self, refusal: Refusal, commands: Sequence[Command]) -> Transport:
        """Remove the cause of a refusal, and return the transport on which to try again."""
        if refusal.code == "NOSCRIPT":
            transport = self._live()
            transport.ask_all(loading(each[1] for each in commands if each[0] == "EVALSHA"))
            return transport
        if refusal.code in ("ASK", "TRYAGAIN"):
            time.sleep(_PAUSE_WHILE_SLOT_MOVES)
            return self._live()
        if refusal.code == "MOVED" and isinstance(self._discovery, ClusterDiscovery):
            source = (self._transport or self._live()).node
            self.close()
            self._transport = self._discovery.follow(refusal, source)
            return self._transport
        self._leave()
        return self._live()

    def _live(self) -> Transport:
        discovery, now = self._discovery, monotonic()
        # A hang-up noticed before sending is a reconnect; after, it is a lost reply.
        if self._transport and (
            now - self.used_at > LONGEST_IDLE or not self._transport.is_usable()
        ):
            self.close()
        transport, self.used_at = self._transport, now
        if transport and now < discovery.due_at(transport.node):
            return transport
        if transport and not self._node and discovery.is_replaced(transport.node):
            self.close()
        elif transport:
            try:
                if now >= discovery.login.refresh_at:
                    discovery.login.refresh(transport)
                return transport
            except BaseException as error:
                self.close()
                if not isinstance(error, OSError):
                    raise
        try:
            self._transport = discovery.open(self._node) if self._node else discovery.connect()
        except WorkqueueError:
            raise
        except (OSError, Refusal) as error:
            raise explain(self.address, error) from None
        return self._transport


def lost(address: Address, cause: object) -> ReplyLostError:
    return ReplyLostError(f"no reply from Redis at {address}: {cause}")


def unless_refused(replies: list[Any]) -> list[Any]:
    """The replies of an `attempt`, or else raise the first refusal among them."""
    for reply in replies:
        if isinstance(reply, WorkqueueError):
            raise reply
    return replies
