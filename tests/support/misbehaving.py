"""Source for apps whose code raises or hangs, and what their tests share."""

import inspect
import re
import textwrap

import pytest

from tests.support import hostile

TOOLS = f"""{inspect.getsource(hostile)}
RAISED = [asyncio.CancelledError, SystemExit, KeyboardInterrupt, GeneratorExit, *HOSTILE.values()]

def hang_once():
    if not released("hung"):
        open("hung.released", "w").close()
        record("hung")
        hold("unhang")
    return True
"""

both_kinds = pytest.mark.parametrize("kind", ["def", "async def"])


def with_tools(source=""):
    return TOOLS + textwrap.dedent(source)


def warns_of(replica, word):
    return re.search(rf"(WARNING|ERROR).*\b{word}", replica.log)
