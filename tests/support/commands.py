"""Runs commands, in a process of their own or in the test's."""

import argparse
import json
from types import SimpleNamespace

import pytest

from supervisor.commands import dead, messages
from workers.declarations.options import FleetSettings


@pytest.fixture
def ask(fleet):
    """Run a subcommand that must succeed, and return its JSON."""

    def ask(*arguments, **settings):
        done = fleet.run(*arguments, "--json", **settings)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return ask


@pytest.fixture
def refused(fleet):
    """Run a command that must end with status 2 and no traceback, and return what it said."""

    def refused(*arguments, **settings):
        done = fleet.run(*arguments, **settings)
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
