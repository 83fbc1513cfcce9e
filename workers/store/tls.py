"""Secures a socket with redis-py, which gives the URL's `ssl_*` options their meaning."""

import socket
import ssl
from collections.abc import Callable
from contextlib import closing

import redis

from workers.core.errors import ConfigurationError
from workers.store.address import Address, Node

# OpenSSL's codes for a certificate that names another host or IP address, and for those that
# fail only VERIFY_X509_STRICT, which Python turns on from 3.13.
_WRONG_NAME = {62, 64}
_ONLY_STRICT = range(78, 95)


class _Tls(redis.SSLConnection):
    """Never connects. Its host is only the name that the certificate must hold."""

    def __init__(self, host: str, port: int, **options: object) -> None:
        super().__init__(host=host, port=port, **options)  # type: ignore[arg-type]

    def wrap(self, plain: socket.socket) -> socket.socket:
        wrapped: socket.socket = self._wrap_socket_with_ssl(plain)  # type: ignore[no-untyped-call]
        return wrapped


def secure(
    address: Address, node: Node, timeout: float, connect: Callable[[], socket.socket]
) -> socket.socket:
    """Cluster and Sentinel often give IP addresses, while certificates hold the URL's names."""
    given = [] if node in address.nodes else [host for host, _ in address.nodes]
    mismatches = []
    for name in dict.fromkeys([node[0], *given]):
        try:
            with closing(connect()) as plain:  # a handshake that succeeds takes its descriptor
                return _handshake(address, plain, (name, node[1]), timeout)
        except ssl.SSLCertVerificationError as error:
            if error.verify_code not in _WRONG_NAME:
                raise _unverified(address, error) from None
            mismatches.append(error)
    raise _unverified(address, mismatches[0])


def _handshake(address: Address, plain: socket.socket, node: Node, timeout: float) -> socket.socket:
    options = {name: value for name, value in address.options.items() if name.startswith("ssl_")}
    # Before version 6, redis-py checks no host name unless it is told to.
    checks_name = options.get("ssl_check_hostname", True) and options.get("ssl_cert_reqs") != "none"
    options |= {"ssl_check_hostname": checks_name, "socket_timeout": timeout}
    try:
        return _Tls(*node, socket_connect_timeout=timeout, **options).wrap(plain)
    except (ValueError, OSError, redis.RedisError) as error:
        has_begun = plain.fileno() == -1
        if has_begun and isinstance(error, OSError):
            raise
        if has_begun:
            raise ConnectionAbortedError(str(error)) from None
        raise ConfigurationError(
            f"the TLS options for Redis at {address} cannot be used ({error}): "
            "correct the ssl_* options in the Redis URL, and the files that they name"
        ) from None


def _unverified(address: Address, error: ssl.SSLCertVerificationError) -> ConfigurationError:
    if error.verify_code in _WRONG_NAME:
        fix = (
            "use a name that it holds in the Redis URL, have Cluster or Sentinel announce such "
            "names, or add ?ssl_check_hostname=false"
        )
    elif error.verify_code in _ONLY_STRICT:
        fix = (
            "it fails only the strict checks that Python makes from 3.13. Have it issued again, or "
            "add ?ssl_exclude_verify_flags=VERIFY_X509_STRICT to the URL, with redis-py 7 or later"
        )
    else:
        fix = (
            "set WORKQUEUE_REDIS_TLS_VERIFY to the file that holds it or, "
            "where the host gives you none (Heroku), to false"
        )
    return ConfigurationError(
        f"Redis at {address} has a certificate that cannot be verified: {fix} "
        f"({error.verify_message})"
    )
