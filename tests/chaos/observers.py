"""What handlers cannot write down: which workers live, and which leases Redis sees renewed."""

import json
import time
from contextlib import contextmanager, suppress
from threading import Event, Thread

import psutil
import redis

from tests.chaos import terms

_TITLE = "workqueue worker: "
_MOST_LEASES = 2000
# Between looks further apart, a worker may give an entry back and claim it anew, unnoticed.
_LONGEST_GAP = 1.5


@contextmanager
def observing(look, every):
    """Call `look` again and again on a thread, and once more at the end."""
    stopped, errors = Event(), []

    def repeat():
        try:
            while not stopped.wait(every):
                look()
            look()
        except Exception as error:
            errors.append(error)

    thread = Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
    if errors:
        raise errors[0]


class WorkerWatch:
    """Writes a line for each worker that has gone. It lived from `since` to `seen` at least."""

    def __init__(self, journal, hosts):
        self._journal = journal
        self._hosts = hosts
        self._workers = {}
        self._strangers = set()

    def look(self):
        began, pids = time.monotonic(), set(psutil.pids())
        listed = time.monotonic()
        supervisors = {
            replica.pid: f"{host.name}/{replica.name}"
            for host in self._hosts
            for replica in list(host.present)
        }
        self._strangers &= pids
        for pid in pids - self._strangers - self._workers.keys():
            with suppress(psutil.Error):
                self._meet(psutil.Process(pid), supervisors, listed)
        for pid, (process, facts) in list(self._workers.items()):
            if memory := _memory_of(process):
                facts.update(seen=began, memory=max(memory, facts["memory"]))
            else:
                self._journal.write("worker", pid=pid, **facts)
                del self._workers[pid]
                self._strangers.add(pid)

    def _meet(self, process, supervisors, now):
        if not (replica := supervisors.get(process.ppid())):
            self._strangers.add(process.pid)
        elif (title := " ".join(process.cmdline()).strip()).startswith(_TITLE):
            facts = {"replica": replica, "queue": title.removeprefix(_TITLE), "memory": 0}
            self._workers[process.pid] = process, facts | {"since": now, "seen": now}


def _memory_of(process):
    """None or 0 once it has ended."""
    with suppress(psutil.Error):
        return process.memory_info().rss


class StallWatch:
    """On a machine that is too busy, Redis and a host's link fail in ways that nobody planned."""

    def __init__(self, journal, host, client):
        self._journal = journal
        self._host = host
        self._client = client
        self._answered_at = None

    def look(self):
        try:
            self._client.ping()
        except redis.RedisError:
            self._answered_at = None
            return
        before, self._answered_at = self._answered_at, time.monotonic()
        if before and self._answered_at - before > terms.RENEWAL:
            self._journal.write("stall", scope=self._host, since=before)


class LeaseWatch:
    """Writes down when each lease that outlasts two looks was last renewed."""

    def __init__(self, journal, client):
        self._journal = journal
        self._client = client
        self._held_since = {key: {} for key in terms.QUEUES}
        self._looked_at = dict.fromkeys(terms.QUEUES, 0)

    def look(self):
        for key in terms.QUEUES:
            with suppress(redis.RedisError):  # it is down, or has no group yet
                self._look_at(key)

    def _look_at(self, key):
        asked_at, before, held = time.monotonic(), self._held_since[key], {}
        rows = self._client.xpending_range(key, terms.GROUP, "-", "+", _MOST_LEASES)
        answered_at = time.monotonic()
        if answered_at - self._looked_at[key] > _LONGEST_GAP:
            before = {}
        self._looked_at[key] = asked_at
        for row in rows:
            lease = row["message_id"], row["consumer"], row["times_delivered"]
            if row["consumer"] not in terms.HOLDING_CONSUMERS:
                held[lease] = before.get(lease, answered_at)
                idle = row["time_since_delivered"] / 1000
                # One from before Redis's clock stepped back seems to have no age.
                if lease in before and idle > 0:
                    self._write(key, *lease, since=held[lease], at=asked_at - idle)
        self._held_since[key] = held

    def _write(self, key, entry, owner, count, **times):
        if not (record := self._client.hget(f"{{{key}}}:wq1:workers", owner)):
            return  # its worker has been removed since, and the lease with it
        for _, fields in self._client.xrange(key, entry, entry):
            self._journal.write(
                "renewal",
                queue=key,
                id=fields.get(b"wq1.id", entry).decode(),
                delivery=count + int(fields.get(b"wq1.delivered", 0)),
                pid=json.loads(record).get("pid"),
                **times,
            )
