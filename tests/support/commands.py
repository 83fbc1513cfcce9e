"""Runs commands without starting Python for each: in a fork, or in the test's own process."""

import argparse
import json
import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest

from supervisor.commands import dead, messages
from tests.support import ROOT
from tests.support.waiting import PATIENCE
from workers.declarations.options import FleetSettings


@pytest.fixture(scope="session")
def forked(tmp_path_factory):
    """`forked(fleet, ...)` is like `fleet.run(...)`, but our own imports have been made already."""
    folder = tmp_path_factory.mktemp("commands")
    _, stdout, stderr = streams = [folder / name for name in ("stdin", "stdout", "stderr")]
    server = None

    def forked(fleet, *arguments, input="", **settings):
        nonlocal server
        # One whose answer was not read, as after a test's timeout, is not asked again.
        own, server = server or _start_forkserver(folder), None
        for file, text in zip(streams, (input, "", ""), strict=True):
            file.unlink(missing_ok=True)
            file.write_text(text)
        request = {
            "arguments": arguments,
            "directory": fleet.directory,
            "env": fleet.environment(**settings),
            "streams": streams,
            "timeout": 2 * PATIENCE,
        }
        print(json.dumps(request, default=str), file=own.stdin, flush=True)
        status, server = int(own.stdout.readline()), own
        return subprocess.CompletedProcess(
            arguments, status, stdout.read_text(), stderr.read_text()
        )

    yield forked
    if server:
        server.communicate(timeout=PATIENCE)


def _start_forkserver(folder):
    return subprocess.Popen(
        [sys.executable, "-u", ROOT / "tests/support/forkserver.py"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


@pytest.fixture
def cli(fleet, forked):
    """Like `fleet.run`, and far quicker. It is not for a test of how the process starts."""
    return partial(forked, fleet)


@pytest.fixture
def ask(cli):
    """Run a subcommand that must succeed, and return its JSON."""

    def ask(*arguments, **settings):
        done = cli(*arguments, "--json", **settings)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return ask


@pytest.fixture
def refused(cli):
    """Run a command that must end with status 2 and no traceback, and return what it said."""

    def refused(*arguments, **settings):
        done = cli(*arguments, **settings)
        assert done.returncode == 2, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr

    return refused


@pytest.fixture
def command(redis_url, capsys):
    """Runs `messages` or `dead` here, and gives the `status`, `out`, `err` and any `json`."""
    parser = argparse.ArgumentParser()
    subparsers = parser.add_subparsers()
    for each in dead, messages:
        each.add_parser(subparsers)

    def command(*words, url=redis_url):
        args = parser.parse_args(words)
        capsys.readouterr()
        status = args.run(args, FleetSettings(redis_url=url))
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, json=args.json and json.loads(out))

    return command


@pytest.fixture
def listed(command):
    """`listed("dead", KEY, *filters)` gives the ids."""
    return lambda kind, *words, **options: [
        each["id"] for each in command(kind, "list", *words, "--json", **options).json
    ]
