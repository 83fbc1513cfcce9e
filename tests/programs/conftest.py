from importlib.util import find_spec

import pytest


@pytest.fixture
def needs():
    """Skips without a library. It is not imported, since some change the process that does."""
    return lambda name: find_spec(name) or pytest.skip(f"needs {name}")
