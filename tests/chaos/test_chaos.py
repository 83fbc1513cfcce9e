"""Short chaos runs. The long one is `python -m tests.chaos`."""

import re
import sys

import pytest

from tests.chaos.faults import KINDS
from tests.chaos.workload import PER_SECOND, SHARES

# On a busy machine the relays starve, which is an outage that no rule excuses.
pytestmark = pytest.mark.alone

# Without these a rule would hold only because nothing had tried it.
NEEDED = (
    "runs repeated after a fault",
    "results",
    "cancels of waiting tasks",
    "cancels of running tasks",
    "soft timeouts",
    "timeouts that waited for a neighbour",
    "renewals seen",
    "raises of the gate",
    "threads broken",
    "workers seen",
    "ordered runs that raised",
    "ordered runs that timed out",
    "joins that called then",
    "steps replayed",
)


def chaos(fleet, *arguments):
    """The figures of a run in which every guarantee held, and the faults that it left out."""
    run = fleet.launch([sys.executable, "-m", "tests.chaos", *map(str, arguments)])
    assert run.wait(timeout=170) == 0
    rows = re.findall(r"(?m)^ *(\S.*?)  +([\d,]+)$", run.log)
    left_out = re.findall(r"(?m)^left out.*: (.*)$", run.log)
    return {name: int(figure.replace(",", "")) for name, figure in rows}, left_out


def test_every_guarantee_holds_under_every_kind_of_fault(fleet):
    figures, left_out = chaos(fleet, "--seed", 1, "--messages", 5000, "--faults", len(KINDS))
    assert figures["messages accepted"] == 5000
    assert {*KINDS, *SHARES, *(kind for _, kind in PER_SECOND)} - figures.keys() == set(left_out)
    assert [name for name in NEEDED if not figures[name]] == []


def test_deploys_alone_repeat_nothing(fleet):
    figures, _ = chaos(fleet, "--messages", 3000, "--faults", 6, "--deploys-only")
    assert figures["deploy"] == figures["faults"] == 6
    assert figures["runs repeated after a fault"] == figures["overlapping runs"] == 0
    assert figures["steps repeated"] == figures["ordered runs overtaken"] == 0
