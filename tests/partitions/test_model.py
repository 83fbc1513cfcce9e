"""The real scripts against a small model, under any order of what workers and outsiders do."""

from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.partitions.scene import GROUP, KEY, PREFIX, leftovers
from tests.support.letters import clear_dead
from workers import Queue
from workers.core import settlement
from workers.core.envelope import ID_FIELD, field_of
from workers.core.settings import FleetSettings, QueueOverrides
from workers.store.address import parse_address
from workers.store.admin import Admin
from workers.store.connection import Connection
from workers.store.leases import LeaseStore
from workers.store.pipelining import run
from workers.store.settling import SettleRequest

HOUR = 3600
PAST = datetime(2020, 1, 1, tzinfo=UTC)
RECORD = {"visibility": HOUR * 1000}
WORKERS = ["wq:test:1", "wq:test:2"]
OPTIONS = st.tuples(
    st.sampled_from(["a", "a", "b", None]),
    st.sampled_from([0, 0, 0, 1, -1]),
    st.sampled_from([None, None, None, "x", "y"]),
    st.sampled_from(["now"] * 5 + ["delayed", "expired"]),
)
# How a lease can end, and the state in which that leaves its message.
ENDINGS = {
    "ack": (settlement.ACK, None),
    "retry": (settlement.retry(HOUR), "retrying"),
    "park": (settlement.park("no"), "dead"),
    "release": (settlement.RELEASE, "again"),
    "give back": (settlement.GIVE_BACK, "again"),
}


@dataclass
class Message:
    """`state` is delayed, due, ready, leased, retrying, again (due for another run) or dead."""

    id: str
    partition: str | None
    priority: int
    debounce: str | None
    is_expired: bool
    state: str
    arrival: int
    worker: str | None = None
    entry: bytes | None = None
    deliveries: int = 0


def holding(*states):
    return precondition(lambda machine: machine.in_state(*states))


class Partitions(RuleBasedStateMachine):
    """The model says which claims are allowed. Whose turn it is, it leaves to the scripts."""

    def __init__(self, url, client, connection, limits):
        super().__init__()
        client.flushall()
        self.client, self.queue = client, Queue(KEY, int)
        self.admin = Admin(parse_address(url), KEY, GROUP)
        options = FleetSettings().for_queue(KEY, QueueOverrides(**limits))
        self.stores = {name: LeaseStore(connection, KEY, options, name) for name in WORKERS}
        self.ordered, self.places = limits.get("ordered"), limits.get("partition_max_running")
        self.messages, self.arrivals = {}, count()

    # The model.

    def in_state(self, *states):
        for each in self.messages.values():  # a successor with no delay keeps its arrival
            if each.state == "next" and not self.is_successor(each):
                each.state = "ready"
        return [each for each in self.messages.values() if each.state in states]

    def under_key(self, debounce):
        alive = [each for each in self.messages.values() if each.state != "dead"]
        return [each for each in alive if debounce and each.debounce == debounce]

    def is_successor(self, message):
        """The dict keeps messages in the order in which they took their keys."""
        return bool(message.debounce) and self.under_key(message.debounce)[0] is not message

    def may_start(self, message):
        if message.state not in ("ready", "again"):
            return False
        if message.partition is None:
            return True
        peers = self.in_state("ready", "leased", "retrying", "again")
        peers = [each for each in peers if each.partition == message.partition]
        if self.ordered:
            return message is min(peers, key=lambda each: each.arrival)
        return not self.places or sum(each.state == "leased" for each in peers) < self.places

    def startable(self):
        return [each for each in self.messages.values() if self.may_start(each)]

    def check_first_delivery(self, message, expired):
        """Until this poll dropped its expired head, a partition ranked by that head."""
        for other in self.startable():
            if self.ordered and other.partition in {each.partition for each in expired}:
                continue
            if other.state == "ready" and not other.is_expired:
                assert other.priority <= message.priority, f"{other} was passed over"
                if message.partition and message.partition == other.partition:
                    is_earlier = other.arrival < message.arrival
                    assert not (is_earlier and other.priority == message.priority)

    # What can happen.

    @initialize()
    def join(self):
        self.stores[WORKERS[0]].create_group()

    @rule(burst=st.lists(OPTIONS, min_size=1, max_size=4))
    def enqueue(self, burst):
        for partition, priority, debounce, when in burst:
            options = {"partition": partition, "priority": priority, "debounce": debounce}
            options |= {"delayed": {"delay": HOUR}, "expired": {"expires": PAST}}.get(when, {})
            for replaced in self.under_key(debounce):
                if replaced.state != "leased":
                    del self.messages[replaced.id]
            state = (
                "delayed" if when == "delayed" else "next" if self.under_key(debounce) else "ready"
            )
            facts = partition, priority, debounce, when == "expired", state, next(self.arrivals)
            message = Message(self.queue.enqueue(0, **options), *facts)
            self.messages[message.id] = message

    @rule(worker=st.sampled_from(WORKERS), want=st.integers(1, 4), retries_first=st.booleans())
    def poll(self, worker, want, retries_first):
        due = {each.id: each for each in self.in_state("due") if not self.is_successor(each)}
        for message_id in map(bytes.decode, self.client.zrange(PREFIX + "delayed", 0, -1)):
            if message := due.pop(message_id, None):  # Redis breaks ties between due times
                message.state, message.arrival = "ready", next(self.arrivals)
        assert not due
        store = self.stores[worker]
        polling = store.polling(
            RECORD,
            want=want,
            holding=0,
            retries_first=retries_first,
            peeks=False,
            also_running=[],
        )
        poll = run(store.connection, polling)
        expired = [self.messages.pop(message_id.decode()) for message_id, *_ in poll.ended]
        assert all(each.is_expired for each in expired)
        for entry, fields, deliveries, *_ in poll.claimed:
            message = self.messages[(field_of(fields, ID_FIELD) or entry).decode()]
            assert self.may_start(message) and not message.is_expired
            if message.state == "ready":
                self.check_first_delivery(message, expired)
            assert deliveries == message.deliveries + 1
            message.state, message.worker = "leased", worker
            message.entry, message.deliveries = entry, deliveries
        if len(poll.claimed) < want and poll.next_due_in != 0:
            assert not self.startable(), "the worker would go to sleep"

    @rule(data=st.data(), message=OPTIONS, worker=st.sampled_from(WORKERS))
    def work(self, data, message, worker):
        """Hypothesis leaves some rules out of each run, so this one makes the others worthwhile."""
        self.enqueue([message])
        self.poll(worker, 2, True)
        if self.in_state("leased"):
            self.settle(data, data.draw(st.sampled_from(list(ENDINGS))))

    @holding("leased")
    @rule(data=st.data(), ending=st.sampled_from(["ack", "ack", *ENDINGS]))
    def settle(self, data, ending):
        self.end_lease(data.draw(st.sampled_from(self.in_state("leased"))), ending)

    def end_lease(self, message, ending):
        how, state = ENDINGS[ending]
        facts = {"id": message.id} | ({"debounce": message.debounce} if message.debounce else {})
        request = SettleRequest(message.entry, message.deliveries, how, facts)
        assert self.stores[message.worker].settle([request])[0] in (b"done", b"parked")
        if state is None or (state == "retrying" and len(self.under_key(message.debounce)) == 2):
            del self.messages[message.id]
        message.state = state
        message.deliveries -= ending == "give back"

    @holding("leased")
    @rule(worker=st.sampled_from(WORKERS))
    def depart(self, worker):
        self.stores[worker].release(crashed=False)
        for message in self.in_state("leased"):
            if message.worker == worker:
                message.state = "again"

    @holding("delayed", "retrying")
    @rule()
    def pass_time(self):
        """A successor's due time is out of reach until the message ahead of it has ended."""
        self.admin.advance((HOUR + 1) * 1000)
        for message in self.in_state("delayed", "retrying"):
            if not self.is_successor(message):
                message.state = "due" if message.state == "delayed" else "again"

    @precondition(lambda machine: machine.messages)
    @rule(data=st.data())
    def cancel(self, data):
        message = data.draw(st.sampled_from(list(self.messages.values())))
        waits = message.state not in ("leased", "dead")
        assert self.queue.cancel(message.id) == waits
        if waits:
            del self.messages[message.id]

    @holding("dead")
    @rule(data=st.data())
    def send_back(self, data):
        message = self.messages.pop(data.draw(st.sampled_from(self.in_state("dead"))).id)
        assert clear_dead(self.admin, "retry", [message.id]) == [message.id]
        if not self.under_key(message.debounce):
            message.state, message.arrival, message.deliveries = "ready", next(self.arrivals), 0
            self.messages[message.id] = message

    @holding("leased", "retrying", "again")
    @rule(data=st.data())
    def finish_from_outside(self, data):
        """As a plain consumer or the first release does. The next sweep finds out."""
        message = data.draw(st.sampled_from(self.in_state("leased", "retrying", "again")))
        self.client.xack(KEY, GROUP, message.entry), self.client.xdel(KEY, message.entry)
        del self.messages[message.id]
        self.client.delete(PREFIX + "swept")
        store = self.stores[WORKERS[0]]
        run(store.connection, store.sweeping(0))

    @invariant()
    def every_message_is_counted_once(self):
        stats = self.admin.stats()
        assert (stats.running, stats.dead) == tuple(
            map(len, map(self.in_state, ["leased", "dead"]))
        )
        assert sum(stats[1:5]) == len(self.messages)

    def teardown(self):
        """Whatever has happened, all that is left runs, and Redis keeps nothing of it."""
        for message in self.in_state("dead"):
            clear_dead(self.admin, "purge", [self.messages.pop(message.id).id])
        for _ in range(len(self.messages) + 3):
            for message in self.in_state("leased"):
                self.end_lease(message, "ack")
            self.pass_time()
            self.poll(WORKERS[0], 50, True)
        assert (self.messages, leftovers(self.client)) == ({}, set())


@pytest.mark.parametrize(
    "limits",
    [{}, {"ordered": True}, {"partition_max_running": 1}, {"partition_max_running": 2}],
    ids=str,
)
def test_the_scripts_do_what_the_model_allows(redis_url, client, limits):
    with closing(Connection(parse_address(redis_url), "test")) as connection:
        run_state_machine_as_test(
            lambda: Partitions(redis_url, client, connection, limits),
            # Shrinking takes minutes on a real server, and the steps are few enough to read.
            settings=settings(max_examples=15, stateful_step_count=40, phases=[Phase.generate]),
        )
