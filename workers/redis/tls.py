"""Chooses the name that a certificate must hold, and explains why redis-py's TLS failed."""

import ssl
import traceback
from collections.abc import Callable
from typing import Any

import redis

from workers.core.errors import ConfigurationError
from workers.redis.address import Address, Node

# OpenSSL's codes for a certificate that names another host or IP address, and for those that
# fail only VERIFY_X509_STRICT, which Python turns on from 3.13.
_WRONG_NAME = {62, 64}
_ONLY_STRICT = range(78, 95)
_BAD_FILE = FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError


def secure(address: Address, node: Node, connect: Callable[..., Any]) -> Any:
    """Cluster and Sentinel often give IP addresses, while certificates hold the URL's names."""
    options = {name: value for name, value in address.options.items() if name.startswith("ssl_")}
    # Before version 6, redis-py checks no host name unless it is told to.
    checks_name = options.get("ssl_check_hostname", True) and options.get("ssl_cert_reqs") != "none"
    options["ssl_check_hostname"] = checks_name
    given = [] if node in address.nodes else [host for host, _ in address.nodes]
    mismatches = []
    for name in dict.fromkeys([node[0], *given]):
        try:
            return connect(host=name, **options)
        except (ValueError, redis.RedisError) as error:
            cause = error.__context__ if isinstance(error, redis.ConnectionError) else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                if cause.verify_code not in _WRONG_NAME:
                    raise _unverified(address, cause) from None
                mismatches.append(cause)
            elif _is_of_the_options(cause):
                raise ConfigurationError(
                    f"the TLS options for Redis at {address} cannot be used ({cause}): "
                    "correct the ssl_* options in the Redis URL, and the files that they name"
                ) from None
            else:
                raise
    raise _unverified(address, mismatches[0])


def _is_of_the_options(cause: BaseException | None) -> bool:
    """redis-py reports a file or a cipher that it cannot use as it does a network fault."""
    if isinstance(cause, ssl.SSLError):
        steps = traceback.walk_tb(cause.__traceback__)
        return all(frame.f_code.co_name != "do_handshake" for frame, _ in steps)
    return isinstance(cause, (ValueError, *_BAD_FILE)) or type(cause) is redis.RedisError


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
