"""The caller's side of tasks: it enqueues them, cancels some, and reads how each one ended."""

import sched
import time
from functools import partial

from tests.chaos import terms
from workers import (
    RedisUnavailableError,
    ReplyLostError,
    TaskFailedError,
    TaskQueue,
    UnknownMessageError,
)

_PAUSE = 0.05
_PATIENCE = 120


class TaskClient:
    def __init__(self, url, journal):
        def signature(message: dict) -> dict: ...

        queue = TaskQueue(terms.TASKS, url=url, keep_result=terms.KEEP_RESULT)
        self._tasks = {name: queue.task(name=name)(signature) for name in terms.TASK_NAMES}
        workflows = TaskQueue(terms.WORKFLOWS, url=url)
        self._tasks |= {name: workflows.task(name=name)(signature) for name in terms.WORKFLOW_TASKS}
        self._journal = journal
        self._handles = {}
        self.cancels = sched.scheduler()

    def prepare(self, message):
        return self._tasks[message["task"]].using(delay=message.get("delay", 0)).prepare(message)

    def follow(self, message, message_id):
        handle = self._handles[message["name"]] = self._tasks[message["task"]].handle(message_id)
        if "cancel_after" in message:
            self.cancels.enter(message["cancel_after"], 0, self._cancel, (message, handle))

    def write_outcomes(self):
        for name, handle in self._handles.items():
            result, _ = _persist(_result_of, handle)
            status, _ = _persist(_status_of, handle)
            self._journal.write("outcome", name=name, status=status, result=result)

    def _cancel(self, message, handle):
        """After a lost reply, False may mean that the first try worked: the answer is unknown."""
        since = time.monotonic()
        answer, reply_was_lost = _persist(partial(handle.cancel, force=message["force"]))
        at = time.monotonic()
        self._journal.write(
            "cancel",
            at=at,
            since=since,
            name=message["name"],
            force=message["force"],
            is_deaf=message["is_deaf"],
            is_async=message["task"] == terms.ASYNC_TASK,
            answer=None if reply_was_lost and not answer else answer,
            status=_persist(_status_of, handle)[0],
        )


def _status_of(handle):
    try:
        return handle.state().status
    except UnknownMessageError:
        return "unknown"


def _result_of(handle):
    try:
        return handle.result(timeout=0)
    except (TaskFailedError, TimeoutError, UnknownMessageError):
        return None


def _persist(call, *arguments):
    """The call's answer, and whether an earlier try may have reached Redis."""
    reply_was_lost, deadline = False, time.monotonic() + _PATIENCE
    while True:
        try:
            return call(*arguments), reply_was_lost
        except RedisUnavailableError as error:
            if time.monotonic() > deadline:
                raise
            reply_was_lost |= isinstance(error, ReplyLostError)
            time.sleep(_PAUSE)
