import contextvars
import decimal
import sys

import pytest

from workers import Queue, Worker, current_lease
from workers.testing import RecordingLease, drain


@pytest.mark.parametrize(
    ("kind", "meet"),
    [("def", "together.wait(20)"), ("async def", "await asyncio.to_thread(together.wait, 20)")],
)
def test_each_message_starts_from_the_lifespans_structlog_fields(fleet, needs, kind, meet):
    needs("structlog")
    fleet.write_app(f"""
        import structlog
        from structlog.contextvars import bind_contextvars, merge_contextvars

        structlog.configure([merge_contextvars], logger_factory=structlog.ReturnLoggerFactory())
        together = threading.Barrier(3)

        @contextlib.contextmanager
        def lifespan():
            bind_contextvars(release="v1")
            yield

        @Queue("jobs", int).consumer(concurrency=3, lifespan=lifespan)
        {kind} handle(number):
            bind_contextvars(**{{f"saw_{{number}}": True}})
            {meet}
            record("logged", number=number, fields=structlog.get_logger().info("hi")[1])
    """)
    Queue("jobs", int).enqueue_many(range(6))

    assert fleet.run("--burst").returncode == 0

    assert {each.number: each.fields for each in fleet.records("logged")} == {
        number: {"event": "hi", "release": "v1", f"saw_{number}": True} for number in range(6)
    }


@pytest.mark.parametrize(
    ("kind", "start_method"), [("def", "fork"), ("async def", "fork"), ("def", "spawn")]
)
def test_the_imports_rounding_reaches_the_apps_code_and_a_messages_ends_with_it(
    fleet, kind, start_method
):
    fleet.write_app(f"""
        import decimal
        decimal.getcontext().rounding = decimal.ROUND_HALF_UP

        def note(where):
            record(where, price=str(round(decimal.Decimal("2.665"), 2)))
            return contextlib.nullcontext()

        @Queue("jobs", int).consumer(lifespan=lambda: note("lifespan"), ready=lambda: note("gate"))
        {kind} handle(number):
            note("handler")
            decimal.getcontext().rounding = decimal.ROUND_DOWN
    """)
    Queue("jobs", int).enqueue_many(range(3))

    assert fleet.run("--burst", start_method=start_method).returncode == 0

    seen = {(each.event, each.price) for each in fleet.records()}
    assert seen == {("lifespan", "2.67"), ("gate", "2.67"), ("handler", "2.67")}


@pytest.mark.parametrize("how", ["Worker", "drain"])
def test_in_process_handlers_start_from_the_callers_variables(redis_url, wait_until, how):
    tenant, seen, jobs = contextvars.ContextVar("tenant"), [], Queue("jobs", int)

    def ready():
        with pytest.raises(LookupError):
            current_lease()
        return True

    @jobs.consumer(ready=ready)
    def handle(number):
        seen.append((tenant.get(), decimal.getcontext().prec))
        tenant.set("another")
        decimal.getcontext().prec = 3

    jobs.enqueue_many([1, 2])
    tenant.set("acme")
    with decimal.localcontext(prec=7) as callers, RecordingLease():
        if how == "drain":
            drain(jobs)
        else:
            with Worker(jobs):
                wait_until(lambda: len(seen) == 2)

    assert seen == [("acme", 7)] * 2
    assert callers.prec == 7


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.quick
def test_each_message_has_a_flask_context_like_the_imports(fleet, needs, kind):
    needs("flask")
    fleet.write_app(f"""
        from flask import Flask, current_app, g

        shop = Flask("shop")
        shop.teardown_appcontext(lambda error: record("torn down", names=sorted(g)))
        shop.app_context().push()
        g.region = "eu"

        @Queue("jobs", int).consumer()
        {kind} handle(number):
            record("ran", found=[current_app.name, g.region, g.get("user")])
            g.user = number
    """)
    Queue("jobs", int).enqueue_many([1, 2])

    assert fleet.run("--burst").returncode == 0

    assert [each.found for each in fleet.records("ran")] == [["shop", "eu", None]] * 2
    assert [each.names for each in fleet.records("torn down")] == [["user"]] * 2


def test_handlers_of_a_drain_under_sync_to_async_do_not_wait_for_its_thread(fleet, needs):
    needs("asgiref")
    fleet.write_app("""
        from asgiref.sync import ThreadSensitiveContext, sync_to_async
        from workers.testing import drain

        jobs = Queue("jobs", int)

        @jobs.consumer()
        async def handle(number):
            await sync_to_async(record)("done")

        async def request():
            async with ThreadSensitiveContext():
                await sync_to_async(drain)(jobs)

        jobs.enqueue(1)
        asyncio.run(request())
    """)

    assert fleet.launch([sys.executable, "app.py"]).wait() == 0
    assert len(fleet.records("done")) == 1


def test_an_app_without_these_libraries_loads_none_of_them(fleet):
    fleet.write_app("""
        NAMES = ("workers.integrations.", "asgiref", "django", "flask", "gevent", "numpy", "sentry")

        @Queue("jobs", int).consumer()
        def handle(number):
            record("done", loaded=[name for name in sys.modules if name.startswith(NAMES)])
    """)
    Queue("jobs", int).enqueue(1)

    assert fleet.run("--burst").returncode == 0

    assert fleet.records("done")[0].loaded == []
