"""How a cancel keeps a message from starting that a worker has already claimed.

A worker starts a message only within `NOTICE` seconds and a round trip of hearing that it is not
cancelled, and a cancel that meets a lease returns only after that long.
"""

import time

from workers.core.clock import monotonic

WAS_CLAIMED = 2  # an answer of lua/cancel.lua
NOTICE = 0.05
_TO_REACH_THE_HANDLER = 0.01
_LONGEST_ROUND_TRIP = 0.5


def outwait_start(asked_at: float) -> None:
    """After the answer to a cancel that was sent at this time."""
    round_trip = min(monotonic() - asked_at, _LONGEST_ROUND_TRIP)
    time.sleep(NOTICE + round_trip + _TO_REACH_THE_HANDLER)
