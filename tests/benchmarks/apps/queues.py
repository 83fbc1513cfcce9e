"""As many queues as the trial names, each with a consumer of its own."""

from workers import Queue

from . import probe
from .model import Message


def nothing(message):
    probe.handle(message.number, message.due)


for number in range(probe.OPTIONS["queues"]):
    Queue(f"{probe.KEY}-{number}", Message).consumer()(nothing)
