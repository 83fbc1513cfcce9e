"""How a cancel keeps a message from starting that a worker has already claimed.

A worker starts a message only within `NOTICE` seconds of hearing that it is not cancelled, and a
cancel that meets a lease returns only after that long.
"""

import time

WAS_CLAIMED = 2  # an answer of lua/cancel.lua
NOTICE = 0.05
_TO_REACH_THE_HANDLER = 0.01


def outwait_start() -> None:
    time.sleep(NOTICE + _TO_REACH_THE_HANDLER)
