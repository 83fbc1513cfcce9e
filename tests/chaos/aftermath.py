"""What Redis and the process table hold once the work should be done."""

import json

from tests.chaos import terms
from tests.support import servers
from tests.support.letters import clear_dead, dead_ids
from workers.broker.inspect.admin import Admin
from workers.redis.address import parse_address


def backlog(client):
    """Read in one step, since a message can move from one key to another."""
    step = client.pipeline()
    for key in terms.QUEUES:
        step.xlen(key)
        for waiting in ("delayed", "backlog", "joins"):
            step.zcard(f"{{{key}}}:wq1:{waiting}")
    return sum(step.execute())


def consumers(client):
    return [
        f"{consumer['name'].decode()} of {key}"
        for key in terms.QUEUES
        for consumer in client.xinfo_consumers(key, terms.GROUP)
        if consumer["name"] not in terms.HOLDING_CONSUMERS
    ]


def registered_pids(client):
    return {
        json.loads(record).get("pid")
        for key in terms.QUEUES
        for record in client.hvals(f"{{{key}}}:wq1:workers")
    }


def collect_dead_letters(url, journal):
    """Write them down and purge them, as an operator would."""
    with servers.connect(url) as client:  # no worker is left to report a purge
        client.delete(f"{{{terms.TASKS}}}:wq1:on_end")
    for key in terms.QUEUES:
        admin = Admin(parse_address(url), key, terms.GROUP)
        ids = dead_ids(admin)
        for letter in admin.dead_letters(ids, whole=True):
            data = json.loads(letter.data)
            message = data["args"]["message"] if key in terms.TASK_QUEUES else data
            journal.write(
                "parked",
                name=message.get("name") or f"{message['kind']} {letter.id}",
                kind=message["kind"],
                reason=letter.reason,
                crashes=letter.crashes,
            )
        clear_dead(admin, "purge", ids)


def leftovers(client, hosts):
    for key in client.scan_iter(count=1000):
        is_empty_queue = key.decode() in terms.QUEUES and client.xlen(key) == 0
        if client.pttl(key) == -1 and not is_empty_queue:
            yield f"key {key.decode()}"
    for key in terms.QUEUES:
        if pending := client.xpending(key, terms.GROUP)["pending"]:
            yield f"{pending} pending entries in {key}"
    for consumer in consumers(client):
        yield f"consumer {consumer}"
    for host in hosts:
        for replica in host.present:
            for pid, title in replica.titles().items():
                yield f"process {pid} ({title}) of {host.name}/{replica.name}"
        for replica in host.asked_to_stop:
            if status := replica.process.poll():
                yield f"exit status {status} of {host.name}/{replica.name}"
