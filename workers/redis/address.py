"""Where Redis is. redis-py reads the URL, and this adds Sentinel, Cluster and strictness."""

import inspect
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
from redis.connection import parse_url

from workers.core.errors import ConfigurationError

Node = tuple[str, int]

_FORMS = (
    "write redis://host:port, rediss://host:port, unix:///path, "
    "redis+sentinel://host:port[,host:port]/service[/db] or redis+cluster://host:port, "
    "with any / ? # or @ in a password percent-encoded"
)
_SCHEME = re.compile(r"(?P<unix>unix)|(?:redis|valkey)(?P<tls>s)?(?:\+(?P<kind>sentinel|cluster))?")
_HONOURED = re.compile(r"db|username|password|ssl_\w+|socket_connect_timeout")
_OF_SENTINELS = ("sentinel_username", "sentinel_password")
# These tune the app's own client, which may share the URL. None chooses a server or a login.
_IGNORED = re.compile(
    r"client_name|decode_responses|encoding(_errors)?|health_check_interval|lib_(name|version)"
    r"|max_connections|protocol|retry_on_(error|timeout)|socket_(keepalive|read_size|timeout)"
    r"|timeout"
)
_OTHER_NAMES = {"virtual_host": "db", "database": "db", "user": "username"}
# What a password with a bare # or ? looks like. It would be cut short, or be taken for the port.
_CUT_PASSWORD = re.compile(
    r"(?s)#.*@|password=[^&]*#|\?(?:.*&)?(?!\w*(?:password|name)=|ssl_)[^&]*@"
)
_SWITCH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_CERT_REQS = ("none", "optional", "required")


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    topology: Literal["single", "sentinel", "cluster"]
    nodes: tuple[Node, ...]
    tls: bool
    service: str
    options: dict[str, Any] = field(repr=False, compare=False)
    sentinel_username: str | None
    sentinel_password: str | None = field(repr=False)
    credentials: str = ""
    """The `module:name` of a provider, which takes the place of the URL's user and password."""
    min_replicas: int = 0
    """How many of Redis's replicas must confirm an enqueue, within `replication_timeout`."""
    replication_timeout: float = 0
    allows_eviction: bool = False

    def __str__(self) -> str:
        return hide_passwords(self.url)


def hide_passwords(url: str) -> str:
    url = re.sub(r"(?i)(password=)[^&]*", r"\1***", url)
    return re.sub(r"(?s)^(\w[\w+]*://)?(?:([^:@/]*):)?.*@", r"\1\2:***@", url)


def parse_address(url: str, tls_verify: bool | Path = True) -> Address:
    try:
        return _parse(url.strip(), tls_verify)
    except ConfigurationError:
        raise
    except ValueError:
        raise _invalid(_FORMS) from None


def _invalid(fix: str) -> ConfigurationError:
    # The URL is not quoted: in one that does not parse, nothing says where the password is.
    return ConfigurationError(f"the Redis URL (REDIS_URL, or a queue's url=) is not valid: {fix}")


def _parse(url: str, tls_verify: bool | Path) -> Address:
    scheme, _, rest = url.partition("://")
    match = _SCHEME.fullmatch(scheme.lower())
    if not match or not rest or _CUT_PASSWORD.search(rest):
        raise ValueError
    base, topology = match["unix"] or "redis", match["kind"] or "single"
    authority = re.split(r"[/?]", rest, maxsplit=1)[0]
    credentials, at, hosts = authority.rpartition("@")
    path, _, query = rest.removeprefix(authority).partition("?")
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
    if base != "unix" and any(not host or ":" in (host[0], host[-1]) for host in hosts.split(",")):
        raise _invalid(f"a host or a port is empty: {_FORMS}")
    read = "&".join(each for each in query.split("&") if not _IGNORED.fullmatch(each.split("=")[0]))
    found = parse_url(f"{base}://{credentials}{at}{path}?{read}")  # type: ignore[no-untyped-call]
    user, _, password = map(unquote, credentials.partition(":"))
    database = "" if base == "unix" else path.lstrip("/")
    _check_query(query, topology, {"username": user, "password": password, "db": database})
    options = {
        name: value for name, value in found.items() if name == "path" or _HONOURED.fullmatch(name)
    }
    if not 0 < options.get("socket_connect_timeout", 1) < 86400:
        raise _invalid("socket_connect_timeout must be a positive number of seconds")
    tls = bool(match["tls"]) or _asks_for_tls(found)
    if tls and base != "unix":
        options |= _tls_options(options, tls_verify)
    elif tls or any(name.startswith("ssl_") for name in options):
        raise _invalid("it has ssl options but no TLS. Begin it with rediss://, or remove them")
    return Address(
        url=url,
        topology=topology,  # type: ignore[arg-type]
        nodes=nodes,
        tls=tls,
        service=unquote(service),
        options=options,
        sentinel_username=found.get("sentinel_username"),
        sentinel_password=found.get("sentinel_password"),
    )


def _check_query(query: str, topology: str, outside: dict[str, str]) -> None:
    """Refuse what would otherwise be dropped, and so connect elsewhere than the writer meant.

    `outside` holds the options that the rest of the URL gives.
    """
    given = {name: text for name, text in outside.items() if text}
    for name, text in parse_qsl(query, keep_blank_values=True):
        if _IGNORED.fullmatch(name):
            continue
        if name in _OF_SENTINELS and topology != "sentinel":
            raise _invalid(f"it has {name} but no Sentinel. Begin it with redis+sentinel://")
        if name in _OTHER_NAMES:
            raise _invalid(f"it has the option {name}. Write {_OTHER_NAMES[name]} in its place")
        # What follows a bare & in a password looks like an option.
        option = "an option" if "password=" in query.lower() else f"the option {name!r:.40}"
        if not (_HONOURED.fullmatch(name) or name in ("ssl", "tls", *_OF_SENTINELS)):
            raise _invalid(
                f"it has {option} that is not known. Remove it, or use db, username, password, "
                f"socket_connect_timeout, ssl, ssl_*, {' or '.join(_OF_SENTINELS)}"
            )
        if not text.strip() and not name.endswith(("username", "password")):
            raise _invalid(f"it has {option} with no value. Give it one, or remove it")
        if text and given.setdefault(name, text) != text:
            raise _invalid(f"it gives {option} two values. Remove one")


def _node(host: str, default_port: int) -> Node:
    parts = urlsplit(f"//{host}")
    name = parts.hostname or "localhost"
    name.encode("idna")  # as connecting would, where the error is no OSError
    return name, parts.port or default_port


def _asks_for_tls(query: dict[str, Any]) -> bool:
    """Other clients read `?ssl=true` or `?tls=true`, and whoever wrote it expects encryption."""
    switches = [_SWITCH.get(query.get(name, "no").lower()) for name in ("ssl", "tls")]
    if None in switches:
        raise _invalid("ssl and tls are true or false")
    return any(switches)


def _tls_options(given: dict[str, Any], verify: bool | Path) -> dict[str, Any]:
    known = [name for name in inspect.signature(redis.SSLConnection).parameters if "ssl_" in name]
    if any(name.startswith("ssl_") and name not in known for name in given):
        raise _invalid(f"the ssl options of redis-py {redis.__version__} are {', '.join(known)}")
    options: dict[str, Any] = {}
    if written := given.get("ssl_cert_reqs"):
        # Celery's URLs have the names of Python's constants.
        word = written.lower().removeprefix("ssl.").removeprefix("cert_")
        if word not in _CERT_REQS:
            raise _invalid(f"ssl_cert_reqs is one of {', '.join(_CERT_REQS)}")
        options["ssl_cert_reqs"] = word
    if "ssl_min_version" in given:
        options["ssl_min_version"] = int(given["ssl_min_version"])
    if verify is False:
        options["ssl_cert_reqs"] = "none"
    elif isinstance(verify, Path):
        options["ssl_ca_certs"] = str(verify)
    return options
