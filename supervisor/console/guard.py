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

BASIC = 'Basic realm="Workqueue", charset="UTF-8"'
_BEARER = 'Bearer realm="Workqueue"'


class Refusal(NamedTuple):
    status: HTTPStatus
    reason: str
    challenge: str | None = None  # for WWW-Authenticate


@dataclass(frozen=True)
class Guard:
    """It asks for the `password` or, if there is none, for the `token`.

    `hosts` are the names, beside loopback's, by which people reach the console.
    """

    password: str | None = field(repr=False)
    token: str | None = field(repr=False)
    hosts: tuple[str, ...] = ()

    def refusal(
        self, method: str, headers: Mapping[str, str], local: str, *, is_for_page: bool = False
    ) -> Refusal | None:
        """`local` is the address at which the connection arrived.

        The page's own files hold no data, and a browser must have them before it can send a token.
        """
        # A page elsewhere can point its own name at this address, and so pass for the same origin.
        if not self._is_ours(_name_in(headers.get("host", "")), local):
            return Refusal(
                HTTPStatus.FORBIDDEN,
                "the console does not answer to this host name: start it with --allow-host NAME",
            )
        is_read, authorization = method in ("GET", "HEAD"), headers.get("authorization", "")
        if self.password:
            if not _has_password(authorization, self.password):
                return Refusal(
                    HTTPStatus.UNAUTHORIZED,
                    "give the console's password, with any user name",
                    BASIC,
                )
        elif not ((is_read and is_for_page) or _has_token(authorization, self.token)):
            return Refusal(
                HTTPStatus.UNAUTHORIZED,
                "The token is missing or out of date: open the URL that the console printed "
                "when it started.",
                _BEARER,
            )
        if is_read:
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


def _has_token(authorization: str, token: str | None) -> bool:
    return bool(token) and hmac.compare_digest(authorization.encode(), f"Bearer {token}".encode())


def _has_password(authorization: str, password: str) -> bool:
    scheme, _, encoded = authorization.partition(" ")
    try:
        _, _, given = base64.b64decode(encoded).partition(b":")
    except ValueError:
        return False
    expected = password.encode(errors="surrogateescape")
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
