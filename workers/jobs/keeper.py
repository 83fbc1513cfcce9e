"""Runs one local job, apart from the worker that launched it, and records how it ended.

It is a script, run in the job's folder, and uses only the standard library so that it starts fast
and survives an upgrade of the package. Its argument is the JSON of `run`'s arguments.
"""

import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

SPEC, STDOUT, STDERR, EXIT, STARTED = "spec.json", "stdout", "stderr", "exit.json", ".started"
_RLIMIT_LOCKS = 10


def run(command: list[str], lock: int, time_left: float | None, grace: float) -> None:
    # Before the command starts, so that no crash can make it start twice.
    Path(STARTED).touch(exist_ok=False)
    try:
        with open(SPEC, "rb") as spec, open(STDOUT, "wb") as out, open(STDERR, "wb") as err:
            # It shares the lock, so that it still counts as running if this process is killed.
            job = subprocess.Popen(
                command, stdin=spec, stdout=out, stderr=err, pass_fds=[lock], process_group=0
            )
    except OSError as error:
        _write(EXIT, {"exit_status": None, "error": f"cannot run {command[0]}: {error.strerror}"})
        return
    _write(STARTED, job.pid)
    _let_the_launcher_go()

    cause = None
    try:
        job.wait(time_left)
    except subprocess.TimeoutExpired:
        cause = "it ran past its max_duration"
        signal_group(job.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            job.wait(grace)
    signal_group(job.pid, signal.SIGKILL)  # nothing that it started may outlast its place
    _write(EXIT, {"exit_status": job.wait(), "error": cause})


def signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
        os.killpg(group, number)


def _write(name: str, value: object) -> None:
    draft = Path(".draft")
    draft.write_text(json.dumps(value))
    draft.replace(name)


def _let_the_launcher_go() -> None:
    """It reads our output to the end."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)


if __name__ == "__main__":
    # Handled rather than ignored, which the command would inherit.
    for polite in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(polite, lambda *_: None)
    if sys.platform == "linux":  # drop the mark by which a dead worker's processes are killed
        resource.setrlimit(_RLIMIT_LOCKS, (resource.getrlimit(_RLIMIT_LOCKS)[1],) * 2)
    if os.fork() == 0:  # an orphan is no worker's to reap, and is in nobody's process tree
        run(*json.loads(sys.argv[1]))
