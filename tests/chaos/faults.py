"""What can go wrong, and the seeded plan of when it does."""

import json
import random
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import psutil
import redis

from tests.chaos import terms
from tests.support import wait_until

BRIEF = (0.1, terms.VISIBILITY / 4)
LONG = (terms.VISIBILITY * 1.4, terms.VISIBILITY * 1.8)
CLOCK_STEP = 120
LOADED = (*terms.BUSY_QUEUES, *terms.TASK_QUEUES)


@contextmanager
def outage(journal, scope):
    """Time during which the replicas whose names begin with `scope` cannot renew."""
    since = time.monotonic()
    yield
    journal.write("outage", scope=scope, since=since)


def stop_dead(journal, pids, kill):
    """The handlers' end is written first, so that it precedes whatever the kill sets off."""
    for pid in pids:
        journal.write("death", pid=pid)
    with suppress(psutil.NoSuchProcess):
        kill()


def a_worker(host, dice, queues):
    key = dice.choice(queues)
    return psutil.Process(wait_until(lambda: host.replica.workers(terms.workers_name(key)))[0])


def a_worker_on_duty(host, dice, queues):
    """One that has been woken for all, or else that keeps the time for all. Failing that, any."""
    own = set(host.replica.workers())
    with suppress(redis.RedisError), host.server.redis.client() as client:
        for key in dice.sample(queues, len(queues)):
            prefix = f"{{{key}}}:wq1:"
            calls = client.xpending_range(prefix + "bell:any", "workqueue", "-", "+", 1000)
            keeper = (client.get(prefix + "bell:alarm") or b"").partition(b" ")[2]
            for name in [*(call["consumer"] for call in calls[-1:]), keeper]:
                pid = json.loads(client.hget(prefix + "workers", name) or "{}").get("pid")
                if pid in own:
                    return psutil.Process(pid)
    return a_worker(host, dice, queues)


def kill_worker(choose, host, dice):
    with suppress(psutil.NoSuchProcess):
        worker = choose(host, dice, terms.QUEUES + (*LOADED, terms.ORDERED) * 3)
        stop_dead(host.journal, [worker.pid], worker.kill)


def kill_sidecar(host, dice):
    psutil.Process(wait_until(host.replica.sidecar)).kill()
    host.wait_until_ready()


def kill_supervisor(host, dice):
    """Its workers must drain and leave by themselves."""
    host.journal.write("stop", replica=host.label, killed=True)
    host.replica.signal(signal.SIGKILL)
    host.boot()


def kill_replica(host, dice):
    host.replica.freeze()
    host.journal.write("replica death", replica=host.label)
    stop_dead(host.journal, [each.pid for each in host.replica.processes()], host.replica.kill)
    host.boot()


def freeze_replica(span, host, dice):
    with outage(host.journal, host.label):
        host.replica.freeze()
        time.sleep(dice.uniform(*span))
        host.replica.signal_all(signal.SIGCONT)


def freeze_worker(choose, host, dice):
    """No outage: its supervisor must keep its leases, until one of its runs is past a timeout."""
    with suppress(psutil.NoSuchProcess):
        worker = choose(host, dice, LOADED)
        since = time.monotonic()
        worker.suspend()
        time.sleep(dice.uniform(*LONG))
        host.journal.write("freeze", pid=worker.pid, since=since)
        worker.resume()


def deploy(host, dice):
    old = host.replica
    host.boot()
    host.retire(old)


def deploy_with_unread_stderr(host, dice):
    old = host.replica
    host.boot_with_unread_stderr()
    host.retire(old)


def boot_in_an_outage(host, dice):
    """Every lease looks expired when Redis is back, and none may be taken."""
    old = host.replica
    with host.server.down(dice):
        host.launch()
        time.sleep(dice.uniform(*LONG))
    host.wait_until_ready()
    host.retire(old)


def cut(how, span, host, dice):
    with outage(host.journal, host.name), getattr(host.link, how)():
        time.sleep(dice.uniform(*span))


def restart_redis(stage, dice):
    with stage.server.down(dice):
        time.sleep(dice.uniform(*BRIEF) / 2)


def step_clock_forward(stage, dice):
    stage.server.step_clock(CLOCK_STEP)


def step_clock_back(stage, dice):
    """It is put right again, since due times rightly wait for it."""
    stage.server.step_clock(-CLOCK_STEP)
    time.sleep(dice.uniform(*LONG))
    stage.server.step_clock(CLOCK_STEP)


def retry_dead_letters_twice(stage, dice):
    def order():
        since = time.monotonic()
        report = json.loads(stage.command("dead", "retry", terms.REVIVED, "--all", "--json"))
        stage.journal.write("order", since=since, retried=report["retried"])

    with stage.server.up, ThreadPoolExecutor() as threads:
        for each in [threads.submit(order), threads.submit(order)]:
            each.result()


def cut_producer(stage, dice):
    with stage.producer_link.dropping_replies():
        time.sleep(dice.uniform(*BRIEF))


class Kind(NamedTuple):
    """`strike` takes a host, or the whole stage if the fault is not one host's."""

    strike: Callable
    weight: int = 1
    of_a_host: bool = True
    needs_libfaketime: bool = False


KINDS = {
    "worker killed": Kind(partial(kill_worker, a_worker), 4),
    "worker on duty killed": Kind(partial(kill_worker, a_worker_on_duty), 2),
    "sidecar killed": Kind(kill_sidecar),
    "supervisor killed": Kind(kill_supervisor),
    "replica killed": Kind(kill_replica, 2),
    "worker frozen": Kind(partial(freeze_worker, a_worker)),
    "worker on duty frozen": Kind(partial(freeze_worker, a_worker_on_duty)),
    "replica frozen briefly": Kind(partial(freeze_replica, BRIEF), 2),
    "replica frozen past its leases": Kind(partial(freeze_replica, LONG), 2),
    "deploy": Kind(deploy, 3),
    "deploy with standard error unread": Kind(deploy_with_unread_stderr),
    "replica booted in a long outage": Kind(boot_in_an_outage),
    "connections refused": Kind(partial(cut, "refusing", BRIEF), 2),
    "replies dropped": Kind(partial(cut, "dropping_replies", BRIEF), 2),
    "connections refused past the leases": Kind(partial(cut, "refusing", LONG)),
    "network silent past the leases": Kind(partial(cut, "silent", LONG)),
    "Redis restarted": Kind(restart_redis, 2, of_a_host=False),
    "producer's replies dropped": Kind(cut_producer, of_a_host=False),
    "dead letters retried twice at once": Kind(retry_dead_letters_twice, of_a_host=False),
    "clock stepped forward": Kind(step_clock_forward, of_a_host=False, needs_libfaketime=True),
    "clock stepped back": Kind(step_clock_back, of_a_host=False, needs_libfaketime=True),
}


class Fault(NamedTuple):
    at: float
    kind: str
    host: str | None
    seed: float


def plan(seed, count, seconds, hosts, kinds):
    """Every kind once, and then by weight."""
    dice = random.Random(f"faults {seed}")
    chosen = dice.sample(kinds, len(kinds))
    chosen += dice.choices(kinds, [KINDS[kind].weight for kind in kinds], k=count)
    turns = []
    for number, kind in enumerate(chosen[:count]):
        turns = turns or dice.sample(hosts, len(hosts))
        at = (number + dice.random()) * seconds / count
        yield Fault(at, kind, turns.pop() if KINDS[kind].of_a_host else None, dice.random())


def inflict(stage, faults, stopped):
    """One after the other. Each host has its own series, so faults on different ones overlap."""
    began = time.monotonic()
    for fault in faults:
        if stopped.wait(began + fault.at - time.monotonic()):
            return
        stage.journal.write("fault", kind=fault.kind, host=fault.host)
        KINDS[fault.kind].strike(stage.hosts.get(fault.host, stage), random.Random(fault.seed))
