"""Does each action to the product and to the model, and fails where they disagree."""

from functools import singledispatchmethod
from itertools import count

from tests.model import actions as act
from tests.model import orders
from tests.model.actions import HOUR, INVALID_TIMEOUT, VISIBILITY_TIMEOUT
from tests.model.app import KEY, App
from tests.model.claims import Claims
from tests.model.model import LIVE, WAITING, Model
from tests.model.reports import Reports, agree, counts_in
from tests.model.runs import Runs
from tests.model.worker import Worker
from workers.broker.keys import keys_of
from workers.declarations.options import FleetSettings

GROUP, WORKERS = "workqueue", 2


class Driver:
    """An action that makes no sense just now does nothing, so any can be left out of a scenario."""

    def __init__(self, server, client, clock, options):
        self.model = model = Model(options, clock)
        self._client, self._clock = client, clock
        self._claims = Claims(model)
        self._runs = Runs(model, self._claims)
        self._app = App(server.url, options, clock)
        self._settings = FleetSettings(
            redis_url=server.url,
            consumer_group=GROUP,
            visibility_timeout=VISIBILITY_TIMEOUT,
            invalid_timeout=INVALID_TIMEOUT,
        )
        self._reports = Reports(model, self._app, self._settings)
        self._numbers = count()
        self._workers = [self._new_worker() for _ in range(WORKERS)]

    def do(self, action):
        self._do(action)
        self._clock.step(1)
        self._reports.check()

    def wind_down(self):
        """Whatever has happened, all that is left runs, and Redis keeps nothing of it."""
        model = self.model
        self.do(act.Pause(False))
        for _ in range(2 * len(model.messages) + 5):
            for message in model.in_state("leased"):
                if message.state == "leased":
                    has_started, worker = message.has_started, message.worker
                    self.do(
                        act.Finish(message.name, "ack") if has_started else act.GiveBack(worker)
                    )
            if model.in_state("dead"):
                self.do(act.Order("dead purge"))
            if not model.in_state(*LIVE):
                break
            self.do(act.Claim(0, 20))
            if not model.in_state("leased"):
                self.do(act.Wait(4))
        assert not model.in_state(*LIVE), f"{model.in_state(*LIVE)} never ran"
        if model.joins:  # only then, since a sweep would also tidy away a leak
            self.do(act.Sweep())
        self.do(act.Wait(25))  # for what is kept on purpose
        self.do(act.Claim(0, 1))
        self.do(act.Claim(0, 1))  # which finds that the last has emptied the backlog
        for worker in self._workers:
            worker.kill()
        prefix = keys_of(KEY).prefix
        for key in (prefix + "on_end", *self._client.keys(prefix + "figures:*")):
            if self._client.pttl(key) > 0:
                self._client.delete(key)  # it serves the fleet, and expires by itself
        agree("the keys that are left", self._client.keys("*"), [KEY.encode()])
        (group,) = self._client.xinfo_groups(KEY)
        agree("entries and pending ones", (self._client.xlen(KEY), group["pending"]), (0, 0))

    def close(self):
        for worker in self._workers:
            worker.close()

    @singledispatchmethod
    def _do(self, action):
        raise NotImplementedError(action)

    # Producers.

    @_do.register
    def _enqueue(self, action: act.Enqueue):
        for sent in action.sent:
            stored = self.model.send(sent)
            self._reports.forget_lost_ids()
            if isinstance(sent, act.Fan):
                self._app.prepare(sent).enqueue()
            else:
                given, ids = self._app.using(sent).enqueue(sent.name).id, self._reports.ids
                if stored.has_lost_its_id:  # it lives on only in its dedup key
                    continue
                if stored.name == sent.name:
                    assert given not in ids.values(), f"{sent.name} was dropped as a duplicate"
                agree(f"the id for {sent.name}", given, ids.setdefault(stored.name, given))

    @_do.register
    def _cancel(self, action: act.Cancel):
        if message_id := self._reports.ids.get(action.name):
            message = self.model.messages[action.name]
            answer = self._app.queue.cancel(message_id, running=action.running)
            agree("cancel's answer", answer, self.model.cancel(message, action.running))

    # Workers.

    @_do.register
    def _claim(self, action: act.Claim):
        self._give_back(act.GiveBack(action.worker))
        worker, reads = self._workers[action.worker], action.reads
        if not worker.may_claim:
            return
        self._poll(action.worker, 0 if reads else action.want)
        if reads and worker.may_read:
            self._claims.read(action.worker, self._named(worker.read(action.want)))
        if action.starts:
            self._start(worker, action.is_outdated)

    @_do.register
    def _start_late(self, action: act.Start):
        self._check_in(act.CheckIn(action.worker))  # a lane would ask for it, and wait
        self._start(self._workers[action.worker], is_outdated=False)

    def _start(self, worker, is_outdated):
        prefetched = self._named(worker.prefetched)
        for message in prefetched:
            self._app.runs.pop(message.name, None)
        self._app.is_outdated = is_outdated
        worker.start()
        ended, self._app.is_outdated = worker.work(), False
        for message in prefetched:
            if ended.get(message.name) == "give_back":
                assert message.claimed_at < self.model.now, f"{message} was given back at once"
                self._runs.give_back(message)
                continue
            run = self._app.runs.get(message.name)
            agree(f"{message.name} runs", bool(run), self._runs.start(message, is_outdated))
            if run:
                self._reports.check_lease(message, run.lease)

    @_do.register
    def _check_in(self, action: act.CheckIn):
        worker = self._workers[action.worker]
        cancelled = {each for each in self._named(worker.holding) if each.is_cancelled}
        worker.check_in()
        ended = self._named(worker.work())
        agree("the interrupted runs", set(ended), {each for each in cancelled if each.has_started})
        for message in ended:
            self._runs.interrupt(message)

    def _poll(self, number, want):
        self._reports.take_calls()
        names, poll = self._workers[number].poll(want)
        claimed, expired = self._named(names), self._reports.expired_in(poll)
        would_sleep = len(claimed) < want and poll.next_due_in != 0
        self._claims.polled(number, claimed, expired, would_sleep=would_sleep)

    @_do.register
    def _give_back(self, action: act.GiveBack):
        worker = self._workers[action.worker]
        worker.give_back()
        for message in self._named(worker.work()):
            self._runs.give_back(message)

    @_do.register
    def _step(self, action: act.Step):
        if message := self._running(action.name):
            run, message.steps = self._tell(message, "step"), message.steps + 1
            agree("the steps' values", run.values, [*range(message.steps)])
            agree("the step that ran", run.computed[-1], message.steps - 1)

    @_do.register
    def _finish(self, action: act.Finish):
        if message := self._running(action.name):
            self._tell(message, (action.ending, action.follow_ups))
            self._runs.finish(message, action.ending, action.follow_ups)

    @_do.register
    def _deploy(self, action: act.Deploy):
        worker, ending = self._workers[action.worker], action.ending
        worker.drain()
        self._give_back(act.GiveBack(action.worker))
        for message in self._named(worker.holding):
            if ending:
                self._tell(message, "step" if ending == "step" else (ending, ()))
            if ending in (None, "step"):
                self._runs.interrupt(message)
            else:
                self._runs.finish(message, ending, is_stopping=True)
        assert not (ending and worker.holding), f"{worker.holding} went on through the drain"
        self._replace(action.worker)

    @_do.register
    def _crash(self, action: act.Crash):
        self._runs.crash(self._named(self._workers[action.worker].holding))
        self._replace(action.worker, crashed=True)

    @_do.register
    def _hang(self, action: act.Hang):
        if not ("timeout" in self.model.options and (message := self._running(action.name))):
            return
        worker = self._workers[message.worker]
        held, lease = self._named(worker.holding), self._app.runs[action.name].lease
        if action.holds_gil and held == [message]:
            self._replace(message.worker, timed_out=lease)
            self._runs.time_out(message)
            return
        if not action.holds_gil:
            worker.publish_timeout(lease)
        self._replace(message.worker, crashed=True)
        self._runs.crash(held, timed_out=None if action.holds_gil else message)

    @_do.register
    def _sweep(self, action: act.Sweep):
        for worker in self._workers:
            worker.renew()
        self._workers[0].sweep()
        self.model.sweep()

    # Operators.

    @_do.register
    def _pause(self, action: act.Pause):
        self._reports.command("pause" if action.paused else "resume", KEY)
        self.model.is_paused = action.paused

    @_do.register
    def _order(self, action: act.Order):
        (kind, verb), reports = action.command.split(), self._reports
        if action.names:
            names = [name for name in action.names if name in reports.ids]
            words = [reports.ids[name] for name in names]
        else:
            words = ["--all", *(f"--{name}={value}" for name, value in action.filters.items())]
            names = reports.matching(kind, action.filters)
        if words:
            carry_out = orders.on_letters if kind == "dead" else orders.on_messages
            reported = counts_in(reports.command(kind, verb, KEY, *words))
            agree("the report", reported, carry_out(self.model, verb, self._named(names)))

    @_do.register
    def _cancel_join(self, action: act.CancelJoin):
        if join := self.model.joins.get(action.name):
            report = self._reports.command("joins", "cancel", self._reports.join_ids[action.name])
            agree("the join is cancelled", report["cancelled"], self.model.cancel_join(join))

    # The rest.

    @_do.register
    def _wait(self, action: act.Wait):
        self._clock.step(action.hours * HOUR)
        for worker in self._workers:
            overdue = {each for each in self._named(worker.holding) if self._runs.is_overdue(each)}
            ended = self._named(worker.work())
            agree("the runs that timed out", set(ended), overdue)
            for message in ended:
                self._runs.time_out(message)

    @_do.register
    def _vanish(self, action: act.Vanish):
        message = self.model.messages.get(action.name)
        if not (message and (message.state == "again" or self._running(action.name))):
            return
        if message.is_cancelled or len(self.model.in_state(*WAITING, "leased", "dead")) > 20:
            return  # a sweep looks at a random sample of so many
        self.do(act.Sweep())  # `dedup_for` counts from when a sweep last saw it
        message_id = self._reports.ids[action.name]
        entry = self._client.hget(keys_of(KEY).prefix + "moved", message_id) or message_id
        self._client.xack(KEY, GROUP, entry)
        self._client.xdel(KEY, entry)
        if message.state == "leased":
            self._tell(message, ("ack", ()))  # which Redis refuses
        self.model.end(message, "vanished")
        self._sweep(act.Sweep())

    def _named(self, names):
        return [self.model.messages[name] for name in names]

    def _running(self, name):
        message = self.model.messages.get(name)
        return message if message and message.state == "leased" and message.has_started else None

    def _tell(self, message, order):
        run = self._app.runs[message.name]
        run.orders.put_nowait(order)
        self._workers[message.worker].work()
        return run

    def _new_worker(self):
        return Worker(self._app, self._settings, self._clock, f"replica-{next(self._numbers)}")

    def _replace(self, number, **how):
        self._workers[number].kill(**how)
        self._workers[number] = self._new_worker()
