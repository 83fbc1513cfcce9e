"""What the replicas run. Each handler writes down when it started, when it ended, and how."""

import asyncio
import itertools
import os
import threading
import time
import zlib
from contextlib import contextmanager
from functools import partial

from tests.chaos import mischief, terms
from tests.chaos.journal import Journal
from workers import (
    Decision,
    Pool,
    Queue,
    RedisUnavailableError,
    SoftTimeoutError,
    TaskQueue,
    current_lease,
)
from workers.core.interrupts import ForcedStop
from workers.engine.source.held import HeldLeases

journal = Journal(os.environ["CHAOS_JOURNAL"])
queues = {key: Queue(key, dict) for key in terms.QUEUES if key not in terms.TASK_QUEUES}
spoiled = Queue(terms.SPOILED, dict)
RULES = {"backoff": "50ms", "max_attempts": terms.MAX_ATTEMPTS, "max_crashes": terms.MAX_CRASHES}


def report(ending):
    facts = {"status": ending.status, "result": ending.result}
    journal.write("reported", name=ending.args["message"]["name"], **facts)


tasks = TaskQueue(terms.TASKS, keep_result=terms.KEEP_RESULT, on_end=report, **RULES)
workflows = TaskQueue(terms.WORKFLOWS, concurrency=16, **RULES)
gate_calls = itertools.count(1)

ALWAYS = {"failing": "raise", "postponing": "postpone", "leaked": "leak", "rejected": "reject"}
UNTIL_IT_HAS_FAILED = {"flaky": "raise", "hostile": "raise", "refused": "refused"}


class PlannedError(Exception):
    pass


def identity(lease):
    return {"id": lease.id, "queue": lease.queue, "delivery": lease.delivery, "pid": os.getpid()}


def give_back(held, run, as_usual=HeldLeases._give_back):
    """No handler hears of a message that missed its start under the rate."""
    if held.pacer:
        facts = {"id": run.id, "delivery": run.message.delivery, "pid": os.getpid()}
        journal.write("given back", queue=terms.PACED, **facts)
    as_usual(held, run)


HeldLeases._give_back = give_back


def begin(message, lease):
    """Returns how long the work takes."""
    if "padding" in message and zlib.crc32(message.pop("padding").encode()) != message["crc"]:
        journal.write("damaged", name=message["name"])
    replica = os.environ["CHAOS_REPLICA"]
    journal.write("start", **message, **identity(lease), failures=lease.failures, replica=replica)
    kind, is_first = message["kind"], lease.delivery == 1
    if kind == "poison":
        mischief.crash(journal)
    elif kind == "forking":
        mischief.fork()
    elif kind == "spawning" and is_first:
        mischief.spawn(message["name"], lease.delivery)
        mischief.crash(journal)
    elif kind == "sabotage" and is_first:
        mischief.break_thread(journal, message["thread"])
    return 0 if kind == "overdue" and lease.failures else message.get("seconds", 0)


def verdict_on(kind, lease):
    if kind in UNTIL_IT_HAS_FAILED and lease.failures == 0:
        return UNTIL_IT_HAS_FAILED[kind]
    if kind == "retrying" and lease.delivery == 1:
        return "retry"
    return ALWAYS.get(kind, "ack")


def end(lease, verdict):
    journal.write(
        "end", **identity(lease), verdict=verdict, lost=lease.lost, cancelled=lease.cancelled
    )


def follow_up(message, lease):
    receipt = {"kind": "receipt", "name": f"receipt {message['name']}", "of": lease.delivery}
    lease.enqueue_on_ack(queues[terms.RECEIPTS], receipt)


def finish(message, lease):
    verdict = verdict_on(message["kind"], lease)
    end(lease, verdict)
    if message["kind"] in terms.WITH_RECEIPT or lease.queue == terms.TASKS:
        follow_up(message, lease)
    if verdict == "refused":
        lease.enqueue_on_ack(spoiled, {})
    if message["kind"] == "deferred":
        lease.ack()
    elif verdict in ("retry", "postpone"):
        lease.retry_after(terms.RETRY_DELAY)
    elif verdict == "reject":
        lease.reject("as planned")
    if verdict in ("raise", "postpone"):
        raise mischief.HOSTILE.get(message.get("error"), PlannedError)()
    return Decision.DEFERRED if verdict == "leak" else None


def in_a_thread(message, lease):
    seconds = begin(message, lease)
    if message["kind"] == "deferred":
        threading.Timer(seconds, finish, (message, lease)).start()
        return Decision.DEFERRED
    if seconds:
        (time.sleep if message.get("is_deaf") else sleep_lightly)(seconds)
    return finish(message, lease)


def sleep_lightly(seconds):
    """An exception reaches another thread only between two calls."""
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        time.sleep(min(left, 0.1))


@contextmanager
def journalled_outside(message, lease):
    """A hook, where no soft timeout may land, so that one cannot tear the journal."""
    begin(message, lease)
    try:
        yield
    except SoftTimeoutError:
        end(lease, "raise")
        raise
    end(lease, "ack")


def softly(message, lease):
    if not lease.failures:
        (time.sleep if lease.queue == terms.SOFT_ON_MAIN else sleep_lightly)(message["seconds"])


async def on_the_loop(message, lease):
    seconds = begin(message, lease)
    if message["kind"] == "deferred":
        asyncio.get_running_loop().call_later(seconds, finish, message, lease)
        return Decision.DEFERRED
    try:
        if seconds:
            await asyncio.sleep(seconds)
    except asyncio.CancelledError:
        end(lease, "cancelled" if lease.cancelled else "timeout")
        raise
    return finish(message, lease)


@tasks.task(name=terms.SYNC_TASK, max_running=terms.TASK_MAX_RUNNING)
def compute(message: dict) -> dict:
    lease = current_lease()
    try:
        in_a_thread(message, lease)
    except ForcedStop:
        journal.write("forced", **identity(lease), name=message["name"])
        raise
    return {"name": message["name"], "delivery": lease.delivery}


@tasks.task(name=terms.ASYNC_TASK)
async def fetch(message: dict) -> dict:
    await on_the_loop(message, lease := current_lease())
    return {"name": message["name"], "delivery": lease.delivery}


@workflows.task(name=terms.MEMBER)
def member(message: dict) -> dict:
    in_a_thread(message, lease := current_lease())
    return {"name": message["name"], "delivery": lease.delivery}


@contextmanager
def recorded(message):
    """For handlers that call the library. An error that is no expected failure is named."""
    begin(message, lease := current_lease())
    try:
        yield lease
    except BaseException as error:
        is_failure = isinstance(error, PlannedError | RedisUnavailableError)
        end(lease, "raise" if is_failure else type(error).__name__)
        raise
    end(lease, "ack")


@workflows.task(name=terms.CALLBACK)
def callback(message: dict) -> None:
    with recorded(message) as lease:
        journal.write("results", name=message["name"], results=list(lease.join.results()))


@workflows.task(name=terms.STEPPED)
def stepped(message: dict) -> None:
    with recorded(message) as lease:
        for step in range(terms.STEPS):
            if step == message["raises_at"] and lease.failures == 0:
                raise PlannedError
            facts = {"name": message["name"], "delivery": lease.delivery, "step": step}
            value = lease.step(f"step-{step}", partial(take_step, facts, message["pause"]))
            journal.write("step returned", **facts, value=value)


def take_step(facts, seconds) -> int:
    """Its value shows which delivery ran it."""
    journal.write("step began", **facts)
    time.sleep(seconds)
    return facts["delivery"]


async def unsteady_gate():
    if next(gate_calls) % 20 == 3:
        journal.write("gate raised")
        raise asyncio.CancelledError
    return True


def consume(key, handler, **options):
    queues[key].consumer(**RULES, **options)(handler)


consume(terms.THREADS, in_a_thread, concurrency=16)
consume(terms.ASYNC, on_the_loop)
consume(terms.LIMITED, in_a_thread, max_running=terms.MAX_RUNNING)
consume(terms.PACED, on_the_loop, rate=f"{terms.RATE}/s")
consume(terms.RECEIPTS, in_a_thread)
consume(terms.TIMED, in_a_thread, timeout=terms.TIMEOUT)
consume(terms.GATED, on_the_loop, concurrency=8, ready=unsteady_gate, timeout=terms.TIMEOUT)
consume(terms.RECYCLED, in_a_thread, concurrency=4)
consume(terms.REVIVED, in_a_thread)
consume(terms.ORDERED, on_the_loop, ordered=True, timeout=terms.TIMEOUT)
for key in terms.WITH_SOFT_TIMEOUT:
    consume(key, softly, soft_timeout=terms.SOFT_TIMEOUT, around=[journalled_outside])
for name, (keys, options) in terms.POOLS.items():
    Pool(name, keys, **options)

if os.environ["CHAOS_SCHEDULE"] == "on":
    queues[terms.RECEIPTS].schedule("tick", {"kind": "tick"}, every=terms.TICK)
