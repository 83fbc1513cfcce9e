"""Made-up parts of a journal, for testing the checker."""

from tests.chaos import terms

LAST_MEMBER = terms.members_of("j")[-1]


def event(event, at=0, **facts):
    return [{"event": event, "at": at, **facts}]


def accepted(queue=terms.THREADS, delay=0):
    return event("accepted", sent=0, messages=[("m", queue, "fast", "1-0", delay)])


def run(start, end, delivery=1, *, name="m", verdict="ack", **facts):
    """Each delivery runs on a host of its own: a, b and so on."""
    usual = {"id": "1-0", "queue": terms.THREADS, "kind": "fast", "pid": delivery, "failures": 0}
    facts = usual | {"lost": False, "cancelled": False} | facts
    facts |= {"name": name, "delivery": delivery, "replica": " abc"[delivery]}
    ending = event("end", end, verdict=verdict, **facts) if end else []
    return event("start", start, **facts) + ending


def neighbour(start, end):
    """Another message, in another worker of the first delivery's replica."""
    return event("unsure", names=["n"]) + run(start, end, name="n", id="9-0", pid=9)


def forking(start, end):
    """Another message in the first delivery's worker, whose handler forks."""
    return event("unsure", names=["f"]) + run(start, end, name="f", id="8-0", kind="forking")


def receipt(of):
    return run(20, 21, name="receipt m", id="2-0", kind="receipt", queue=terms.RECEIPTS, of=of)


def outage(since, until, scope="a"):
    return event("outage", until, since=since, scope=scope)


def crowd(count, queue, **facts):
    names = [str(number) for number in range(count)]
    runs = [each for name in names for each in run(1, 2, name=name, id=name, queue=queue, **facts)]
    return event("unsure", names=names) + runs


def parked(crashes):
    return event("parked", 50, name="m", kind="fast", reason="crashed", crashes=crashes)


def worker(until, pid=1, queue=terms.THREADS, memory=1):
    facts = {"replica": "a", "queue": queue, "memory": memory}
    return event("worker", until + 0.1, pid=pid, since=0, seen=until, **facts)


def renewal(at, queue=terms.THREADS, delivery=1):
    return event("renewal", at, queue=queue, id="1-0", delivery=delivery, pid=delivery, since=1)


def given_back(at, pid=1):
    return event("given back", at, queue=terms.THREADS, id="1-0", delivery=1, pid=pid)


def stop(at, killed=False):
    return event("stop", at, replica="a", killed=killed)


def pulse(at):
    return event("pulse", at, name="m", delivery=1)


def order(since, until, retried):
    return event("order", until, since=since, retried=retried)


def rejections(*starts):
    runs = (
        run(start, start + 1, delivery, verdict="reject", queue=terms.REVIVED)
        for delivery, start in enumerate(starts, 1)
    )
    return accepted() + parked(0) + [each for events in runs for each in events]


def task(*arguments, **facts):
    return run(*arguments, queue=terms.TASKS, **facts)


def outcome(status, of=None):
    """A task, and how it ended. `of` is the delivery whose result it has."""
    result = of and {"name": "m", "delivery": of}
    facts = {"name": "m", "status": status, "result": result}
    return accepted(terms.TASKS) + event("outcome", 60, **facts) + event("reported", 60, **facts)


def cancel(at, answer=True, status="cancelled", **facts):
    facts = {"is_async": False, "force": False, "is_deaf": False, "since": at} | facts
    return event("cancel", at, name="m", answer=answer, status=status, **facts)


def in_order(place, *arguments, partition="p", **facts):
    name = f"ordered-{place}"
    facts |= {"name": name, "id": name, "partition": partition, "place": place}
    return event("unsure", names=[name]) + run(*arguments, queue=terms.ORDERED, **facts)


def join(last_member):
    """All members but the last have run in the usual way."""
    names = terms.members_of("j")
    runs = [each for name in names[:-1] for each in run(1, 2, name=name, id=name)]
    messages = [(name, terms.WORKFLOWS, "fast", None, 0) for name in names]
    return (
        event("join", name="j") + event("accepted", sent=0, messages=messages) + runs + last_member
    )


def member(*arguments, **facts):
    return run(*arguments, name=LAST_MEMBER, **facts)


def callback(start, delivery=1, *, kind="then", last=1, **facts):
    """`last` is the delivery of the last member whose result it gets."""
    results = [{"name": name, "delivery": 1} for name in terms.members_of("j")[:-1]]
    results.append(last and {"name": LAST_MEMBER, "delivery": last})
    ran = run(start, start + 1, delivery, name=f"j/{kind}", kind=kind, **facts)
    return ran + event("results", start, name=f"j/{kind}", results=results)


def began(at, delivery):
    return event("step began", at, name="m", step=0, delivery=delivery)


def returned(at, delivery, value):
    return event("step returned", at, name="m", step=0, delivery=delivery, value=value)
