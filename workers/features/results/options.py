"""How a message says for how long its final state is kept."""

from workers.core.envelope import NO_METADATA, Metadata
from workers.core.units import to_millis

KEEP_FIELD = b"wq1.keep"


def keeping(seconds: float | None) -> Metadata:
    return Metadata((KEEP_FIELD, b"%d" % to_millis(seconds)), {}) if seconds else NO_METADATA
