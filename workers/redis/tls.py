"""Chooses the name that a certificate must hold, and explains why redis-py's TLS failed."""

import ssl
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import redis

from workers.core.errors import ConfigurationError
from workers.redis.address import Address, Node

# OpenSSL's codes for a certificate that names another host or IP address, and for those that
# fail only VERIFY_X509_STRICT, which Python turns on from 3.13.
_WRONG_NAME = {62, 64}
_ONLY_STRICT = range(78, 95)
_BAD_FILE = FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError
_ON_THE_WIRE = "do_handshake", "read", "send"


def try_each_name(address: Address, node: Node, connect: Callable[..., None]) -> None:
    """Cluster and Sentinel often give IP addresses, while certificates hold the URL's names."""
    given = [] if node in address.nodes else [host for host, _ in address.nodes]
    *names, last = dict.fromkeys([node[0], *given])
    with explained(address):
        for name in names:
            try:
                return connect(host=name, **options_of(address))
            except redis.ConnectionError as error:
                if getattr(error.__context__, "verify_code", None) not in _WRONG_NAME:
                    raise
        return connect(host=last, **options_of(address))


def options_of(address: Address) -> dict[str, Any]:
    options = {name: value for name, value in address.options.items() if name.startswith("ssl_")}
    # Before version 6, redis-py checks no host name unless it is told to.
    checks_name = options.get("ssl_check_hostname", True) and options.get("ssl_cert_reqs") != "none"
    return options | {"ssl_check_hostname": checks_name}


@contextmanager
def explained(address: Address) -> Iterator[None]:
    """redis-py reports a certificate, a file or a cipher that is wrong as a network fault."""
    try:
        yield
    except (ValueError, redis.RedisError) as error:
        cause = error.__context__ if isinstance(error, redis.ConnectionError) else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise _unverified(address, cause) from None
        if address.tls and _is_of_the_options(cause):
            raise ConfigurationError(
                f"the TLS options for Redis at {address} cannot be used ({cause}): "
                "correct the ssl_* options in the Redis URL, and the files that they name"
            ) from None
        raise


def _is_of_the_options(cause: BaseException | None) -> bool:
    if isinstance(cause, ssl.SSLError):
        steps = traceback.walk_tb(cause.__traceback__)
        return all(frame.f_code.co_name not in _ON_THE_WIRE for frame, _ in steps)
    return isinstance(cause, _BAD_FILE) or type(cause) in (ValueError, redis.RedisError)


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
