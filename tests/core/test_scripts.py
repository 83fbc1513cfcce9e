"""How Lua files are linked into scripts, and loaded."""

import re
from itertools import compress

import pytest

from tests.support import ROOT
from workers import Queue, RedisUnavailableError, Worker
from workers.broker.keys import keys_of
from workers.broker.scripts import script
from workers.redis import connection
from workers.redis.scripts import SOURCES
from workers.store.linker import link

NAMES = sorted(file.stem for file in (ROOT / "workers" / "store" / "lua").glob("*.lua"))


@pytest.mark.parametrize("name", NAMES)
def test_redis_compiles_the_script(name, client):
    """Lua allows a script 200 local names, and those that its libraries share count too."""
    digest = script(name, keys_of("q"))[1]

    assert client.script_load(SOURCES[digest]) == digest


def held_by_redis(client, *names):
    digests = [script(name, keys_of("q"))[1] for name in names]
    return list(compress(names, client.script_exists(*digests)))


def test_a_worker_loads_all_its_scripts_when_it_misses_the_first(client):
    queue = Queue("q", int)
    queue.consumer()(lambda message: None)
    client.script_flush()

    with Worker(queue):
        held = held_by_redis(client, "ack", "ack_stored", "settle", "dead_read")

    assert held == ["ack", "ack_stored", "settle"]


def test_a_producer_loads_only_the_script_that_it_needs(client):
    client.script_flush()

    Queue("q", int).enqueue(1, delay=60)

    assert held_by_redis(client, "enqueue_delayed", "enqueue", "poll") == ["enqueue_delayed"]


def test_scripts_that_never_stay_loaded_are_named_as_the_cause(client, monkeypatch):
    client.script_flush()
    monkeypatch.setattr(connection, "loading", lambda _: [("SCRIPT", "FLUSH")])

    with pytest.raises(RedisUnavailableError, match="SCRIPT FLUSH"):
        Queue("q", int).enqueue(1, delay=60)


def test_a_script_keeps_the_definitions_that_it_reaches_and_no_others():
    source = link("lib/queue", "ack")

    assert "function split_by_ownership(" in source
    assert "function uncount_crash(" in source  # by way of three others
    assert "function add_to_backlog(" not in source
    assert "local SORTED_SETS = " in link("lib/queue", "enqueue")
    assert "local SORTED_SETS = " not in link("lib/queue", "enqueue_delayed")


@pytest.mark.parametrize("name", NAMES)
def test_nothing_is_left_out_that_the_script_names(name, monkeypatch):
    """Lua would notice only on the day that the line runs."""
    code = re.sub(r"--.*|'[^'\n]*'", "", link("lib/queue", name))
    monkeypatch.setattr("workers.store.linker._without_unused_definitions", str)
    defined = re.compile(r"(?m)^local (?:function )?(\w+)(?: =|\()").findall

    left_out = set(defined(link("lib/queue", name))) - set(defined(code))

    assert not left_out & set(re.findall(r"\w+", code))
