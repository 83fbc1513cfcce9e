"""What Redis and the process table hold once the work should be done."""

import json

from tests.chaos import terms
from workers.store.address import parse_address
from workers.store.admin import Admin

GROUP = "workqueue"
SHELVES = {b"wq:waiting", b"wq:returned", b"wq:suspects"}


def backlog(client):
    """Read in one step, since a message can move from one key to another."""
    step = client.pipeline()
    for key in terms.QUEUES:
        step.xlen(key).zcard(f"{{{key}}}:wq1:delayed")
    return sum(step.execute())


def consumers(client):
    return [
        f"{consumer['name'].decode()} of {key}"
        for key in terms.QUEUES
        for consumer in client.xinfo_consumers(key, GROUP)
        if consumer["name"] not in SHELVES
    ]


def registered_pids(client):
    return {
        json.loads(record).get("pid")
        for key in terms.QUEUES
        for record in client.hvals(f"{{{key}}}:wq1:workers")
    }


def collect_dead_letters(url, journal):
    """Write them down and purge them, as an operator would."""
    for key in terms.QUEUES:
        admin = Admin(parse_address(url), key, GROUP)
        ids = admin.dead_ids(0, admin.stats().dead)
        for letter in admin.dead_letters(ids, whole=True):
            task = json.loads(letter.data)
            journal.write(
                "parked",
                name=task.get("name") or f"{task['kind']} {letter.id}",
                kind=task["kind"],
                reason=letter.reason,
                crashes=letter.crashes,
            )
        list(admin.clear_dead("purge", ids))


def leftovers(client, hosts):
    for key in client.scan_iter(count=1000):
        is_empty_queue = key.decode() in terms.QUEUES and client.xlen(key) == 0
        if client.pttl(key) == -1 and not is_empty_queue:
            yield f"key {key.decode()}"
    for key in terms.QUEUES:
        if pending := client.xpending(key, GROUP)["pending"]:
            yield f"{pending} pending entries in {key}"
    for consumer in consumers(client):
        yield f"consumer {consumer}"
    for host in hosts:
        for replica in host.fleet.replicas:
            for pid, title in replica.titles().items():
                yield f"process {pid} ({title}) of {host.name}/{replica.name}"
        for replica in host.asked_to_stop:
            if status := replica.process.poll():
                yield f"exit status {status} of {host.name}/{replica.name}"
