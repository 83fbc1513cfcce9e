"""A pool of the usual queue and of as many quiet ones as the trial names."""

from workers import Pool, Queue

from . import probe
from .model import Message


def nothing(message):
    probe.handle(message.number, message.due)


def stamped(message):
    probe.stamp(message.due)


queues = [Queue(probe.KEY, Message)]
queues[0].consumer()(nothing)
for number in range(probe.OPTIONS["quiet"]):
    queues.append(Queue(f"{probe.KEY}-{number}", Message))
    queues[-1].consumer()(stamped)
if len(queues) > 1:
    Pool("pool", queues)
