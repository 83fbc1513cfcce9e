"""The trees under measurement: this one, the first release as the baseline, and the latest."""

import compileall
import os
import subprocess
from functools import cache

from .rig import ROOT, require

COMMITS = {"release": "9349790", "latest": "c623107"}
PACKAGES = ["supervisor", "workers"]
TREES = ["ours", "release"]


@cache
def environment(rig, tree):
    """The variables that make a process import the tree. A release comes from git's history."""
    folder = ROOT
    if commit := COMMITS.get(tree):
        folder, archive = rig.folder / tree, rig.folder / f"{tree}.tar"
        command = ["git", "archive", f"--prefix={tree}/", "-o", archive, commit, *PACKAGES]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        require(not done.returncode, f"git's history lacks {commit}: {done.stderr.strip()}")
        subprocess.run(["tar", "-xf", archive], cwd=rig.folder, check=True)
    for package in PACKAGES:
        compileall.compile_dir(folder / package, quiet=1)
    return {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}"}
