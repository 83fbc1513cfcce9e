"""Members that end as they are told, and callbacks that note what they see."""

from tests.support import wait_until
from tests.support.tasks import leftovers
from tests.support.waiting import PATIENCE
from workers import Join, TaskQueue, current_lease
from workers.features.joins.store import JoinStore


class Scene:
    """Members run on the queue `jobs`, and callbacks too unless they are given `callbacks`."""

    def __init__(self, go, key="jobs", callbacks=None, **options):
        options = {"backoff": 0, "max_attempts": 2, "poll_interval": "50ms"} | options
        self.tasks = TaskQueue(key, **options)
        self.callbacks = TaskQueue(callbacks, **options) if callbacks else self.tasks
        self.started, self.calls, self.is_mended = [], [], False

        @self.tasks.task
        def member(number: int, does: str = "succeed") -> int:
            self.started.append(number)
            if does == "hold":
                go.wait(PATIENCE)
            elif does == "reject" and not self.is_mended:
                current_lease().reject("no")
            elif does == "raise" and not self.is_mended:
                raise KeyError(number)
            return 10 * number

        @self.callbacks.task
        def callback(name: str) -> None:
            join = current_lease().join
            self.calls.append((name, join.succeeded, join.failed, list(join.results())))

        self.member, self.callback = member, callback

    def join(self, *members, otherwise=True):
        """A member is a prepared message, or else the number of one that succeeds."""
        return Join(
            (self.member.prepare(each) if isinstance(each, int) else each for each in members),
            then=self.callback.prepare("then"),
            otherwise=self.callback.prepare("otherwise") if otherwise else None,
        )


def ends_clean(client, key="jobs"):
    """Wait until no message is left, nor anything that was stored beside one."""
    __tracebackhide__ = True
    wait_until(lambda: not client.xlen(key) and not leftovers(client))


def entry_of(client, number):
    """The id of the member with this number."""
    wanted = b'"number":%d' % number
    return next(id.decode() for id, fields in client.xrange("jobs") if wanted in fields[b"data"])


def before_script(monkeypatch, script, call, action):
    """Run `action` just before the producer sends that script for the `call`th time."""
    method = "store" if script == "StoreJoin" else "run"
    run, calls = getattr(JoinStore, method), []

    def interrupted(store, sent):
        calls.append(name := type(sent).__name__)
        if name == script and calls.count(name) == call:
            action()
        return run(store, sent)

    monkeypatch.setattr(JoinStore, method, interrupted)
