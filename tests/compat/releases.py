"""Gets the code of a release out of git's history."""

import io
import shutil
import subprocess
import tarfile

import pytest

from tests.support import ROOT

FIRST_RELEASE, LATEST_RELEASE = "9349790", "c623107"


def export(commit, directory):
    """Unpack the commit's packages, and return the `env` that makes a replica run them."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    command = ["git", "archive", commit, "supervisor", "workers"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True)
    if done.returncode:
        pytest.skip(f"needs commit {commit} in git's history: {done.stderr.decode().strip()}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(directory, filter="data")
    return {"PYTHONPATH": str(directory)}
