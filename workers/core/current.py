"""The message that this thread or task is working on."""

from contextvars import ContextVar
from typing import Any

# It holds the engine's `Run`, or in an app's test a `RecordingLease`. This layer can name neither.
# Both have the message's `id`, `queue` and `task`.
running_lease: ContextVar[Any] = ContextVar("running_lease", default=None)
