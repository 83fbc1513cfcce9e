"""Has redis-py ask a sentinel for the master, and a node of a Cluster for the others."""

from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, NodesManager
from redis.exceptions import NoPermissionError, RedisClusterException
from redis.retry import Retry
from redis.sentinel import Sentinel

from workers.core.errors import ConfigurationError
from workers.redis import tls
from workers.redis.address import Address, Node
from workers.redis.transport import Refusal, Transport, faults

# redis-py parses the reply. Its method for this command raises TypeError in version 6.4.
_MASTER_BY_NAME = "SENTINEL GET-MASTER-ADDR-BY-NAME"


class SentinelClient:
    """Asks one sentinel, on a connection that redis-py keeps and reopens.

    `Sentinel.discover_master` would not do. It goes on naming the old master until a failover has
    ended, and its command is not in the ACL that sentinels are told to give us.
    """

    def __init__(self, address: Address, node: Node, timeout: float) -> None:
        self.terms = node, timeout
        self._address = address
        # CLIENT SETINFO stays on. Unless a reply is read at connect, redis-py's pool may take a TLS
        # session ticket for stray data.
        options = {
            "username": address.sentinel_username,
            "password": address.sentinel_password,
            "socket_timeout": timeout,
            "socket_connect_timeout": address.options.get("socket_connect_timeout", timeout),
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
            **({"ssl": True, **tls.options_of(address)} if address.tls else {}),
        }
        self._client: Any = Sentinel([node], sentinel_kwargs=options).sentinels[0]

    def master(self) -> Node:
        address = self._address
        with faults(), tls.explained(address):
            try:
                master = self._client.execute_command(_MASTER_BY_NAME, address.service)
            except (redis.AuthenticationError, NoPermissionError) as error:
                raise ConfigurationError(
                    f"Sentinel at {address} refused this user ({error}): "
                    "correct sentinel_username and sentinel_password in the Redis URL"
                ) from None
            except redis.ResponseError as error:
                raise Refusal(str(error)) from None
        if not master:
            raise ConfigurationError(
                f"Sentinel at {address} watches no service named {address.service!r}: "
                "correct the name in the Redis URL"
            )
        return master[0].decode(), master[1]

    def close(self) -> None:
        self._client.close()


def cluster_nodes(transport: Transport) -> dict[Node, str]:
    """Each node that holds slots, and its role.

    `RedisCluster` would also send COMMAND, which the least ACL forbids.
    """
    host, port = transport.node

    def with_hosts(ranges: list[list[Any]]) -> list[list[Any]]:
        for _, _, *holders in ranges:
            for holder in holders:
                holder[0] = host_of((holder[0] or b"").decode(), transport.node)
        return ranges

    with transport.as_client() as client, faults():
        client.set_response_callback("CLUSTER SLOTS", with_hosts)
        seed = ClusterNode(host, port, redis_connection=client)  # type: ignore[no-untyped-call]
        try:
            manager = NodesManager([seed])
        except IndexError:
            raise ConnectionError(f"{host}:{port} is in no cluster that serves slots") from None
        except RedisClusterException as error:
            raise _first_cause(error) from None
    return {(each.host, each.port): each.server_type for each in manager.nodes_cache.values()}


def _first_cause(error: BaseException) -> BaseException:
    """redis-py wraps a network fault once, and a refusal twice."""
    while isinstance(error, RedisClusterException):
        error = error.__cause__ or error.__context__ or ConnectionError(str(error))
    return error


def host_of(announced: str, asked: Node) -> str:
    """A node that announces no host is reached where the one that was asked is."""
    return asked[0] if announced in ("", "?") else announced
