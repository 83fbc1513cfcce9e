"""The fixtures' own checks must be able to fail."""

import sys

import pytest

from tests.support import Fleet, is_alive


@pytest.mark.slow
def test_a_process_left_behind_fails_the_test_and_is_killed(tmp_path):
    fleet = Fleet(tmp_path, redis_url=None)
    fleet.write_app(
        "os.fork() or (record('orphan'), hold())", prelude="import os\nfrom probe import *\n"
    )
    fleet.launch([sys.executable, "app.py"]).wait()
    (orphan,) = fleet.wait_for("orphan")

    with pytest.raises(AssertionError, match="outlived"):
        fleet.close()
    assert not is_alive(orphan.pid)


def test_a_private_server_keeps_its_port_and_data_across_a_restart(start_redis):
    server = start_redis("--appendonly", "yes")
    url, first_pid = server.url, server.process.pid
    server.client().set("kept", 1)

    server.restart()

    assert server.process.pid != first_pid
    assert (server.url, server.client().get("kept")) == (url, b"1")


def test_each_test_gets_a_real_and_empty_redis(client):
    assert client.dbsize() == 0
    assert client.info("server")["process_id"] > 0
