"""Finds the node to speak to, by the client specifications of Sentinel and of Cluster."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from time import monotonic
from typing import Any

from workers.core.errors import ConfigurationError, RedisUnavailableError, WorkqueueError
from workers.store.address import Address, Node
from workers.store.credentials import Login, credentials_of
from workers.store.refusals import explain
from workers.store.transport import Refusal, Transport

# Each node gets this long at first, so that a hung one costs little while others answer.
_FIRST_TRY = 0.5
# A redirect to a node that failed this recently is not followed.
_JUST_FAILED = 0.5

# The nodes to ask, best first, shared by a process's connections. Replaced, never changed.
_candidates: dict[Address, tuple[Node, ...]] = {}


class Discovery:
    """Opens one connection's transports. This base class goes to a single node."""

    def __init__(self, address: Address, name: str, timeout: float) -> None:
        self.login = Login(address, timeout)
        self._address = address
        self._name = name
        self._timeout = timeout

    def connect(self) -> Transport:
        return self.open(self._address.nodes[0])

    def open(self, node: Node, timeout: float | None = None) -> Transport:
        transport = Transport(self._address, node, timeout or self._timeout)
        with _closed_on_error(transport):
            self.login.authenticate(transport)
            if database := self._address.options.get("db"):
                transport.ask("SELECT", database)
            # Also draws out a refusal (no password, too many clients) before any real command.
            _ask_if_allowed(transport, "CLIENT", "SETNAME", self._name)
        transport.timeout = self._timeout
        return transport

    def _through_any(self, connect: Callable[[Node, float], Transport]) -> Transport:
        """Try the candidates in turn. It is a ConfigurationError only if it is so at every one."""
        faults: dict[Node, Exception] = {}
        for node, timeout in self._tries(faults):
            try:
                return connect(node, timeout)
            except (OSError, Refusal, WorkqueueError) as error:
                faults[node] = error
                self._ask_last(node)
        errors = [explain(self._address, fault) for fault in faults.values()]
        lasting = [error for error in errors if isinstance(error, ConfigurationError)]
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
    def connect(self) -> Transport:
        return self._through_any(self._master_named_by)

    def _master_named_by(self, sentinel: Node, timeout: float) -> Transport:
        node = self._ask_sentinel(sentinel, timeout)
        master = self.open(node, timeout)
        with _closed_on_error(master):
            role = _ask_if_allowed(master, "ROLE")
            if role and role[0] != b"master":
                raise ConnectionError(f"Sentinel names {_written(node)}, which is not a master")
        return master

    def _ask_sentinel(self, node: Node, timeout: float) -> Node:
        address = self._address
        with closing(Transport(address, node, timeout)) as sentinel:
            try:
                if login := credentials_of(address.sentinel_username, address.sentinel_password):
                    sentinel.ask("AUTH", *login)
                master = sentinel.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", address.service)
            except Refusal as refusal:
                if refusal.code not in ("NOAUTH", "WRONGPASS", "NOPERM"):
                    raise
                raise ConfigurationError(
                    f"Sentinel at {address} refused this user ({refusal}): "
                    "correct sentinel_username and sentinel_password in the Redis URL"
                ) from None
        if not master:
            raise ConfigurationError(
                f"Sentinel at {address} watches no service named {address.service!r}: "
                "correct the name in the Redis URL"
            )
        return master[0].decode(), int(master[1])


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
        with _closed_on_error(transport):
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


@contextmanager
def _closed_on_error(transport: Transport) -> Iterator[None]:
    try:
        yield
    except BaseException:
        transport.close()
        raise
