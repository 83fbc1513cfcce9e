"""The two trees under measurement: this one, and the first release as the baseline."""

import compileall
import os
import subprocess
from functools import cache

from .rig import ROOT, require

COMMIT = "9349790"
PACKAGES = ["supervisor", "workers"]
TREES = ["ours", "release"]


@cache
def environment(rig, tree):
    """The variables that make a process import the tree. The release comes from git's history."""
    folder = ROOT
    if tree == "release":
        folder, archive = rig.folder / "release", rig.folder / "release.tar"
        command = ["git", "archive", "--prefix=release/", "-o", archive, COMMIT, *PACKAGES]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        require(not done.returncode, f"git's history lacks {COMMIT}: {done.stderr.strip()}")
        subprocess.run(["tar", "-xf", archive], cwd=rig.folder, check=True)
    for package in PACKAGES:
        compileall.compile_dir(folder / package, quiet=1)
    return {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}"}
