"""`JobManager(result=)` types a job's result, as a return annotation does a task's."""

import asyncio
from datetime import date

import pytest
from pydantic import BaseModel

from tests.support import wait_until
from tests.support.waiting import PATIENCE
from tests.workers.jobs.scripted import Scripted
from workers.jobs import JobManager, Report


class Build(BaseModel):
    on: date


@pytest.fixture
def finish(work):
    """Submit a job whose backend reports `value`, and return the manager and the id."""

    def finish(value, **options):
        backend = Scripted(check=[Report.succeeded(value)])
        manager = JobManager(dict, backend, name="builds", check_interval="10ms", **options)
        for queue in manager.queues:
            work(queue)
        return manager, manager.submit({})

    return finish


@pytest.mark.parametrize("value", [Build(on=date(2030, 1, 2)), {"on": "2030-01-02"}])
def test_a_result_is_read_as_its_type_and_as_json_without_one(finish, value):
    manager, job = finish(value, result=Build)

    states = [manager.wait(job, PATIENCE), manager.get(job), asyncio.run(manager.await_(job))]

    assert [each.result for each in states] == [Build(on=date(2030, 1, 2))] * 3
    assert JobManager(dict, name="builds").get(job).result == {"on": "2030-01-02"}


def test_a_result_of_another_type_is_no_success(finish):
    manager, job = finish({"on": "some day"}, result=Build)

    error = wait_until(lambda: manager.get(job).error)

    assert "Build" in error
    assert (manager.get(job).status != "succeeded", manager.get(job).result) == (True, None)
