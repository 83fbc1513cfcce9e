"""The least ACL: that it is complete, that it is enough, and that what is missing is named."""

import ast
import json
import re
from contextlib import closing
from pathlib import Path

import pytest

from tests.faults.scenes import consume
from tests.support import ROOT
from workers import ConfigurationError, Queue
from workers.broker.keys import keys_of
from workers.broker.server import acl
from workers.redis.address import parse_address
from workers.redis.connection import Connection

LIBRARY = ROOT / "workers"
SENT_BY_REDIS_PY = {"+select", "+cluster|slots"}
# Any user may AUTH, only a setting asks for WAIT, and the others go to a Sentinel and to the
# embedded server.
NEED_NO_RULE = {"auth", "wait", "sentinel", "shutdown"}


def documented_rules():
    page = (ROOT / "docs/reference/servers.md").read_text()
    return re.search(r"ACL SETUSER workqueue on >\w+(.*?)```", page, re.DOTALL)[1].split()


@pytest.fixture
def server(start_redis):
    return start_redis()


@pytest.fixture
def user(server):
    """`user(*rules)` gives the URL of a user with the documented ACL for `q`, and these rules."""

    def user(*more):
        rules = [rule.replace("orders", "q") for rule in documented_rules()]
        with server.client() as client:
            client.execute_command("ACL", "SETUSER", "app", "reset", "on", ">pw", *rules, *more)
        return f"redis://app:pw@127.0.0.1:{server.port}"

    return user


@pytest.fixture
def can_say(server):
    if server.client().info()["redis_version"].startswith("6."):
        pytest.skip("needs Redis 7")


def sources(pattern):
    """But for those that only a Celery app needs, whose user may do all that Celery does."""
    for_celery = {*(LIBRARY / "contrib/celery").iterdir(), LIBRARY / "redis/tracking.py"}
    return set(LIBRARY.rglob(pattern)) - for_celery


def runs_of_capitals():
    """In the library's scripts and modules, each text in capitals with the text that follows it."""
    for file in sources("*.lua"):
        yield from re.findall(
            r"""['"]([A-Z]+)['"](?=(?:,\s*['"]([A-Z]+)['"])?)""", file.read_text()
        )
    for file in sources("*.py") - {Path(acl.__file__)}:
        for node in ast.walk(ast.parse(file.read_text())):
            texts = [getattr(child, "value", None) for child in ast.iter_child_nodes(node)]
            for text, following in zip(texts, [*texts[1:], ""], strict=False):
                if isinstance(text, str) and text.isupper():
                    yield text, following if isinstance(following, str) else ""


def test_the_list_holds_every_command_in_the_source_and_no_other(server):
    with closing(Connection(parse_address(server.url), "test")) as connection:
        known = {command[0].decode() for command in connection.call(("COMMAND",))}
    with_subcommands = {"client", "cluster", "script", "xgroup", "xinfo"}
    used = {
        f"+{word}|{following}".lower() if word.lower() in with_subcommands else f"+{word.lower()}"
        for word, following in runs_of_capitals()
        if word.lower() in known - NEED_NO_RULE
    }

    assert used | SENT_BY_REDIS_PY == set(acl.RULES), f"change {acl.__name__} and the manual"


def test_the_documented_acl_is_the_list():
    assert [rule for rule in documented_rules() if rule[0] == "+"] == acl.RULES


@pytest.mark.usefixtures("can_say")
def test_each_missing_rule_is_found(server):
    def lacking(rules):
        with server.client() as client:
            client.execute_command("ACL", "SETUSER", "app", "reset", "on", ">pw", "~*", *rules)
        address = parse_address(f"redis://app:pw@127.0.0.1:{server.port}")
        with closing(Connection(address, "test")) as connection:
            return [rule for group in acl.find_lacking(connection, keys_of("q")) for rule in group]

    assert lacking(acl.RULES) == []
    for rule in set(acl.RULES) - {"+evalsha", "+script|load"}:
        assert lacking(set(acl.RULES) - {rule}) == [rule]


def test_a_fleet_and_the_commands_are_refused_nothing(fleet, server, user):
    fleet.redis_url = user()
    consume(fleet, 'if message == "bad": lease.reject("no")', 'rate="100/s", max_running=2')
    queue = Queue("q", str, url=fleet.redis_url)
    queue.enqueue_many(["good", "bad"])

    for command in ("--burst", "status", "dead list q", "dead retry q --all", "pause q", "doctor"):
        done = fleet.run(*command.split())
        assert done.returncode == 0, done.stderr + done.stdout

    assert len(fleet.records("done")) == 2
    assert server.client().execute_command("ACL", "LOG") == []


@pytest.mark.parametrize(
    ("rule", "named"),
    [("-time", "time"), ("-script", "script"), ("resetkeys", r"~\{KEY\}:wq1:\*")],
)
def test_boot_names_what_no_worker_can_do_without(fleet, user, rule, named):
    fleet.redis_url = user(rule)
    consume(fleet)

    ended = fleet.run()

    assert ended.returncode == 2
    assert re.search(f"does not allow this user.*{named}", ended.stderr, re.I)


@pytest.mark.usefixtures("can_say")
@pytest.mark.parametrize(
    ("rule", "level"), [("time", "error"), ("rpush", "error"), ("scan", "warning")]
)
def test_doctor_names_the_rule_to_add(fleet, user, rule, level):
    consume(fleet)

    found = json.loads(fleet.run("doctor", "--json", redis_url=user(f"-{rule}")).stdout)["checks"]

    assert [(each["level"], each["mend"]) for each in found if each["check"] == "permissions"] == [
        (level, f"add +{rule} to its ACL")
    ]


@pytest.mark.parametrize("rule", ["-script", "-evalsha"])
def test_doctor_names_the_rules_that_it_needs_itself(fleet, user, rule):
    consume(fleet)

    ended = fleet.run("doctor", redis_url=user(rule))

    assert ended.returncode == 1
    assert "add +evalsha and +script|load" in " ".join(ended.stdout.split())


def test_an_expired_drain_tells_a_refused_ack_from_a_running_handler(fleet, user):
    fleet.redis_url = user()
    consume(fleet, 'if message == "hung": time.sleep(60)', "concurrency=2")
    hung, held = Queue("q", str, url=fleet.redis_url).enqueue_many(["hung", "held"])
    replica = fleet.start(drain_timeout="3s")
    fleet.wait_for("start", 2)

    user("-evalsha")
    fleet.release()
    fleet.wait_for("done")
    replica.stop()

    lines = replica.log.partition("drain deadline")[2].splitlines()
    assert [hung in line for line in lines if "still running" in line] == [True]
    assert [held in line for line in lines if "still unsettled" in line] == [True]


@pytest.mark.usefixtures("can_say")
def test_workers_do_without_some_commands_and_without_none_that_a_script_runs(fleet, user):
    consume(fleet)

    assert fleet.run("--burst", redis_url=user("-info", "-client", "-ping")).returncode == 0
    ended = fleet.run("--burst", redis_url=user("-unlink", "-xclaim"))

    assert ended.returncode == 2
    assert "add +unlink +xclaim to the user's ACL" in ended.stderr


@pytest.mark.parametrize(("rule", "named"), [("-script", "script"), ("-zadd", "(?i)zadd")])
def test_a_producer_is_told_of_a_denied_command_after_one_try(server, user, rule, named):
    with pytest.raises(ConfigurationError, match=named):
        Queue("q", int, url=user(rule)).enqueue(1, delay=60)

    assert sum(count for _, count, *_ in server.client().execute_command("ACL", "LOG")) <= 1
