"""Finds what a command works on: its server and its queues."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from pydantic import SecretStr

from workers import config
from workers.broker.inspect.admin import Admin
from workers.broker.server import facts as server
from workers.core.errors import ConfigurationError
from workers.declarations import registry
from workers.declarations.options import FleetSettings, QueueOptions, QueueOverrides
from workers.redis import embedded
from workers.redis.address import Address
from workers.redis.locate import locate


@contextmanager
def server_for(
    loaded: config.LoadedSettings, keys: Collection[str], announce: Callable[[str], None]
) -> Iterator[config.LoadedSettings]:
    """Hold the embedded server if one of these queues, or of the app's, has no other."""
    own_urls = {key: queue.url for key, queue in registry.queues().items()}
    wanted = [own_urls.get(key) for key in keys or own_urls]
    if loaded.settings.redis_url is not None or (wanted and all(wanted)):
        yield loaded
        return
    with embedded.serving() as url:
        announce(
            f"no Redis URL is set: using the embedded server in {embedded.FOLDER}/, "
            "which serves this machine only and stops with the last command that uses it"
        )
        sources = {**loaded.sources, "redis_url": "the embedded server"}
        served = replace(loaded.but(redis_url=SecretStr(url)), sources=sources)
        config.install(served)
        yield served


def find_queues(settings: FleetSettings, keys: Collection[str] = ()) -> dict[str, Admin]:
    """The given queues, or else the imported app's, or else those found in Redis."""
    found = keys or sorted(registry.queues()) or server.find_queue_keys(locate(settings))
    return {key: admin_of(settings, key) for key in found}


def address_of(settings: FleetSettings, key: str) -> Address:
    queue = registry.queues().get(key)
    return locate(settings, queue.url if queue else None)


def options_of(settings: FleetSettings, key: str) -> QueueOptions:
    """What governs a queue, as far as this process can know."""
    return settings.for_queue(key, _in_code(key))


def _in_code(key: str) -> QueueOverrides | None:
    for consumer in registry.consumers():
        if consumer.key == key:
            return consumer.overrides
    queue = registry.queues().get(key)
    return queue.overrides() if queue else None


def admin_of(settings: FleetSettings, key: str) -> Admin:
    address = address_of(settings, key)
    for layer in (settings.queues.get(key), _in_code(key)):
        if layer and layer.consumer_group:
            return Admin(address, key, layer.consumer_group)
    group = settings.consumer_group
    if "consumer_group" not in settings.model_fields_set:
        # Nobody named a group, so report on the one that the stream has.
        with suppress(ConfigurationError):  # its first use raises too, and for this queue alone
            groups = server.groups_of(address, key)
            group = groups[0] if groups and group not in groups else group
    return Admin(address, key, group)
