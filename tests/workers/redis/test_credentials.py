"""Credentials that rotate, and a password that stops working."""

import asyncio
import sys
import threading
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
from redis.credentials import UsernamePasswordCredentialProvider

from tests.support import wait_until
from workers import ConfigurationError, Queue, RedisUnavailableError
from workers.declarations.options import FleetSettings
from workers.redis import credentials
from workers.redis.address import parse_address
from workers.redis.connection import Connection
from workers.redis.locate import locate

WHO = "ACL", "WHOAMI"


@pytest.fixture
def server(start_redis):
    server = start_redis()
    for user in ("first", "second"):
        server.client().execute_command(
            "ACL", "SETUSER", user, "on", f">{user}-token", "~*", "+@all"
        )
    return server


@pytest.fixture
def vault(monkeypatch):
    """The module in which a test puts its `provider`."""
    monkeypatch.setitem(sys.modules, "vault", vault := SimpleNamespace())
    monkeypatch.setattr(credentials, "_latest", {})
    return vault


@pytest.fixture
def connection(server, vault):
    address = replace(parse_address(server.url), credentials="vault:provider")
    with closing(Connection(address, "test", 1)) as connection:
        yield connection


def test_the_provider_is_asked_at_each_connect(connection, vault):
    vault.provider = lambda: ("first", "first-token")
    assert connection.call(WHO) == b"first"

    vault.provider = UsernamePasswordCredentialProvider("second", "second-token")
    connection.close()
    assert connection.call(WHO) == b"second"


def test_a_connection_that_is_never_at_rest_takes_up_new_credentials(
    connection, vault, monkeypatch
):
    monkeypatch.setattr(credentials, "_REFRESH_PERIOD", 0.05)
    vault.provider = lambda: ("first", "first-token")
    in_flight = [connection.send([WHO])]

    def ask_ahead():
        in_flight.append(connection.send([WHO]))
        return connection.receive(in_flight.pop(0))

    vault.provider = lambda: ("second", "second-token")

    wait_until(lambda: ask_ahead() == [b"second"])


def test_an_open_connection_takes_up_new_credentials(connection, vault, monkeypatch):
    monkeypatch.setattr(credentials, "_REFRESH_PERIOD", 0.05)
    vault.provider = lambda: ("first", "first-token")
    opened = connection.call(("CLIENT", "ID"))

    vault.provider = lambda: ("second", "second-token")

    wait_until(lambda: connection.call(WHO) == b"second")
    assert connection.call(("CLIENT", "ID")) == opened


@pytest.mark.parametrize("fault", ["raised", "did not return", "refused"])
def test_a_failing_provider_stops_no_open_connection(connection, vault, monkeypatch, caplog, fault):
    monkeypatch.setattr(credentials, "_REFRESH_PERIOD", 0.05)
    vault.provider = lambda: ("first", "first-token")
    connection.call(WHO)
    over = threading.Event()

    vault.provider = {
        "raised": sys.exit,
        "did not return": over.wait,
        "refused": lambda: ("second", "stale-token"),
    }[fault]

    try:
        wait_until(lambda: connection.call(WHO) == b"first" and fault in caplog.text)
        assert connection.call(WHO) == b"first"
    finally:
        over.set()
    assert "token" not in caplog.text


def test_a_hung_provider_fails_the_connect_and_is_not_asked_twice(connection, vault):
    over, calls = threading.Event(), []
    vault.provider = lambda: calls.append(1) or over.wait()
    try:
        for _ in range(2):
            with pytest.raises(RedisUnavailableError, match=r"vault:provider.*did not return"):
                connection.call(WHO)
    finally:
        over.set()

    assert calls == [1]


@pytest.mark.parametrize(
    ("provider", "said"),
    [
        ("text", "neither a CredentialProvider nor a function"),
        (lambda: "first-token", r"must return \(username, password\)"),
        (lambda: ("first", "stale-token"), "correct what vault:provider returns"),
    ],
)
def test_a_wrong_provider_is_named(connection, vault, provider, said):
    vault.provider = provider

    with pytest.raises(ConfigurationError, match=said) as caught:
        connection.call(WHO)

    assert "token" not in str(caught.value)


def test_a_password_that_is_refused_after_an_outage_is_logged(fleet, start_redis):
    server = start_redis("--requirepass", "old")
    fleet.write_app('Queue("q", int).consumer()(lambda message: record("done"))')
    url = f"redis://:old@127.0.0.1:{server.port}"
    replica = fleet.start(redis_url=url)
    Queue("q", int, url=url).enqueue(1)
    fleet.wait_for("done")

    server.kill()
    replica.wait_for_log("reconnecting")
    server.options = ["--requirepass", "new"]
    server.start()

    replica.wait_for_log("refused the user name or password")


def test_the_setting_serves_a_fleet_and_its_commands(fleet, server):
    with server.client() as client:
        client.config_set("requirepass", "unknown")
    (fleet.directory / "auth.py").write_text('def token(): return "first", "first-token"')
    fleet.write_app('Queue("q", int).consumer()(lambda message: record("done"))')
    fleet.redis_url, fleet.settings["redis_credentials"] = server.url, "auth:token"

    assert fleet.run("enqueue", "q", "1").returncode == 0
    assert fleet.run("--burst").returncode == 0

    assert len(fleet.records("done")) == 1
    missing = fleet.run("--burst", redis_credentials="auth:missing")
    assert missing.returncode == 2
    assert "cannot load auth:missing" in missing.stderr


@pytest.mark.parametrize(
    ("configured", "own", "is_given"),
    [
        ("redis://localhost:1", None, True),
        ("redis://localhost:1", "redis://localhost:1/2", True),
        ("redis://localhost:1", "redis://localhost:2", False),
        (None, "redis://localhost:2", True),
        (None, "redis://:password@localhost:2", False),
        ("unix:///app/.workqueue/redis.sock", None, False),
        ("unix:///run/workqueue-prod/redis.sock", None, True),
        ("unix:///run/one.sock", "unix:///run/one.sock?db=2", True),
        ("unix:///run/one.sock", "unix:///run/other.sock", False),
        ("unix:///run/one.sock", "redis://localhost", False),
    ],
)
def test_which_servers_are_given_the_credentials(configured, own, is_given):
    settings = FleetSettings(redis_url=configured, redis_credentials="auth:token")

    assert bool(locate(settings, own).credentials) is is_given


def test_awaited_enqueues_take_up_new_credentials(server, vault, monkeypatch):
    monkeypatch.setattr(credentials, "_REFRESH_PERIOD", 0.05)
    monkeypatch.setenv("WORKQUEUE_REDIS_CREDENTIALS", "vault:provider")
    vault.provider = lambda: ("first", "first-token")
    queue, client = Queue("q", int, url=server.url), server.client()
    asyncio.run(queue.aenqueue(1))

    vault.provider = lambda: ("second", "second-token")

    wait_until(
        lambda: (
            asyncio.run(queue.aenqueue(2))
            and "second" in {each["user"] for each in client.client_list()}
        )
    )
