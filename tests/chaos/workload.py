"""The producer: a seeded mix of messages, sent at an even pace whatever befalls Redis."""

import itertools
import random
import sys
import time
import zlib
from functools import partial

from tests.chaos import terms
from tests.support.hostile import HOSTILE
from workers import Join, Queue, RedisUnavailableError, ReplyLostError, enqueue_all

SHARES = {
    "chained": 0.01,
    "deferred": 0.01,
    "retrying": 0.01,
    "delayed": 0.01,
    "deduplicated": 0.005,
    "flaky": 0.004,
    "hostile": 0.004,
    "refused": 0.002,
    "postponing": 0.003,
    "failing": 0.001,
    "rejected": 0.001,
    "forking": 0.001,
}
# By time and not by share, so that every fault meets some and they never fill the fleet.
PER_SECOND = {
    (None, "slow"): 3,
    (terms.TIMED, "overdue"): 0.4,
    (terms.TIMED, "brief"): 4,
    (terms.GATED, "overdue"): 0.5,
    (terms.GATED, "leaked"): 0.5,
    (terms.GATED, "brief"): 4,
    (terms.RECYCLED, "slow"): 0.7,
    (terms.RECYCLED, "brief"): 4,
    (terms.REVIVED, "rejected"): 2,
    (terms.SOFT_ON_MAIN, "overlong"): 0.5,
    (terms.SOFT_ON_MAIN, "close"): 1,
    (terms.SOFT_ON_THREADS, "overlong"): 1,
    (terms.SOFT_ON_THREADS, "close"): 5,
    (terms.TASKS, "slow"): 3,
    (terms.TASKS, "fast"): 20,
    (terms.TASKS, "brief"): 10,
    (terms.TASKS, "delayed"): 3,
    (terms.TASKS, "retrying"): 3,
    (terms.TASKS, "flaky"): 2,
    (terms.TASKS, "refused"): 1,
    (terms.TASKS, "failing"): 1,
}
CANCELLED_SHARE = 0.3
# Those that end their worker, by their place in each round of messages.
ROUND = 20_000
CRASHES = {
    500: {"kind": "poison"},
    1100: {"kind": "sabotage", "thread": "dispatcher"},
    1600: {"kind": "sabotage", "thread": "heartbeat"},
    2600: {"kind": "sabotage", "thread": "watchdog"},
    # Only on Linux can a subprocess be traced to a worker that has died.
    **({3100: {"kind": "spawning"}} if sys.platform == "linux" else {}),
}
# More at once would stall the relays, which is an outage that nobody planned.
LARGE_BURST, LARGE_SIZE = 10, 1 << 20
SECONDS = {
    "brief": (0.01, 0.1),
    "deferred": (0.01, 0.5),
    "slow": (terms.VISIBILITY * 0.3, terms.LONGEST_RUN),
    "overdue": (terms.LONGEST_RUN, terms.LONGEST_RUN),
    "overlong": (terms.LONGEST_RUN, terms.LONGEST_RUN),
    "close": (terms.SOFT_TIMEOUT - 0.002, terms.SOFT_TIMEOUT + 0.002),
}
STEP = 0.05


def messages(seed, per_second, with_crashes):
    """Endless pairs of a queue and a message."""
    dice = random.Random(f"workload {seed}")
    shares = {(None, kind): share for kind, share in SHARES.items()}
    shares |= {sort: min(0.04, rate / per_second) for sort, rate in PER_SECOND.items()}
    shares[None, "fast"] = 1 - sum(shares.values())
    sorts, weights = list(shares), list(itertools.accumulate(shares.values()))
    for number in itertools.count():
        busy = dice.choice(terms.BUSY_QUEUES)
        ((queue, kind),) = dice.choices(sorts, cum_weights=weights)
        # The limits get bursts, which would break them at once if they did not hold.
        if 100 <= number % 10_000 < 100 + 4 * terms.RATE:
            queue, kind = terms.PACED, "fast"
        elif number % 1000 < 10 * terms.MAX_RUNNING:
            queue, kind = terms.LIMITED, "brief"
        elif 2200 <= number % 50_000 < 2200 + LARGE_BURST:
            queue, kind = terms.THREADS, "large"
        if with_crashes and number % ROUND in CRASHES:
            yield busy, {"name": str(number), **CRASHES[number % ROUND]}
        else:
            message = {"name": str(number), "kind": kind, **_details(kind, dice)}
            yield queue or busy, _as_task(message, dice) if queue == terms.TASKS else message


def _as_task(message, dice):
    """A cancel is timed to fall before its run, within it, or about its end."""
    message["task"] = dice.choice(terms.TASK_NAMES)
    if dice.random() < CANCELLED_SHARE:
        life = message.get("seconds") or message.get("delay") or terms.RETRY_DELAY / 2
        message["cancel_after"] = life * dice.uniform(0, 1.5)
        message["force"], message["is_deaf"] = dice.random() < 0.5, dice.random() < 0.3
    return message


def _details(kind, dice):
    if kind in SECONDS:
        return {"seconds": dice.uniform(*SECONDS[kind])}
    if kind == "delayed":
        return {"delay": dice.uniform(0.05, 3)}
    if kind == "hostile":
        return {"error": dice.choice(list(HOSTILE))}
    if kind == "large":
        padding = dice.randbytes(LARGE_SIZE // 2).hex()
        return {"padding": padding, "crc": zlib.crc32(padding.encode())}
    return {}


class Producer:
    """It sends from one thread, so the messages reach Redis in the order of their source."""

    def __init__(self, url, journal, stopped, tasks):
        self._queues = {
            key: Queue(key, dict, url=url) for key in terms.QUEUES if key not in terms.TASK_QUEUES
        }
        self._tasks = tasks
        self._journal = journal
        self._stopped = stopped
        self._accepted = 0

    def send(self, source, total, per_second):
        """Go on until `total` are accepted. One whose fate is unknown is replaced, not resent."""
        began = time.monotonic()
        while self._accepted < total and not self._stopped.wait(STEP):
            due = min(total, int((time.monotonic() - began) * per_second))
            self._send_some(source, min(1000, due - self._accepted))

    def _send_some(self, source, count):
        plain, mixed = {key: [] for key in terms.BUSY_QUEUES}, []
        for key, message in itertools.islice(source, count):
            if message["kind"] == "deduplicated":
                self._send_twice(key, message)
            else:
                (mixed if "delay" in message else plain.get(key, mixed)).append((key, message))
        for key, batch in plain.items():
            self._send_once(batch, partial(self._enqueue_many, key))
        self._send_once(mixed, lambda batch: enqueue_all(itertools.starmap(self._prepare, batch)))

    def _enqueue_many(self, key, batch):
        return self._queues[key].enqueue_many(message for _, message in batch)

    def _prepare(self, key, message):
        if key in terms.TASK_QUEUES:
            return self._tasks.prepare(message)
        options = {name: message[name] for name in ("delay", "partition") if name in message}
        return self._queues[key].prepare(message, **options)

    def _send_once(self, batch, enqueue):
        while batch and not self._stopped.is_set():
            sent = time.monotonic()
            try:
                ids = enqueue(batch)
            except RedisUnavailableError as error:
                # Redis may finish loading in the middle of a batch, and so take only its end.
                note = error.__notes__[0]
                took_none = note.startswith("0 ") or note.endswith("will not run.")
                if isinstance(error, ReplyLostError) or not took_none:
                    return self._journal.write("unsure", names=[each["name"] for _, each in batch])
                time.sleep(STEP)
            else:
                return self._accept(batch, ids, sent)
        return None

    def _send_twice(self, key, message):
        """With a dedup key, even a message whose reply was lost can be sent again."""
        ids = []
        while len(ids) < 2 and not self._stopped.is_set():
            try:
                ids.append(
                    self._queues[key].enqueue(message, dedup=message["name"], dedup_for="10m")
                )
            except RedisUnavailableError:
                time.sleep(STEP)
        self._accept([(key, message)], ids[-1:], sent=0)

    def _accept(self, batch, ids, sent):
        accepted = []
        for (key, message), message_id in zip(batch, ids, strict=False):
            accepted.append(
                (message["name"], key, message["kind"], message_id, message.get("delay", 0))
            )
            if key == terms.TASKS:
                self._tasks.follow(message, message_id)
        self._journal.write("accepted", sent=sent, messages=accepted)
        self._accepted += len(accepted)


class JoinProducer(Producer):
    """Its source gives each join's name and members. It counts the members."""

    def _send_some(self, source, count):
        for name, members in itertools.islice(source, count // terms.MEMBERS):
            self._journal.write("join", name=name)
            self._send_once(members, partial(self._enqueue_join, name))

    def _enqueue_join(self, name, members):
        callbacks = {
            kind: self._tasks.prepare(
                {"name": f"{name}/{kind}", "kind": kind, "task": terms.CALLBACK}
            )
            for kind in terms.CALLBACKS
        }
        Join(itertools.starmap(self._prepare, members), **callbacks).enqueue()
        return [None] * len(members)
