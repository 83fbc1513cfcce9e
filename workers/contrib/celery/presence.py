"""All that a Celery node does besides running tasks: it listens, beats, and sends its signals."""

import logging
from contextlib import suppress
from typing import Any

from celery import signals
from celery.worker.heartbeat import Heart

from workers.contrib.celery.control import Control
from workers.contrib.celery.node import Node
from workers.contrib.celery.process import leave_the_parent
from workers.core.clock import monotonic
from workers.core.errors import RedisUnavailableError
from workers.declarations.companions import Replica

log = logging.getLogger(__name__)

_TURN = 0.25
_BETWEEN_BEATS, _BETWEEN_RESTORES, _PAUSE_IN_AN_OUTAGE = 2.0, 10.0, 1.0
_RESTORED_AT_ONCE = 1000


class Presence:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._said: set[str] = set()

    def __call__(self, replica: Replica) -> None:
        node = self._node
        leave_the_parent()
        self._said |= {"ready"} if replica.is_resumed else set()
        control = Control(node, replica)
        while not replica.closing.is_set():
            try:
                with node.app.connection_for_read() as connection:
                    self._serve(connection, control, replica)
            except (*node.consumer.connection_errors, RedisUnavailableError):  # workers tell of it
                self._announce(replica)
                replica.closing.wait(_PAUSE_IN_AN_OUTAGE)
        self._announce(replica)
        signals.worker_shutdown.send(sender=node.worker)
        node.app.loader.shutdown_worker()

    def _serve(self, connection: Any, control: Control, replica: Replica) -> None:
        node, channel = self._node, connection.channel()
        for queue in node.queues.values():
            queue(channel).declare()
        dispatcher = node.app.events.Dispatcher(connection, hostname=node.hostname, channel=channel)
        node.consumer.connection, node.consumer.event_dispatcher = connection, dispatcher
        if not replica.is_resumed and "events" not in self._said:
            control.set_events(enabled=bool(node.worker.task_events), even_if_so=True)
            self._said.add("events")
        is_listening = node.app.conf.worker_enable_remote_control
        if is_listening:
            self._listen(control, channel)
            _hear(connection)  # kombu subscribes only now, and Flower answers "online" at once
        heart, beat_at, restore_at = Heart(None, dispatcher, _BETWEEN_BEATS), 0.0, 0.0
        heart._send("worker-online")  # noqa: SLF001
        while not replica.closing.is_set():
            if monotonic() >= beat_at:
                if control.notices.sends_events:
                    control.refresh()
                heart._send("worker-heartbeat")  # noqa: SLF001
                beat_at = monotonic() + _BETWEEN_BEATS
            if monotonic() >= restore_at:  # what a killed worker of Celery's own has left
                channel.qos.restore_visible(num=_RESTORED_AT_ONCE, interval=1)
                restore_at = monotonic() + min(_BETWEEN_RESTORES, node.broker.visibility_timeout)
            if is_listening:
                _hear(connection)
            else:
                replica.closing.wait(_TURN)
            self._announce(replica)
        heart._send("worker-offline", retry=False)  # noqa: SLF001

    def _listen(self, control: Control, channel: Any) -> None:
        mailbox = control.mailbox()
        mailbox.channel = channel

        def carry_out(body: dict[str, Any], message: Any) -> None:
            self._node.app.clock.forward()
            try:
                control.pass_on(body)
                mailbox.handle_message(body, message)
            except Exception as error:
                log.error("a command of Celery's remote control failed: %r", error)

        mailbox.listen(callback=carry_out)

    def _announce(self, replica: Replica) -> None:
        node = self._node
        if replica.is_ready() and "ready" not in self._said:
            self._said.add("ready")
            node.worker.on_consumer_ready(node.consumer)
        if replica.stopping.is_set() and "stopping" not in self._said:
            self._said.add("stopping")
            signals.worker_shutting_down.send(node.hostname, sig="SIGTERM", how="Warm", exitcode=0)


def _hear(connection: Any) -> None:
    with suppress(TimeoutError):
        connection.drain_events(timeout=_TURN)
