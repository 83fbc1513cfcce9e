"""An app of tasks, partitions, joins and steps, which the latest release runs as well."""

import sys

from probe import hold, record, released

import workers
from workers import Join, TaskQueue, current_lease

tasks = TaskQueue("shop", concurrency=4, ordered=True, backoff="1h", keep_result="36500d")


@tasks.task
def work(name: str) -> str:
    lease = current_lease()
    lease.step("first", lambda: record("step", name=name))
    facts = {"failures": lease.failures, "headers": lease.headers, "code": workers.__file__}
    record("run", name=name, **facts)
    lease.progress({"name": name})
    if not released("mended"):
        if name.startswith("held"):
            hold("never")
        if name.startswith("rejected"):
            lease.reject("no such café")
        if name.startswith(("raises", "rejected")):
            raise ValueError("out of stock")
    return name.upper()


@tasks.task
def gather() -> None:
    record("gathered", results=list(current_lease().join.results()))


def send_load(batch):
    """Work of every kind, none of which fails."""
    for number in range(10):
        work.using(partition=f"p{number % 2}").enqueue(f"ordered {number % 2} {batch} {number}")
    work.using(priority=5, expires="1h").enqueue(f"urgent {batch}")
    work.using(debounce=str(batch), delay="10ms").enqueue(f"debounced {batch}")
    work.using(dedup=str(batch), dedup_for="1h").enqueue(f"once {batch}")
    members = [work.prepare(f"member {batch} {number}") for number in range(3)]
    Join(members, then=gather.prepare()).enqueue()
    record("sent", batch=batch, code=workers.__file__)


if __name__ == "__main__":
    for batch in sys.argv[1:]:
        send_load(int(batch))
