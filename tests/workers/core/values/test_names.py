"""A subclass of `str`, such as an Enum's member, names what its characters do."""

from enum import Enum

from tests.support.waiting import PATIENCE
from tests.workers.jobs.scripted import Scripted
from workers import Queue, TaskQueue, current_lease
from workers.features.schedules import declared
from workers.jobs import JobManager, Report
from workers.testing import drain


def member(text):
    return Enum("Name", {"MEMBER": text}, type=str).MEMBER


def test_a_queue_is_the_same_under_either_form_of_its_key(client):
    producer, seen = Queue(member("mail"), int, group=member("senders")), []
    producer.enqueue(1, delay="1h")
    producer.enqueue(2, partition=member("a"))
    assert producer.cancel(member(producer.enqueue(3, delay="1h")))
    consumer = Queue("mail", int, group="senders")
    consumer.consumer()(lambda number, lease: seen.append((number, lease.partition)))

    drain(consumer, skip_delays=True)

    assert seen == [(2, "a"), (1, None)]
    assert (type(producer.key), client.keys("*MEMBER*")) == (str, [])


def test_the_names_of_tasks_and_of_what_they_are_given(client):
    tasks, seen = TaskQueue(member("jobs"), keep_result="1h"), []

    @tasks.task(name=member("greet"))
    def greet(number: int) -> int:
        seen.append(current_lease().headers)
        return current_lease().step(member("count"), lambda: number)

    first = greet.using(dedup=member("a"), headers={member("b"): member("c")}).enqueue(1)
    assert greet.using(dedup="a").enqueue(2).id == first.id
    greet.using(debounce=member("a")).enqueue(3)
    last = greet.using(debounce="a").enqueue(4)
    drain(tasks)

    assert [greet.handle(member(each.id)).result(0) for each in (first, last)] == [1, 4]
    assert (sorted(seen, key=len), f"{greet.name}") == ([{}, {"b": "c"}], "greet")


def test_a_schedule():
    Queue("jobs", int).schedule(member("daily"), 1, cron=member("@daily"), tz=member("Asia/Tokyo"))

    (schedule,) = declared.schedules(["jobs"])
    assert f"{schedule.name} {schedule.rule}" == "daily 0 0 * * * Asia/Tokyo"


def test_a_job_manager_and_a_jobs_id(work):
    backend = Scripted(check=[Report.succeeded(1)])
    manager = JobManager(dict[str, str], backend, name=member("builds"), check_interval="10ms")
    for queue in manager.queues:
        work(queue)

    JobManager(dict[str, str], name="builds").submit({"id": member("nightly")})

    assert manager.wait(member("nightly"), PATIENCE).result == 1
