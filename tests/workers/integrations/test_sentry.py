"""The real SDK, sending to a receiver on loopback."""

import gzip
import json
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.support.waiting import PATIENCE
from workers import Queue

# As in version 2 by default, every error in the log is an event too.
SET_UP = """
    import logging, sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration

    options = dict(integrations=[LoggingIntegration(event_level=logging.ERROR)])
    options |= dict(auto_enabling_integrations=False, release="1")
"""
INIT = SET_UP + "    sentry_sdk.init(**options)\n"


@pytest.fixture
def sentry(needs, monkeypatch):
    needs("sentry_sdk")
    sentry = SimpleNamespace(events=[], traces=[], delay=0, answering=threading.Event())
    sentry.answering.set()

    class Envelopes(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            _, header, item, *_ = gzip.decompress(body).splitlines()
            if json.loads(header)["type"] == "event":
                sentry.events.append(json.loads(item))
            elif json.loads(header)["type"] in ("transaction", "span"):
                sentry.traces.append(item.decode())
            time.sleep(sentry.delay)
            sentry.answering.wait(PATIENCE)
            with suppress(OSError):
                self.send_response(200)
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Envelopes) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("SENTRY_DSN", f"http://key@127.0.0.1:{server.server_port}/1")
        yield sentry
        sentry.answering.set()
        server.shutdown()


def exception_of(event):
    return event["exception"]["values"][-1]


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_each_failure_is_one_event_of_its_own_message_and_all_arrive(fleet, sentry, kind):
    sentry.delay = 0.1
    fleet.write_app(f"""{INIT}
    @Queue("jobs", dict).consumer(max_attempts=1)
    {kind} handle(job):
        if job["tenant"] % 2:
            sentry_sdk.set_user({{"id": job["tenant"]}})
        sentry_sdk.add_breadcrumb(category="app", message=str(job["tenant"]))
        raise ValueError("no stock")
    """)
    ids = Queue("jobs", dict).enqueue_many({"tenant": n, "card": "private"} for n in range(10))

    assert fleet.run("--burst").returncode == 0

    assert [event["tags"]["message_id"] for event in sentry.events] == ids
    for tenant, event in enumerate(sentry.events):
        assert event["tags"]["queue"] == "jobs"
        assert event.get("user", {}).get("id") == (tenant if tenant % 2 else None)
        assert [crumb["message"] for crumb in event["breadcrumbs"]["values"]] == [str(tenant)]
        assert exception_of(event)["stacktrace"]["frames"][-1]["function"] == "handle"
        assert "private" not in json.dumps(event)
    assert len({event["contexts"]["trace"]["trace_id"] for event in sentry.events}) == 10


def test_timeouts_leaks_and_what_the_app_captured_are_one_event_each(fleet, sentry):
    fleet.write_app(f"""{INIT}
    from workers import TaskQueue
    tasks = TaskQueue("tasks", max_attempts=1, processes=1)

    @tasks.task(timeout="200ms")
    def stuck():
        sentry_sdk.set_user({{"id": "stuck"}})
        hold()

    @tasks.task(timeout="200ms")
    async def slow():
        await asyncio.sleep(60)

    @tasks.task(retry_on=(OSError,))
    def captured():
        try:
            raise KeyError
        except KeyError:
            sentry_sdk.capture_exception()
            raise

    Queue("leaks", int).consumer(max_attempts=1)(lambda number: Decision.DEFERRED)
    """)
    for name in ("slow", "captured", "stuck"):
        Queue("tasks", dict).enqueue({"task": name, "args": {}})
    Queue("leaks", int).enqueue(1)

    assert fleet.run("--burst", max_lease_age="100ms").returncode == 0

    events = {event["tags"].get("task", "leak"): event for event in sentry.events}
    assert len(sentry.events) == 4
    assert {name: exception_of(event)["type"] for name, event in events.items()} == {
        "stuck": "TimeoutError",
        "slow": "TimeoutError",
        "captured": "KeyError",
        "leak": "RuntimeError",
    }
    assert events["stuck"]["user"] == {"id": "stuck"}
    assert "in stuck\n" in exception_of(events["stuck"])["value"]


def test_djangos_record_of_a_failed_task_carries_no_arguments(fleet, sentry):
    fleet.write_app(f"""{INIT}
    @Queue("jobs", str).consumer(max_attempts=1)
    def handle(card):
        try:
            raise ValueError("no stock")
        except ValueError:
            logging.getLogger("django.tasks").exception("Task failed")
            raise
    """)
    Queue("jobs", str).enqueue("private")

    assert fleet.run("--burst").returncode == 0

    (event,) = sentry.events
    assert exception_of(event)["value"] == "no stock"
    assert "private" not in json.dumps(event)


def test_set_up_in_the_lifespan_and_asked_for_variables(fleet, sentry):
    fleet.write_app(f"""{SET_UP}
    if sentry_sdk.VERSION < "3":
        options["send_default_pii"] = True
    else:
        options["data_collection"] = {{"stack_frame_variables": {{"mode": "denylist"}}}}

    @contextlib.contextmanager
    def lifespan():
        sentry_sdk.init(**options)
        yield
        raise OSError

    Queue("jobs", str).consumer(max_attempts=1, lifespan=lifespan)(lambda word: 1 / 0)
    """)
    Queue("jobs", str).enqueue("wanted")

    assert fleet.run("--burst").returncode == 0

    handler, lifespan = sentry.events
    assert exception_of(handler)["stacktrace"]["frames"][-1]["vars"] == {"word": "'wanted'"}
    assert (exception_of(lifespan)["type"], lifespan["tags"]) == ("OSError", {"queue": "jobs"})


@pytest.mark.quick
def test_variables_that_the_app_has_turned_off_are_not_sent(fleet, sentry):
    fleet.write_app(f"""{SET_UP}
    if sentry_sdk.VERSION < "3":
        options |= dict(send_default_pii=True, include_local_variables=False)
        options |= dict(include_source_context=False)
    else:
        options["data_collection"] = dict(stack_frame_variables=False, frame_context_lines=0)
    sentry_sdk.init(**options)

    Queue("jobs", str).consumer(max_attempts=1)(lambda card: 1 / 0)
    """)
    Queue("jobs", str).enqueue("private")

    assert fleet.run("--burst").returncode == 0

    (event,) = sentry.events
    assert "private" not in json.dumps(event)
    assert "context_line" not in json.dumps(event)


@pytest.mark.parametrize(("kind", "rate"), [("def", 1.0), ("async def", None)])
def test_a_trace_goes_on_through_two_queues(fleet, sentry, client, kind, rate):
    fleet.write_app(f"""{SET_UP}
    sentry_sdk.init(**options, traces_sample_rate={rate})
    orders, mail = Queue("orders", int), Queue("mail", int)

    @orders.consumer()
    {kind} ship(number, lease):
        lease.enqueue_on_ack(mail, number)

    mail.consumer(max_attempts=1)(lambda number: 1 / 0)

    if __name__ == "__main__":
        start = getattr(sentry_sdk, "start_transaction", sentry_sdk.start_span)
        with start(name="checkout"):
            record("sent", trace=sentry_sdk.get_traceparent()[:32])
            orders.enqueue(1)
    """)
    assert fleet.launch([sys.executable, "app.py"]).wait() == 0
    client.xadd("orders", {"data": 2, "sentry-trace": b"\xff-", "sentry-baggage": b"\xfe=,="})

    assert fleet.run("--burst").returncode == 0

    (sent,) = fleet.records("sent")
    first, garbled = (event["contexts"]["trace"]["trace_id"] for event in sentry.events)
    assert first == sent.trace != garbled
    spans = "".join(
        each for each in sentry.traces if sent.trace in each and "queue.process" in each
    )
    assert ('"orders"' in spans, '"mail"' in spans) == (bool(rate), bool(rate))


def test_a_schedules_ticks_are_traces_of_their_own(fleet, sentry, wait_until):
    fleet.write_app(f"""{INIT}
    jobs = Queue("jobs", int)
    jobs.consumer(max_attempts=1)(lambda number: 1 / 0)
    jobs.schedule("often", 1, every="1s")
    """)
    fleet.start()
    wait_until(lambda: len(sentry.events) >= 2)

    first, second, *_ = (event["contexts"]["trace"]["trace_id"] for event in sentry.events)
    assert first != second


def test_a_sentry_that_hangs_does_not_get_a_worker_killed(fleet, sentry, wait_until):
    sentry.answering.clear()
    fleet.write_app(INIT + '    Queue("jobs", int).consumer(timeout="300ms")(lambda n: 1 / 0)')
    Queue("jobs", int).enqueue(1)
    replica = fleet.start(drain_timeout="2500ms")
    wait_until(lambda: sentry.events)

    assert replica.stop() == 0

    assert "killed" not in replica.log
    assert replica.log.count("Traceback") == 1
