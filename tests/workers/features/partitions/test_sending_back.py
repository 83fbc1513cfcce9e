"""Dead letters that are sent back: their order, their debounce keys and their due times."""

import pytest

from supervisor.reports import search
from supervisor.reports.lists import Filter, Letters
from supervisor.reports.progress import carry_out
from tests.support import wait_until
from tests.support.scene import fail, reject, retry_in


class Broken:
    """A handler that rejects everything until it is mended."""

    is_mended = False

    def __call__(self, name, lease):
        if not self.is_mended:
            reject(lease)


def all_of_them(scene, ids):
    return scene.admin.clear_dead_until("retry", scene.admin.count_dead().cutoff)


def those_named(scene, ids):
    return Letters(scene.admin).act("retry", dict.fromkeys(reversed(ids)))


def those_found(scene, ids):
    """In steps, as the console does it."""
    found = search.Search(Letters(scene.admin), Filter())
    while not found.is_complete:
        found.advance()
    for start in range(0, found.total, 3):
        yield from found.act("retry", start, min(start + 3, found.total))


@pytest.fixture(params=[all_of_them, those_named, those_found])
def send_back(request, monkeypatch):
    monkeypatch.setattr(search, "_PER_ORDER", 2)
    return lambda scene, ids: carry_out(request.param(scene, ids), "retried")


def park_each(scene, names, **options):
    ids = []
    for name in names:
        ids.append(scene.put(name, **options))
        scene.drain()
    scene.started.clear()
    return ids


def park(scene, message_id):
    assert [*scene.admin.act_on_messages("park", {message_id: None})] == [(message_id, "done")]


def test_the_letters_of_a_partition_run_in_their_order(stage, send_back):
    scene = stage(handler := Broken(), ordered=True)
    ids = park_each(scene, "01234", partition="tenant")
    handler.is_mended = True

    assert send_back(scene, ids) == {"done": 5}
    assert scene.drain() == [*"01234"]


def test_of_letters_with_one_debounce_key_the_newest_runs(stage, send_back):
    scene = stage(handler := Broken())
    ids = park_each(scene, "01234", debounce="row")
    handler.is_mended = True

    assert send_back(scene, ids) == {"done": 1, "dropped": 4}
    assert scene.drain() == ["4"]
    scene.expect_status(ids[0], "cancelled")
    scene.expect_nothing_left()


def test_a_newer_letter_waits_for_an_older_one_that_runs(stage):
    scene = stage(handler := Broken(), concurrency=2)
    old, new = park_each(scene, ["old", "new"], debounce="row")
    handler.is_mended = True
    with scene.holding():
        scene.send_back(old)
        scene.expect("old")
        assert [*scene.admin.act_on_dead("retry", {new: None})] == [(new, "done")]
        scene.expect("old")
        scene.end("old")
        scene.end("new")
        scene.expect_nothing_left()


def test_a_letter_is_newer_by_its_enqueue_and_not_by_its_parking(stage, send_back):
    scene = stage()
    old = scene.put("old", debounce="row")
    with scene.holding():
        scene.lease("old")
        park(scene, new := scene.put("new", debounce="row"))
        scene.end("old", reject)
        scene.expect_counts()

    assert send_back(scene, [old, new]) == {"done": 1, "dropped": 1}
    assert scene.drain() == ["old", "new"]


def test_the_command_reports_what_it_dropped(stage_queue, command):
    park_each(scene := stage_queue(Broken()), "012", debounce="row")

    said = command("dead", "retry", scene.queue.key, "--all").out

    assert "retried 1 dead letter of q\ndropped 2: a newer message" in said


@pytest.mark.parametrize("options", [{}, {"partition": "tenant"}, {"debounce": "row"}])
def test_a_message_that_was_parked_early_is_not_sent_back_early(stage, options):
    scene = stage()
    message_id = scene.put("later", delay="1h", **options)
    (before,) = scene.admin.messages([message_id], whole=False)

    park(scene, message_id)
    scene.send_back(message_id)

    (after,) = scene.admin.messages([message_id], whole=False)
    assert (after.state, after.due_at) == ("delayed", before.due_at)
    scene.skip(3601)
    assert scene.drain() == ["later"]
    scene.expect_nothing_left()


@pytest.mark.parametrize(("how", "state"), [(retry_in("1h"), "delayed"), (fail, "ready")])
def test_a_requested_delay_outlasts_parking_and_a_back_off_does_not(stage, how, state):
    scene = stage(backoff="1h")
    message_id = scene.put("one")
    with scene.holding():
        scene.end("one", how)
        wait_until(lambda: scene.counts() == (0, 0, 1))

    park(scene, message_id)
    scene.send_back(message_id)

    assert [each.state for each in scene.admin.messages([message_id], whole=False)] == [state]
