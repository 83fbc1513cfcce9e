"""Celery's own `Worker` object, set up as `celery worker` would, and never started.

So the app's modules are imported, its logging is set up and its first signals are sent by Celery's
code. Only the consuming and the pool are ours.
"""

import os
from typing import Any

from celery import signals
from celery.app.utils import find_app
from celery.concurrency import ALIASES
from celery.utils.imports import import_from_cwd
from celery.utils.nodenames import default_nodename, host_format

from workers.contrib.celery.broker import Broker
from workers.contrib.celery.flags import Flags
from workers.contrib.celery.pool import InlinePool
from workers.core.errors import ConfigurationError

_POOL_NAMES = {path.partition(":")[0]: name for name, path in reversed(ALIASES.items()) if path}


def load_app(flags: Flags) -> Any:
    if not (name := flags.app or os.environ.get("CELERY_APP")):
        raise ConfigurationError("name the Celery app, as in: python -m supervisor celery -A proj")
    try:
        return find_app(name, imp=import_from_cwd)
    except ModuleNotFoundError as error:
        if not f"{name.partition(':')[0]}.".startswith(f"{error.name}."):
            raise
        raise ConfigurationError(f"there is no module {error.name!r}: check -A") from None


def pool_of(app: Any, flags: Flags) -> str:
    """As `-P` names it."""
    pool = flags.pool or app.conf.worker_pool
    module = pool.partition(":")[0] if isinstance(pool, str) else pool.__module__
    return "prefork" if pool == "processes" else _POOL_NAMES.get(module, module)


class Node:
    def __init__(self, app: Any, flags: Flags) -> None:
        self.app, self.pool, self.broker = app, pool_of(app, flags), Broker(app)
        options = flags.model_dump(exclude={"app", "pool"})
        options["hostname"] = self.hostname = host_format(default_nodename(flags.hostname))
        self.worker = app.Worker(pool_cls=InlinePool, use_eventloop=False, quiet=True, **options)
        self.consumer = self.worker.consumer
        self.consumer.disable_rate_limits = True  # Redis keeps them
        signals.celeryd_after_setup.send(sender=self.hostname, instance=self.worker, conf=app.conf)

    @property
    def queues(self) -> dict[str, Any]:
        """Those that it consumes, by their names."""
        return dict(self.app.amqp.queues.consume_from)
