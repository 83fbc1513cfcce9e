"""Real Sentinel, a real Cluster, TLS, and a server that is too old."""

import re
import shutil
import socket
import subprocess
import time
from contextlib import closing, suppress

import pytest

from tests.faults.scenes import consume, messages, numbered, wait_until_empty
from tests.support import free_port, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import connect
from tests.support.topologies import Cluster, Sentinels, start_with_tls, tell
from tests.support.waiting import PATIENCE
from workers import Queue, ReplyLostError
from workers.broker.keys import keys_of


@pytest.mark.parametrize("master_dies", [True, False], ids=["master killed", "master demoted"])
def test_a_sentinel_failover_in_mid_job(fleet, start_redis, master_dies):
    master = start_redis("--repl-diskless-sync-delay", 0)
    standby = start_redis("--replicaof", "127.0.0.1", master.port)
    wait_until(lambda: standby.client().info("replication")["master_link_status"] == "up")
    sentinel = Sentinels(fleet).start(master, "sentinel down-after-milliseconds main 1500")
    sentinel.wait_for_log("+slave")
    url = f"redis+sentinel://{sentinel.node}/main"
    queue = Queue("q", str, url=url)
    consume(fleet, options="concurrency=2")
    queue.enqueue("held")
    fleet.start(redis_url=url)
    fleet.wait_for("start")
    wait_until(lambda: standby.client().exists("q") and standby.client().xinfo_groups("q"))
    wait_until(lambda: standby.client().xinfo_groups("q")[0]["pending"] == 1)

    if master_dies:
        master.kill()
    else:
        # A demotion ends every connection. An enqueue at that very moment would lose its reply.
        with socket.create_connection(("127.0.0.1", master.port), PATIENCE) as witness:
            connect(f"redis://{sentinel.node}").execute_command("SENTINEL", "FAILOVER", "main")
            assert witness.recv(1) == b""
        sentinel.wait_for_log("+convert-to-slave")
        with suppress(ReplyLostError):  # the producer's own hang-up may still be on its way
            queue.length()
    sentinel.wait_for_log("+switch-master")

    queue.enqueue("after")
    fleet.wait_for("done", message="after")
    fleet.release()
    wait_until(lambda: standby.client().xlen("q") == 0)
    assert messages(fleet.records("start")) == ["after", "held"]


def move_slot(slot, source, target, others):
    tell(target, "SETSLOT", slot, "IMPORTING", tell(source, "MYID"))
    tell(source, "SETSLOT", slot, "MIGRATING", tell(target, "MYID"))
    while keys := tell(source, "GETKEYSINSLOT", slot, 1):
        source.client().migrate("127.0.0.1", target.port, keys, 0, 5000)
        time.sleep(0.1)  # so that workers meet the slot half moved
    for server in (target, source, *others):
        tell(server, "SETSLOT", slot, "NODE", tell(target, "MYID"))


def test_a_cluster_slot_moved_in_mid_run(fleet, start_redis):
    consume(
        fleet,
        """
        time.sleep(0.02)
        if message.endswith("7") and lease.delivery == 1:
            lease.retry_after("100ms")
            return
        """,
        "concurrency=4",
    )
    slot = keys_of("q").slot
    source, target, bystander = Cluster(start_redis).split("q")
    url = f"redis+cluster://127.0.0.1:{bystander.port}"
    queue = Queue("q", str, url=url)
    sent = ["held", *numbered(400)]
    queue.enqueue_many(sent)
    queue.enqueue("delayed", delay=2)
    fleet.start(redis_url=url)
    fleet.wait_for("done", 20)

    move_slot(slot, source, target, [bystander])

    assert target.client().xlen("q") > 1
    queue.enqueue("after")
    fleet.release()
    fleet.wait_for("done", message="delayed")
    wait_until_empty(queue)
    assert messages(fleet.records("done")) == sorted([*sent, "after", "delayed"])
    assert source.client().dbsize() == 0


@pytest.fixture
def tls(start_redis, tmp_path):
    """The URL of a server with a self-signed certificate, and the certificate."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    certificate, key, port = tmp_path / "redis.crt", tmp_path / "redis.key", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=redis"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names, "-out", certificate, "-keyout", key], check=True)
    start_with_tls(
        start_redis,
        *("--tls-port", port, "--tls-auth-clients", "no"),
        *("--tls-cert-file", certificate, "--tls-key-file", key),
    )
    return f"rediss://127.0.0.1:{port}", certificate


def test_a_self_signed_certificate_is_refused_until_the_named_setting_allows_it(fleet, tls):
    fleet.redis_url, certificate = tls
    consume(fleet)

    refused = fleet.run("--burst")

    assert refused.returncode == 2
    (setting,) = set(re.findall(r"WORKQUEUE_\w+", refused.stderr.splitlines()[-1]))
    for runs, mend in enumerate((certificate, "false"), start=1):
        assert fleet.run("enqueue", "q", '"m"', env={setting: mend}).returncode == 0
        assert fleet.run("--burst", env={setting: mend}).returncode == 0
        assert len(fleet.records("done")) == runs


def test_an_old_server_is_refused_by_name(fleet, server, db):
    def as_version_5(reply):
        """Of the same length, so that the reply stays well formed."""
        return re.sub(rb"(?<=_version:)\d\.\d", b"5.0", reply)

    consume(fleet)
    with closing(Proxy(server.port, edit_reply=as_version_5)) as old:
        ended = fleet.run(redis_url=old.url)

    assert ended.returncode == 2
    assert re.search(r"(Redis|Valkey) 5\.0\.\d+.*6\.2", ended.stderr)
    assert db.dbsize() == 0
