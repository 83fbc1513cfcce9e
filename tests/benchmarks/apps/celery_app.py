"""One Celery app with its default settings, for Celery's worker and for ours."""

import sys
import time

import redis
from celery import Celery, chain, chord

from . import probe

app = Celery("bench", broker=probe.URL, backend=probe.URL if probe.OPTIONS.get("results") else None)
app.conf.update(probe.OPTIONS.get("settings", {}))
counts = redis.from_url(probe.URL)
_APPEND = """
redis.call('HSET', KEYS[1], ARGV[1], (redis.call('HGET', KEYS[1], ARGV[1]) or '') .. ' ' .. ARGV[2])
"""


@app.task(name="nothing")
def nothing(number, due, note):
    probe.handle(number, due)


@app.task(name="step", bind=True)
def step(self, *results, name, seconds=0.0):
    counts.hincrby("started", name)
    if str(name).endswith("last"):  # each publish has a tag of its own
        counts.eval(_APPEND, 1, "last", name, self.request.properties["delivery_tag"])
    time.sleep(seconds)
    return name


def make_large():
    """500 tasks, and about 100 MiB of objects."""
    for number in range(500):

        def task(*arguments): ...

        app.task(name=f"task-{number}")(task)
    return [{"row": str(number)} for number in range(400_000)]


TABLES = make_large() if probe.OPTIONS.get("is_large") else None


def send_flow(number):
    def named(name):
        return step.s(name=f"{number} {name}", seconds=0.005)

    if number % 2:
        chain(named("first"), named("second"), named("last"))()
    else:
        chord([named(f"part {part}") for part in range(3)], named("last"))()


if __name__ == "__main__":
    for number in range(int(sys.argv[2])):
        if sys.argv[1] == "flows":
            send_flow(number)
        elif sys.argv[1] == "held":
            step.apply_async(kwargs={"name": number, "seconds": 5})
        else:
            countdown = 3600 if sys.argv[1] == "countdowns" else None
            nothing.apply_async(kwargs=probe.message(number), countdown=countdown)
