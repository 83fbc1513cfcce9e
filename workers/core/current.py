"""The message that this thread or task is working on."""

from contextvars import ContextVar
from typing import Any

# It holds a `Lease`, which this layer cannot name.
running_lease: ContextVar[Any] = ContextVar("running_lease", default=None)
