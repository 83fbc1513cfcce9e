"""One Celery app under `celery worker`, and under `python -m supervisor celery`."""

import random
import signal
import sys
import time
from contextlib import suppress
from functools import partial

import psutil

from ..fleet import command, family, pss_mib
from ..rig import APPS

APP = f"{APPS}.celery_app"
WORKERS = {
    "ours": ["supervisor", "celery", "-A", APP],
    "celery": ["celery", "-A", APP, "worker", "--without-mingle", "--without-gossip"],
}
# How long to wait for what a kill has stranded.
PATIENCE = 45


def start(rig, who, concurrency, **options):
    return rig.spawn([sys.executable, "-m", *WORKERS[who], "-c", str(concurrency)], None, **options)


def written(rig, kind, count):
    """Copies of what Celery's producer writes, which would be slow to write them all."""
    rig.run(command("celery_app", kind, 1000))
    first, tag = rig.redis.lrange("celery", 0, -1), b'"delivery_tag": "'
    rig.redis.delete("celery")
    return [[each.replace(tag, tag + b"%d" % n) for each in first] for n in range(count // 1000)]


def send(rig, batches):
    for batch in batches:
        rig.redis.lpush("celery", *batch)


def kill_whole(process):
    everyone = family(process)
    for number in signal.SIGSTOP, signal.SIGKILL:
        for each in everyone:
            with suppress(psutil.NoSuchProcess):
                each.send_signal(number)


def drain(rig, who):
    count = rig.size(20_000 if who == "ours" else 6_000, 2000)
    send(rig, written(rig, "noops", count))
    with start(rig, who, 2, stride=count + 1):
        moments = []
        for share in 0.8, 0.1:
            rig.wait(lambda s=share: rig.redis.llen("celery") < s * count, "the drain", pause=0.02)
            moments.append((time.monotonic(), rig.redis.llen("celery")))
    (began, before), (ended, after) = moments
    return {"rate": (before - after) / (ended - began)}


def countdowns(rig, who):
    batches = written(rig, "countdowns", rig.size(50_000, 1000))
    with start(rig, who, 2) as process:
        rig.run(command("celery_app", "noops", 10))
        rig.stamps(10)
        before = pss_mib(family(process))
        send(rig, batches)
        rig.wait(lambda: not rig.redis.llen("celery"), "the countdowns to be taken")
        return {"further_mib": pss_mib(family(process)) - before}


def memory(rig, who):
    send(rig, written(rig, "noops", 2000))
    with start(rig, who, 4, is_large=True) as process:
        rig.stamps(2000)
        return {"pss_mib": pss_mib(family(process))}


def whole_kill(rig, who):
    """Of eight late tasks, two run when it dies."""
    options = {"settings": {"task_acks_late": True}}
    rig.run(command("celery_app", "held", 8), **options)
    with start(rig, who, 2, **options) as process:
        rig.wait(lambda: rig.redis.hlen("started") == 2, "two tasks to start")
        time.sleep(0.5)
        kill_whole(process)
    rig.redis.delete("started")
    with start(rig, who, 8, **options):
        began = time.monotonic()
        while rig.redis.hlen("started") < 8 and time.monotonic() < began + PATIENCE:
            time.sleep(0.1)
        return {"stranded": 8 - rig.redis.hlen("started"), "seconds": time.monotonic() - began}


def flows_under_kills(rig, who):
    """A worker process is killed every 0.3 s. A flow has forked if its last task was sent twice."""
    count, dice = rig.size(1000, 40), random.Random(1)
    settings = {"task_acks_late": True, "task_reject_on_worker_lost": True}
    options, kills = {"settings": settings, "results": True}, 0
    rig.run(command("celery_app", "flows", count), **options)
    with start(rig, who, 4, **options) as process:
        rig.wait(lambda: rig.redis.exists("started"), "the first task")
        while rig.redis.llen("celery"):
            time.sleep(dice.uniform(0.1, 0.5))
            with suppress(psutil.Error, IndexError):
                workers = [
                    each for each in process.children() if "sidecar" not in str(each.cmdline())
                ]
                dice.choice(workers).kill()
                kills += 1
        give_up_at = time.monotonic() + PATIENCE / 3
        while rig.redis.hlen("last") < count and time.monotonic() < give_up_at:
            time.sleep(0.1)
    tags = rig.redis.hgetall("last").values()
    forked = sum(len(set(each.split())) > 1 for each in tags)
    return {"kills": kills, "stuck": count - len(tags), "forked": forked}


TRIALS = {
    f"celery_app.{trial.__name__}.{who}": partial(trial, who=who)
    for trial in (drain, countdowns, memory, whole_kill, flows_under_kills)
    for who in WORKERS
}
