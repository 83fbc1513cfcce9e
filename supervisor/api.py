"""Runs a fleet from a program."""

import atexit
import math
import os
import sys
from time import sleep
from typing import Any, Self

from supervisor.ipc import messages
from supervisor.ipc.channel import Channel, wait_for_any
from supervisor.ipc.children import PARENT_ONLY, Child
from supervisor.parent.loop import SupervisorLoop
from supervisor.plan import Plan, explain_failure, import_app
from workers import config
from workers.api.client import BaseQueue
from workers.api.pool import Pool, consumers_of
from workers.core.clock import monotonic
from workers.core.errors import ConfigurationError
from workers.core.units import Duration, to_seconds
from workers.declarations import pools

_LATEST_EXIT = 3.0


class Supervisor:
    """The consumers of the given queues and pools, or all that `app` declares, in processes.

    `with` starts and closes it. The supervising loop has a process of its own too, so it leaves the
    program's threads, signal handlers and children alone.

    Args:
        *queues: Run only these.
        app: The modules to import, separated by commas. The running script cannot be one.
    """

    def __init__(self, *queues: BaseQueue[Any] | Pool, app: str | None = None) -> None:
        loader = config.Loader({"app": app})
        if app or not queues:
            import_app(loader.initial.settings)
        loaded = loader.load()
        loaded = loaded.but(pools=pools.in_force(loaded.settings))  # for a spawned process
        keys = [each.key for each in queues if not isinstance(each, Pool)]
        if queues and not app:
            # A fork inherits the handlers; a spawned process has to import their modules.
            consumers = consumers_of(queues, loaded.settings)
            functions = [each for consumer in consumers for each in consumer.functions.values()]
            modules = {function.__module__ for function in functions} - {"__main__"}
            spawns = loaded.settings.start_method == "spawn" or sys.platform == "darwin"
            loaded = loaded.but(app=(*modules,) if spawns else ())
        pooled = consumers_of([each for each in queues if isinstance(each, Pool)], loaded.settings)
        self._plan = Plan(loaded, (*keys, *(consumer.key for consumer in pooled)))
        self._child: Child | None = None
        self._heard: dict[type, Any] = {}
        self._is_closing = False

    def start(self) -> None:
        """Return once every worker is ready. If one fails to boot, raise ConfigurationError."""
        if self._child or self._is_closing:
            raise RuntimeError("a Supervisor starts only once: make a new one")
        self._child = Child(self._plan.start_method(), "supervisor", _supervise, self._plan)
        self._owner = os.getpid()
        atexit.register(self._close_at_exit)
        if not self._await(messages.Ready, math.inf):
            self.close()
            failure = self._heard.get(messages.BootFailed)
            raise ConfigurationError(failure.cause if failure else "the supervisor died at boot")

    def await_quiescent(self, timeout: Duration) -> bool:
        """Stop claiming, and wait for the work in hand. Nothing that still runs is released."""
        if self._child is None:
            return True
        self._child.channel.send(messages.Quiesce())
        return self._await(messages.Quiescent, monotonic() + to_seconds(timeout))

    def close(self, timeout: Duration = 10) -> bool:
        """Stop, killing what outlasts `timeout`, and return whether all ended by itself.

        Only the first call waits.
        """
        deadline = monotonic() + to_seconds(timeout)
        was_closing, self._is_closing = self._is_closing, True
        if self._child is None:
            return True
        if not was_closing:
            atexit.unregister(self._close_at_exit)
            self._child.channel.send(messages.Close(deadline))
            if not self._await(messages.Closed, deadline + _LATEST_EXIT):
                self._child.kill()
            while self._child.reap() is None:
                sleep(0.005)
            self._child.channel.close()
        return messages.Closed in self._heard and bool(self._heard[messages.Closed].cleanly)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _close_at_exit(self) -> None:
        if os.getpid() == self._owner:  # forked children, such as a later fleet, inherit the hook
            self.close()

    def _await(self, kind: type, deadline: float) -> bool:
        assert self._child
        channel = self._child.channel
        while True:
            self._heard |= {type(report): report for report in channel.receive()}
            if kind in self._heard or not channel.is_open or monotonic() >= deadline:
                return kind in self._heard
            wait_for_any([channel], (), min(1, deadline - monotonic()))


def _supervise(owner: Channel, plan: Plan) -> None:
    PARENT_ONLY.add(owner.end)
    try:
        plan.adopt()
        loop = SupervisorLoop(plan, owner)
    except Exception as error:
        owner.send(messages.BootFailed(explain_failure(error)))
        return
    deadline, said_quiescent = None, False

    def should_close() -> bool:
        nonlocal deadline, said_quiescent
        for order in owner.receive():
            if isinstance(order, messages.Close):
                deadline = order.deadline
            else:
                loop.quiesce()
        if loop.is_quiescent and not said_quiescent:
            said_quiescent = True
            owner.send(messages.Quiescent())
        return deadline is not None or loop.should_stop or not owner.is_open

    try:
        loop.start()
        owner.send(messages.Ready())
        loop.turn_until(should_close)
    except ConfigurationError as error:
        owner.send(messages.BootFailed(str(error)))
    finally:
        cleanly = loop.close(deadline or monotonic() + plan.settings.drain_timeout)
        if cleanly:
            owner.send(messages.Quiescent())
        owner.send(messages.Closed(cleanly))
