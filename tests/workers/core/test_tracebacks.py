"""The one line that stands for a failure in lists."""

import pytest

from workers.core import tracebacks


def raised(error):
    try:
        raise error
    except BaseException as caught:
        return caught


def caused(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        caused(OSError("the cause"), raised(KeyError("earlier"))),
        raised(ExceptionGroup("several", [raised(KeyError(1)), raised(OSError("the cause"))])),
        raised(ExceptionGroup("outer", [ExceptionGroup("inner", [OSError("the cause")])])),
    ],
    ids=["with no stack of its own", "in a group", "in a nested group"],
)
def test_the_summary_names_the_last_exception(error):
    assert tracebacks.summary(tracebacks.describe(error)) == "OSError: the cause"
