"""The app under test: two tasks whose runs last until the driver says how they go on."""

import asyncio
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from pydantic import AfterValidator

from tests.model.actions import HOUR, KEEP_RESULT, KEPT, PLAIN, Call, In
from workers import Backoff, Join, Limit, TaskQueue, current_lease

KEY = "q"


def _raise(error, lease):
    raise error("it went wrong")


def _retry_and_raise(lease):
    lease.retry_after(HOUR)
    _raise(ConnectionError, lease)


ENDINGS = {
    "ack": lambda lease: None,
    "retry": lambda lease: lease.retry(),
    "retry in an hour": lambda lease: lease.retry_after(HOUR),
    "retry at once": lambda lease: lease.retry_after(0),
    "raise": partial(_raise, ConnectionError),
    "raise another": partial(_raise, KeyError),
    "retry and raise": _retry_and_raise,
    "reject": lambda lease: lease.reject("it is of no use"),
}


class Run:
    """One call of a handler. `orders` takes "step", or an ending with its follow-ups."""

    def __init__(self, lease):
        self.lease, self.orders = lease, asyncio.Queue()
        self.values, self.computed = [], []  # what its steps gave, and which of them it ran

    def step(self):
        before = len(self.computed)
        while len(self.computed) == before:
            number = len(self.values)
            self.values.append(self.lease.step(f"step-{number}", partial(self._compute, number)))

    def _compute(self, number: int) -> int:
        self.computed.append(number)
        return number


class App:
    def __init__(self, url, options, clock):
        self.runs, self.is_outdated, self._clock = {}, False, clock
        options = dict(options)
        if first := options["backoff"]:
            options["backoff"] = Backoff(first, cap=4 * first, jitter=0)
        if options.pop("retries_only_some", False):
            options["retry_on"] = ConnectionError
        for name in options.keys() & {"rate", "partition_rate", "task_rate"}:
            options[name] = f"{options[name]}/1h"
        self.endings = []
        options["on_end"] = self._note if options.get("on_end") else None
        # Only the first task has limits of its own.
        own = {name: options.pop(f"task_{name}", None) for name in ("max_running", "rate")}
        most = options.pop("shared_max_running", None)
        limit = most and Limit("shared", max_running=most)
        self.queue = TaskQueue(KEY, url=url, concurrency=50, **options)

        async def handle(name: Annotated[str, AfterValidator(self._understood)]) -> str:
            await self._run(name)
            return f"result of {name}"

        self.tasks = {
            KEPT: self.queue.task(name=KEPT, keep_result=KEEP_RESULT, limit=limit, **own)(handle),
            PLAIN: self.queue.task(name=PLAIN, limit=limit)(handle),
        }

    def using(self, call):
        options = {name: self._resolved(value) for name, value in call.options.items()}
        return self.tasks[call.task].using(**options)

    def prepare(self, sent):
        if isinstance(sent, Call):
            return self.using(sent).prepare(sent.name)
        return Join(
            map(self.prepare, sent.members),
            then=self.prepare(sent.then),
            otherwise=sent.otherwise and self.prepare(sent.otherwise),
        )

    async def _run(self, name):
        run = self.runs[name] = Run(current_lease())
        while (order := await run.orders.get()) == "step":
            run.step()
        ending, follow_ups = order
        for each in follow_ups:
            run.lease.enqueue_on_ack(self.prepare(each))
        ENDINGS[ending](run.lease)

    async def _note(self, ending):
        self.endings.append((ending.args["name"], ending.status, ending.failures))

    def _understood(self, name):
        if self.is_outdated:
            raise ValueError("only a newer release understands this")
        return name

    def _resolved(self, value):
        if isinstance(value, In):
            return datetime.fromtimestamp(self._clock.now + value.seconds, UTC)
        return value
