"""Cancels a message, and keeps it from starting if a worker has already claimed it.

A worker starts a message only within `NOTICE` seconds and a round trip of hearing that it is not
cancelled, and a cancel that meets a lease returns only after that long.
"""

import time
from typing import Literal

from workers.broker.scripts import Script
from workers.core.clock import monotonic

NOTICE = 0.05
_TO_REACH_THE_HANDLER = 0.01
_LONGEST_ROUND_TRIP = 0.5


class Cancel(Script[Literal[b"ended", b"claimed"] | None], file="cancel.lua"):
    """Cancel the message if it is one of any `task` that is given, and a leased one with `running`.

    `force` tells its worker to stop the handler. `keep` is how long its final state is kept, if the
    message does not say.
    """

    id: str
    running: bool
    force: bool
    task: str | None
    keep: int | None


def outwait_start(asked_at: float) -> None:
    """After the answer to a cancel that was sent at this time."""
    round_trip = min(monotonic() - asked_at, _LONGEST_ROUND_TRIP)
    time.sleep(NOTICE + round_trip + _TO_REACH_THE_HANDLER)
