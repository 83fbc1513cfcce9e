"""Reads JSON output, to which a later release may add fields."""

import json


def json_of(fleet, *arguments, status=0, **options):
    """Run a command with --json, and return what it printed."""
    done = fleet.run(*arguments, "--json", **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def assert_has(found, expected, where="output"):
    """An object may have more fields than expected. A type stands for any value of that type."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert name in found, f"{where} lacks {name!r}: {found}"
            assert_has(found[name], value, f"{where}.{name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), f"{where} is {found}"
        for place, value in enumerate(expected):
            assert_has(found[place], value, f"{where}[{place}]")
    elif isinstance(expected, type):
        assert isinstance(found, int | float if expected is float else expected), where
    else:
        assert found == expected, where
