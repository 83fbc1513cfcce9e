"""Which job a message carries, and which queues are a manager's."""

import json

import pytest

from tests.support.letters import clear_dead
from tests.workers.jobs.scripted import PENDING
from workers import Queue
from workers.broker.inspect.admin import Admin
from workers.redis.address import parse_address


@pytest.mark.parametrize("job_id", [7, -7, 1234567890123456789, 10**30, 'a"id":1,'])
def test_parking_its_message_fails_the_job_whatever_its_id(manage, redis_url, client, job_id):
    manager, admin = manage(), Admin(parse_address(redis_url), PENDING, "workqueue")
    submitted = manager.submit({"owner": {"id": 1}, "id": job_id})
    message_id = client.xrange(PENDING)[0][0].decode()

    assert [*admin.act_on_messages("park", {message_id: None})] == [(message_id, "done")]
    assert manager.get(submitted).status == "failed"

    clear_dead(admin, "retry", [message_id])
    assert manager.get(submitted).status == "pending"


def test_a_key_alone_does_not_make_a_queue_a_managers(manage, fleet):
    for key in "{shop}:pending", "{shop}:processing":
        Queue(key, int).enqueue(1)
    manage().submit({"id": 1})

    status = json.loads(fleet.run("status", "--json").stdout)

    assert list(status["jobs"]) == [PENDING]
    assert {key: queue["holds_jobs"] for key, queue in status["queues"].items()} == {
        PENDING: "pending",
        "{shop}:pending": None,
        "{shop}:processing": None,
    }
