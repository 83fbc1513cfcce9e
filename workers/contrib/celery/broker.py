"""Where a Celery app keeps its messages in Redis."""

import ssl
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from kombu.transport import redis as transport
from kombu.utils.url import parse_url

from workers import config
from workers.broker.keys import keys_of
from workers.core.errors import ConfigurationError
from workers.redis.address import Address
from workers.redis.locate import locate

_REQUIREMENTS = {
    ssl.CERT_NONE: "none",
    ssl.CERT_OPTIONAL: "optional",
    ssl.CERT_REQUIRED: "required",
}


class Broker:
    """It connects to nothing."""

    def __init__(self, app: Any) -> None:
        connection = self._connection = app.connection_for_read()
        self._options = connection.transport_options
        self.kind: str = connection.transport_cls
        self.is_redis = issubclass(connection.get_transport_cls(), transport.Transport)
        self.prefix: str = self._option("global_keyprefix") or ""
        self.takes_queues_in_order = self._option("queue_order_strategy") in ("priority", "sorted")
        self.visibility_timeout = float(self._option("visibility_timeout"))

    def key_of(self, queue: str) -> str:
        return f"{self.prefix}celery:{queue}"

    def own_key(self, name: str) -> str:
        """One that all the app's queues share."""
        return f"{keys_of(self.prefix + 'celery').prefix}celery:{name}"

    def address(self) -> Address:
        return locate(config.current(), self.url)

    def lists_of(self, queue: str) -> list[str]:
        """The highest priority first."""
        name, separator = self.prefix + queue, self._option("sep")
        steps = self._option("priority_steps")
        return [f"{name}{separator}{step}" if step else name for step in steps]

    def is_reached_by(self, channel: Any) -> bool:
        """A task may also publish to the broker of another app."""
        ours, theirs = self._connection, channel.connection.client
        is_same_server = self.kind == "sentinel" or (theirs.hostname, theirs.port) == (
            ours.hostname,
            ours.port,
        )
        return (
            is_same_server
            and theirs.virtual_host == ours.virtual_host
            and theirs.transport_options.get("master_name") == self._options.get("master_name")
            and (channel.global_keyprefix or "") == self.prefix
        )

    @property
    def url(self) -> str:
        connection = self._connection
        db, query = str(connection.virtual_host or "").strip("/") or "0", self._tls()
        scheme = "rediss" if connection.ssl else "redis"
        if self.kind == "sentinel":
            nodes = ",".join(_node(**parse_url(each)) for each in connection.alt)
            nodes = nodes or _node(connection.hostname, connection.port)
            own = self._options.get("sentinel_kwargs") or {}
            query |= {f"sentinel_{k}": own[k] for k in own.keys() & {"username", "password"}}
            service = quote(self._options.get("master_name", ""), safe="")
            url = f"{scheme}+sentinel://{self._login()}{nodes}/{service}/{db}"
        elif "://" in (connection.hostname or ""):
            socket = urlsplit(connection.hostname)
            login = self._login(unquote(socket.username or ""), unquote(socket.password or ""))
            url = f"unix://{login}{socket.path}"
            query = {"db": dict(parse_qsl(socket.query)).get("virtual_host", db)}
        else:
            node = _node(connection.hostname or "localhost", connection.port or 6379)
            url = f"{scheme}://{self._login()}{node}/{db}"
        return f"{url}?{urlencode(query)}" if query else url

    def _option(self, name: str) -> Any:
        return self._options.get(name, getattr(transport.Channel, name))

    def _login(self, user: str | None = None, password: str | None = None) -> str:
        user, password = user or self._connection.userid, password or self._connection.password
        return f"{quote(user or '', safe='')}:{quote(password, safe='')}@" if password else ""

    def _tls(self) -> dict[str, str]:
        options = self._connection.ssl if isinstance(self._connection.ssl, dict) else {}
        found = {name: value for name, value in options.items() if value is not None}
        if "ssl_cert_reqs" in found:
            given = _REQUIREMENTS.get(found["ssl_cert_reqs"], found["ssl_cert_reqs"])
            found["ssl_cert_reqs"] = str(given).lower().removeprefix("cert_")
        if odd := next((name for name in found if not name.startswith("ssl_")), None):
            raise ConfigurationError(f"broker_use_ssl has {odd!r}, which is no option of Redis")
        return found


def _node(hostname: str, port: int | None, **_: object) -> str:
    return f"{f'[{hostname}]' if ':' in hostname else hostname}:{port or 26379}"
