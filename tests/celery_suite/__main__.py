"""Runs Celery's own integration tests for canvas and tasks, against its worker and against ours.

    python -m tests.celery_suite

It fetches the source package of the installed Celery into build/. Each worker has a process and a
Redis of its own. The exit status is 1 if a test passes only with Celery's worker.
"""

import argparse
import os
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from itertools import product
from xml.etree import ElementTree

from tests.support import ROOT, RedisServer

FOLDER = ROOT / "build" / "celery-suite"
FILES = "t/integration/test_canvas.py", "t/integration/test_tasks.py"
# Most of their time is spent asleep.
SHARDS = 4


def fetch():
    source = FOLDER / f"celery-{version('celery')}"
    if not source.exists():
        wanted = f"celery=={version('celery')}"
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary", "celery"]
        subprocess.run([*pip, "--dest", FOLDER, wanted], check=True)
        with tarfile.open(f"{source}.tar.gz") as archive:
            wanted = [each for each in archive if each.name.startswith(f"{source.name}/t/")]
            archive.extractall(FOLDER, wanted)
        (source / "pytest.ini").write_text("[pytest]\npython_classes = test_*\n")
    return source


def run(source, worker, shard, selection):
    """Returns whether each test passed."""
    report = FOLDER / f"{worker}-{shard}.xml"
    with RedisServer(report.with_suffix("")) as server, report.with_suffix(".log").open("w") as log:
        env = os.environ | {
            "TEST_BROKER": server.url,
            "TEST_BACKEND": server.url,
            "REDIS_PORT": str(server.port),
            "SUITE_WORKER": worker,
            "SUITE_SHARD": f"{shard}/{SHARDS}",
            "SUITE_LOG": str(report.with_suffix(".worker.log")),
            "PYTHONPATH": str(ROOT),
            "C_FORCE_ROOT": "1",
        }
        pytest = [sys.executable, "-m", "pytest", "-q", "-p", "tests.celery_suite.plugin"]
        options = ["-p", "celery.contrib.pytest", f"--junitxml={report}", "-k", selection]
        subprocess.run([*pytest, *options, *FILES], cwd=source, env=env, stdout=log, stderr=log)
    cases = ElementTree.parse(report).iter("testcase")
    faults = {"failure", "error", "skipped"}
    return {
        f"{case.get('classname')}::{case.get('name')}": faults.isdisjoint(each.tag for each in case)
        for case in cases
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the tests that match, as for pytest")
    selection, source = parser.parse_args().k, fetch()
    results = {"celery": {}, "ours": {}}
    with ThreadPoolExecutor(len(results) * SHARDS) as threads:
        jobs = product(results, range(SHARDS))
        for worker, found in threads.map(lambda job: (job[0], run(source, *job, selection)), jobs):
            results[worker] |= found
    for worker, found in results.items():
        print(f"{worker}: {sum(found.values())} of {len(found)} pass")
    passed = {worker: {name for name in found if found[name]} for worker, found in results.items()}
    for worker, other in ("celery", "ours"), ("ours", "celery"):
        for name in sorted(passed[worker] - passed[other]):
            print(f"only with {worker}: {name}")
    return bool(passed["celery"] - passed["ours"] or not passed["ours"])


sys.exit(main())
