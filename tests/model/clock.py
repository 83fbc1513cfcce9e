"""One clock for Redis and the engine, which stands still until the test moves it."""

import asyncio
import sys
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from unittest.mock import patch

from tests.support.clock import SteppedClock

_START = int(datetime(2030, 1, 1, tzinfo=UTC).timestamp())


class FrozenClock(SteppedClock):
    """Redis reads it through libfaketime, so keys expire by it too."""

    @property
    def now(self):
        return _START + self._offset

    def step(self, seconds):
        self._offset += seconds
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{datetime.fromtimestamp(self.now, UTC):%Y-%m-%d %H:%M:%S}\n")
        draft.replace(self._file)

    def rewind(self):
        self.step(-self._offset)

    @contextmanager
    def installed(self):
        with super().installed(), patch.dict("os.environ", TZ="UTC"):
            yield

    @contextmanager
    def in_the_engine(self):
        engine = [each for name, each in sys.modules.items() if name.startswith("workers.engine.")]
        with ExitStack() as stack:
            for module in engine:
                if hasattr(module, "monotonic"):
                    stack.enter_context(patch.object(module, "monotonic", lambda: self.now))
            yield

    def new_event_loop(self):
        loop = asyncio.new_event_loop()
        loop.time = lambda: self._offset
        return loop
