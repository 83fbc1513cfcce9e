"""Runs real replicas of `python -m supervisor` on an app that the test writes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.support.waiting import PATIENCE, wait_until

ROOT = Path(__file__).parents[2]

_SUPERVISOR = [sys.executable, "-m", "supervisor"]
_PRELUDE = """\
import asyncio, contextlib, os, signal, subprocess, sys, threading, time
from probe import hold, record, released
from workers import Decision, Lease, Queue, Worker
"""


def plain_environment():
    return {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1"}


def is_alive(pid):
    """Whether the process still runs. A zombie does not."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _has_stopped(process):
    """Linux stops the other threads only once the one that takes SIGSTOP has been given a core."""
    try:
        threads = [int(each.name) for each in Path(f"/proc/{process.pid}/task").glob("*")]
        states = {psutil.Process(each).status() for each in threads or [process.pid]}
    except (psutil.NoSuchProcess, OSError):
        return False
    return not states & {psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING}


class Replica:
    """One started command, in a session of its own, and all that descends from it."""

    def __init__(self, name, process, log_file):
        self.name, self.process, self._log_file = name, process, log_file
        self.pid = self.process.pid
        self._known = {}
        with suppress(psutil.NoSuchProcess):  # a fork may have ended already
            self._known[self.pid] = psutil.Process(self.pid)

    @property
    def log(self):
        """Standard output and standard error so far."""
        return self._log_file.read_text(errors="replace")

    @property
    def running(self):
        return self.process.poll() is None

    def processes(self):
        """Every live process of this replica, those that lost their parent included."""
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if self._has(os.getsid(process.pid)) or self._has(process.ppid()):
                    self._known[process.pid] = process
        return [each for each in self._known.values() if each.is_running() and is_alive(each.pid)]

    def titles(self):
        """What `ps` shows, by process id."""
        titles = {}
        for process in self.processes():
            with suppress(psutil.Error):
                titles[process.pid] = " ".join(process.cmdline()).strip()
        return titles

    def workers(self, key=None):
        """The ids of the worker processes, of one queue or of all."""
        return sorted(
            pid
            for pid, title in self.titles().items()
            if title.startswith("workqueue worker: ") and key in (None, title.split(": ", 1)[1])
        )

    def sidecar(self):
        return next((pid for pid, name in self.titles().items() if name.endswith("sidecar")), None)

    def wait_for_workers(self, count=1, key=None):
        self._wait_while_running(lambda: len(self.workers(key)) == count, f"{count} workers")
        return self.workers(key)

    def wait_for_log(self, text):
        self._wait_while_running(lambda: text in self.log, f"{text!r} in the log")

    def signal(self, signum):
        """Signal the supervisor alone, as Kubernetes does."""
        self.processes()
        self.process.send_signal(signum)

    def signal_all(self, signum):
        """Signal every process, as Heroku does."""
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signum)

    def freeze(self):
        """Stop every process, and return only when none of their threads can run."""

        def all_have_stopped():
            self.signal_all(signal.SIGSTOP)  # each time, for a child that was forked meanwhile
            return all(map(_has_stopped, self.processes()))

        wait_until(all_have_stopped)

    def wait(self, timeout=PATIENCE):
        """The exit status."""
        wait_until(lambda: not self.running, timeout, f"{self.name} has ended")
        return self.process.returncode

    def stop(self, timeout=PATIENCE):
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def interrupt(self):
        """Ctrl-C, and again for what is held. It may still be running afterwards."""
        for patience in (0.5, 3):
            self.signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(patience)

    def kill(self):
        """The host dies: all stop first, so that none can tidy up after another."""
        self.freeze()
        wait_until(lambda: not self._kill_children_first())
        self.wait()

    def _kill_children_first(self):
        """The kernel would wake a stopped process group whose parent died before it."""
        processes = self.processes()
        for process in reversed(processes):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return processes

    def _has(self, pid):
        """Whether the id is, or last was, that of one of ours. Ids are used again."""
        known = self._known.get(pid)
        return known is not None and (known.is_running() or not psutil.pid_exists(pid))

    def _wait_while_running(self, condition, what):
        wait_until(lambda: condition() or not self.running, what=what)
        assert self.running or condition(), f"{self.name} ended without {what}"


class Fleet:
    """A folder with an app in it, and the replicas that run it.

    Lower-case keywords of `start` and `run` are settings: `drain_timeout="1s"` sets
    WORKQUEUE_DRAIN_TIMEOUT. `env` holds other variables. None unsets either kind.

    A `forkserver` starts those that it can.
    """

    def __init__(self, directory, redis_url, forkserver=None):
        self._forkserver = forkserver
        self.directory = directory
        self.redis_url = redis_url
        self.settings = {}
        self.replicas = []
        shutil.copy(Path(__file__).with_name("probe.py"), directory)

    def write_app(self, source, name="app", prelude=_PRELUDE):
        """Write the module that replicas run. The prelude imports the usual names."""
        (self.directory / f"{name}.py").write_text(prelude + textwrap.dedent(source))
        self.settings.setdefault("app", name)

    def environment(self, env=None, **settings):
        settings = {"redis_url": self.redis_url, **self.settings, **settings}
        variables = {
            **plain_environment(),
            **{f"WORKQUEUE_{name.upper()}": value for name, value in settings.items()},
            **(env or {}),
        }
        return {name: str(value) for name, value in variables.items() if value is not None}

    def start(self, *arguments, env=None, **settings):
        """Start `python -m supervisor ARGUMENTS`, and return at once."""
        return self.launch([*_SUPERVISOR, *arguments], env, **settings)

    def launch(self, command, env=None, **settings):
        """Start any command as a replica."""
        name = f"replica-{len(self.replicas) + 1}"
        log = self.directory / f"{name}.log"
        log.write_bytes(b"")
        env = self.environment(env, **settings) | {"TEST_REPLICA": name}
        self.replicas.append(Replica(name, self._begin(command, env, [os.devnull, log, log]), log))
        return self.replicas[-1]

    def run(self, *arguments, env=None, input="", **settings):
        """Run `python -m supervisor ARGUMENTS` to its end, and return the CompletedProcess."""
        command = [*_SUPERVISOR, *arguments]
        with tempfile.TemporaryDirectory() as folder:
            _, out, err = streams = [Path(folder, name) for name in ("in", "out", "err")]
            for file, text in zip(streams, (input, "", ""), strict=True):
                file.write_text(text)
            process = self._begin(command, self.environment(env, **settings), streams)
            try:
                status = process.wait(2 * PATIENCE)
            finally:
                process.kill()
            return subprocess.CompletedProcess(command, status, out.read_text(), err.read_text())

    def _begin(self, command, env, streams):
        forkserver = self._forkserver
        if command[:3] == _SUPERVISOR and forkserver and forkserver.can_give(env):
            return forkserver.start(command[3:], self.directory, env, streams)
        with open(streams[0]) as given, open(streams[1], "a") as out, open(streams[2], "a") as err:
            return subprocess.Popen(
                command,
                cwd=self.directory,
                env=env,
                stdin=given,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    def records(self, event=None, **fields):
        """What the app passed to `record`, in order, with `pid`, `time` and `replica` added."""
        file = self.directory / "records.jsonl"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        wanted = fields | ({"event": event} if event else {})
        return [
            SimpleNamespace(**found)
            for found in map(json.loads, lines)
            if wanted.items() <= found.items()
        ]

    def wait_for(self, event, count=1, timeout=PATIENCE, **fields):
        """Wait for at least `count` such records, and return them all."""
        __tracebackhide__ = True
        what = f"{count} records of {event!r} {fields or ''}"
        wait_until(lambda: len(self.records(event, **fields)) >= count, timeout, what)
        return self.records(event, **fields)

    def release(self, name="go"):
        """Let the app past its `hold(name)`."""
        (self.directory / f"{name}.released").touch()

    def report(self):
        """The sections that a failed test shows."""
        yield from ((f"log of {each.name}", each.log[-20_000:]) for each in self.replicas)
        yield "last records", "\n".join(str(vars(each)) for each in self.records()[-30:])

    def close(self):
        """Kill what still runs. Fail if a replica that has ended left a process behind."""
        orphans = {}
        for replica in self.replicas:
            if not replica.running:
                with suppress(pytest.fail.Exception):
                    wait_until(lambda replica=replica: not replica.processes(), timeout=5)
                orphans |= replica.titles()
            elif "COVERAGE_PROCESS_CONFIG" in os.environ:
                replica.interrupt()  # a process that is killed saves no coverage
            replica.kill()
        assert not orphans, f"processes outlived their supervisor: {orphans}"
