"""The process that relays the app's outboxes.

It runs the app's database code, which may hang, crash or hold the GIL. So it does nothing else, and
nothing waits for it: it may be killed at any point.
"""

import signal

from supervisor.ipc import messages
from supervisor.ipc.channel import Channel, wait_for_any
from supervisor.ipc.signals import STOPS, Signals
from supervisor.plan import Plan
from workers.api.outbox import address_of
from workers.features.outbox.relay import Relays
from workers.telemetry import log_writer

_BETWEEN_REPORTS, _BETWEEN_REPORTS_AT_FIRST = 1.0, 0.05


def main(channel: Channel, plan: Plan) -> None:
    signals = Signals(*STOPS, signal.SIGUSR1)  # the supervisor says when it ends
    plan.adopt()
    log_writer.install()
    relays, queues = Relays(address_of), list(plan.consumers())
    relays.start()
    while channel.is_open:
        period = _BETWEEN_REPORTS if relays.have_looked else _BETWEEN_REPORTS_AT_FIRST
        wait_for_any([channel], [signals.socket], period)
        signals.received()
        channel.receive()
        channel.send(messages.Relayed(relays.gauges(queues), relays.have_looked, relays.silence))
