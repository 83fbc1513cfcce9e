"""An error that is not known to pass is no outage: nothing waits for it to go away in silence."""

import threading
from contextlib import closing

import pytest

from tests.faults.scenes import dead_letters, wait_until_empty
from tests.support import stays, wait_until
from tests.workers.redis.front import Front
from workers import (
    Queue,
    RedisRefusedError,
    RedisUnavailableError,
    TaskFailedError,
    TaskQueue,
    Worker,
)
from workers.broker.claim import claiming
from workers.redis.address import parse_address
from workers.redis.refusals import explain
from workers.redis.transport import Refusal

LARGE = "x" * 3 * 2**20
TOO_LARGE = "ERR max request size exceeded"
IN_6_2 = "ERR Error running script (call to f_0a): @user_script:1: @user_script: 1: -"


def at_most(size):
    return lambda command: TOO_LARGE if sum(map(len, command)) > size else None


@pytest.fixture
def front(server):
    with closing(Front(server.port)) as front:
        yield front


@pytest.fixture(params=["a host's limit", "proto-max-bulk-len"])
def limited(request, server, front):
    """The URL of a server that refuses a request of 1 MiB. Redis itself then also hangs up."""
    if request.param == "proto-max-bulk-len":
        server.client().config_set(request.param, "1mb")
        return server.url
    front.refuse = at_most(2**20)
    return front.url


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("BUSY Redis is busy running a script.", RedisUnavailableError),
        ("MISCONF Errors writing to the AOF file: No space left on device", RedisUnavailableError),
        ("UNBLOCKED the stream key no longer exists", RedisUnavailableError),
        ("ERR max number of clients reached", RedisUnavailableError),
        (IN_6_2 + "READONLY You can't write against a read only replica.", RedisUnavailableError),
        ("ERR Error running script (call to f_0a): NOGROUP No such key", RedisUnavailableError),
        (TOO_LARGE, RedisRefusedError),
        ("BUSYGROUP Consumer Group name already exists", RedisRefusedError),
        ("ERR user_script:1: attempt to index a nil value", RedisRefusedError),
    ],
)
def test_only_what_is_known_to_pass_is_an_outage(text, kind):
    assert type(explain(parse_address("redis://localhost"), Refusal(text))) is kind


def test_an_enqueue_that_is_too_large_is_refused_and_the_next_is_stored(limited):
    queue = Queue("q", str, url=limited)

    with pytest.raises(RedisRefusedError, match=r"max request size|invalid bulk length"):
        queue.enqueue(LARGE)
    queue.enqueue("small")

    assert queue.length() == 1


def test_a_step_that_is_too_large_fails_its_message(server, limited):
    queue = Queue("q", str, url=limited)
    queue.consumer(max_attempts=1)(lambda _, lease: lease.step("large", lambda: LARGE) and None)
    queue.enqueue("m")

    with Worker(queue):
        (letter,) = wait_until(lambda: dead_letters(server.url))

    assert "RedisRefusedError" in letter.error


@pytest.mark.quick
def test_an_ack_that_is_too_large_fails_its_own_message_alone(server, limited, caplog):
    queue, mail, runs = Queue("q", str, url=limited), Queue("mail", str, url=limited), []
    together = threading.Barrier(4)

    @queue.consumer(concurrency=4, max_attempts=1)
    def handle(message, lease):
        runs.append(message)
        lease.enqueue_on_ack(mail, LARGE if message == "large" else message, expires="1h")
        together.wait(10)

    queue.enqueue_many(["a", "large", "b", "c"])
    with Worker(queue):
        wait_until_empty(queue)

    (letter,) = dead_letters(server.url)
    assert (letter.data, letter.failures) == (b"large", 1)
    assert "not acknowledged" in letter.error
    assert (len(runs), mail.length()) == (4, 3)
    assert "reconnecting" not in caplog.text


def test_a_result_that_is_too_large_fails_its_task(limited):
    tasks = TaskQueue("q", url=limited)

    @tasks.task(keep_result="1m", max_attempts=1)
    def large() -> str:
        return LARGE

    with Worker(tasks), pytest.raises(TaskFailedError, match="refused a command"):
        large.enqueue().result(timeout=20)


def test_acks_that_are_too_large_only_together_all_get_through(front):
    queue, mail, runs = Queue("q", int, url=front.url), Queue("mail", str, url=front.url), []
    refused = []

    @queue.consumer(max_attempts=1)
    def handle(number, lease):
        runs.append(number)
        lease.enqueue_on_ack(mail, "x" * 3000)

    def refuse(command):
        if error := command[0] == b"EVALSHA" and at_most(8000)(command):
            refused.append(error)
        return error

    queue.enqueue_many(range(300))
    front.refuse = refuse
    with Worker(queue):
        wait_until_empty(queue)

    assert refused
    assert (sorted(runs), mail.length()) == (list(range(300)), 300)


def test_a_refusal_of_everything_is_logged_once_and_costs_no_message(server, front, caplog):
    queue, runs = Queue("q", str, url=front.url), []

    @queue.consumer(max_attempts=1)
    def handle(message, lease):
        runs.append(message)
        lease.enqueue_on_ack(Queue("mail", str, url=front.url), message, delay="1h")
        front.refuse = lambda _: "ERR the quota is used up"

    queue.enqueue("m")
    with Worker(queue):
        wait_until(lambda: "quota is used up; work waits" in caplog.text)
        stays(lambda: caplog.text.count("quota") == 1, 0.5)
        front.refuse = lambda _: None
        wait_until_empty(queue)

    assert (runs, dead_letters(server.url)) == (["m"], [])
    assert server.client().zcard("{mail}:wq1:delayed") == 1


@pytest.mark.parametrize("arguments", [[], ["status", "--watch"]], ids=["the fleet", "a command"])
def test_a_refusal_at_the_start_ends_the_program_with_its_text(fleet, front, arguments):
    fleet.write_app('Queue("q", int).consumer()(print)')
    front.refuse = lambda _: "ERR the quota is used up"

    ended = fleet.run(*arguments, redis_url=front.url)

    assert ended.returncode
    assert "refused a command: ERR the quota is used up" in ended.stderr


def test_a_read_that_redis_does_not_time_out_is_no_outage(server, monkeypatch, caplog):
    """As on Redis 7.2.0 to 7.2.4, for as long as other workers get the messages."""
    monkeypatch.setattr(claiming, "_blocking", lambda seconds: ("BLOCK", 0) if seconds else ())
    queue, client = Queue("q", int, url=server.url), server.client()
    queue.consumer(poll_interval="50ms")(print)

    with Worker(queue):
        wait_until(
            lambda: client.info("commandstats").get("cmdstat_xreadgroup", {}).get("calls", 0) > 5
        )

    assert "reconnecting" not in caplog.text
