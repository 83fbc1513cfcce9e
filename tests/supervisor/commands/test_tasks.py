"""`tasks`."""

import json

import pytest

from tests.support.figures import runs, store_past


def test_it_lists_the_failing_first_for_people_and_for_scripts(fleet, admin):
    lost = runs(1, seconds=0.25)
    lost.count("crashed")
    store_past(admin, 0, {"mail": runs(9999, 1, 0.00002), "ocr": runs(3, seconds=90)})
    store_past(admin, 60, {"\x1b[2Jcharge": lost, "ocr": runs(1, seconds=90)}, closed=False)
    store_past(admin, 2 * 86400, {"yearly": runs(1, seconds=600)})

    text = fleet.run("tasks", "jobs").stdout
    rows = json.loads(fleet.run("tasks", "jobs", "--json", "--since", "7d", "--sort", "p95").stdout)

    assert "\x1b" not in text
    charge, mail, ocr = (line.split() for line in text.splitlines()[3:])
    assert (charge[1:4], charge[-2:]) == (["1", "1", "50.0%"], ["1", "crashed"])
    assert mail[:6] == ["mail", "9,999", "1", "0.1%", "0", "<0.1ms"]
    assert (ocr[:4], ocr[-2:]) == (["ocr", "4", "0", "0%"], ["1m30s", "6m"])
    assert [row["task"] for row in rows] == ["yearly", "ocr", "\x1b[2Jcharge", "mail"]
    assert (rows[1]["succeeded"], rows[1]["failed"]) == (4, 0)
    assert [rows[1]["p50"], rows[1]["p95"]] == pytest.approx([90, 90], rel=0.045)


def test_a_queue_that_is_unknown_and_a_span_that_is_too_long(fleet):
    unknown = fleet.run("tasks", "jbos", "--json")
    too_long = fleet.run("tasks", "jobs", "--since", "7d1s")

    assert (unknown.returncode, json.loads(unknown.stdout)) == (0, [])
    assert "is that the queue's key?" in unknown.stderr
    assert too_long.returncode == 2
    assert "up to 7 days" in too_long.stderr
