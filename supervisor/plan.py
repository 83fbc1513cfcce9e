"""What a replica is to run. A plan survives pickling, so that spawned children can follow it."""

import importlib
import logging
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from supervisor import forking, shadowing
from workers import config, integrations
from workers.config import LoadedSettings
from workers.core.errors import ConfigurationError, WorkqueueError
from workers.core.tracebacks import describe
from workers.declarations import registry
from workers.declarations.consumer import Consumer
from workers.declarations.options import FleetSettings
from workers.declarations.pools import Workload, in_force, workloads
from workers.engine.shared.context import new_replica_name
from workers.features.schedules import declared
from workers.telemetry import logs

log = logging.getLogger(__name__)

_LOG_SETTINGS = ("log_level", "log_format")


@dataclass(frozen=True)
class Plan:
    config: LoadedSettings
    keys: tuple[str, ...] = ()
    burst: bool = False
    replica: str = field(default_factory=new_replica_name)

    @property
    def settings(self) -> FleetSettings:
        return self.config.settings

    def adopt(self) -> None:
        """Bring a child to the state of its parent. After a fork there is little to do."""
        # Doing this again would only make a forked child copy the pages that it touches.
        if not config.is_installed(self.config):
            config.install(self.config)
            logs.configure(self.settings)
            is_spawned = any(module not in sys.modules for module in self.settings.app)
            import_app(self.settings)
            if is_spawned:  # inherited connections are the parent's to close
                integrations.close_connections()
        forking.drop_http_connections()
        integrations.leave_the_parent()
        integrations.install()
        forking.reseed()

    def consumers(self) -> dict[str, Consumer]:
        found: dict[str, Consumer] = {}
        for consumer in registry.consumers():
            if self.keys and consumer.key not in self.keys:
                continue
            if found.setdefault(consumer.key, consumer) is not consumer:
                raise ConfigurationError(
                    f"two consumers serve the key {consumer.key!r} on different servers: "
                    "metrics and settings go by key, so rename one"
                )
        scheduled = {schedule.queue.key for schedule in declared.schedules()}
        missing = [key for key in self.keys if key not in found and key not in scheduled]
        if missing or not (found or scheduled):
            for module in self.settings.app:
                _refuse_if_shadowed(module)
        if missing:
            known = ", ".join(consumer.key for consumer in registry.consumers()) or "none"
            is_pool = in_force(self.settings).keys() & missing
            raise ConfigurationError(
                f"the app has no consumer for {', '.join(missing)} (it has: {known})"
                + (". To run a pool, name its queues" if is_pool else "")
            )
        if not (found or scheduled):
            apps = ", ".join(self.settings.app)
            raise ConfigurationError(
                f"{apps} declares no consumer: decorate a handler with @queue.consumer()"
                if apps
                else "no app is named: pass --app MODULE or set WORKQUEUE_APP"
            )
        return found

    def workloads(self) -> dict[str, Workload]:
        """By the key of each one's first queue."""
        return {each.keys[0]: each for each in workloads(self.consumers().values(), self.settings)}

    def start_method(self) -> str:
        """Raises if workers could not run, however they were started."""
        forking.refuse_green_threads()
        if self.settings.start_method != "auto":
            return self.settings.start_method
        if sys.platform == "darwin":
            return "spawn"
        # Without an app to import, only a fork has the handlers.
        if self.settings.app and (threads := forking.threads_lost_in_a_fork()):
            names = ", ".join(sorted(set(threads))[:5])
            log.info("spawning, since a fork would lose the app's threads (%s)", names)
            return "spawn"
        return "fork"


def load_app(loader: config.Loader, warn: Callable[[str], None]) -> LoadedSettings:
    """Import the app, and install the settings as they are afterwards: it may load a `.env`."""
    before = loader.initial
    for warning in before.warnings:
        warn(warning)
    config.install(loader)
    if before.settings.app:
        import_app(before.settings)
    after = loader.load()
    config.install(after)
    if any(getattr(after.settings, n) != getattr(before.settings, n) for n in _LOG_SETTINGS):
        logs.configure(after.settings)
    for warning in after.warnings:
        if warning not in before.warnings:
            warn(warning)
    return after


def import_app(settings: FleetSettings) -> None:
    if cause := shadowing.put_the_app_first():
        raise ConfigurationError(cause)
    for module in settings.app:
        try:
            with logs.open_to_the_app():
                importlib.import_module(module)
        except WorkqueueError as error:
            raise ConfigurationError(f"cannot load the app {module}: {error}") from None
        except (Exception, SystemExit) as error:
            name = error.name if isinstance(error, ModuleNotFoundError) else None
            is_missing = name and f"{module}.".startswith(f"{name}.")
            if is_missing:
                _refuse_if_shadowed(module)
            if is_missing or module.startswith("."):
                raise ConfigurationError(
                    f"there is no module {module!r} in {os.getcwd()} or on the import path: "
                    "name it as in an import, such as --app shop.tasks"
                ) from None
            raise ConfigurationError(
                f"cannot load the app {module}:\n{explain_failure(error)}"
            ) from None
        # Any other module of that name may be an installed copy of the app.
        if module.partition(".")[0] in sys.stdlib_module_names:
            _refuse_if_shadowed(module)


def _refuse_if_shadowed(module: str) -> None:
    if cause := shadowing.explain(module):
        raise ConfigurationError(cause) from None


def explain_failure(error: BaseException) -> str:
    """Our own errors explain themselves; the app's need their traceback."""
    return str(error) if isinstance(error, WorkqueueError) else describe(error).rstrip()
