import os
import pty
import re
import select
import subprocess
import sys

import pytest


def payloads(client, key="orders"):
    return [fields[b"data"] for _, fields in client.xrange(key)]


def test_one_message_is_stored_as_written_and_its_id_printed(shop, fleet, client):
    done = fleet.run("enqueue", "orders", "--app", "app", '{"id": 1, "price": 0.10}', app=None)

    ((entry, fields),) = client.xrange("orders")
    assert done.stdout == entry.decode() + "\n"
    assert fields == {b"data": b'{"id": 1, "price": 0.10}'}


def test_a_file_saved_on_windows_is_enqueued_in_order(shop, client, ask):
    lines = [f'{{"id": {number}, "by": "Zoë"}}' for number in range(2500)]
    (shop.directory / "orders.jsonl").write_bytes("\r\n\r\n".join(lines).encode("utf-16"))

    assert ask("enqueue", "orders", "--file", "orders.jsonl")["enqueued"] == 2500
    assert payloads(client) == [line.encode() for line in lines]


def test_an_array_is_read_from_a_pipe_without_an_app(fleet, client):
    done = fleet.run("enqueue", "orders", "--file", "-", input='[{"id": 1},\n {"id": 2}]')

    assert done.stdout == "enqueued 2 messages on orders\n"
    assert payloads(client) == [b'{"id": 1}', b'{"id": 2}']


@pytest.mark.parametrize(
    ("bad", "cause"), [('{"id": "x"}', "not a valid Order: id"), ("{id: 1}", "not valid JSON")]
)
def test_one_bad_record_after_many_good_ones_enqueues_nothing(shop, client, refused, bad, cause):
    said = refused("enqueue", "orders", "--file", "-", input='{"id": 1}\n' * 2500 + bad)

    assert f"line 2501: {cause}" in said
    assert client.keys() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "either one message"),
        (('{"id": "x"}',), "not a valid Order"),
        (("",), "give one JSON value"),
        (("--file", "absent.json"), "absent.json: No such file"),
        (('{"id": 1, "pad": "' + "x" * 100 + '"}',), "size limit of 100"),
    ],
)
def test_a_mistake_is_named(shop, client, refused, arguments, cause):
    assert cause in refused("enqueue", "orders", *arguments, max_payload_size=100)
    assert client.keys() == []


def test_a_queue_of_text_stores_the_text(fleet, client, ask):
    fleet.write_app('words = Queue("words", str)')

    ask("enqueue", "words", "plain words")
    ask("enqueue", "words", "--file", "-", input='"caf\\u00e9"\n')

    assert payloads(client, "words") == [b"plain words", "café".encode()]


def test_a_key_that_the_app_does_not_declare_gets_a_hint(shop, fleet):
    assert "did you mean 'orders'?" in fleet.run("enqueue", "order", "{}").stderr


def test_a_server_that_fills_up_midway_says_how_far_it_got(fleet, start_redis):
    server = start_redis("--maxmemory", "3mb")
    record = '"' + "x" * 500 + '"\n'

    done = fleet.run("enqueue", "big", "--file", "-", input=record * 10_000, redis_url=server.url)

    assert done.returncode == 1
    assert "out of memory" in done.stderr
    sure = int(re.search(r"the first ([\d,]+) of 10,000", done.stderr)[1].replace(",", ""))
    with server.client() as client:
        assert 0 < sure <= client.xlen("big") <= sure + 1000


def test_progress_shows_on_a_terminal(fleet):
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as terminal, open(theirs, "wb", 0) as stderr:
        command = [sys.executable, "-m", "supervisor", "enqueue", "q", "--file", "-"]
        subprocess.run(command, input=b"1\n2\n", stderr=stderr, env=fleet.environment(), check=True)
        shown = b""
        while b"enqueued" not in shown and select.select([terminal], [], [], 5)[0]:
            shown += terminal.read(1000)

    assert b"records checked: 1\r" in shown
    assert b"enqueued 2 of 2\r" in shown


def test_an_argument_that_is_not_utf_8_is_stored_as_it_is(fleet, client, ask):
    fleet.write_app('Queue("blobs", bytes)')

    ask("enqueue", "blobs", os.fsdecode(b"caf\xe9"))

    assert payloads(client, "blobs") == [b"caf\xe9"]
