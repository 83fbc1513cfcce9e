"""Gets the code of a release out of git's history."""

import shutil
import subprocess
from pathlib import Path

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
    Path(directory).mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-xf", "-"], cwd=directory, input=done.stdout, check=True)
    return {"PYTHONPATH": str(directory)}
