"""Decides which requests may reach the console. Pure: it sees a request's head and nothing else."""

import base64
import hmac
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

from supervisor.ipc.listener import is_loopback


class Refusal(NamedTuple):
    status: HTTPStatus
    reason: str


@dataclass(frozen=True)
class Guard:
    """`hosts` are the names, beside loopback's, by which people reach the console."""

    password: str | None = field(repr=False)
    hosts: tuple[str, ...] = ()

    def refusal(self, method: str, headers: Mapping[str, str], local: str) -> Refusal | None:
        """`local` is the address at which the connection arrived."""
        # A page elsewhere can point its own name at this address, and so pass for the same origin.
        if not self._is_ours(_name_in(headers.get("host", "")), local):
            return Refusal(
                HTTPStatus.FORBIDDEN,
                "the console does not answer to this host name: start it with --allow-host NAME",
            )
        if not self._admits(headers.get("authorization", "")):
            return Refusal(
                HTTPStatus.UNAUTHORIZED, "give the console's password, with any user name"
            )
        if method in ("GET", "HEAD"):
            return None
        if _is_cross_site(headers):
            return Refusal(HTTPStatus.FORBIDDEN, "actions are taken only from the console's page")
        # No form can send this type, and another site's script would need leave from CORS.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send Content-Type: application/json")
        return None

    def _is_ours(self, name: str, local: str) -> bool:
        return bool(name) and (
            name == local
            or is_loopback(name)
            or any(fnmatchcase(name, _name_in(pattern)) for pattern in self.hosts)
        )

    def _admits(self, authorization: str) -> bool:
        if not self.password:
            return True
        scheme, _, encoded = authorization.partition(" ")
        try:
            _, _, given = base64.b64decode(encoded).partition(b":")
        except ValueError:
            return False
        expected = self.password.encode(errors="surrogateescape")
        return scheme.lower() == "basic" and hmac.compare_digest(given, expected)


def _name_in(authority: str) -> str:
    """The host, in lower case, of `host:port` or of a URL; empty if there is none."""
    try:
        parts = urlsplit(authority if "://" in authority else f"//{authority}")
    except ValueError:
        return ""
    return "" if "@" in parts.netloc else (parts.hostname or "").removesuffix(".")


def _is_cross_site(headers: Mapping[str, str]) -> bool:
    # The browser's own verdict comes first, since it also holds behind a proxy that rewrites Host.
    if site := headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers["host"].lower()
