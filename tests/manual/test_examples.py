import gzip
import hashlib
import json
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing, suppress
from datetime import UTC, datetime

import httpx
import pytest

from tests.support import ROOT, free_port, wait_until
from tests.support.collector import over_http

pytestmark = pytest.mark.fresh_python

DJANGO = {"DJANGO_SETTINGS_MODULE": "examples.django_shop.settings"}


@pytest.fixture
def collector():
    with over_http() as collector:
        yield collector


def post(url, **body):
    """Post as soon as the server listens."""

    def attempt():
        with suppress(httpx.ConnectError):
            return httpx.post(url, trust_env=False, timeout=30, **body)

    return wait_until(attempt)


def test_a_bare_command_shows_a_first_checksum_and_how_to_get_more(fleet, tmp_path):
    def result_for(path):
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        replica.wait_for_log(digest)
        return gzip.decompress((tmp_path / f".workqueue/checksums/{digest}.gz").read_bytes())

    project, own = tmp_path / "pyproject.toml", ROOT / "examples/checksums.py"
    shutil.copy(ROOT / "pyproject.toml", project)
    fleet.settings["redis_url"] = None
    replica = fleet.start()
    assert result_for(own) == own.read_bytes()

    hint = re.search(r" -m supervisor (enqueue .*)", replica.log)[1]
    assert fleet.run(*shlex.split(hint)).returncode == 0
    assert result_for(project) == project.read_bytes()

    fleet.run("enqueue", "files", '{"path": "missing"}')
    parked = wait_until(lambda: json.loads(fleet.run("dead", "list", "files", "--json").stdout))
    assert parked[0]["reason"] == "missing is not a file"
    assert replica.stop() == 0


def serve_exports(fleet, env=None):
    port = free_port()
    serve = [sys.executable, "-m", "uvicorn", "examples.fastapi_export.web:app", f"--port={port}"]
    fleet.launch(serve, env)
    fleet.start("--app", "examples.fastapi_export.tasks", env=env)
    return f"http://127.0.0.1:{port}/exports"


def get(url):
    return httpx.get(url, trust_env=False, timeout=30)


def test_a_fastapi_export_is_downloaded_and_traced_from_its_request(fleet, collector):
    env = collector.env | {"OTEL_BSP_SCHEDULE_DELAY": 50, "OTEL_LOGS_EXPORTER": "none"}
    exports = serve_exports(fleet, env)

    url = f"{exports}/{post(exports, json={'rows': 2}).json()['id']}"

    assert get(f"{url}/file").text.splitlines() == ["order,cents", "1,250", "2,500"]
    state = get(url).json()
    assert (state["status"], state["progress"]) == ("succeeded", {"done": 2, "total": 2})
    assert get(f"{exports}/1-1").status_code == 404
    assert post(exports, json={"rows": 0}).status_code == 422

    names = {"POST /exports", "send exports", "process exports", "write rows"}

    def ancestry_of_the_work():
        by_id, found = {span.span_id: span for span in collector.spans}, set()
        span = next((span for span in by_id.values() if span.name == "write rows"), None)
        while span:
            found.add(span.name)
            span = by_id.get(span.parent_span_id)
        return found

    wait_until(lambda: names <= ancestry_of_the_work())


def test_a_fastapi_export_shows_progress_and_is_cancelled_while_it_runs(fleet, tmp_path):
    exports = serve_exports(fleet)
    url = f"{exports}/{post(exports, json={'rows': 50_000_000}).json()['id']}"

    progress = wait_until(lambda: get(url).json()["progress"])
    assert 0 < progress["done"] < progress["total"]
    assert httpx.delete(url, trust_env=False).json() == {"cancelled": True}

    assert get(url).json()["status"] == "cancelled"
    assert get(f"{url}/file").status_code == 410
    wait_until(lambda: not any((tmp_path / ".workqueue/exports").iterdir()))


@pytest.fixture
def django(fleet):
    def manage(*arguments):
        command = [sys.executable, "-m", "django", *arguments]
        subprocess.run(command, env=fleet.environment(DJANGO), check=True)

    manage("migrate", "--run-syncdb")
    return manage


def test_a_django_order_is_shipped_by_a_forked_worker(fleet, django, tmp_path):
    def shipped():
        with closing(sqlite3.connect(tmp_path / ".workqueue/shop.sqlite3")) as database:
            return database.execute("select count(shipped_at) from django_shop_order").fetchone()[0]

    address = f"127.0.0.1:{free_port()}"
    fleet.launch([sys.executable, "-m", "django", "runserver", "--noreload", address], DJANGO)
    replica = fleet.launch([sys.executable, "-m", "django", "workqueue"], DJANGO)
    for item in ("kettle", "toaster", "lamp"):
        assert post(f"http://{address}/orders", data={"item": item}).status_code == 201
    assert post(f"http://{address}/orders", data={}).status_code == 400
    wait_until(lambda: shipped() == 3)
    done = {"status": "SUCCESSFUL", "attempts": 1, "parcel": "parcel-2"}
    wait_until(lambda: get(f"http://{address}/orders/2").json() == done)

    digest = f"http://{address}/digests/ada"
    assert post(digest, data={"cron": "0 8 * * *", "tz": "Rome"}).status_code == 400
    tick = post(digest, data={"cron": "0 8 * * *", "tz": "Asia/Tokyo"}).json()["next"]
    assert datetime.fromisoformat(tick).astimezone(UTC).hour == 23
    django("workqueue", "schedules", "run", "digests", "ada")
    replica.wait_for_log("ada: 3 orders have shipped")
    assert replica.stop() == 0


def test_a_django_order_is_enqueued_only_by_its_commit(django, client):
    script = """
        from django.db import transaction
        from django.test import RequestFactory
        from examples.django_shop.views import place_order
        from workers import Queue

        for roll_back in (True, False):
            with transaction.atomic():
                place_order(RequestFactory().post("/orders", {"item": "kettle"}))
                assert Queue("default", dict).length() == 0
                transaction.set_rollback(roll_back)
    """
    django("shell", "-c", textwrap.dedent(script))
    assert client.xlen("default") == 1
