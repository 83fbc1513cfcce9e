"""What every contender's handler and producer do, so that all are measured alike.

A handler reports by appending a stamp, two floats, to a file that the harness reads afterwards.
It also counts each message's runs in a shared file of one byte a message, which a SIGKILL spares.
The peers import this module too, so it uses only the standard library.
"""

import itertools
import json
import mmap
import os
import random
import struct
import sys
import time

STAMP = struct.Struct("dd")
KEY = "bench"
MOST_MESSAGES = 1_100_000

URL = os.environ.get("REDIS_URL")
OPTIONS = json.loads(os.environ.get("BENCH_OPTIONS", "{}"))

runs = mmap.mmap(os.open(OPTIONS["runs"], os.O_RDWR) if OPTIONS else -1, MOST_MESSAGES)
_stamps = os.open(OPTIONS.get("stamps", os.devnull), os.O_WRONLY | os.O_APPEND)
_stride = OPTIONS.get("stride", 1)
_handled = itertools.count(1)
_gaps = random.Random(0)  # Uneven, so as not to fall into step with a worker that polls.


def message(number=0, due=0.0):
    """A message of 100 bytes as compact JSON, give or take the digits of its numbers."""
    return {"number": number, "due": due, "note": "x" * 68}


def encode(fields):
    return json.dumps(fields, separators=(",", ":")).encode()


def stamp(value=0.0):
    """Record a value with the time, on a clock that all processes share."""
    os.write(_stamps, STAMP.pack(value, time.monotonic()))


def handle(number, due):
    """The no-op handler: it counts every run, and stamps one in every stride."""
    runs[number] += 1
    if not next(_handled) % _stride:
        stamp(due)


def messages():
    """The messages that a producer's command line asks for: `PACE COUNT`."""
    paces = {"fill": _fill, "trickle": _trickle, "singly": _singly, "arrive": _arrive}
    return paces[sys.argv[1]](int(sys.argv[2]))


def _fill(count):
    return map(message, range(count))


def _trickle(count):
    yield from _singly(1)  # Until that one is handled, the worker may still be booting.
    for number in range(1, count):
        time.sleep(_gaps.uniform(0.005, 0.015))
        yield message(number, time.monotonic())


def _arrive(count):
    """At random moments that are the same for all, and do not wait for the worker."""
    yield from _singly(1)
    moment = time.monotonic()
    for number in range(1, count):
        moment += _gaps.expovariate(OPTIONS["arrivals"])
        time.sleep(max(0, moment - time.monotonic()))
        yield message(number, time.monotonic())


def _singly(count):
    """Each only when the last has been handled, so that no message wakes a worker for another."""
    for number in range(count):
        time.sleep(_gaps.uniform(0.01, 0.1))
        yield message(number, time.monotonic())
        while os.fstat(_stamps).st_size <= number * STAMP.size:
            time.sleep(0.01)
