"""Chooses the node to speak to, and follows a failover.

redis-py's own `Sentinel` and `RedisCluster` will not do. They need commands that the least ACL
lacks, and the first goes on naming the old master until a failover has ended.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from workers.core.clock import monotonic
from workers.core.errors import ConfigurationError, RedisUnavailableError, WorkqueueError
from workers.redis.address import Address, Node
from workers.redis.credentials import Login
from workers.redis.refusals import explain
from workers.redis.transport import Refusal, Transport, closed_on_error

# Each node gets this long at first, so that a hung one costs little while others answer.
_FIRST_TRY = 0.5
# A redirect to a node that failed this recently is not followed.
_JUST_FAILED = 0.5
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

    def is_due(self, node: Node, now: float) -> bool:
        """Whether an open transport needs `is_replaced`, or a new login, before it is used."""
        return now >= self.login.refresh_at

    def is_replaced(self, node: Node) -> bool:
        """Whether another is known to be the master. Only Sentinel says so before the node does."""
        return False

    def distrust(self, node: Node) -> None:
        """Have the next `connect` start elsewhere, if there is a choice."""

    def close(self) -> None:
        """Close what it keeps open for itself."""

    def open(self, node: Node, timeout: float | None = None) -> Transport:
        options = self._address.options
        session = {"db": options.get("db", 0)}
        if self._address.credentials:
            session["credential_provider"] = self.login
        else:
            session |= {"username": options.get("username"), "password": options.get("password")}
        transport = Transport(self._address, node, timeout or self._timeout, **session)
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
        if len(nodes) > 1:
            yield from ((node, min(_FIRST_TRY, self._timeout)) for node in nodes)
            nodes = tuple(node for node in nodes if isinstance(faults[node], TimeoutError))
        if nodes:
            yield nodes[0], self._timeout

    def _nodes(self) -> tuple[Node, ...]:
        return _candidates.get(self._address, self._address.nodes)

    def _ask_last(self, node: Node) -> None:
        _candidates[self._address] = (*(each for each in self._nodes() if each != node), node)


class SentinelDiscovery(Discovery):
    """Asks again before a command, rather than subscribe, which would take a thread."""

    _sentinel: Transport | None = None

    def connect(self) -> Transport:
        master = self._through_any(self._master_named_by)
        _named[self._address] = master.node, monotonic() + _TRUSTED_FOR
        return master

    def is_due(self, node: Node, now: float) -> bool:
        master, until = _named.get(self._address, (None, -math.inf))
        return now >= until or master not in (node, None) or super().is_due(node, now)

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
        node = self._ask_sentinel(sentinel, timeout)
        master = self.open(node, timeout)
        with closed_on_error(master):
            role = _ask_if_allowed(master, "ROLE")
            if role and role[0] != b"master":
                raise ConnectionError(f"Sentinel names {_written(node)}, which is not a master")
        return master

    def _ask_sentinel(self, node: Node, timeout: float) -> Node:
        address = self._address
        try:
            sentinel = self._open_sentinel(node, timeout)
            master = sentinel.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", address.service)
        except BaseException as error:
            self.close()
            if isinstance(error, Refusal) and error.code in ("NOAUTH", "WRONGPASS", "NOPERM"):
                raise ConfigurationError(
                    f"Sentinel at {address} refused this user ({error}): "
                    "correct sentinel_username and sentinel_password in the Redis URL"
                ) from None
            raise
        if not master:
            raise ConfigurationError(
                f"Sentinel at {address} watches no service named {address.service!r}: "
                "correct the name in the Redis URL"
            )
        return master[0].decode(), int(master[1])

    def _open_sentinel(self, node: Node, timeout: float) -> Transport:
        address, sentinel = self._address, self._sentinel
        if not (sentinel and sentinel.node == node and sentinel.is_usable()):
            self.close()
            login = {"username": address.sentinel_username, "password": address.sentinel_password}
            sentinel = self._sentinel = Transport(address, node, timeout, **login)
        sentinel.timeout = timeout
        return sentinel


class ClusterDiscovery(Discovery):
    """Starts at any node that is part of the cluster, and stays where a redirect leads."""

    _owner: Node | None = None
    _failure: tuple[Node, float, OSError] | None = None

    def connect(self) -> Transport:
        if self._owner:
            with suppress(OSError, Refusal):
                return self._open_owner(self._owner)
        return self._through_any(self._open_member)

    def follow(self, moved: Refusal, source: Node) -> Transport:
        host, _, port = str(moved).split()[2].rpartition(":")
        target = _node(host, int(port), source)
        try:
            if self._failure:
                node, failed_at, error = self._failure
                if node == target and monotonic() - failed_at < _JUST_FAILED:
                    raise error
            return self._open_owner(target)
        except OSError as error:
            self.distrust(source)  # its map may be out of date
            raise ConnectionError(
                f"the master of the queue's slot, {_written(target)}, does not answer and has not "
                f"been replaced yet ({error})"
            ) from None

    def distrust(self, node: Node) -> None:
        self._owner = None
        self._ask_last(node)

    def _open_owner(self, node: Node) -> Transport:
        self._owner = None
        try:
            transport = self._open_member(node, self._timeout)
        except OSError as error:
            self._failure = node, monotonic(), error
            self._ask_last(node)
            raise
        self._owner = node
        return transport

    def _open_member(self, node: Node, timeout: float) -> Transport:
        """Remember every node, since those in the URL may be the ones that fail."""
        transport = self.open(node, timeout)
        with closed_on_error(transport):
            ranges = _ask_if_allowed(transport, "CLUSTER", "SLOTS")
            if ranges == []:
                raise ConnectionError(f"{_written(node)} is in no cluster that serves slots")
        if ranges:
            found = (each for holders in holders_in(ranges, node) for each in holders)
            current = dict.fromkeys([*self._address.nodes, *found])
            in_order = [each for each in self._nodes() if each in current]
            _candidates[self._address] = tuple(dict.fromkeys([*in_order, *current]))
        return transport


def discovery_for(address: Address, name: str, timeout: float) -> Discovery:
    kinds = {"single": Discovery, "sentinel": SentinelDiscovery, "cluster": ClusterDiscovery}
    return kinds[address.topology](address, name, timeout)


def holders_in(ranges: list[Any], asked: Node) -> Iterator[list[Node]]:
    """For each range in a reply to CLUSTER SLOTS, its master and then its replicas."""
    for _, _, *holders in ranges:
        yield [_node((host or b"").decode(), port, asked) for host, port, *_ in holders]


def _node(host: str, port: int, asked: Node) -> Node:
    """A node that announces no host is reached where the one that was asked is."""
    return asked[0] if host in ("", "?") else host, port


def _written(node: Node) -> str:
    return f"{node[0]}:{node[1]}"


def _ask_if_allowed(transport: Transport, *command: str) -> Any:
    """None where an ACL or a managed server forbids a command that we can do without."""
    try:
        return transport.ask(*command)
    except Refusal as refusal:
        if refusal.code in ("NOAUTH", "DENIED") or "max number of clients" in str(refusal):
            raise
        return None
