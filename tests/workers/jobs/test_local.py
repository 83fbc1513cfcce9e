"""The backend of local processes."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import is_alive, wait_until
from workers import ConfigurationError
from workers.jobs import Job, LocalProcesses, Report

JOB = Job("a", {"type": "t"})
WITH_A_CHILD = "sleep 60 & echo $$ $! > draft; mv draft pids; wait"


def shell(script, **options):
    return LocalProcesses({"t": ["sh", "-c", script]}, "work", **options)


def finish(backend, job=JOB):
    backend.launch(job)
    wait_until(lambda: backend.check(job).status != "processing")
    return backend.check(job)


def pids_of(backend):
    file = backend.folder_of("a") / "pids"
    wait_until(file.exists)
    return [int(pid) for pid in file.read_text().split()]


def test_the_spec_is_input_and_never_a_command():
    job = Job("../$(touch x)", {"type": "t", "command": "; touch x"})
    backend = shell('cat; echo "$JOB_ID" >&2')

    report = finish(backend, job)

    assert json.loads(report.result["output"]) == job.spec
    assert (backend.folder_of(job.id) / "stderr").read_text() == job.id + "\n"
    assert not list(Path().rglob("x"))


@pytest.mark.parametrize(
    ("command", "error"),
    [
        (["sh", "-c", "echo no disk >&2; exit 3"], "exit status 3: no disk"),
        (["sh", "-c", "kill -TERM $$"], "killed by signal 15"),
        (["no-such-program"], "cannot run no-such-program: No such file or directory"),
    ],
)
def test_a_bad_ending_says_how(command, error):
    assert finish(LocalProcesses({"t": command}, "work")) == Report.failed(error)


def test_what_was_never_launched():
    backend = shell("true")
    assert "no command for the type 'other'" in backend.launch(Job("a", {"type": "other"})).error
    assert backend.check(JOB) == Report.unknown()
    backend.cancel(JOB)
    backend.cleanup(JOB)
    with pytest.raises(ConfigurationError, match="list of arguments"):
        LocalProcesses({"t": "make all"}, "work")


def test_an_id_is_launched_once():
    backend = shell("echo ran >> ../runs")

    def launch(_):
        with suppress(BlockingIOError):
            backend.launch(JOB)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(launch, range(8)))
    finish(backend)
    backend.cleanup(JOB)

    assert backend.launch(JOB).status == "succeeded"
    assert Path("work/runs").read_text() == "ran\n"


def test_cancel_ends_a_whole_group_that_ignores_sigterm():
    backend = shell(f"trap '' TERM; {WITH_A_CHILD}", grace="100ms")
    backend.launch(JOB)
    pids = pids_of(backend)

    backend.cancel(JOB)

    assert backend.check(JOB) == Report.failed("killed by signal 9")
    wait_until(lambda: not any(map(is_alive, pids)))


def test_max_duration_needs_no_worker():
    backend = shell("trap '' TERM; sleep 60", grace="100ms")
    report = finish(backend, Job("a", {"type": "t"}, time_left=0.2))
    assert report == Report.failed("it ran past its max_duration")


def test_a_job_whose_keeper_is_killed_counts_as_running_until_it_ends():
    backend = shell(WITH_A_CHILD)
    backend.launch(JOB)
    keeper = psutil.Process(pids_of(backend)[0]).ppid()
    os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: not is_alive(keeper))

    assert backend.check(JOB) == Report.processing()
    backend.cancel(JOB)
    assert "no exit status" in backend.check(JOB).error


def test_only_folders_that_were_cleaned_up_long_ago_are_removed():
    backend = shell("true", keep_for="1h")
    old, uncollected, new = (Job(name, {"type": "t"}) for name in ("old", "uncollected", "new"))
    for job in (old, uncollected, new):
        finish(backend, job)
    backend.cleanup(old)
    for file in Path("work").rglob("*"):
        os.utime(file, (0, 0))

    shell("true", keep_for="1h").cleanup(new)

    assert sorted(os.listdir("work")) == ["new", "uncollected"]


@given(st.sets(st.text(min_size=1) | st.sampled_from(["..", "a", "A", "a/b", "a_b", "x" * 999])))
def test_each_id_has_a_folder_of_its_own_inside_the_work_folder(ids):
    folders = [shell("true").folder_of(job_id).resolve() for job_id in ids]
    assert all(folder.parent == Path("work").resolve() for folder in folders)
    assert len({folder.name.lower() for folder in folders}) == len(ids)
