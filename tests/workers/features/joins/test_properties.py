"""The join scripts against a model, under any order of endings, sweeps and repeated requests."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.letters import clear_dead
from tests.support.tasks import leftovers
from workers import Join, Queue
from workers.broker.leases import LeaseStore
from workers.broker.settle.requests import SettleRequest
from workers.core import settlement
from workers.declarations.options import FleetSettings
from workers.redis import pipelining
from workers.redis.connection import Connection

ACTIONS = ["ack", "ack", "ack", "release", "park", "cancel", "xdel", "retry", "purge", "give up"]


class Run:
    """One join, a worker that is driven by hand, and what should have become of each member."""

    def __init__(self, client, admin, store, size, has_otherwise):
        self.client, self.admin, self.store = client, admin, store
        self.jobs, callbacks = Queue("jobs", int), Queue("callbacks", str)
        otherwise = callbacks.prepare("otherwise") if has_otherwise else None
        members = map(self.jobs.prepare, range(size))
        self.handle = Join(members, then=callbacks.prepare("then"), otherwise=otherwise).enqueue()
        self.ids = [entry.decode() for entry, _ in client.xrange("jobs")]
        self.places = ["live"] * size
        self.outcomes = {}  # the first ending of a member that counts
        self.has_otherwise, self.is_cancelled = has_otherwise, False

    def act(self, action, number):
        id, place = self.ids[number], self.places[number]
        if action == "give up":
            self.give_up()
        elif place == "dead" and action in ("retry", "purge"):
            assert clear_dead(self.admin, action, [id]) == [id]
            self.move(number, "live" if action == "retry" else "gone")
        elif place == "live" and action == "cancel":
            assert self.jobs.cancel(id)
            self.move(number, "gone")
        elif place == "live" and action == "xdel":
            self.client.xdel("jobs", self.entry_of(number)[0])
            self.move(number, "gone")
        elif place == "live" and action in ("ack", "park", "release"):
            self.settle(action, number)

    def give_up(self):
        is_open = len(self.outcomes) < len(self.ids) and not self.is_cancelled
        assert self.handle.cancel() == is_open
        if is_open:
            self.is_cancelled = True
            for number, place in enumerate(self.places):
                if place == "live" and number not in self.outcomes:
                    self.move(number, "gone")

    def settle(self, action, number):
        entry, fields = self.entry_of(number)
        self.client.xclaim("jobs", "workqueue", "wq:test", 0, [entry], retrycount=1, force=True)
        how = {"ack": settlement.ACK, "park": settlement.park("no"), "release": settlement.RELEASE}
        own = {"wq1.id": self.ids[number], "wq1.join": fields[b"wq1.join"]}
        request = SettleRequest(entry, 1, how[action], own, result=b"%d" % number)
        first, repeated = self.store.settle([request, request])
        assert (first in (b"done", b"parked"), repeated) == (True, b"refused")
        if action == "ack":
            self.outcomes.setdefault(number, number)
        self.move(number, {"ack": "gone", "park": "dead", "release": "live"}[action])

    def entry_of(self, number):
        return next(row for row in self.client.xrange("jobs") if int(row[1][b"data"]) == number)

    def move(self, number, place):
        self.places[number] = place
        if place == "gone":
            self.outcomes.setdefault(number, None)

    def sweep(self):
        for _ in range(2):  # what one sweep finds may decide the fate of a parked member
            self.client.delete("{jobs}:wq1:swept")
            pipelining.run(self.store.connection, self.store.sweeping(0))
        if self.has_otherwise or self.is_cancelled or None in self.outcomes.values():
            for number, place in enumerate(self.places):
                if place == "dead":
                    self.outcomes.setdefault(number, None)

    def check(self):
        state, outcomes, size = self.handle.state(), self.outcomes, len(self.ids)
        failed = list(outcomes.values()).count(None)
        assert (state.succeeded, state.failed) == (len(outcomes) - failed, failed)
        expected = []
        if len(outcomes) == size:
            expected = ["otherwise"] * self.has_otherwise if failed else ["then"]
        callbacks = [fields for _, fields in self.client.xrange("callbacks")]
        assert [fields[b"data"].decode() for fields in callbacks] == expected
        if callbacks:
            assert json.loads(callbacks[0][b"wq1.joined"])["failed"] == failed
            assert list(state.results()) == [outcomes[number] for number in range(size)]


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(
    size=st.integers(1, 4),
    has_otherwise=st.booleans(),
    actions=st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 3)), max_size=10),
)
def test_one_callback_is_enqueued_when_the_last_member_ends(
    client, admin, size, has_otherwise, actions
):
    client.flushall()
    connection = Connection(admin.address, "test")
    store = LeaseStore(connection, "jobs", FleetSettings().for_queue("jobs"), "wq:test")
    store.create_group()
    run = Run(client, admin, store, size, has_otherwise)
    to_the_end = [(action, number) for action in ("ack", "purge") for number in range(size)]

    for action, number in actions + to_the_end:
        run.act(action, number % size)
        run.sweep()
        run.check()

    for entry, _ in client.xrange("callbacks"):
        assert Queue("callbacks", str).cancel(entry.decode())
    connection.close()
    assert [key for key in leftovers(client) if b":join" in key and client.ttl(key) < 0] == []
