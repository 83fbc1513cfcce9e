"""The command with no subcommand: say what is in force, then run the fleet."""

import logging
import signal
import sys
from collections.abc import Iterator
from types import FrameType

from pydantic import ByteSize, SecretStr

from supervisor.ipc.output import TimedWriter
from supervisor.parent import loop
from supervisor.plan import Plan, load_app
from supervisor.reports.targets import server_for
from workers import integrations
from workers.config import LoadedSettings, Loader
from workers.core.units import Rate, format_duration
from workers.declarations import pools, registry
from workers.declarations.options import FleetSettings
from workers.redis.address import hide_passwords, parse_address
from workers.telemetry import log_writer

log = logging.getLogger(__name__)

_DURATION_ENDINGS = ("timeout", "_period", "_age", "_interval")


def run(loader: Loader, keys: tuple[str, ...], *, burst: bool) -> int:
    signal.signal(signal.SIGTERM, _leave_before_the_fleet_runs)
    log_writer.install(TimedWriter())
    _check(loader.initial.settings)  # before a slow import
    loaded = load_app(loader, warn=log.warning)
    _check(loaded.settings)
    integrations.close_connections()  # no worker may inherit one that the import opened
    for key in sorted(loaded.settings.queues.keys() - registry.queues().keys()):
        log.warning("the settings of queue %r are ignored: the app declares no such queue", key)
    served_keys = {consumer.key for consumer in registry.consumers()}
    for name, pool in pools.in_force(loaded.settings).items():
        if not pool.queues:
            log.warning("the settings of pool %r are ignored: give it queues = [...]", name)
        for key in sorted({*(pool.queues or ())} - served_keys):
            log.warning("pool %r goes without %r: the app has no consumer for it", name, key)
    with server_for(loaded, (), announce=log.info) as served:
        _log_settings(served)
        try:
            return loop.run(Plan(served, keys, burst))
        finally:
            _disregard_further_signals()


def _check(settings: FleetSettings) -> None:
    if url := settings.redis_url:
        parse_address(url.get_secret_value())  # only in a valid URL can the password be hidden
    settings.for_queue("")  # refuses a contradiction


def _leave_before_the_fleet_runs(number: int, frame: FrameType | None) -> None:
    _disregard_further_signals()
    sys.exit(0)


def _disregard_further_signals() -> None:
    """All that is left to do is to stop the embedded server, which is quick and must happen."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)


def _log_settings(loaded: LoadedSettings) -> None:
    chosen, defaults = [], []
    for name, value, source in _settings_in_force(loaded):
        if source:
            chosen.append(f"{name}={_written(name, value)} ({source})")
        else:
            defaults.append(f"{name}={_written(name, value)}")
    log.info("settings: %s", ", ".join(chosen))
    log.debug("defaults: %s", ", ".join(defaults))


def _settings_in_force(config: LoadedSettings) -> Iterator[tuple[str, object, str]]:
    derived = config.settings.for_queue("")
    for name, value in config.settings:
        if name not in ("queues", "pools"):
            yield name, getattr(derived, name, value), config.sources.get(name, "")
            continue
        for key, table in value.items():
            for option, own in table:
                if own is not None:
                    yield f"{name}.{key}.{option}", own, config.sources[name]


def _written(name: str, value: object) -> str:
    match value:
        case None | ():
            return "none"
        case SecretStr():
            return hide_passwords(value.get_secret_value()) if name == "redis_url" else "***"
        case Rate(starts, seconds):
            return f"{starts}/{format_duration(seconds)}"
        case (str(host), int(port)):
            return f"{host}:{port}"
        case tuple():
            return ",".join(value)
        case bool():
            return str(value).lower()
        case int() if name.endswith(("_size", "_memory")):
            return ByteSize(value).human_readable()
        case int() | float() if name.endswith(_DURATION_ENDINGS):
            return format_duration(value)
    return str(value)
