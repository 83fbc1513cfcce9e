"""Runs `messages` and `dead` in the test's own process, which spares the start of another."""

import argparse
import json
from types import SimpleNamespace

import pytest

from supervisor.commands import dead, messages
from workers.declarations.options import FleetSettings


@pytest.fixture
def command(redis_url, capsys):
    """`command(*words)` gives the `status`, `out` and `err`, and under `--json` its `json`."""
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
