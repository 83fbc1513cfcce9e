import pytest

from workers import Queue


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


def test_an_app_without_these_libraries_loads_none_of_them(fleet):
    fleet.write_app("""
        NAMES = ("workers.integrations.", "asgiref", "django", "gevent", "numpy", "sentry_sdk")

        @Queue("jobs", int).consumer()
        def handle(number):
            record("done", loaded=[name for name in sys.modules if name.startswith(NAMES)])
    """)
    Queue("jobs", int).enqueue(1)

    assert fleet.run("--burst").returncode == 0

    assert fleet.records("done")[0].loaded == []
