"""The app that make_dump runs. A message's payload, or a job's `plan`, says what befalls it."""

import os

from probe import hold, record, released
from pydantic import BaseModel

from workers import Queue
from workers.jobs import JobManager, Report

CENTURY = "36500d"


def is_open():
    return not released(f"shut-{os.environ['TEST_REPLICA']}")


def backoff(failures):
    return "1h" if released("slow-retries") else 0


def handle(payload, lease):
    name = payload.partition(b" ")[0].decode()
    record("run", queue=lease.queue, name=name, delivery=lease.delivery)
    if name in ("rejected", "sent-back"):
        lease.reject("no such café")
    elif name in ("raised", "retrying"):
        raise ValueError("out of stock")
    elif name == "retrying-late":
        lease.retry_after(CENTURY)
    elif name != "done":
        hold()


queues = [Queue(key, bytes) for key in ("orders", "{shop}:mail", "a}b")]
for queue in queues:
    queue.consumer(concurrency=4, ready=is_open, backoff=backoff, max_attempts=2, rate="1000/1h")(
        handle
    )

ticks = Queue("ticks", str)
ticks.consumer()(lambda _: record("tick"))
rule = {"cron": "0 0 1 1 *"} if released("yearly") else {"every": "200ms"}
ticks.schedule("report", "report", **rule)


class Spec(BaseModel):
    plan: str


class Backend:
    def launch(self, job):
        if job.spec.plan in ("succeeded", "uncleaned"):
            return Report.succeeded({"digest": "é1"})
        return Report.failed("no space") if job.spec.plan == "failed" else Report.processing()

    def check(self, job):
        if job.spec.plan == "erring":
            raise OSError("no answer")
        return Report.processing({"step": 2})

    def cleanup(self, job):
        if job.spec.plan == "uncleaned":
            raise OSError("still mounted")


managers = [
    JobManager(Spec, Backend(), name=name, check_interval="1h", keep_for=CENTURY)
    for name in ("builds", None)
]
