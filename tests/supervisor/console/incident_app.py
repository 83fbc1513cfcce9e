"""An app with an incident in each queue, which `stage` sets off."""

import os
import threading
import time

from probe import record

from workers import Join, Limit, Pool, Queue, TaskQueue, current_lease

exports, photos, ledger, imports, resize, search, hooks, small_a, small_b, members = (
    Queue(key, str)
    for key in (
        *("exports", "photos", "ledger", "imports", "resize"),
        *("search", "hooks", "mail", "sms", "pages"),
    )
)


@exports.consumer(concurrency=2)
def export(_, lease):
    record("exporting")
    while True:
        lease.progress({"at": time.time()})
        time.sleep(0.2)


def hang():
    threading.Event().wait()


def hang_if_told(word):
    if word == "hang":
        hang()
    record("done", word=word)


photos.consumer(concurrency=4)(hang_if_told)


@ledger.consumer(concurrency=4, ordered=True, backoff="1h")
def book(word, lease):
    if word == "later":
        lease.retry_after("1h")
    if word == "raise":
        raise KeyError("no such account")
    hang_if_told(word)


@imports.consumer(max_attempts=1)
def parse(_):
    raise ValueError("<b>row 7</b> has no price")


@resize.consumer(max_crashes=2)
def crash(_):
    os._exit(7)


def index_is_up():
    raise ConnectionError("the index refused the connection")


search.consumer(ready=index_is_up)(hang_if_told)


@hooks.consumer(concurrency=1, backoff="1h")
def post(word):
    if word == "raise":
        raise TimeoutError("no answer")
    hang()


small_a.consumer()(hang_if_told)
small_b.consumer()(hang_if_told)
Pool("small", [small_a, small_b], concurrency=1)


@members.consumer()
def read_page(word, lease):
    if word == "reject":
        lease.reject("it is blank")


def note_ending(_):
    raise OSError("the database is down")


billing = TaskQueue("billing", concurrency=4)


@billing.task(limit=Limit("stripe", max_running=2, rate="25/s"))
def charge():
    current_lease().progress("charging")
    hang()


@billing.task(on_end=note_ending)
def refund():
    pass


def stage():
    exports.enqueue("all")
    photos.enqueue_many(["hang"] * 3)
    for partition, head in (("eu", "later"), ("us", "hang"), ("{asia}", "raise")):
        ledger.enqueue_many([head, "next", "next"], partition=partition)
    imports.enqueue_many(["row"] * 3)
    resize.enqueue("huge")
    search.enqueue("socks")
    small_a.enqueue("hang")
    for _ in range(7):
        charge.enqueue()
    refund.enqueue()
    later = [members.prepare("page", delay="1h")] * 59
    for _ in range(52):
        Join(later[:1], then=members.prepare("then")).enqueue()
    Join([*later, members.prepare("reject")], then=members.prepare("then")).enqueue()
