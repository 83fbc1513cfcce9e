import base64

import pytest

from workers import Queue


@pytest.fixture
def park(shop):
    def park(count):
        ids = Queue("orders", dict).enqueue_many([{"id": -1 - each} for each in range(count)])
        assert shop.run("--burst").returncode == 0
        return ids

    return park


def test_json_lists_every_letter_and_the_table_only_the_newest(shop, fleet, park, ask):
    ids = park(520)

    letters = ask("dead", "list", "orders")

    assert sorted(letter["id"] for letter in letters) == sorted(ids)
    first = next(letter for letter in letters if letter["id"] == ids[0])
    assert (first["data"], first["reason"]) == ('{"id":-1}', "no negative orders")
    assert "The newest 50 of 520" in fleet.run("dead", "list", "orders").stdout
    assert len(ask("dead", "list", "orders", "--limit", "3")) == 3


def test_a_letter_sent_back_runs_under_its_id(shop, park, ask):
    first, second = park(2)
    shop.release("mended")

    assert ask("dead", "retry", "orders", first)["retried"] == 1
    shop.run("--burst")

    assert len(shop.records("start", message_id=first)) == 2
    assert [letter["id"] for letter in ask("dead", "list", "orders")] == [second]


def test_purge_needs_ids_or_all_and_names_an_unknown_id(park, ask, refused, client):
    first, *_ = park(3)

    assert "or --all" in refused("dead", "purge", "orders")
    assert "or --all" in refused("dead", "purge", "orders", first, "--all")
    assert "no dead letter 1-1" in refused("dead", "purge", "orders", first, "1-1")
    assert ask("dead", "purge", "orders", "--all")["purged"] == 2
    assert ask("dead", "list", "orders") == []
    assert client.xlen("orders") == 0


def test_show_gives_every_byte_and_lets_none_steer_the_terminal(shop, fleet, client, ask):
    payload = b"\x1b[2J\xff" + b"x" * 50_000
    entry = client.xadd("orders", {"data": payload}).decode()
    shop.run("--burst")

    (letter,) = ask("dead", "show", "orders", entry)

    assert base64.b64decode(letter["data_base64"]) == payload
    assert "\\x1b[2J\\xff" + "x" * 50_000 in fleet.run("dead", "show", "orders", entry).stdout
    assert "\x1b" not in fleet.run("dead", "list", "orders").stdout
