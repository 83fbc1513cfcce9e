"""A backend that runs each job as a process on this host."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from workers.core.clock import monotonic
from workers.core.codec import as_json
from workers.core.errors import ConfigurationError
from workers.core.units import Duration, to_seconds
from workers.jobs import keeper
from workers.jobs.backend import Job, Report
from workers.jobs.store import DEFAULT_KEEP

_LOCK, _COLLECTED = ".lock", ".collected"
_TAIL_BYTES = 4096
_START_TIMEOUT, _KILL_TIMEOUT = 30, 5
_PRUNE_PERIOD = 60


class LocalProcesses:
    """A backend that runs each job as a command on this host, with no shell.

    The command runs in the job's own folder, with the spec's JSON on standard input and `JOB_ID` in
    its environment. The folder keeps `spec.json`, `stdout`, `stderr` and `exit.json`. Status 0
    gives the result `{"exit_status": 0, "output": ...}`, with the last 4 KiB of `stdout`. Any other
    fails the job, with the last 4 KiB of `stderr`.

    A job outlives its replica: a small keeper process records its end and enforces `max_duration`.
    When the command ends, what is left of its process group is killed. Every replica must be on
    this host.

    Whatever kills every process of a container or service fails its jobs, so under systemd set
    `KillMode=process`.

    Args:
        commands: The command for each value of the spec's `type`. Any other fails its job.
        folder: Where the jobs' folders go. An id is not launched again while it has one.
        grace: The time between SIGTERM and SIGKILL, on a cancel or at `max_duration`.
        keep_for: How long after its cleanup a folder stays. A later job's cleanup removes it.
    """

    def __init__(
        self,
        commands: Mapping[str, Sequence[str | os.PathLike[str]]],
        folder: str | os.PathLike[str],
        *,
        grace: Duration = "5s",
        keep_for: Duration = DEFAULT_KEEP,
    ) -> None:
        self._commands = {kind: _arguments(kind, command) for kind, command in commands.items()}
        self._root = Path(folder).absolute()
        self._grace = to_seconds(grace)
        self._keep_for = to_seconds(keep_for)
        self._next_prune = 0.0

    def folder_of(self, job_id: str) -> Path:
        """The job's folder. An id that is no plain name is shortened, and given its hash."""
        if re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,99}", job_id):
            return self._root / job_id
        digest = hashlib.sha256(job_id.encode(errors="surrogatepass")).hexdigest()[:32]
        return self._root / f"{re.sub(r'[^A-Za-z0-9]', '_', job_id[:40])}+{digest}"

    def launch(self, job: Job[object]) -> Report:
        """Start the command, unless it has been started."""
        folder = self.folder_of(job.id)
        self._remove_if_expired(folder)
        if not (folder / keeper.STARTED).exists():
            kind = _type_of(job.spec)
            if kind not in self._commands:
                known = ", ".join(self._commands)
                return Report.failed(f"no command for the type {kind!r:.80}: there are {known}")
            self._start(job, self._commands[kind], folder)
        return self.check(job)

    def check(self, job: Job[object]) -> Report:
        """Say whether the command runs, or how it ended."""
        folder = self.folder_of(job.id)
        if not (folder / keeper.STARTED).exists():
            return Report.unknown()
        if _is_running(folder):
            return Report.processing()
        try:
            ending = json.loads((folder / keeper.EXIT).read_bytes())
        except (FileNotFoundError, ValueError):
            return Report.failed("it left no exit status: the host restarted, or it was killed")
        status = ending["exit_status"]
        if ending["error"]:
            return Report.failed(ending["error"])
        if status == 0:
            return Report.succeeded({"exit_status": 0, "output": _tail(folder / keeper.STDOUT)})
        cause = f"exit status {status}" if status > 0 else f"killed by signal {-status}"
        complaint = _tail(folder / keeper.STDERR).strip()
        return Report.failed(f"{cause}: {complaint}" if complaint else cause)

    def cancel(self, job: Job[object]) -> None:
        """Returns only when the job is gone, since its place is then given to another."""
        folder = self.folder_of(job.id)
        for number, patience in ((signal.SIGTERM, self._grace), (signal.SIGKILL, _KILL_TIMEOUT)):
            if not _is_running(folder):
                return
            with suppress(FileNotFoundError, ValueError):  # it is only just starting
                keeper.signal_group(int((folder / keeper.STARTED).read_text()), number)
            deadline = monotonic() + patience
            while _is_running(folder) and monotonic() < deadline:
                time.sleep(0.02)
        if _is_running(folder):
            raise TimeoutError(f"the process in {folder} is still there after SIGKILL")

    def cleanup(self, job: Job[object]) -> None:
        """Start the folder's `keep_for`, and remove the folders that are past theirs."""
        with suppress(FileNotFoundError):
            (self.folder_of(job.id) / _COLLECTED).touch()
        if monotonic() >= self._next_prune:
            self._next_prune = monotonic() + min(_PRUNE_PERIOD, self._keep_for)
            for folder in self._root.glob("*"):
                self._remove_if_expired(folder)

    def _start(self, job: Job[object], command: list[str], folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with _try_lock(folder, fcntl.LOCK_EX) as lock:
            if (folder / keeper.STARTED).exists():
                return
            if lock is None:
                raise BlockingIOError(f"another worker is launching the job in {folder}")
            (folder / keeper.SPEC).write_bytes(as_json(job.spec))
            order = [command, lock, job.time_left, self._grace]
            started = subprocess.run(
                [sys.executable, "-I", "-S", keeper.__file__, json.dumps(order)],
                cwd=folder,
                env=os.environ | {"JOB_ID": job.id.replace("\0", "")},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                pass_fds=[lock],
                start_new_session=True,
                timeout=_START_TIMEOUT,
            )
        if not (folder / keeper.STARTED).exists():
            cause = started.stderr.decode(errors="replace")[-_TAIL_BYTES:]
            raise OSError(f"cannot start the job in {folder}: {cause}")

    def _remove_if_expired(self, folder: Path) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if time.time() - (folder / _COLLECTED).stat().st_mtime >= self._keep_for:
                shutil.rmtree(folder, ignore_errors=True)


def _arguments(kind: str, command: Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(command, str | bytes | os.PathLike) or not command:
        raise ConfigurationError(
            f"the command for {kind!r} must be a list of arguments, such as ['make', 'all']"
        )
    program, *rest = (os.fspath(argument) for argument in command)
    # It runs in the job's folder, where a relative path would mean something else.
    return [os.path.abspath(program) if os.sep in program else program, *rest]


def _type_of(spec: object) -> str:
    kind = spec.get("type") if isinstance(spec, Mapping) else getattr(spec, "type", None)
    return str(getattr(kind, "value", kind))


@contextmanager
def _try_lock(folder: Path, mode: int) -> Iterator[int | None]:
    """Unlike a process id, a lock is never reused: it is held just as long as its holders live."""
    with (folder / _LOCK).open("ab") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            is_ours = False
        else:
            is_ours = True
        yield file.fileno() if is_ours else None


def _is_running(folder: Path) -> bool:
    if not (folder / _LOCK).exists() or (folder / keeper.EXIT).exists():
        return False
    with _try_lock(folder, fcntl.LOCK_SH) as lock:
        return lock is None


def _tail(path: Path) -> str:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return file.read(_TAIL_BYTES).decode(errors="replace")
    return ""
