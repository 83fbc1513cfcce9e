"""The test rig: a private Redis, and the processes and stamps of the trial in hand."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import redis

from .apps import probe

ROOT = Path(__file__).parents[2]
APPS = f"{__package__}.apps"
PATIENCE = 60  # Seconds that any one wait may take.
CLIENT_NAME = "harness"
SLOWLOG_FLOOR_US = 250
SLOWLOG_LENGTH = 50_000
DATABASES = 64  # Trials use the first. The others hold copies of backlogs.

FILL = """for number = ARGV[1], ARGV[2] do
    redis.call('XADD', KEYS[1], '*', 'data', string.format(ARGV[3], number))
end"""
FILL_CHUNK = 50_000
COPY_ALL = """redis.call('SELECT', ARGV[1])
for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', ARGV[2]) end"""
# Without bytecode, a process would spend time and memory on compiling.
NOT_INHERITED = ("WORKQUEUE_", "OTEL_", "CELERY_", "CAULI_", "MAYU_", "PYTHONDONTWRITEBYTECODE")


class TrialError(Exception):
    """A trial gave no figure that can be trusted."""


def require(condition, otherwise):
    if not condition:
        raise TrialError(otherwise)


@contextmanager
def open_rig(quick):
    with tempfile.TemporaryDirectory(prefix="workqueue-bench-") as folder:
        rig = Rig(Path(folder), free_port(), quick)
        server = ["redis-server", "--bind", "127.0.0.1", "--port", str(rig.port), "--save", ""]
        server += ["--slowlog-log-slower-than", str(SLOWLOG_FLOOR_US)]
        server += ["--slowlog-max-len", str(SLOWLOG_LENGTH), "--databases", str(DATABASES)]
        with subprocess.Popen(server, cwd=folder, stdout=subprocess.DEVNULL) as process:
            try:
                rig.wait(lambda: rig.is_served_by(process.pid), "Redis to start")
                yield rig
            finally:
                process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Rig:
    def __init__(self, folder, port, quick):
        self.folder, self.port, self.quick = folder, port, quick
        self.url = f"redis://127.0.0.1:{port}"
        self.redis = redis.Redis.from_url(
            self.url, protocol=2, client_name=CLIENT_NAME, socket_timeout=PATIENCE
        )
        self.log = folder / "log"
        self._stamps = folder / "stamps"
        self._runs = folder / "runs"
        self._running = []
        self._backlogs = {}

    def is_served_by(self, pid):
        """Never flush a server that somebody else has started on our port."""
        with suppress(redis.ConnectionError):
            return self.redis.info("server")["process_id"] == pid

    def size(self, full, quick):
        return quick if self.quick else full

    def reset(self):
        self.redis.client_kill_filter(_type="normal")  # The last trial's may have commands queued.
        self.redis.flushdb()
        self.redis.script_flush()
        self.redis.slowlog_reset()
        self._stamps.write_bytes(b"")
        self._runs.write_bytes(bytes(probe.MOST_MESSAGES))
        self.log.write_bytes(b"")

    @contextmanager
    def spawn(self, command, env=None, **options):
        """Run a command with default settings, and leave none of its processes behind."""
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)
        }
        ours = {
            "PYTHONPATH": str(ROOT),
            "REDIS_URL": self.url,
            "BENCH_OPTIONS": json.dumps(
                {"stamps": str(self._stamps), "runs": str(self._runs), **options}
            ),
        }
        with self.log.open("ab") as log:
            process = psutil.Popen(
                command,
                cwd=self.folder,
                env=inherited | ours | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._running.append(process)
        try:
            yield process
        finally:
            self._running.remove(process)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def run(self, command, env=None, **options):
        with self.spawn(command, env, **options) as process:
            self.wait(lambda: process.poll() == 0, "the producer to finish")

    def wait(self, condition, what, pause=0.05):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            for process in self._running:
                require(not process.poll(), f"exit status {process.returncode}, waiting for {what}")
            require(time.monotonic() < deadline, f"waited {PATIENCE} s for {what}")
            time.sleep(pause)

    def wait_for_boot(self, process):
        """Wait until a program has connected and all its processes have gone quiet."""

        def cpu_seconds():
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                return sum(sum(member.cpu_times()[:2]) for member in family)

        def is_quiet():
            before = cpu_seconds()
            time.sleep(0.15)
            after = cpu_seconds()
            return None not in (before, after) and after - before < 0.015

        self.wait(lambda: set(self.clients().values()) - {CLIENT_NAME}, "a connection to Redis")
        self.wait(is_quiet, "the boot to end", pause=0)

    def clients(self):
        """The name of each connection, by its address."""
        return {client["addr"]: client["name"] for client in self.redis.client_list()}

    def fill(self, count):
        """Add a backlog from inside Redis, many times faster than any worker drains it."""
        template = probe.encode(probe.message()).replace(b'"number":0', b'"number":%d')
        for first in range(0, count, FILL_CHUNK):
            self.redis.eval(FILL, 1, probe.KEY, first, min(first + FILL_CHUNK, count) - 1, template)

    def load(self, name, produce):
        """Produce a backlog, or copy back the one of that name: producers are slow."""
        if name in self._backlogs:
            self.redis.eval(COPY_ALL, 0, self._backlogs[name], 0)
        else:
            produce()
            self._backlogs[name] = len(self._backlogs) + 1
            self.redis.eval(COPY_ALL, 0, 0, self._backlogs[name])
        self.redis.script_flush()  # Or the product's scripts would collect this one's garbage.

    def runs(self, count):
        """How often each of the first so many messages has run."""
        return self._runs.read_bytes()[:count]

    def require_runs(self, count, each=1):
        wrong = count - self.runs(count).count(each)
        require(not wrong, f"{wrong} of {count} messages did not run exactly {each} times")

    def entries(self):
        """The entries of all streams, whatever a contender calls them."""
        return sum(map(self.redis.xlen, self.redis.scan_iter(count=10_000, _type="stream")))

    def expiring_keys(self):
        return self.redis.info("keyspace").get("db0", {}).get("expires", 0)

    def wait_until_empty(self):
        self.wait(lambda: not self.redis.xlen(probe.KEY), "the last acknowledgement")

    def stamps(self, at_least, pause=0.05):
        """Wait for so many stamps, and give all there are as (value, time), earliest first."""
        size = at_least * probe.STAMP.size
        self.wait(lambda: self._stamps.stat().st_size >= size, f"{at_least} stamps", pause)
        return sorted(probe.STAMP.iter_unpack(self._stamps.read_bytes()), key=lambda s: s[1])

    def redis_cpu_seconds(self):
        cpu = self.redis.info("cpu")
        return cpu["used_cpu_user"] + cpu["used_cpu_sys"]
