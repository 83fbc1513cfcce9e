"""Our side: one queue, with the handler and consumer options that the trial names.

The first release runs this too, so it uses nothing newer.
"""

import asyncio
import itertools
import sys
import threading
import time

from workers import Decision, Queue

from . import probe, workload
from .model import Message

queue = Queue(probe.KEY, Message)
follow_ups = Queue(f"{probe.KEY}-next", Message)
SECONDS = probe.OPTIONS.get("seconds")


def nothing(message):
    probe.handle(message.number, message.due)


async def nothing_async(message):
    probe.handle(message.number, message.due)


def sleep(message):
    time.sleep(SECONDS)
    probe.handle(message.number, message.due)


def handle_and_sleep(message):
    probe.handle(message.number, message.due)
    time.sleep(SECONDS)


def stamp_and_sleep(message):
    if message.due:
        probe.stamp(message.due)
    time.sleep(SECONDS)


async def sleep_async(message):
    await asyncio.sleep(SECONDS)
    probe.handle(message.number, message.due)


def compute(message):
    until = time.thread_time() + SECONDS
    while time.thread_time() < until:
        sum(range(1000))
    probe.handle(message.number, message.due)


def follow_up(message, lease):
    probe.handle(message.number, message.due)
    lease.enqueue_on_ack(follow_ups, message)


def retry_at_once(message, lease):
    probe.handle(message.number, message.due)
    if probe.runs[message.number] == 1:
        lease.retry_after(0)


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


def spread(number):
    """The options that spread messages over the trial's priorities or partitions."""
    if priorities := probe.OPTIONS.get("priorities"):
        return {"priority": number % priorities}
    if partitions := probe.OPTIONS.get("partitions"):
        return {"partition": str(number % partitions)}
    return {}


def produce():
    if sys.argv[1] == "await":
        message = Message(**probe.message())
        asyncio.run(workload.time_enqueues(lambda: queue.aenqueue(message)))
        return
    delay, has_dedup = probe.OPTIONS.get("delay"), probe.OPTIONS.get("dedup")
    for fields in probe.messages():
        message = Message(**fields | {"due": fields["due"] + (delay or 0)})
        key = f"key-{message.number}" if has_dedup else None
        queue.enqueue(message, delay=delay, dedup=key, **spread(message.number))


if __name__ == "__main__":
    produce()
else:
    gate = {"ready": lambda: True} if probe.OPTIONS.get("gate") else {}
    queue.consumer(**probe.OPTIONS["consumer"], **gate)(globals()[probe.OPTIONS["handler"]])
