"""What one connection does with large replies, refusals and hang-ups."""

import tracemalloc
from contextlib import closing

import pytest

from tests.support.proxy import Proxy
from tests.workers.redis.front import Front
from workers import (
    ConfigurationError,
    Queue,
    RedisRefusedError,
    RedisUnavailableError,
    ReplyLostError,
)
from workers.redis.address import parse_address
from workers.redis.connection import Connection, ReplyTooLargeError


@pytest.fixture
def connection(redis_url):
    with closing(Connection(parse_address(redis_url), "test")) as connection:
        yield connection


def test_a_reply_may_be_as_large_as_max_reply_and_no_larger(connection, client):
    client.set("key", "x" * 100)
    size = len("$100\r\n") + 100 + len("\r\n")

    assert connection.call(("GET", "key"), max_reply=size) == b"x" * 100
    with pytest.raises(ReplyTooLargeError):
        connection.call(("GET", "key"), max_reply=size - 1)


def test_a_reply_that_is_too_large_is_never_held_and_answers_no_later_command(connection, client):
    for _ in range(32):
        client.xadd("q", {"data": b"x" * 2**20})
    tracemalloc.start()
    try:
        with pytest.raises(ReplyTooLargeError):
            connection.call(("XREAD", "BLOCK", 1000, "STREAMS", "q", 0), 1, max_reply=2 * 2**20)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 8 * 2**20
    assert connection.call(("XLEN", "q")) == 32


def test_a_hang_up_between_calls_loses_no_reply(connection, client):
    client.client_kill_filter(_id=connection.call(("CLIENT", "ID")))

    assert connection.call(("INCR", "count")) == 1


def test_a_read_that_blocks_may_outlast_the_timeout_and_the_next_may_not(redis_url):
    with closing(Connection(parse_address(redis_url), "test", 0.2)) as connection:
        assert connection.call(("BLPOP", "list", 0.4), blocks_for=5) is None
        with pytest.raises(ReplyLostError, match="timed out"):
            connection.call(("BLPOP", "list", 2))


def test_connecting_sends_nothing_that_the_least_acl_forbids(server):
    sent = []
    with closing(Front(server.port, lambda command: sent.append(command[:2]))) as front:
        server.client().config_set("requirepass", "word")
        with closing(Connection(parse_address(f"{front.url}/3?password=word"), "test")) as own:
            own.call(("PING",))

    assert sent == [[b"AUTH", b"word"], [b"SELECT", b"3"], [b"CLIENT", b"SETNAME"], [b"PING"]]


def test_an_answer_in_another_protocol_is_named(start_redis):
    with (
        closing(Proxy(start_redis().port, lambda _: b"HTTP/1.1 400 Bad Request\r\n")) as web,
        pytest.raises(RedisUnavailableError, match=r"Protocol [eE]rror"),
    ):
        Queue("q", int, url=web.url).enqueue(1)


def test_a_server_that_echoes_the_password_does_not_get_it_into_the_error(start_redis):
    server = start_redis("--rename-command", "AUTH", "")

    with pytest.raises(RedisRefusedError, match="unknown command") as caught:
        Queue("q", int, url=f"redis://:secret@127.0.0.1:{server.port}").enqueue(1)

    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("login", ["", ":wrong@", "nobody:right@"])
def test_a_refused_password_is_no_outage(start_redis, login):
    server = start_redis("--requirepass", "right")

    with pytest.raises(ConfigurationError, match="user name or password"):
        Queue("q", int, url=f"redis://{login}127.0.0.1:{server.port}").enqueue(1)
