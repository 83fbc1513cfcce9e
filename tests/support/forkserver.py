"""Starts `python -m supervisor` in a fork of a process that has made its imports already.

They are most of what a short replica or a command costs. Run as a program, this is that process.
"""

import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

# Any other variable may be one that Python or a library reads as it loads.
_READ_LATER = ("WORKQUEUE_", "TEST_", "PYTEST_", "OTEL_EXPORTER_", "OTEL_METRIC_", "DJANGO_")


class ForkServer:
    def __init__(self, folder, env):
        self._folder, self._env = folder, env
        self._lock = threading.Lock()
        self._process = None

    def can_give(self, env):
        others = {name for name, _ in env.items() ^ self._env.items()}
        # A fork would save its coverage under its parent's name.
        return "COVERAGE_PROCESS_CONFIG" not in env and all(
            name.startswith(_READ_LATER) for name in others
        )

    def start(self, arguments, directory, env, streams):
        """In a session of its own. `streams` are the paths of its input and its two outputs."""
        with self._lock:
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", __file__],
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            request = json.dumps([arguments, directory, env, streams], default=str)
            print(request, file=self._process.stdin, flush=True)
            return Forked(int(self._process.stdout.readline()), self._folder)

    def close(self):
        if self._process:
            self._process.communicate()


class Forked:
    """As much of `Popen` as the tests use."""

    def __init__(self, pid, folder):
        self.pid, self.returncode = pid, None
        self._status = folder / str(pid)

    def poll(self):
        if self.returncode is None and self._status.is_symlink():
            self.returncode = int(os.readlink(self._status))
        return self.returncode

    def wait(self, timeout):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("python -m supervisor", timeout)
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def note_exits(*_):
    """Each as a link, which is written in one step."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            os.symlink(str(os.waitstatus_to_exitcode(ended[1])), str(ended[0]))


def fork_for_each_request():
    """Returns only in a child, with its request."""
    signal.signal(signal.SIGCHLD, note_exits)
    for line in sys.stdin:
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            Path(str(os.getpid())).unlink(missing_ok=True)  # ids are used again
            os.write(1, b"%d\n" % os.getpid())
            return json.loads(line)
    sys.exit()


def become(arguments, directory, env, streams):
    for number, path in enumerate(streams):
        with open(path, "ab" if number else "rb") as file:
            os.dup2(file.fileno(), number)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(env)
    sys.path.insert(0, directory)
    sys.argv[1:] = arguments
    runpy.run_module("supervisor", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    import_module("supervisor.commands.cli")
    import_module("setproctitle").getproctitle()  # it finds the title by the first environment
    gc.freeze()
    become(*fork_for_each_request())
