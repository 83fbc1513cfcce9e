"""An app's tests freeze the time. Each case runs in a process of its own, lest it hang."""

import sys

import pytest

FREEZERS = {
    "freezegun": "freezegun.freeze_time('2001-02-03')",
    "time_machine": "time_machine.travel('2001-02-03', tick=False)",
}
CASES = """
    import datetime
    import pytest
    from workers import TaskQueue
    from workers.jobs import JobManager
    from workers.testing import drain

    tasks = TaskQueue("tasks", keep_result="1m", backoff="10ms")

    @tasks.task
    def year() -> int:
        return datetime.date.today().year

    @tasks.task(timeout="50ms", max_attempts=2)
    async def sleep():
        await asyncio.sleep(60)

    def waits():
        now, soon = year.enqueue(), year.using(delay="50ms").enqueue()
        overdue = sleep.enqueue()
        drain(tasks, raise_errors=False)
        assert (now.result(), soon.result(), overdue.state().failures) == (2001, 2001, 2)

        with Worker(tasks):
            assert asyncio.run(year.using(delay="50ms").enqueue().aresult(timeout=20)) == 2001

        late, builds = year.using(delay="1h").enqueue(), JobManager(dict, name="builds")
        job = builds.submit({})
        for wait in (
            lambda: drain(tasks, timeout=0.2),
            lambda: late.result(timeout=0.05),
            lambda: asyncio.run(late.aresult(timeout=0.05)),
            lambda: builds.wait(job, timeout=0.05),
            lambda: asyncio.run(builds.await_(job, timeout=0.05)),
        ):
            pytest.raises(TimeoutError, wait)
"""


@pytest.mark.parametrize("library", FREEZERS)
def test_waits_end_in_real_time_while_handlers_see_the_frozen_one(fleet, needs, library):
    needs(library)
    fleet.write_app(f"""{CASES}
    import {library}
    with {FREEZERS[library]}:
        waits()
    """)

    assert fleet.launch([sys.executable, "app.py"]).wait() == 0
