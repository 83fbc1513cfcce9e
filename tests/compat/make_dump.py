"""Makes dumps/COMMIT.json by running that commit until Redis holds every kind of key.

    TEST_REDIS_SERVER=./old-redis python -m tests.compat.make_dump COMMIT

The server must be Redis 6.2, whose DUMP format every later server reads, and its clock must be
years behind. The dump is then old from the start: what was due in an hour is due, and a test sees
the same on any day. With libfaketime, ./old-redis is:

    #!/bin/sh
    LD_PRELOAD=/path/to/libfaketime.so.1 FAKETIME='@2020-06-01 12:00:00' exec redis-server "$@"

For a later release, write a scene that reaches its new kinds of key, as make_tasks_dump.py does,
and tests that read the new dump. Never make a released dump again.
"""

import json
import os
import signal
import sys
import tempfile
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from tests.compat import dump, layout, releases
from tests.compat.output import json_of
from tests.support import Fleet, RedisServer, wait_until

_JOBS = ("succeeded", "failed", "uncleaned", "running", "erring", "overdue", "stopping")


class Scene:
    def __init__(self, fleet, client, env):
        self.fleet, self.client, self.env = fleet, client, env
        self.app = import_module("app")
        self.ids = {key: {} for key in (*layout.PREFIXES, *layout.MANAGERS)}

    def play(self):
        self.tick()
        self.hold("leased", self.fleet.start("--queues", ",".join(layout.PREFIXES), env=self.env))
        self.hold("returned", self.fleet.start("--queues", ",".join(layout.PREFIXES), env=self.env))
        survivor, returner = self.fleet.replicas[-2:]
        main = self.fleet.start(env=self.env)
        self.settle_messages()
        self.run_jobs()
        self.crash(main)
        main.stop()
        returner.stop()
        self.leave_work()
        # Busy and faced with suspects, it claims nothing and writes `making-room`.
        (self.fleet.directory / f"shut-{survivor.name}.released").unlink()

    def tick(self):
        replica = self.fleet.start("--queues", "ticks", env=self.env)
        self.fleet.wait_for("tick")
        replica.stop()
        self.fleet.release("yearly")

    def hold(self, name, replica):
        self.enqueue(name)
        self.wait_for_runs(name)
        self.fleet.release(f"shut-{replica.name}")

    def settle_messages(self):
        self.enqueue("done", dedup="ended", dedup_for="1h")
        self.enqueue("rejected", b" \xff\x00" * 400)
        self.enqueue("raised")
        self.enqueue("sent-back")
        self.wait_for_members("dead", 3)
        self.fleet.release("slow-retries")
        self.enqueue("retrying", dedup="retrying")
        self.enqueue("retrying-late")
        self.wait_for_members("retries", 2)

    def run_jobs(self):
        for plan in _JOBS:
            self.submit(plan, max_duration="2h" if plan == "overdue" else None)
        for manager in self.app.managers:
            pending, processing = (queue.key for queue in manager.queues)
            for key, waiting in ((pending, 1), (processing, 4)):
                wait_until(lambda key=key, waiting=waiting: self.client.xlen(key) == waiting)

    def crash(self, replica):
        """Two die together twice. The first then dies alone, which leaves the other a suspect."""
        self.enqueue("killer")
        self.enqueue("suspect")
        for delivery in (1, 2, 3):
            runs = self.wait_for_runs("killer", delivery)
            if delivery < 3:
                self.wait_for_runs("suspect", delivery)
            else:
                self.fleet.release(f"shut-{replica.name}")
            for run in runs:
                os.kill(run.pid, signal.SIGKILL)
        self.wait_for_members("dead", 4)

    def leave_work(self):
        self.enqueue("plain")
        for key, ids in self.ids.items():
            if key in layout.PREFIXES:
                self.client.xreadgroup("workqueue", "plain", {key: ">"}, count=1)
                json_of(self.fleet, "dead", "retry", key, ids["sent-back"], env=self.env)
                trace = f"00-{'1' * 32}-{'2' * 16}-01"
                fields = {"data": "foreign", "traceparent": trace, "tracestate": "a=b", "x": "y"}
                ids["foreign"] = self.client.xadd(key, fields).decode()
        self.enqueue("ready", b" \xff\x00", dedup="ready", dedup_for="1h")
        self.enqueue("delayed", b" \xff\x00", delay="1h", dedup="delayed")
        self.enqueue("delayed-late", at=datetime(2200, 1, 1, tzinfo=UTC))
        json_of(self.fleet, "pause", "{shop}:mail", env=self.env)
        self.submit("pending")
        self.submit("cancelled")
        for manager in self.app.managers:
            for plan in ("cancelled", "stopping"):
                assert manager.cancel(self.ids[manager.queues[0].key][plan])

    def enqueue(self, name, tail=b"", **options):
        for queue in self.app.queues:
            self.ids[queue.key][name] = queue.enqueue(name.encode() + tail, **options)

    def submit(self, plan, **options):
        for manager in self.app.managers:
            job_id = manager.submit(self.app.Spec(plan=plan), **options)
            self.ids[manager.queues[0].key][plan] = job_id

    def wait_for_runs(self, name, delivery=1):
        return self.fleet.wait_for("run", len(layout.PREFIXES), name=name, delivery=delivery)

    def wait_for_members(self, name, count):
        keys = [prefix + name for prefix in layout.PREFIXES.values()]
        wait_until(lambda: all(self.client.zcard(key) == count for key in keys))

    def record(self):
        """The keys, the ids, and what the release itself printed for them."""

        def whole_dump():
            keys = dump.capture(self.client)
            return not layout.missing_kinds(keys) and keys

        return {
            "ids": self.ids,
            "dead": {
                key: json_of(self.fleet, "dead", "list", key, env=self.env)
                for key in layout.PREFIXES
            },
            "jobs": json_of(self.fleet, "jobs", "list", env=self.env),
            "keys": wait_until(whole_dump),
        }


@contextmanager
def stage(commit, directory, app):
    """Yields a fleet, a client and the release's `env`. This process imports the release too."""
    env = releases.export(commit, directory / "release") | {"DYNO": "worker.1"}
    with (
        RedisServer(directory / "redis") as server,
        server.client() as client,
        closing(Fleet(directory, server.url)) as fleet,
    ):
        assert client.info()["redis_version"].startswith("6.2."), "use Redis 6.2"
        assert client.time()[0] < datetime(2021, 1, 1, tzinfo=UTC).timestamp(), "set its clock back"
        fleet.write_app(Path(__file__).with_name(app).read_text(), prelude="")
        fleet.settings |= {"visibility_timeout": "1h", "drain_timeout": "1s"}
        os.environ["WORKQUEUE_REDIS_URL"] = server.url
        os.chdir(directory)
        sys.path[:0] = [env["PYTHONPATH"], str(directory)]
        assert import_module("workers").__file__.startswith(env["PYTHONPATH"])
        yield fleet, client, env


def make(commit, directory):
    with stage(commit, directory, "dump_app.py") as parts:
        scene = Scene(*parts)
        scene.play()
        return scene.record()


if __name__ == "__main__":
    (commit,) = sys.argv[1:]
    with tempfile.TemporaryDirectory() as directory:
        made = make(commit, Path(directory))
    (dump.DUMPS / f"{commit}.json").write_text(json.dumps(made, indent=1) + "\n")
