"""The hosts that run the replicas, and the Redis that they share."""

import http.client
import os
import signal
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress

from tests.chaos import terms
from tests.chaos.server import Server
from tests.support import Fleet, free_port, wait_until
from tests.support.proxy import Proxy
from tests.support.scraping import get, series

# Late in a long run, a busy machine can take over a minute to load Redis's append-only file.
_BOOT_PATIENCE = 300
# Only Redis reads the stepped clock.
_TRUE_CLOCK = {"LD_PRELOAD": None}
_SETTINGS = f"""
[tool.workqueue.queues]
{terms.GATED}.max_lease_age = {terms.MAX_LEASE_AGE}
{terms.RECYCLED}.recycle_after_messages = 2
"""


class Host:
    """One replica at a time, besides those that drain, behind a network link of its own."""

    def __init__(self, name, folder, journal, link, server):
        self.name = name
        self.journal = journal
        self.link = link
        self.server = server
        self.replica = self.label = None
        self.present = []
        """The replicas that may still have processes."""
        self.asked_to_stop = []
        self.pipes = []
        (folder / name).mkdir()
        (folder / name / "pyproject.toml").write_text(_SETTINGS)
        self.fleet = Fleet(folder / name, link.url)
        self._journal_folder = folder
        self._endpoints = {}

    def launch(self, schedule="on", stderr="&2"):
        self.label = f"{self.name}/replica-{len(self.fleet.replicas) + 1}"
        port = free_port()
        self.replica = self.fleet.launch(
            ["sh", "-c", f'exec "$0" -m supervisor 2>{stderr}', sys.executable],
            env={
                **_TRUE_CLOCK,
                "CHAOS_JOURNAL": self._journal_folder,
                "CHAOS_REPLICA": self.label,
                "CHAOS_SCHEDULE": schedule,
            },
            app="tests.chaos.app",
            http=f"127.0.0.1:{port}",
            visibility_timeout=terms.VISIBILITY,
            renewal_period=terms.RENEWAL,
            drain_timeout=terms.DRAIN_TIMEOUT,
            boot_timeout=_BOOT_PATIENCE,
        )
        self._endpoints[self.label] = self.replica, port
        self.present.append(self.replica)

    def boot(self, **options):
        self.launch(**options)
        self.wait_until_ready()

    def boot_with_unread_stderr(self):
        """Once it is ready, its standard error is a full pipe for the rest of its life."""
        path = self.fleet.directory / f"stderr-{len(self.fleet.replicas) + 1}"
        os.mkfifo(path)
        self.pipes.append(pipe := os.open(path, os.O_RDWR | os.O_NONBLOCK))
        self.boot(stderr=path.name)
        with suppress(BlockingIOError):
            while True:
                os.write(pipe, b".")

    def wait_until_ready(self):
        wait_until(self._is_ready, _BOOT_PATIENCE, self.label)

    def retire(self, replica):
        self.journal.write("stop", replica=f"{self.name}/{replica.name}", killed=False)
        replica.signal(signal.SIGTERM)
        self.asked_to_stop.append(replica)

    def forget_the_departed(self):
        """In a long run their process ids are used again, perhaps by strangers."""
        for replica in list(self.present):
            if not (replica.running or replica.processes()):
                self.present.remove(replica)

    def read_metrics(self):
        for label, (replica, port) in list(self._endpoints.items()):
            asked_at = time.monotonic()
            with suppress(OSError, http.client.HTTPException):
                if replica.running and (found := series(port, "workqueue_lease_lost_total", 1)):
                    lost = sum(sample.value for sample in found)
                    self.journal.write("metrics", replica=label, lost=lost, at=asked_at)

    def _is_ready(self):
        assert self.replica.running, f"{self.label} did not boot:\n{self.replica.log}"
        with suppress(OSError, http.client.HTTPException):
            _, port = self._endpoints[self.label]
            return get(port, "/readyz")[0] == 200
        return False


class Stage:
    def __init__(self, folder, journal, stack):
        self.journal = journal
        self.server = server = Server(folder, journal, stack)
        self.producer_link, *links = (
            stack.enter_context(closing(Proxy(server.redis.port))) for _ in range(4)
        )
        self.hosts = {
            name: Host(name, folder, journal, link, server)
            for name, link in zip("abc", links, strict=True)
        }
        self._operator = Fleet(folder, server.redis.url)
        stack.callback(self._kill_what_remains)

    def command(self, *arguments):
        """What an operator's command prints."""
        done = self._operator.run(*arguments, env=_TRUE_CLOCK)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _kill_what_remains(self):
        for host in self.hosts.values():
            for replica in host.present:
                replica.kill()
            for pipe in host.pipes:
                os.close(pipe)


@contextmanager
def staged(folder, journal):
    with ExitStack() as stack:
        yield Stage(folder, journal, stack)
