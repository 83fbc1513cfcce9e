"""`schedule()` where it would never fire."""

import asyncio
import importlib

import flask
import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from workers import ConfigurationError, Queue
from workers.features.schedules import declared
from workers.testing import inline


def refused(place):
    return pytest.raises(
        ConfigurationError, match=rf"{place} it would never fire: .*schedules\.set"
    )


def declare(*_):
    Queue("jobs", int).schedule("late", 1, every="1h")


def get_by_wsgi(view):
    app = flask.Flask(__name__)
    app.testing = True
    app.get("/")(view)
    return app.test_client().get("/")


def test_in_a_wsgi_view():
    with refused("in a web request"):
        get_by_wsgi(declare)


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_in_an_asgi_view(kind):
    def view(request):
        declare()

    async def aview(_):
        declare()
        return Response()

    app = Starlette(routes=[Route("/", view if kind == "sync" else aview)])
    browser = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    with refused("in a web request"):
        asyncio.run(browser.get("/"))


def test_in_a_sync_view_of_fastapi_that_takes_no_request():
    app = pytest.importorskip("fastapi").FastAPI()
    app.get("/")(lambda: declare())
    browser = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    with refused("in a web request"):
        asyncio.run(browser.get("/"))


def test_in_a_django_view():
    def view(whatever_its_name):
        declare()

    with refused("in a web request"):
        view(object.__new__(pytest.importorskip("django.http").HttpRequest))


def test_in_a_handler():
    queue = Queue("other", int)
    queue.consumer()(lambda message: declare())
    with inline(), refused("in a handler"):
        queue.enqueue(1)


def test_while_its_worker_runs(queue, work):
    queue.consumer()(lambda message: None)
    worker = work(queue)
    with refused("after its worker has started"):
        declare()
    worker.close()
    declare()


def test_a_module_that_a_view_imports_may_declare(tmp_path, monkeypatch):
    source = 'from workers import Queue\nQueue("jobs", int).schedule("lazy", 1, every="1h")'
    (tmp_path / "lazily_imported.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    get_by_wsgi(lambda: importlib.import_module("lazily_imported").__name__)
    assert [each.name for each in declared.schedules(["jobs"])] == ["lazy"]
