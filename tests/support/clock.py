"""A wall clock that a test can step, for a server that it starts under libfaketime."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.servers import server_binary


class SteppedClock:
    def __init__(self, directory):
        self._file = directory / "faketime"
        self._offset = 0
        self.step(0)

    def step(self, seconds):
        self._offset += seconds
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{self._offset:+d}\n")
        draft.replace(self._file)

    @contextmanager
    def installed(self):
        """A server that is started within reads this clock. Its monotonic clock stays true."""
        library = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None)
        if not library:
            pytest.skip("libfaketime is not installed")
        variables = {
            # jemalloc and libfaketime call each other as they start, so libc's malloc goes first.
            "LD_PRELOAD": f"{library} libc.so.6",
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        command = [server_binary(), "--version"]
        with patch.dict(os.environ, variables):
            try:
                subprocess.run(command, capture_output=True, check=True, timeout=5)
            except subprocess.SubprocessError:
                pytest.skip(f"{command[0]} does not start under libfaketime")
            yield
