"""The options of `enqueue` that debounce."""

from collections.abc import Mapping
from typing import Any, TypedDict

from workers.broker.enqueue.options import checked_key, millis_of
from workers.core.envelope import Metadata
from workers.core.text import plain
from workers.core.units import Duration

DEBOUNCE_FIELD = b"wq1.debounce"
_DELAYS_IN_A_BURST = 10


class DebounceOptions(TypedDict, total=False):
    debounce: str | None
    """Replace the message that waits under this key, and start the `delay` again.

    Two messages with one key never run at once, and the newest runs last. One that arrives while
    another runs waits as its successor, and runs in the place of that one's retry unless it has
    expired. A replaced task's state is `cancelled`. The newer message's own options apply.

    A dead letter that is sent back counts by when it was first enqueued. It is dropped if a newer
    message runs or is still to run, and otherwise runs.

    A key has up to 1,024 bytes, and belongs to one queue or one task, not to a partition. It
    excludes `dedup` and `at`.
    """
    debounce_max: Duration | None
    """The longest that replacements put a run off. At least `delay`, and by default ten."""


def metadata(given: Mapping[str, Any], task: str | None) -> Metadata:
    if "debounce" not in given:
        raise ValueError("debounce_max= needs a debounce= key")
    key = checked_key("debounce", given["debounce"], task)
    if "dedup" in given:
        raise ValueError("dedup= keeps the first message and debounce= the last: give only one")
    if "at" in given:
        raise ValueError("debounce= restarts a delay, and at= is a fixed time: give delay=")
    delay = millis_of(given.get("delay", 0))
    longest = delay * _DELAYS_IN_A_BURST
    if "debounce_max" in given:
        longest = millis_of(given["debounce_max"])
    if longest < delay:
        raise ValueError("debounce_max= must be at least delay=")
    # It waits in its partition's backlog, from which it is cheap to take back.
    terms = {"debounce": key, "debounce_max": longest, "backlog": plain(given.get("partition", ""))}
    return Metadata((DEBOUNCE_FIELD, key.encode()), terms)
