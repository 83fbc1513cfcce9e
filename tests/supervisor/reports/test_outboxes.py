from unittest.mock import Mock

from supervisor.reports.outboxes import Outboxes, Reading
from tests.support.waiting import PATIENCE
from workers.features.outbox.table import declared


def test_a_database_that_hangs_is_named_and_not_asked_again_until_it_answers(
    go, monkeypatch, wait_until
):
    monkeypatch.setattr("supervisor.reports.outboxes._PATIENCE", 0.05)
    monkeypatch.setattr("supervisor.reports.outboxes._FRESH_FOR", 0)
    visit = Mock(side_effect=lambda _: go.wait(PATIENCE) and [])
    declared["shop"], outboxes = Mock(visit=visit), Outboxes()

    assert outboxes.read() == {"shop": Reading([], "the database does not answer")}
    wait_until(lambda: visit.called)
    assert outboxes.read()["shop"].error and visit.call_count == 1

    go.set()
    wait_until(lambda: outboxes.read() == {"shop": Reading([])})
