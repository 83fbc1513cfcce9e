"""Chooses the node to speak to, and follows a failover.

redis-py asks Sentinel for the master and a Cluster for its nodes. Whom to ask first, how long to
wait and when to ask again are decided here.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from workers.core.clock import monotonic
from workers.core.errors import RedisUnavailableError, WorkqueueError
from workers.redis.address import Address, Node
from workers.redis.credentials import Login
from workers.redis.refusals import explain
from workers.redis.topology import SentinelClient, cluster_nodes, host_of
from workers.redis.transport import Refusal, Transport, closed_on_error

# Each node gets this long at first, so that a hung one costs little while others answer.
_FIRST_TRY = 0.5
# How long Sentinel's word on the master holds. A master that was replaced goes on taking writes
# for about 10 s, all of which are lost, so only Sentinel can tell that it is time to leave.
_TRUSTED_FOR = 0.25
# Sentinels that do not answer are left alone for so many times as long as it took to ask them.
_REST_PER_WAIT = 10

# The nodes to ask, best first, shared by a process's connections. Replaced, never changed.
_candidates: dict[Address, tuple[Node, ...]] = {}
# The master that Sentinel last named, if it answered, and when to ask again. Shared likewise.
_named: dict[Address, tuple[Node | None, float]] = {}


class Discovery:
    """Opens one connection's transports. This base class goes to a single node."""

    def __init__(self, address: Address, name: str, timeout: float) -> None:
        self.login = Login(address, timeout)
        self._address = address
        self._name = name
        self._timeout = timeout

    def connect(self) -> Transport:
        return self.open(self._address.nodes[0])

    def due_at(self, node: Node) -> float:
        """When an open transport next needs `is_replaced`, or a new login, before it is used."""
        return self.login.refresh_at

    def is_replaced(self, node: Node) -> bool:
        """Whether another is known to be the master. Only Sentinel says so before the node does."""
        return False

    def distrust(self, node: Node) -> None:
        """Have the next `connect` start elsewhere, if there is a choice."""

    def close(self) -> None:
        """Close what it keeps open for itself."""

    def open(self, node: Node, first_wait: float | None = None) -> Transport:
        timeouts = self._timeout, first_wait or self._timeout
        transport = Transport(self._address, node, *timeouts, **self.login.options)
        with closed_on_error(transport):
            # Also draws out a refusal (no password, too many clients) before any real command.
            _ask_if_allowed(transport, "CLIENT", "SETNAME", self._name)
        transport.timeout = self._timeout
        return transport

    def _through_any(self, connect: Callable[[Node, float], Transport]) -> Transport:
        """Try the candidates in turn. It is an outage unless every one refuses for good."""
        faults: dict[Node, Exception] = {}
        for node, timeout in self._tries(faults):
            try:
                return connect(node, timeout)
            except (OSError, Refusal, WorkqueueError) as error:
                faults[node] = error
                self._ask_last(node)
        errors = [explain(self._address, fault) for fault in faults.values()]
        lasting = [error for error in errors if not isinstance(error, RedisUnavailableError)]
        if lasting and len(lasting) < len(errors):
            raise RedisUnavailableError(f"{lasting[0]}, and other nodes do not answer")
        raise errors[0]

    def _tries(self, faults: dict[Node, Exception]) -> Iterator[tuple[Node, float]]:
        """Every node briefly, then one that was silent at full length, in case it is only slow."""
        nodes = self._nodes()
        yield from ((node, min(_FIRST_TRY, self._timeout)) for node in nodes)
        if silent := [node for node in nodes if isinstance(faults[node], TimeoutError)]:
            yield silent[0], self._timeout

    def _nodes(self) -> tuple[Node, ...]:
        return _candidates.get(self._address, self._address.nodes)

    def _ask_last(self, node: Node) -> None:
        _candidates[self._address] = (*(each for each in self._nodes() if each != node), node)


class SentinelDiscovery(Discovery):
    """Asks again before a command, rather than subscribe, which would take a thread."""

    _sentinel: SentinelClient | None = None

    def connect(self) -> Transport:
        master = self._through_any(self._master_named_by)
        _named[self._address] = master.node, monotonic() + _TRUSTED_FOR
        return master

    def due_at(self, node: Node) -> float:
        master, until = _named.get(self._address, (None, -math.inf))
        return min(until, super().due_at(node)) if master in (node, None) else -math.inf

    def is_replaced(self, node: Node) -> bool:
        master, until = _named.get(self._address, (None, -math.inf))
        if (began := monotonic()) >= until:
            master = self._ask_any_sentinel()
            now = monotonic()
            rest = 0 if master else (now - began) * _REST_PER_WAIT
            _named[self._address] = master, now + max(_TRUSTED_FOR, rest)
        return master not in (node, None)

    def close(self) -> None:
        sentinel, self._sentinel = self._sentinel, None
        if sentinel:
            sentinel.close()

    def _ask_any_sentinel(self) -> Node | None:
        """Briefly, since a master that works must stay of use while its sentinels are down."""
        nodes = self._nodes()
        for node in nodes:
            try:
                return self._ask_sentinel(node, min(_FIRST_TRY, self._timeout / 2 / len(nodes)))
            except (OSError, Refusal, WorkqueueError):
                self._ask_last(node)
        return None

    def _master_named_by(self, sentinel: Node, timeout: float) -> Transport:
        """A sentinel that missed a failover names the old master."""
        node = self._ask_sentinel(sentinel, timeout)
        master = self.open(node, timeout)
        with closed_on_error(master):
            role = _ask_if_allowed(master, "ROLE")
            if role and role[0] != b"master":
                raise ConnectionError(f"Sentinel names {_written(node)}, which is not a master")
        return master

    def _ask_sentinel(self, node: Node, timeout: float) -> Node:
        if not (self._sentinel and self._sentinel.terms == (node, timeout)):
            self.close()
            self._sentinel = SentinelClient(self._address, node, timeout)
        return self._sentinel.master()


class ClusterDiscovery(Discovery):
    """Starts at any node that is part of the cluster, and stays where a redirect leads."""

    def connect(self) -> Transport:
        return self._through_any(self._open_member)

    def follow(self, moved: Refusal, source: Node) -> Transport:
        host, _, port = str(moved).split()[2].rpartition(":")
        target = host_of(host, source), int(port)
        try:
            return self._open_member(target, self._timeout)
        except OSError as error:
            self._ask_last(source)  # its map may be out of date
            self._ask_last(target)
            raise ConnectionError(
                f"the master of the queue's slot, {_written(target)}, does not answer and has not "
                f"been replaced yet ({error})"
            ) from None

    def distrust(self, node: Node) -> None:
        self._ask_last(node)

    def _open_member(self, node: Node, timeout: float) -> Transport:
        """Remember every node, since those in the URL may be the ones that fail."""
        transport = self.open(node, timeout)
        with closed_on_error(transport), suppress(Refusal):  # redirects will then have to do
            current = dict.fromkeys([*self._address.nodes, *cluster_nodes(transport)])
            in_order = [each for each in self._nodes() if each in current]
            _candidates[self._address] = tuple(dict.fromkeys([*in_order, *current]))
        return transport


def discovery_for(address: Address, name: str, timeout: float) -> Discovery:
    kinds = {"single": Discovery, "sentinel": SentinelDiscovery, "cluster": ClusterDiscovery}
    return kinds[address.topology](address, name, timeout)


def _written(node: Node) -> str:
    return f"{node[0]}:{node[1]}"


def _ask_if_allowed(transport: Transport, *command: str) -> Any:
    """None where an ACL or a managed server forbids a command that we can do without."""
    try:
        return transport.ask(*command)
    except Refusal as refusal:
        if refusal.is_of_the_connection:
            raise
        return None
