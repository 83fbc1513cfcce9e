"""Real Sentinels and a real Cluster, on loopback."""

import re

import pytest

from tests.support import free_port, wait_until
from tests.support.servers import cluster_port, server_binary
from tests.support.waiting import PATIENCE
from workers.broker.keys import keys_of


def start_with_tls(start_redis, *options, **keywords):
    try:
        return start_redis(*options, **keywords)
    except pytest.fail.Exception as failure:
        if re.search("Bad directive|Failed finding TLS support", str(failure)):
            pytest.skip("this server was built without TLS")
        raise


def start_replica(start_redis, master, *options):
    """It returns once the replica receives each write at once."""
    with master.client() as client:
        client.config_set("repl-diskless-sync-delay", 0)
        standby = start_redis("--replicaof", "127.0.0.1", master.port, *options)
        wait_until(lambda: standby.client().info("replication")["master_link_status"] == "up")
    catch_up(master)
    return standby


def catch_up(master):
    """Wait until every replica has all that was written so far."""
    with master.client() as client:
        replicas = client.info("replication")["connected_slaves"]
        steps = client.pipeline(transaction=False).set("caught-up", "", px=1)
        assert steps.wait(replicas, PATIENCE * 500).execute()[-1] == replicas


class Sentinels:
    def __init__(self, fleet):
        self._fleet = fleet

    def start(self, master, *lines, service="main"):
        """The process, with its `port` and its `node` as a URL writes it."""
        port = free_port()
        file = self._fleet.directory / f"sentinel-{port}.conf"
        monitor = f"sentinel monitor {service} 127.0.0.1 {master.port} 1"
        file.write_text("\n".join(["bind 127.0.0.1", f"port {port}", monitor, *lines, ""]))
        sentinel = self._fleet.launch([server_binary(), file, "--sentinel"])
        sentinel.wait_for_log("+monitor")
        sentinel.port, sentinel.node = port, f"127.0.0.1:{port}"
        return sentinel


class Cluster:
    """Three masters, each with a third of the slots, in order."""

    def __init__(self, start_redis):
        self._start = start_redis
        self.masters = [self._start_node() for _ in range(3)]
        for number, server in enumerate(self.masters):
            slots = range(16384 * number // 3, 16384 * (number + 1) // 3)
            tell(server, "ADDSLOTS", *slots)
            tell(server, "SET-CONFIG-EPOCH", number + 1)
        for server in self.masters[1:]:
            self._introduce(server)
        wait_until(lambda: all(b"state:ok" in tell(server, "INFO") for server in self.masters))

    def split(self, key):
        """The master of the key's slot, then the others."""
        owner = self.masters[keys_of(key).slot * 3 // 16384]
        return owner, *(server for server in self.masters if server is not owner)

    def add_node(self):
        server = self._start_node()
        self._introduce(server)
        wait_until(lambda: b"state:ok" in tell(server, "INFO"))
        return server

    def add_replica(self, master):
        standby = self.add_node()
        wait_until(lambda: tell(master, "MYID") in tell(standby, "NODES"))
        tell(standby, "REPLICATE", tell(master, "MYID"))
        wait_until(lambda: standby.client().info("replication")["master_link_status"] == "up")
        return standby

    def _introduce(self, server):
        for master in self.masters:
            if master is not server:
                tell(master, "MEET", "127.0.0.1", server.port)

    def _start_node(self):
        options = "--cluster-enabled", "yes", "--repl-diskless-sync-delay", 0
        return self._start(*options, port=cluster_port())


def tell(server, *command):
    with server.client() as client:
        return client.execute_command("CLUSTER", *command)
