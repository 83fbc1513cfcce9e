import socket
import sys

import psutil
import pytest

from tests.support.servers import free_port


def test_it_listens_on_loopback_at_port_and_ends_cleanly(console):
    port = free_port()
    http = console(env={"PORT": port})

    assert "<title>Workqueue</title>" in http.get("/").text
    sockets = psutil.Process(http.replica.pid).net_connections()
    assert [each.laddr for each in sockets if each.status == "LISTEN"] == [("127.0.0.1", port)]
    assert http.replica.stop() == 0
    assert "Traceback" not in http.replica.log


@pytest.mark.parametrize(
    ("arguments", "env", "mend"),
    [
        (["--host", "0.0.0.0"], {}, "set WORKQUEUE_WEB_PASSWORD"),
        (["--host", ""], {"WORKQUEUE_WEB_PASSWORD": " "}, "set WORKQUEUE_WEB_PASSWORD"),
        (["--port", "70000"], {}, "--port must be a number"),
        ([], {"PORT": "http"}, "PORT must be a number"),
    ],
)
def test_bad_usage_names_the_mend(fleet, arguments, env, mend):
    ended = fleet.run("web", *arguments, env=env)

    assert ended.returncode == 2
    assert mend in ended.stderr


def test_a_taken_port_names_the_mend(fleet):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = fleet.run("web", "--port", str(taken.getsockname()[1]))

    assert ended.returncode == 2
    assert "choose another --host or --port" in ended.stderr


def test_without_the_extra_it_says_what_to_install(fleet):
    program = (
        "import runpy, sys; sys.modules.update(starlette=None, uvicorn=None); "
        "runpy.run_module('supervisor', run_name='__main__')"
    )
    replica = fleet.launch([sys.executable, "-c", program, "web"])

    assert replica.wait() == 2
    assert "workqueue-supervisor[web]" in replica.log
