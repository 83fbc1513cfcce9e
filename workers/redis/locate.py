"""Decides which server a queue lives on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from workers.core.errors import ConfigurationError
from workers.core.settings import Settings
from workers.redis import embedded
from workers.redis.address import Address, parse_address

T = TypeVar("T")

_redirect: str | None = None
_located: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def locate(settings: Settings, own_url: str | None = None) -> Address:
    """The queue's own URL, else the configured one, else an embedded server that is running."""
    configured = None if settings.redis_url is None else settings.redis_url.get_secret_value()
    address = parse_address(_redirect or _url_of(own_url, configured), settings.redis_tls_verify)
    if settings.redis_allow_eviction:
        address = replace(address, allows_eviction=True)
    if _redirect or embedded.is_embedded(address):  # it has neither users nor replicas
        return address
    if settings.redis_credentials and _takes_credentials(address, configured):
        address = replace(address, credentials=settings.redis_credentials)
    if replicas := settings.redis_min_replicas:
        timeout = settings.redis_replication_timeout
        address = replace(address, min_replicas=replicas, replication_timeout=timeout)
    return address


def _url_of(own: str | None, configured: str | None) -> str:
    """An empty URL is mostly a secret that was not filled in, so no other server stands in."""
    if own is not None:
        if not own.strip():
            raise ConfigurationError(
                "a queue's url= is empty: give it a Redis URL, or None to use REDIS_URL"
            )
        return own
    if configured is None:
        return embedded.url_of_running_server()
    if not configured.strip():
        raise ConfigurationError(
            "the Redis URL (REDIS_URL, WORKQUEUE_REDIS_URL, --redis-url or a settings file) is set "
            "but empty: give it a value, or unset it to use the embedded server"
        )
    return configured


def _takes_credentials(address: Address, configured: str | None) -> bool:
    """A token is for one server, so a queue that lives on another is not given it."""
    if configured:
        its = parse_address(configured)
        return address.nodes == its.nodes and address.options.get("path") == its.options.get("path")
    return "password" not in address.options


class located_property(cached_property[T]):
    """A cached property that rests on `locate`, and so is worked out anew after a redirect."""

    def __get__(self, instance: object, owner: type[Any] | None = None) -> T:  # type: ignore[override]
        if instance is not None:
            _located.setdefault(instance, set()).add(str(self.attrname))
        return super().__get__(instance, owner)


@contextmanager
def redirected(url: str) -> Iterator[None]:
    """Put every queue on this server for a while, even one that has a URL of its own."""
    before = _redirect
    _redirect_to(url)
    try:
        yield
    finally:
        _redirect_to(before)


def _redirect_to(url: str | None) -> None:
    global _redirect
    _redirect = url
    while _located:
        instance, names = _located.popitem()
        for name in names:
            vars(instance).pop(name, None)
