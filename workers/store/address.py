"""Where Redis is, read from a URL."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from redis.connection import parse_url

from workers.core.errors import ConfigurationError

Node = tuple[str, int]

_FORMS = (
    "write redis://host:port, rediss://host:port, unix:///path, "
    "redis+sentinel://host:port[,host:port]/service[/db] or redis+cluster://host:port, "
    "with any / ? # or @ in a password percent-encoded"
)
_SCHEME = re.compile(r"(unix)|(rediss?)(?:\+(sentinel|cluster))?")
# Others that redis-py reads from a URL would change reply shapes or resend commands.
_HONOURED = re.compile(r"db|username|password|path|ssl_\w+|socket_connect_timeout")


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    topology: Literal["single", "sentinel", "cluster"]
    nodes: tuple[Node, ...]
    tls: bool
    service: str
    options: dict[str, Any] = field(repr=False, compare=False)
    sentinel_password: str | None = field(repr=False)

    def __str__(self) -> str:
        return hide_passwords(self.url)


def hide_passwords(url: str) -> str:
    url = re.sub(r"(?i)(password=)[^&]*", r"\1***", url)
    return re.sub(r"(?s)^(\w[\w+]*://)?(?:([^:@/]*):)?.*@", r"\1\2:***@", url)


def parse_address(url: str, tls_verify: bool | Path = True) -> Address:
    try:
        return _parse(url.strip(), tls_verify)
    except ValueError:
        # The URL is not quoted: in one that does not parse, nothing says where the password is.
        raise ConfigurationError(f"the Redis URL (REDIS_URL) is not valid: {_FORMS}") from None


def _parse(url: str, tls_verify: bool | Path) -> Address:
    scheme, _, rest = url.partition("://")
    match = _SCHEME.fullmatch(scheme.lower())
    if not match or not rest:
        raise ValueError
    base, topology = match[1] or match[2], match[3] or "single"
    authority = re.split(r"[/?]", rest, maxsplit=1)[0]
    credentials, at, hosts = authority.rpartition("@")
    path, mark, query = rest.removeprefix(authority).partition("?")
    service = ""
    if topology == "sentinel":
        service, slash, database = path.lstrip("/").partition("/")
        path = slash + database
    nodes = tuple(_node(host, 26379 if service else 6379) for host in hosts.split(","))
    if (
        (topology == "sentinel" and not service)
        or (topology == "single" and len(nodes) > 1)
        or not re.fullmatch(r"/.+" if base == "unix" else r"(/\d*)?", path)
    ):
        raise ValueError
    found = parse_url(f"{base}://{credentials}{at}{path}{mark}{query}")  # type: ignore[no-untyped-call]
    options = {name: value for name, value in found.items() if _HONOURED.fullmatch(name)}
    if base == "rediss" and tls_verify is False:
        options["ssl_cert_reqs"] = "none"
    elif base == "rediss" and isinstance(tls_verify, Path):
        options["ssl_ca_certs"] = str(tls_verify)
    return Address(
        url=url,
        topology=topology,  # type: ignore[arg-type]
        nodes=nodes,
        tls=base == "rediss",
        service=unquote(service),
        options=options,
        sentinel_password=found.get("sentinel_password"),
    )


def _node(host: str, default_port: int) -> Node:
    parts = urlsplit(f"//{host}")
    return parts.hostname or "localhost", parts.port or default_port
