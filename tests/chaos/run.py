"""One run from boot to the last look at Redis. It only acts and records: it judges nothing."""

import math
import random
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.chaos import aftermath, faults, flows, terms, workload
from tests.chaos.journal import Journal
from tests.chaos.observers import LeaseWatch, StallWatch, WorkerWatch, observing
from tests.chaos.stage import staged
from tests.chaos.task_client import TaskClient
from tests.support import wait_until
from tests.support.servers import connect

SHORTEST_LOAD = 5.0
MOST_PER_SECOND = 2000
DRAIN_PATIENCE = 120


def run(folder, *, seed, sizes, fault_count, seconds, deploys_only):
    """`sizes` has the number of messages of each part of the load."""
    journal = Journal(folder)
    with (
        staged(folder, journal) as stage,
        stage.server.redis.client() as client,
        stage.server.redis.client() as onlooker,
        observing(WorkerWatch(journal, stage.hosts.values()).look, every=0.1),
        observing(LeaseWatch(journal, onlooker).look, every=0.5),
        _watching_for_stalls(stage),
    ):
        client.rpush(terms.SPOILED, "of another program")
        hosts = list(stage.hosts.values())
        launched = time.monotonic()
        for host in hosts:
            host.launch()
        for host in hosts:
            host.wait_until_ready()
        ready = time.monotonic()
        tasks = TaskClient(stage.producer_link.url, journal)
        with observing(lambda: tasks.cancels.run(blocking=False), every=0.01):
            _load_and_strike(stage, tasks, seed, sizes, fault_count, seconds, deploys_only)
        calm = time.monotonic()

        client.close()  # its connections are to a Redis that may since have restarted
        _drain(client, hosts)
        _deploy_without_the_schedule(hosts)
        journal.write("schedule", since=launched, surely_since=ready, surely_until=calm)
        _drain(client, hosts)
        _shut_down(client, hosts[0])
        tasks.write_outcomes()
        client.delete(terms.SPOILED)
        aftermath.collect_dead_letters(stage.server.redis.url, journal)
        for leftover in aftermath.leftovers(client, hosts):
            journal.write("leftover", what=leftover)
    return journal


@contextmanager
def _watching_for_stalls(stage):
    """Through each host's link, which can fall behind while Redis itself still answers."""
    with ExitStack() as stack:
        for host in stage.hosts.values():
            client = stack.enter_context(connect(host.link.url))
            watch = StallWatch(stage.journal, host.name, client)
            stack.enter_context(observing(watch.look, every=0.2))
        yield


def _load_and_strike(stage, tasks, seed, sizes, fault_count, seconds, deploys_only):
    kinds = ["deploy"] if deploys_only else _possible_faults(stage)
    plan = list(faults.plan(seed, fault_count, seconds, list(stage.hosts), kinds))
    seconds = max(SHORTEST_LOAD, seconds, sum(sizes.values()) / MOST_PER_SECOND)
    stopped = threading.Event()

    def produce(part, size):
        per_second = size / seconds
        kind = workload.JoinProducer if part == "joins" else workload.Producer
        if part == "mixed":
            source = workload.messages(seed, per_second, with_crashes=not deploys_only)
        else:
            source = flows.SOURCES[part](random.Random(f"{part} {seed}"), size)
        kind(stage.producer_link.url, stage.journal, stopped, tasks).send(source, size, per_second)

    deadline = time.monotonic() + 3 * seconds + DRAIN_PATIENCE
    with ThreadPoolExecutor(len(sizes) + len(stage.hosts) + 1) as threads:
        try:
            busy = {threads.submit(produce, part, size) for part, size in sizes.items() if size}
            for host in (*stage.hosts, None):
                series = [fault for fault in plan if fault.host == host]
                busy.add(threads.submit(faults.inflict, stage, series, stopped))
            while busy:
                assert time.monotonic() < deadline, "the load or a fault does not end"
                done, busy = wait(busy, 1, FIRST_EXCEPTION)
                for each in done:
                    each.result()
                for host in stage.hosts.values():
                    host.read_metrics()
                    host.forget_the_departed()
        finally:
            stopped.set()


def _possible_faults(stage):
    possible = []
    for name, kind in faults.KINDS.items():
        if kind.needs_libfaketime and not stage.server.clock:
            print(f"left out, as Redis cannot run under libfaketime here: {name}")
        else:
            possible.append(name)
    return possible


def _drain(client, hosts):
    """On a slow machine the faults leave a long backlog, so wait for as long as it shrinks."""
    least = math.inf
    while 0 < (left := aftermath.backlog(client)) < least:
        least = left
        _allow(lambda: aftermath.backlog(client) == 0, DRAIN_PATIENCE)
    for host in hosts:
        host.read_metrics()


def _deploy_without_the_schedule(hosts):
    """Only then can the queues stay empty."""
    old = [host.replica for host in hosts]
    hosts[0].boot(schedule="off")
    for host, replica in zip(hosts, old, strict=True):
        host.retire(replica)
    others = [each for host in hosts for each in host.present if each != hosts[0].replica]
    _allow(lambda: not any(replica.processes() for replica in others))


def _shut_down(client, host):
    """The last replica first has time to sweep away the names of those that were killed."""
    _allow(
        lambda: (
            aftermath.registered_pids(client) <= set(host.replica.workers())
            and len(aftermath.consumers(client)) <= len(terms.QUEUES)
        ),
        20 * terms.VISIBILITY,  # an empty queue of a pool is seldom swept
    )
    host.retire(host.replica)
    _allow(lambda: not host.replica.processes())


def _allow(condition, seconds=30):
    """Wait, but go on regardless: the checker will say what is amiss."""
    with suppress(pytest.fail.Exception):
        wait_until(condition, seconds)
