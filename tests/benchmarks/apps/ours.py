"""Our side: one queue, with the handler and consumer options that the trial names."""

import asyncio
import itertools
import threading
import time

from workers import Decision, Queue

from . import probe
from .model import Message

queue = Queue(probe.KEY, Message)
SECONDS = probe.OPTIONS.get("seconds")


def nothing(message):
    probe.handle(message.due)


async def nothing_async(message):
    probe.handle(message.due)


def sleep(message):
    time.sleep(SECONDS)
    probe.handle(message.due)


def stamp_and_sleep(message):
    if message.due:
        probe.stamp(message.due)
    time.sleep(SECONDS)


async def sleep_async(message):
    await asyncio.sleep(SECONDS)
    probe.handle(message.due)


def compute(message):
    until = time.thread_time() + SECONDS
    while time.thread_time() < until:
        sum(range(1000))
    probe.handle(message.due)


held = []


def defer(message, lease):
    """Hold every lease, and acknowledge them all a while after the last has come."""
    held.append(lease)
    if len(held) == probe.OPTIONS["consumer"]["concurrency"]:
        threading.Timer(SECONDS, lambda: [lease.ack() for lease in held]).start()
    return Decision.DEFERRED


retries_due = {}


def retry_once(message, lease):
    if lease.id in retries_due:
        probe.stamp(retries_due.pop(lease.id))
    else:
        retries_due[lease.id] = time.monotonic() + SECONDS
        lease.retry_after(SECONDS)


def hang_once(message, lease):
    probe.stamp()
    if lease.delivery == 1:
        time.sleep(SECONDS)


started = itertools.count()


def turn_slow(message):
    if next(started) == probe.OPTIONS["quick_ones"]:
        probe.stamp()
        time.sleep(SECONDS)


if __name__ == "__main__":
    for fields in probe.messages():
        if delay := probe.OPTIONS.get("delay"):
            queue.enqueue(Message(**fields | {"due": fields["due"] + delay}), delay=delay)
        else:
            queue.enqueue(Message(**fields))
else:
    queue.consumer(**probe.OPTIONS["consumer"])(globals()[probe.OPTIONS["handler"]])
