"""Answers `celery inspect` and `celery control`, by Celery's own commands.

They look at the state of one process, so before each that is filled in from Redis.
"""

import os
import signal
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

from celery.utils.collections import AttributeDict
from celery.utils.functional import maybe_list
from celery.worker import control, state

from workers import config
from workers.broker.keys import keys_of
from workers.broker.producer import Producer
from workers.contrib.celery.envelopes import Envelopes
from workers.contrib.celery.node import Node
from workers.contrib.celery.notices import Notices
from workers.contrib.celery.scripts import ListHeld
from workers.declarations.companions import Replica
from workers.telemetry import catalogue

_NEED_THE_STATE = (
    *("active", "dump_active", "reserved", "dump_reserved", "query_task"),
    *("revoke", "terminate", "revoke_by_stamped_headers"),
)
_SHOWN = ("hostname", "port", "virtual_host", "transport", "userid")
_REFUSED = (
    *("pool_grow", "pool_shrink", "pool_restart", "autoscale"),
    *("add_consumer", "cancel_consumer", "rate_limit", "time_limit"),
)


class Control:
    def __init__(self, node: Node, replica: Replica) -> None:
        self._node, self._replica, settings = node, replica, config.current()
        self._envelopes = Envelopes(node.app, node.hostname)
        self.notices = Notices(node.broker, node.hostname, sends_events=node.worker.task_events)
        address, keys = node.broker.address(), map(node.broker.key_of, node.queues)
        self._queues = [
            Producer(address, keys_of(key), settings.for_queue(key).consumer_group) for key in keys
        ]
        self._requests: list[Any] = []  # Celery holds them only weakly
        node.worker.pool.process_ids = lambda: list(replica.workers().values())
        node.consumer.gossip = None

    def mailbox(self) -> Any:
        node, handlers = self._node, dict(control.Panel.data)
        handlers |= {name: partial(self._with_state, handlers[name]) for name in _NEED_THE_STATE}
        handlers |= dict.fromkeys(_REFUSED, _refuse)
        handlers |= dict.fromkeys(("scheduled", "dump_schedule"), self._scheduled)
        handlers |= {
            "stats": self._stats,
            "active_queues": lambda _: [q.as_dict(recurse=True) for q in node.queues.values()],
            "enable_events": lambda _: self.set_events(enabled=True),
            "disable_events": lambda _: self.set_events(enabled=False),
            "shutdown": lambda *_, **__: os.kill(os.getppid(), signal.SIGTERM),
        }
        given = AttributeDict(
            app=node.app, hostname=node.hostname, consumer=node.consumer, tset=set
        )
        return node.app.control.mailbox.Node(node.hostname, handlers=handlers, state=given)

    def pass_on(self, body: dict[str, Any]) -> None:
        """Before a command is carried out, so that no revoked task starts in between."""
        arguments, destination = body.get("arguments") or {}, body.get("destination")
        if destination and self._node.hostname not in destination:
            return
        if body.get("method") in ("revoke", "terminate"):
            self._tell(revoked=list(maybe_list(arguments.get("task_id")) or ()))
        elif body.get("method") == "revoke_by_stamped_headers":
            given = arguments.get("headers") or {}
            pairs = given.items() if isinstance(given, dict) else (h.split("=", 1) for h in given)
            self._tell(stamps={header: maybe_list(stamps) for header, stamps in pairs})

    def set_events(self, *, enabled: bool, even_if_so: bool = False) -> dict[str, str]:
        if even_if_so or enabled != self.notices.sends_events:
            self._tell(events=enabled)
            self.notices.sends_events = enabled
        return {"ok": f"task events {'enabled' if enabled else 'disabled'}"}

    def refresh(self) -> None:
        for kept in state.requests, state.active_requests, state.reserved_requests:
            kept.clear()
        self._requests = self._read(delayed=False)
        for request in self._requests:
            state.task_reserved(request)
            if request.time_start:
                state.active_requests.add(request)
        state.all_total_count[0] = self._counts().total()

    def _tell(self, **notice: object) -> None:
        self._queues[0].attempt(self.notices.telling(**notice))

    def _with_state(self, command: Any, given: Any, **arguments: Any) -> Any:
        self.refresh()
        return command(given, **arguments)

    def _scheduled(self, _: object, **arguments: object) -> list[dict[str, Any]]:
        return [
            {"eta": each.eta and each.eta.isoformat(), "priority": 6, "request": each.info()}
            for each in self._read(delayed=True)
        ]

    def _stats(self, _: object, **arguments: object) -> dict[str, Any]:
        worker = self._node.worker
        return {
            **worker.info(),
            "total": self._counts(),
            "pid": os.getppid(),
            "pool": worker.pool.info,
            "broker": {k: v for k, v in self._node.consumer.conninfo.info().items() if k in _SHOWN},
            "prefetch_count": worker.concurrency,
            "rusage": worker.rusage(),
        }

    def _counts(self) -> Counter[str]:
        counts = Counter[str]()
        for series, count in self._replica.totals().counters.items():
            if series.name == catalogue.TASK_MESSAGES and series.task in self._node.app.tasks:
                counts[series.task] += count
        return counts

    def _read(self, *, delayed: bool) -> list[Any]:
        workers, requests = [] if delayed else list(self._replica.workers()), []
        for queue in self._queues:
            for message_id, envelope, mark in queue.run(ListHeld(workers=workers, delayed=delayed)):
                stage, pid, since = mark.split() or (b"reserved", 0, 0)
                if stage in (b"done", b"failed"):
                    continue
                with suppress(Exception):  # it cannot be decoded, and will be parked
                    request = self._envelopes.request_in(envelope)
                    if stage == b"started":
                        request.worker_pid, request.time_start = int(pid), float(since)
                        request.acknowledged = not request.task.acks_late
                    request.terminate = partial(_terminate, queue, message_id.decode())
                    requests.append(request)
        return requests


def _terminate(queue: Producer, message_id: str, *_: object, **__: object) -> None:
    """Its ending then tells Celery, once the task has really stopped."""
    queue.cancel(queue.group, message_id, running=True, force=True)


def _refuse(*_: object, **__: object) -> dict[str, str]:
    return {"error": "workqueue-supervisor cannot change that while it runs: deploy it instead"}
