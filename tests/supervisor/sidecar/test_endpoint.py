import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack

import pytest

from tests.support import free_port, stays
from tests.support.scraping import get, scrape
from workers import Queue

KEY = 'or"de\\rs'
APP = f"""
    @Queue({KEY!r}, str).consumer(processes=2)
    def ship(word):
        record("started")
        if word == "hold":
            hold()
"""


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def start(fleet, port, wait_until):
    def start(**settings):
        fleet.write_app(APP)
        replica = fleet.start(http=f"127.0.0.1:{port}", **settings)
        wait_until(lambda: get(port, "/readyz")[0] == 200)
        return replica

    return start


def processed(port):
    return scrape(port, "workqueue_messages_total", queue=KEY, outcome="processed")


def test_one_set_of_series_outlives_the_workers(start, port, wait_until):
    replica = start()
    assert processed(port) == 0
    Queue(KEY, str).enqueue_many(["a secret"] * 20)
    wait_until(lambda: processed(port) == 20)
    for pid in replica.wait_for_workers(2):
        os.kill(pid, signal.SIGKILL)
    Queue(KEY, str).enqueue_many(["a secret"] * 5)

    wait_until(lambda: processed(port) == 25)
    wait_until(lambda: scrape(port, "workqueue_worker_restarts_total", cause="crash") == 2)
    assert scrape(port, "workqueue_processing_seconds_bucket", le="+Inf") == 25
    assert scrape(port, "workqueue_processing_seconds_count") == 25
    assert "secret" not in get(port, "/metrics")[1]


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_promtool_finds_no_fault_in_the_page(start, port, wait_until):
    start()
    Queue(KEY, str).enqueue("x")
    wait_until(lambda: processed(port) == 1)
    page = get(port, "/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)


@pytest.mark.parametrize("outage", ["stopped", "frozen"])
def test_a_redis_outage_fails_readiness_only(start, start_redis, port, wait_until, outage):
    server = start_redis()
    start(redis_url=server.url)
    with ExitStack() as stack:
        if outage == "frozen":
            stack.enter_context(server.frozen())
        else:
            server.stop()
            stack.callback(server.start)
        wait_until(lambda: get(port, "/readyz")[0] == 503)
        assert "Redis" in get(port, "/readyz")[1]
        assert (get(port, "/healthz")[0], processed(port)) == (200, 0)
        wait_until(lambda: scrape(port, "workqueue_entries") is None)
    wait_until(lambda: get(port, "/readyz")[0] == 200)


def test_a_drain_fails_readiness_only(start, fleet, port, wait_until):
    replica = start()
    Queue(KEY, str).enqueue("hold")
    fleet.wait_for("started")
    replica.signal(signal.SIGTERM)
    wait_until(lambda: get(port, "/readyz")[0] == 503)
    stays(lambda: get(port, "/healthz")[0] == 200, 0.5)
    fleet.release()
    assert replica.wait() == 0


def test_a_stuck_supervisor_fails_liveness(start, port, wait_until):
    replica = start()
    replica.signal(signal.SIGSTOP)
    wait_until(lambda: get(port, "/healthz")[0] == 503, timeout=60)
    replica.signal(signal.SIGCONT)
    wait_until(lambda: get(port, "/healthz")[0] == 200)


def test_the_renewal_age_keeps_growing_while_a_worker_is_stuck(start, port, wait_until):
    replica = start(renewal_period="100ms")
    replica.wait_for_log("ready: ")  # one that is stopped as it boots has no gauges
    os.kill(replica.wait_for_workers(2)[0], signal.SIGSTOP)
    wait_until(lambda: scrape(port, "workqueue_lease_renewal_age_seconds") > 2.5)


def test_clients_that_never_finish_block_nothing(start, port):
    replica = start()
    with ExitStack() as stack:
        clients = []
        for _ in range(80):
            clients.append(stack.enter_context(socket.create_connection(("127.0.0.1", port), 5)))
            clients[-1].sendall(b"GET /metrics HTTP/1.1\r\nHost: ")
        assert get(port, "/healthz") == (200, "ok\n")
        clients[0].makefile("rb").read()  # The oldest was shown out, or this would time out.
        assert replica.stop() == 0
    assert "Traceback" not in replica.log


def test_other_requests(start, port):
    start()
    assert get(port, "/healthz?from=kubelet")[0] == 200
    assert get(port, "/readyz", "HEAD") == (200, "")
    assert get(port, "/") == (404, "try /metrics, /healthz, /readyz\n")
    assert get(port, "/metrics", "POST")[0] == 501


def test_a_taken_port_fails_the_boot(fleet):
    fleet.write_app(APP)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = fleet.run(http=f"127.0.0.1:{taken.getsockname()[1]}")
    assert result.returncode == 2
    assert "already in use" in result.stderr
    assert "WORKQUEUE_HTTP" in result.stderr
