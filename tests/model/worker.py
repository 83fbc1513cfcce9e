"""A real engine whose threads never start. The test calls its parts, one at a time.

Only this file knows the engine's insides.
"""

import asyncio
import json

from supervisor.ipc.messages import Release
from supervisor.sidecar.lease_proxy import LeaseProxy
from tests.model.app import KEY
from workers.api.worker_lease import WorkerLease, run_of
from workers.declarations.pools import workloads
from workers.engine.engine import Engine
from workers.engine.shared.context import Host
from workers.engine.source.seat import Seat
from workers.features.endings.ending import CALL_FIELD
from workers.redis.pipelining import InFlight, run

# Enough for a timer to fire, and for the task that it cancels to end.
_TURNS_OF_THE_LOOP = 4


def name_in(payload):
    return json.loads(payload)["args"].get("name")


class _Sidecar(LeaseProxy):
    def _run(self):
        """It has no thread."""

    def carry_out(self, order):
        self.release(order)
        self._release(order)
        self._connection.close()


class Worker:
    def __init__(self, app, settings, clock, name):
        self._consumer = app.queue._consumer
        (workload,) = workloads([self._consumer], settings)
        host = Host(replica=name, name=f"wq:{name}:0")
        self._engine = Engine(workload, settings, WorkerLease, host, seat=Seat())
        (self._parts,), self._runner = self._engine._queues, self._engine._parts.runner
        self._held, self._store = self._parts.held, self._parts.feed.store
        self._fetcher = self._parts.feed.fetcher
        self._loop, self._tasks = clock.new_event_loop(), []
        self._store.create_group()
        # Each lane runs one message, on the loop that `work` turns.
        self._runner._loop = self._runner._event_loop = self._loop
        self._runner._next = lambda last: None

    @property
    def holding(self):
        """In the order of the stream, which is that in which Redis recovers them."""
        entries = sorted(self._held.all, key=lambda entry: [*map(int, entry.split(b"-"))])
        return [name_in(self._held.all[entry].message.payload) for entry in entries]

    @property
    def prefetched(self):
        return [name_in(each.message.payload) for each in self._held.prefetched]

    @property
    def may_claim(self):
        return not (self._held.all and self._fetcher.last_poll.state == b"alone")

    @property
    def may_read(self):
        return not self._fetcher._peeks and self._fetcher.last_poll.state == b"open"

    def poll(self, want):
        """Returns the names that it claimed, and the poll."""
        polling = self._fetcher._polling(want, len(self._held.all), is_admitted=False)
        return self._claim(polling), self._fetcher.last_poll

    def read(self, want):
        return self._claim(self._fetcher._reading(want))

    def start(self):
        """Start all that is prefetched."""
        runner = self._runner
        while self._held.prefetched:
            each = self._held.prefetched.popleft()
            task = self._loop.create_task(
                runner._run_task(each, runner._queues[0].router.find(each))
            )
            runner._tasks[each] = task
            self._tasks.append(task)

    def give_back(self):
        self._held.give_back_prefetched()

    def work(self):
        """Let the handlers go on, and settle those that end. Returns each one's action, by name."""
        if self._tasks:
            self._loop.run_until_complete(self._yield_to_handlers())
        for task in [each for each in self._tasks if each.done()]:
            self._tasks.remove(task)
            task.result()
        ended = {
            name_in(each.message.payload): each.settlement.action for each in self._held.finished
        }
        completer = self._parts.completer
        while completer.waiting:
            completer.collect()
            run(self._store.connection, completer.flush())
        return ended

    def renew(self):
        self._parts.server.heartbeat._tick()

    def check_in(self):
        self._parts.renewals._check_in()

    def sweep(self):
        InFlight(self._store.connection, self._fetcher._sweeping()).finish()

    def drain(self):
        self._engine.stop_claiming()

    def publish_timeout(self, lease):
        self._runner.is_to_blame = lambda overdue: True
        self._parts.watch._judge_overdue(run_of(lease), run_of(lease).options.timeout)
        self.renew()

    def kill(self, *, crashed=False, timed_out=None):
        """The sidecar then releases what it held, and charges any lease that `timed_out`."""
        message = timed_out and run_of(timed_out).message
        engine, overdue = self._engine, message and (message.entry, message.count)
        known = {KEY: self._consumer}, {KEY: self._parts.context.options}
        order = Release(engine.name, KEY, crashed=crashed, timed_out=overdue)
        _Sidecar(self._parts.context.address, *known, lambda report: None).carry_out(order)
        self.close()

    def close(self):
        """Redis hears nothing more of it."""
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            self._loop.run_until_complete(asyncio.wait(self._tasks))
        self._tasks = []
        self._loop.close()
        self._store.connection.close()
        self._parts.server.for_renewals.close()

    def _claim(self, exchange):
        self._fetcher.arrivals.refusals_seen = self._held.refusals
        run(self._store.connection, exchange)
        self._fetcher.arrivals.unpack()
        self._run_calls()
        return self.prefetched

    def _run_calls(self):
        """A poll that ends a message may also claim the call of its `on_end`."""
        claimed = [*self._held.prefetched]
        if calls := [each for each in claimed if CALL_FIELD in each.message.own]:
            self._held.prefetched.clear()
            self._held.prefetched += calls
            self.start()
            self.work()
            self._held.prefetched += [each for each in claimed if each not in calls]

    async def _yield_to_handlers(self):
        for _ in range(_TURNS_OF_THE_LOOP):
            await asyncio.sleep(0)
